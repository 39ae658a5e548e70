"""The lower and the upper bound."""
