"""Fisher information, as a diagonal, a matrix or a product, and how far two curvatures agree."""

from cljax.curvature._alignment import alignment
from cljax.curvature._batches import absolute_gradients, squared_gradients
from cljax.curvature._diagonal import diagonal_fisher, mean_absolute_gradient
from cljax.curvature._examples import FISHER_KINDS
from cljax.curvature._full import fisher_product, full_fisher, full_fisher_size

__all__ = [
    "FISHER_KINDS",
    "absolute_gradients",
    "alignment",
    "diagonal_fisher",
    "fisher_product",
    "full_fisher",
    "full_fisher_size",
    "mean_absolute_gradient",
    "squared_gradients",
]
