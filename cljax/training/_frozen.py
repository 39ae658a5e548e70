"""Takes a model's frozen weights off a state, and puts them back.

No loop then carries them, and all seeds share one copy. A state that is not a `learner`'s has none.
"""

from typing import Any

import jax

from cljax.data import Spec
from cljax.methods import Method, State
from cljax.training._parallel.weights import unread_result
from cljax.typing import PyTree


def split_frozen(state: Any) -> tuple[Any, PyTree]:
    """Gives the state without its frozen weights, and those, which are None for most models."""
    return (
        (state._replace(frozen=None), state.frozen) if isinstance(state, State) else (state, None)
    )


def join_frozen(state: Any, frozen: PyTree) -> Any:
    return state if frozen is None else state._replace(frozen=frozen)


def state_shapes(method: Method, spec: Spec) -> tuple[Any, PyTree]:
    """Gives the shapes of one seed's state, and of the frozen weights."""
    return split_frozen(jax.eval_shape(method.init, jax.random.key(0), spec))


def frozen_weights(method: Method, spec: Spec) -> PyTree:
    """Gives the weights that `method.init` would, as the model holds them, and makes no state."""
    return unread_result(lambda: split_frozen(method.init(jax.random.key(0), spec))[1])
