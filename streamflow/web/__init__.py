"""The preview and dashboard."""
