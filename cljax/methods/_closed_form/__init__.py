"""Methods that solve for a classifier."""
