"""The record that holds all that is known of one setting."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from cljax import _checks
from cljax._arrays import is_traced
from cljax._files import plain
from cljax.methods._core import Condition
from cljax.recipes._benchmarks import KINDS, TEXT

Config: TypeAlias = Mapping[str, Any]
Check: TypeAlias = Callable[[str, Any], None]
NAMES = ("method", "benchmark", "scenario", "preset", "seeds")  # the keys that are not settings
AUTO = "auto"  # a value that follows the data, once that has been read
_DEFAULT: Any = object()


@dataclasses.dataclass(frozen=True)
class Setting:
    """One thing that `--set` can change.

    Attributes:
      default: A benchmark, a preset or tuning may replace it.
      help: For `cljax list`.
      check: `check(name, value)` raises for a bad value. With None, what takes the value checks it.
      group: What it shapes: "data", "model", "optimiser", "training", "evaluation" or "method".
      traced: Whether it may be a tracer, so that a sweep compiles once for all its values.
      applies: It has an effect only if all of these hold.
      requires: The same, where a change was always refused.
      kinds: The kinds of benchmark whose configs have it.
      own_data: Whether only the configs of benchmarks on a user's own data have it.
      implies: `implies(config, given)` gives what else changes when a user gives those settings.
      imports: Whether a value with a colon names code to import.
      before: The value that stands for how runs went before it existed, if not `default`.
    """

    name: str
    default: Any
    help: str = ""
    check: Check | None = None
    group: str = "method"
    traced: bool = False
    applies: Sequence[Condition] = ()
    requires: Condition | None = None
    kinds: tuple[str, ...] = (*KINDS, TEXT)
    own_data: bool = False
    implies: Callable[[Config, Config], Config] | None = None
    imports: bool = False
    before: Any = _DEFAULT

    @property
    def when_absent(self) -> Any:
        """What a stored config that lacks it means."""
        return self.default if self.before is _DEFAULT else self.before


def same_value(value: Any, other: Any) -> bool:
    """A tuple is the same as a list. A tracer, whose value is unknown, is the same as nothing."""
    return not is_traced((value, other)) and plain(value) == plain(other)


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == AUTO


def spell(value: Any) -> str:
    """As `--set` would take it."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    return value if isinstance(value, str) else str(value).lower()


def split_names(given: Any) -> list[str]:
    """From a list, or joined by commas. `--set` reads a name such as 2024 as a number."""
    if given is None:
        return []
    listed = given if isinstance(given, list | tuple) else str(given).split(",")
    return [str(name).strip() for name in listed]


def count(least: int = 1, most: int | None = None) -> Check:
    return lambda name, value: _checks.count(name, value, least, most)


def number(**bounds: Any) -> Check:
    return lambda name, value: _checks.number(name, value, **bounds)


def choice(*known: str) -> Check:
    return lambda name, value: _checks.choice(name, value, known)


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def or_auto(check: Check) -> Check:
    return lambda name, value: None if is_auto(value) else check(name, value)
