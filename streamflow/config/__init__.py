"""From a YAML app to a graph."""
