"""The contract that every built-in method keeps, to run on a method of your own."""

from cljax.testing._check import check_method

__all__ = ["check_method"]
