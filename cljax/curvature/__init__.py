"""Fisher information, as a diagonal, a matrix or a product, and how far two curvatures agree."""

from cljax.curvature._alignment import alignment
from cljax.curvature._diagonal import diagonal_fisher
from cljax.curvature._full import fisher_product, full_fisher

__all__ = ["alignment", "diagonal_fisher", "fisher_product", "full_fisher"]
