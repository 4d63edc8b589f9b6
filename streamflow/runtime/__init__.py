"""Runs a plan. Knows nothing of pictures or models."""
