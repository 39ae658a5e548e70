"""Calls the hooks of a set of mechanisms."""

import dataclasses
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax

from cljax._errors import InputError
from cljax.methods._core.context import Context
from cljax.methods._core.interface import Mechanism

C = TypeVar("C", bound=Context)

_ONE_OWNER = {"the objective": ("objective", "rule"), "the optimiser's batch": ("probe",)}


def checked(mechanisms: Sequence[Mechanism]) -> list[Mechanism]:
    """The same mechanisms, if they can work together. A second freeze of one name is numbered."""
    named: dict[str, Mechanism] = {}
    for place, mechanism in enumerate(mechanisms):
        if not isinstance(mechanism, Mechanism):
            raise InputError(f"Expected a Mechanism, such as ewc(100.0), got {mechanism!r}.")
        name = mechanism.name
        if name in named and filled(mechanism) - {"init"} == {"trainable"}:
            name = f"{name}_{place}"
        if name in named:
            raise InputError(
                f"Two mechanisms are named {name!r}. Rename one with ._replace(name=...)."
            )
        named[name] = mechanism._replace(name=name)
    mechanisms = list(named.values())
    for thing, hooks in _ONE_OWNER.items():
        owners = [name for hook in hooks for name, _ in having(mechanisms, hook)]
        if len(owners) > 1:
            raise InputError(f"Only one mechanism may decide {thing}, not {' and '.join(owners)}.")
    return mechanisms


def why_boundaries(mechanisms: Sequence[Mechanism]) -> str | None:
    """A message that names the first of them that needs task boundaries, if any does."""
    for mechanism in mechanisms:
        needs = mechanism.needs_boundaries
        if needs or (needs is None and (mechanism.begin_task or mechanism.end_task)):
            why = needs if isinstance(needs, str) else "it acts where a task begins or ends"
            return f"{mechanism.name} needs task boundaries: {why}."
    return None


def warn_of_idle_anchor(name: str) -> None:
    message = f"{name} learns what to keep from steps, so it keeps nothing of an anchored task."
    warnings.warn(message, stacklevel=1)


def filled(mechanism: Mechanism) -> set[str]:
    """The names of the hooks that it has."""
    return {hook for hook, function in mechanism._asdict().items() if callable(function)}


def having(mechanisms: Sequence[Mechanism], hook: str) -> Iterator[tuple[str, Callable[..., Any]]]:
    """The name and function of each mechanism that fills `hook`."""
    return ((m.name, getattr(m, hook)) for m in mechanisms if getattr(m, hook) is not None)


def subkey(key: jax.Array, purpose: str) -> jax.Array:
    """Folded by name, so that adding a mechanism leaves the others' draws as they were."""
    return jax.random.fold_in(key, zlib.crc32(purpose.encode()))


def view(context: C, name: str, hook: str, **fields: Any) -> C:
    """`context` as one hook of one mechanism gets it."""
    return dataclasses.replace(context, key=subkey(context.key, f"{name}.{hook}"), **fields)
