"""Calls the hooks of a set of mechanisms."""

import dataclasses
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from cljax._checks import InputError
from cljax._types import PyTree
from cljax.methods._context import Context
from cljax.methods._interface import Mechanism

C = TypeVar("C", bound=Context)

_ONE_OWNER = {
    "the model": ("model",),
    "the objective": ("objective", "rule"),
    "what is trainable": ("trainable",),
    "the optimiser's batch": ("probe",),
    "the read-out": ("readout",),
}


def check(mechanisms: Sequence[Mechanism]) -> None:
    for mechanism in mechanisms:
        if not isinstance(mechanism, Mechanism):
            raise InputError(f"Expected a Mechanism, such as ewc(100.0), got {mechanism!r}.")
    names = [mechanism.name for mechanism in mechanisms]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"Two mechanisms are named {twice[0]!r}. Rename one with ._replace(name=...)."
        )
    for thing, hooks in _ONE_OWNER.items():
        owners = [name for hook in hooks for name, _ in having(mechanisms, hook)]
        if len(owners) > 1:
            raise InputError(f"Only one mechanism may decide {thing}, not {' and '.join(owners)}.")


def having(mechanisms: Sequence[Mechanism], hook: str) -> Iterator[tuple[str, Callable[..., Any]]]:
    """The name and function of each mechanism that fills `hook`."""
    return ((m.name, getattr(m, hook)) for m in mechanisms if getattr(m, hook) is not None)


def subkey(key: jax.Array, purpose: str) -> jax.Array:
    """Folded by name, so that adding a mechanism leaves the others' draws as they were."""
    return jax.random.fold_in(key, zlib.crc32(purpose.encode()))


def view(context: C, name: str, hook: str, **fields: Any) -> C:
    """`context` as one hook of one mechanism gets it."""
    return dataclasses.replace(context, key=subkey(context.key, f"{name}.{hook}"), **fields)


def same_form(new: PyTree, old: PyTree, what: str) -> PyTree:
    """`new` in the types of `old`, or an error if a shape has changed."""
    before, after = (jax.tree.map(lambda x: str(jnp.shape(x)), tree) for tree in (old, new))
    if jax.tree.flatten(before) != jax.tree.flatten(after):
        raise InputError(f"{what} must keep its structure and shapes: {before} became {after}.")
    return jax.tree.map(lambda x, like: jnp.asarray(x).astype(jnp.result_type(like)), new, old)
