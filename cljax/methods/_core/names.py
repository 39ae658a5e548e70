"""Which class each of a state's outputs stands for."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax._errors import InputError
from cljax.data._names import hashed_names, name_of
from cljax.methods._core.interface import State


def outputs_of(state: State, labels: Sequence[Any]) -> list[int | None]:
    """Finds the output of each label, or None for one that the state has not learnt by name.

    >>> import optax
    >>> from cljax import data, methods, models, training
    >>> stream = data.split(data.load("digits"), 1, class_order=[7, 3])
    >>> method = methods.learner(models.mlp(2), optax.adam(1e-3))
    >>> outputs_of(training.train(method, stream, jax.random.key(0)).state, [3, 7, 9])
    [1, 0, None]
    """
    if state.names is None:
        return [None] * len(labels)
    names = np.where(np.asarray(is_named(state))[..., None], np.asarray(state.names), 0)
    by_seed = names.reshape(-1, *names.shape[-2:])
    if (by_seed != by_seed[:1]).any():
        raise InputError("The state's seeds have their classes in different orders. Take one seed.")
    known = {tuple(own): output for output, own in enumerate(by_seed[0].tolist()) if any(own)}
    wanted = hashed_names(list(map(name_of, labels)), len(labels))
    return [known.get(tuple(own)) for own in wanted.tolist()]


def has_names(state: Any) -> bool:
    """Whether it is a learner's state, for a problem with classes."""
    return isinstance(state, State) and state.names is not None


def is_named(state: State) -> jax.Array:
    """[output]: whether it has learnt a class whose name it knows. Until then a name binds none."""
    return state.classes.table.any(-2) & (state.names != 0).any(-1)


def with_names_of(earlier: State, state: State) -> State:
    """Gives `state` the names that an `earlier` one, which may be smaller, is bound to."""
    if earlier.names is None or state.names is None:
        return state
    count = len(earlier.names)
    kept = jnp.where(is_named(earlier)[:, None], earlier.names, state.names[:count])
    return state._replace(names=jnp.concatenate([kept, state.names[count:]]))


def contradicts(state: State, theirs: jax.Array) -> jax.Array:
    """Whether these hashed names of outputs put a class elsewhere than the state has it."""
    same_name = (state.names[:, None] == theirs[None]).all(-1)
    both_named = is_named(state)[:, None] & jnp.any(theirs, -1)[None]
    return (both_named & (same_name != np.eye(len(theirs), dtype=bool))).any()
