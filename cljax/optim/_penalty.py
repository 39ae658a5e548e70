"""What the transformations that add a penalty share."""

from collections.abc import Callable
from typing import Any

import jax
import optax

from cljax._errors import InputError
from cljax.typing import Params


def add_penalty(
    name: str,
    init: Callable[[Params], Any],
    penalty: Callable[[Any, Params], jax.Array],
    observe: Callable[[Any, Params, Params], Any] = lambda state, gradients, params: state,
) -> optax.GradientTransformation:
    """Adds the gradient of `penalty(state, params)`. `observe` gives the next state."""

    def update(updates: Params, state: Any, params: Params = None) -> tuple[Params, Any]:
        require_params(name, params)
        pull = jax.grad(penalty, 1)(state, params)
        added = optax.tree.cast_like(optax.tree.add(updates, pull), updates)
        return added, observe(state, updates, params)

    return optax.GradientTransformation(init, update)


def require_params(name: str, params: Params) -> None:
    if params is None:
        raise InputError(f"{name} needs the parameters: update(gradients, opt_state, params).")
