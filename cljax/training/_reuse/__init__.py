"""Finds work that a run would repeat, and does it once."""
