"""Fixed points of functions on pytrees, with implicit derivatives."""

from cljax.solvers._fixed_point import fixed_point
from cljax.solvers._iteration import Solution

__all__ = ["Solution", "fixed_point"]
