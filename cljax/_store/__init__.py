"""The run store: what a run is known by, where its files lie, and how older ones are read.

docs/reference/files.md describes the formats.
"""
