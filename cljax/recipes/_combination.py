"""Lets each part of `a+b` train as it does alone, where one of them needs no training."""

from collections.abc import Mapping, Sequence
from typing import Any

from cljax import methods
from cljax._errors import InputError
from cljax.methods.parts._features import hold_statistics

_BUDGET = "epochs", "steps", "batch_size"


def is_closed_form(entry: methods.Entry) -> bool:
    return entry.defaults.get("model") == "identity"


def shared_defaults(
    entry: methods.Entry, parts: Sequence[methods.Entry], values: Mapping[str, Any]
) -> dict[str, Any]:
    """Keeps the default `values` of one entry that cut no other's training short."""
    dropped = _BUDGET if _need_of_steps(entry) < max(map(_need_of_steps, parts)) else ()
    kept = {name: value for name, value in values.items() if name not in dropped}
    if kept.get("learning_rate") == 0 and any(x.defaults.get("learning_rate") != 0 for x in parts):
        del kept["learning_rate"]
    return kept


def check_parts(parts: Sequence[methods.Entry]) -> None:
    for entry in (entry for entry in parts if entry.discards_steps):
        for other in (x for x in parts if x is not entry and not is_closed_form(x)):
            raise InputError(
                f"{entry.name} keeps a step from moving the weights, so {other.name} would learn "
                "nothing beside it. Run them as two methods."
            )


def beside(parts: Sequence[methods.Entry], mechanism: methods.Mechanism) -> methods.Mechanism:
    """A network that another part trains must also update its running statistics."""
    holds = mechanism.statistics is hold_statistics and not all(map(is_closed_form, parts))
    return mechanism._replace(statistics=None) if holds else mechanism


def _need_of_steps(entry: methods.Entry) -> int:
    """0 if it learns at a task's end, 1 if it must see each example once, and 2 if it trains."""
    return int(entry.defaults.get("steps") != 1) if is_closed_form(entry) else 2
