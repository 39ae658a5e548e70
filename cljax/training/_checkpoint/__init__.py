"""Saves a run's progress, and knows whose a folder is."""
