"""Calls the hooks of a set of mechanisms."""

import dataclasses
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax

from cljax._arrays import same_form
from cljax._errors import InputError
from cljax.methods._core.context import Context
from cljax.methods._core.interface import Mechanism
from cljax.typing import PyTree

C = TypeVar("C", bound=Context)

_ONE_OWNER = {"the objective": ("objective", "rule"), "the optimiser's batch": ("probe",)}


def check_mechanisms(mechanisms: Sequence[Mechanism]) -> list[Mechanism]:
    """Refuses mechanisms that cannot work together, and numbers a second freeze of one name."""
    named: dict[str, Mechanism] = {}
    for place, mechanism in enumerate(mechanisms):
        if not isinstance(mechanism, Mechanism):
            raise InputError(f"Expected a Mechanism, such as ewc(100.0), got {mechanism!r}.")
        name = mechanism.name
        if name in named and hook_names(mechanism) - {"init"} == {"trainable"}:
            name = f"{name}_{place}"
        if name in named:
            raise InputError(
                f"Two mechanisms are named {name!r}. Rename one with ._replace(name=...)."
            )
        named[name] = mechanism._replace(name=name)
    mechanisms = list(named.values())
    for thing, hooks in _ONE_OWNER.items():
        owners = [name for hook in hooks for name, _ in with_hook(mechanisms, hook)]
        if len(owners) > 1:
            raise InputError(f"Only one mechanism may decide {thing}, not {' and '.join(owners)}.")
    return mechanisms


def hook_names(mechanism: Mechanism) -> set[str]:
    """Names the hooks that a mechanism has."""
    return {hook for hook, function in mechanism._asdict().items() if callable(function)}


def with_hook(
    mechanisms: Sequence[Mechanism], hook: str
) -> Iterator[tuple[str, Callable[..., Any]]]:
    """Gives the name and function of each mechanism that fills `hook`."""
    return ((m.name, getattr(m, hook)) for m in mechanisms if getattr(m, hook) is not None)


def subkey(key: jax.Array, purpose: str) -> jax.Array:
    """Folds a key by name, so that adding a mechanism leaves the others' draws as they were."""
    return jax.random.fold_in(key, zlib.crc32(purpose.encode()))


def for_hook(context: C, name: str, hook: str, **fields: Any) -> C:
    """Gives `context` the key of one hook of one mechanism."""
    return dataclasses.replace(context, key=subkey(context.key, f"{name}.{hook}"), **fields)


def is_state_alone(result: Any, state: PyTree) -> bool:
    """A hook's result is if it has the state's structure, which no tuple that holds one can."""
    structure: Any = jax.tree.structure(state)
    return structure == jax.tree.structure(result)


def hook_result(new: Any, old: tuple[PyTree, ...], what: str) -> tuple[PyTree, ...]:
    """Completes what a hook gave to the form of `old`: its state, the parameters and so on."""
    if is_state_alone(new, old[0]):
        new = (new,)
    if isinstance(new, tuple) and new:
        new = (*new, *old[len(new) :])
    return same_form(new, old, what)


def warn_of_idle_anchor(name: str) -> None:
    """Warns that a mechanism which learns from steps has met an anchored task, which has none."""
    message = f"{name} learns what to keep from steps, so it keeps nothing of an anchored task."
    warnings.warn(message, stacklevel=1)
