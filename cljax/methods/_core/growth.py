"""Gives a state room for more classes and tasks."""

from typing import Any

import jax
import jax.numpy as jnp

from cljax._errors import InputError
from cljax.data import Spec
from cljax.methods._core.hooks import for_hook, with_hook
from cljax.methods._core.interface import Method, State
from cljax.methods._core.made_from import learner_of
from cljax.methods._core.names import with_names_of
from cljax.typing import Params, PyTree


def grow(method: Method, state: State, spec: Spec, key: jax.Array) -> State:
    """Gives a state the larger capacity of `spec`, and keeps all that it has learnt.

    Every old logit stays as it was. What is new, in the head, the optimiser's moments, Fishers,
    anchors, teachers and buffers, starts as in `method.init(key, spec)`. Only with
    `active_classes="all"`, new outputs are copies of the last old one if that has no class yet,
    since it has learnt to stay low on the old classes.

    >>> import optax
    >>> from cljax import data, methods, models
    >>> def learner_for(spec):
    ...     return methods.learner(models.mlp(spec.num_classes), optax.adam(1e-3), methods.ewc())
    >>> small, key = data.Spec(jnp.zeros(3), num_classes=4, num_tasks=1), jax.random.key(0)
    >>> large = small.with_room_for(num_classes=5, num_tasks=2)
    >>> state = learner_for(small).init(key, small)
    >>> grow(learner_for(large), state, large, key).classes.table.shape
    (2, 8)

    Args:
      method: The same learner, on a model that has `spec.num_classes` outputs.
      state: One seed's. For several, use `vmap`.
      spec: The new capacity, such as `Spec.with_room_for` gives.
      key: Draws the new weights.

    Raises:
      InputError: If a mechanism or the model cannot grow so. It says why.
    """
    if not isinstance(state, State) or jnp.ndim(state.task):
        raise InputError("grow takes the state of a learner, with no axis of seeds.")
    before, after = state.classes.table.shape, (spec.num_tasks, spec.num_classes)
    if before[0] > after[0] or before[1] > after[1]:
        raise InputError(
            f"A state cannot shrink: it has room for {before[0]} tasks and {before[1]} classes, "
            f"and the spec for {after[0]} and {after[1]}."
        )
    if before[1] != after[1] and not spec.problem.has_classes:
        raise InputError(f"Only classes can be added, and {spec.problem.name} has none.")
    fresh, learner = method.init(key, spec), learner_of(method)
    mechanisms = dict(state.mechanisms)
    for name, hook in with_hook(learner.mechanisms if learner else (), "grow"):
        context = for_hook(learner.context(fresh, key), name, "grow")
        own = hook(mechanisms.get(name), fresh.mechanisms.get(name), state.params, context)
        mechanisms |= {name: own} if name in mechanisms else {}
    old = state._replace(mechanisms=mechanisms, frozen=None, names=None)
    new = fresh._replace(frozen=None, names=None)
    _check_axes(old, new, set(zip(before, after, strict=True)))
    grown = padded(old, new)._replace(frozen=state.frozen, names=fresh.names)
    if learner and learner.active_classes == "all" and spec.scenario != "task":
        grown = grown._replace(params=_like_the_spare(state, grown.params, spec.num_classes))
    return with_names_of(state, grown)


def padded(old: PyTree, fresh: PyTree) -> PyTree:
    """Writes each array of `old` into the leading corner of its larger twin in `fresh`.

    What is static, such as the sizes in a `curvature.LinearLayers`, is taken from `fresh`.
    """

    def pad(x: Any, room: jax.Array) -> jax.Array:
        x = jnp.asarray(x, room.dtype)
        same = x.shape == room.shape
        return x if same else jax.lax.dynamic_update_slice(room, x, (0,) * x.ndim)

    rooms, structure = jax.tree.flatten(fresh)
    return jax.tree.unflatten(structure, jax.tree.map(pad, jax.tree.leaves(old), rooms))


def _like_the_spare(state: State, params: Params, outputs: int) -> Params:
    seen = jnp.asarray(state.classes.seen)

    def copied(old: jax.Array, new: jax.Array) -> jax.Array:
        sizes = list(zip(jnp.shape(old), new.shape, strict=True))
        if any(a != b and (a, b) != (len(seen), outputs) for a, b in sizes) or not sizes:
            return new
        repeated = jnp.pad(old, [(0, b - a) for a, b in sizes], "edge").astype(new.dtype)
        return jnp.where(seen.any() & ~seen[-1], repeated, new)

    return jax.tree.map(copied, state.params, params)


def _check_axes(old: State, new: State, counts: set[tuple[int, int]]) -> None:
    """An axis may change only as the count of tasks or classes does. Then its order is known."""
    arrays, rooms = (dict(jax.tree.leaves_with_path(own)) for own in (old, new))
    if list(arrays) != list(rooms):
        raise InputError("The state is of another model, optimiser or mechanisms than the method.")
    for (path, x), room in zip(arrays.items(), rooms.values(), strict=True):
        changes = {(a, b) for a, b in zip(jnp.shape(x), room.shape, strict=False) if a != b}
        if jnp.ndim(x) != room.ndim or changes - counts:
            name = jax.tree_util.keystr(path, simple=True, separator="/")
            own = name.startswith("mechanisms")
            raise InputError(
                f"The state cannot grow: {name} would go from {jnp.shape(x)} to {room.shape}, "
                "along an axis that counts neither classes nor tasks. "
                + ("Give that mechanism a grow hook." if own else "Change the model's head alone.")
            )
