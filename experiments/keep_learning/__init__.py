"""A model that keeps learning, and tables in order of time."""
