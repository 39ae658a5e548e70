"""What every method is made of: the interface, the learner and its step, and the registry."""

from cljax.methods._core.classes import Classes
from cljax.methods._core.context import Context, Step
from cljax.methods._core.interface import Mechanism, Method, State
from cljax.methods._core.learner import learner
from cljax.methods._core.registry import Condition, Entry, register, registry

__all__ = [
    "Classes",
    "Condition",
    "Context",
    "Entry",
    "Mechanism",
    "Method",
    "State",
    "Step",
    "learner",
    "register",
    "registry",
]
