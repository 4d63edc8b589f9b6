"""Recordings of runs: what the sources gave, and every choice that timing made."""
