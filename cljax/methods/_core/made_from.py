"""Lets the training loop find the learner that a method was made from, and make it anew.

That is no field of the method. So a copy with any function replaced leaves it behind, and is
trained through its five functions alone.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from cljax._example_table import ExampleTable
from cljax.methods._core.interface import Method


class Known(NamedTuple):
    """Values that a learner looks up, and need not compute."""

    features: ExampleTable | None = None
    teachers: tuple[ExampleTable | None, ...] = ()  # for each of `teachers_in` its state


class _MadeMethod(Method):
    learner: Any = None
    make: Callable[[Any], Method]


def made_from(learner: Any, make: Callable[[Any], Method]) -> Method:
    """Gives `make(learner)`, which remembers both."""
    method = _MadeMethod(*make(learner))
    method.learner, method.make = learner, make
    return method


def learner_of(method: Method) -> Any:
    """Gives None for a method that a user has written or changed."""
    return getattr(method, "learner", None)


def wrapped(method: Any, wrap: Callable[[Method], Method]) -> Method:
    """Gives `wrap(method)`, for a wrapper that changes no step and no prediction."""
    if learner_of(method) is None:
        return wrap(method)
    return made_from(method.learner, lambda learner: wrap(method.make(learner)))


def remade(method: Any, **fields: Any) -> Method:
    """The same method, of a learner with these fields changed."""
    return made_from(dataclasses.replace(method.learner, **fields), method.make)


def knowing(method: Method, known: Known) -> Method:
    """The same method, which looks these values up."""
    return remade(method, known=known) if jax.tree.leaves(known) else method
