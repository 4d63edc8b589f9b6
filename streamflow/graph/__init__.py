"""Stages, streams and the plan of a run: pure data and checks, with no I/O."""
