"""Old parameters, and how much each one matters."""

import optax

from cljax.methods._core import Context
from cljax.optim import Quadratic


class Anchor(Quadratic):
    """An `optim.Quadratic` as a mechanism's state, in the parameters' own types."""

    @classmethod
    def empty(cls, context: Context) -> "Anchor":
        """Makes one with every importance 0, so the first task needs no `if`."""
        return cls(optax.tree.zeros_like(context.params), context.params)
