"""The record that holds all that is known of one setting, and helpers for its values."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from cljax._arrays import is_traced
from cljax._files import plain
from cljax.methods._core import Condition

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
      group: Its section's name, or "method".
      traced: Whether it may be a tracer, so that a sweep compiles once for all its values.
      applies: It has an effect only if all of these hold.
      kinds: The kinds of benchmark whose configs have it, if not all.
      own_data: Whether only the configs of benchmarks on a user's own data have it.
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
    kinds: tuple[str, ...] | None = None
    own_data: bool = False
    imports: bool = False
    before: Any = _DEFAULT

    @property
    def when_absent(self) -> Any:
        """What a stored config that lacks it means."""
        return self.default if self.before is _DEFAULT else self.before


def same_value(value: Any, other: Any) -> bool:
    """A tuple is the same as a list. A tracer, whose value is unknown, is the same as nothing."""
    return not is_traced((value, other)) and plain(value) == plain(other)


def cache_key(config: Config) -> str:
    """Gives a key that equal configs share, whatever the order of their settings."""
    return repr(sorted(plain(config).items()))


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == AUTO


def spell(value: Any) -> str:
    """Writes a value as `--set` would take it."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    return value if isinstance(value, str) else str(value).lower()


def split_names(given: Any) -> list[str]:
    """Reads a list, or names joined by commas. `--set` reads a name such as 2024 as a number."""
    if given is None:
        return []
    listed = given if isinstance(given, list | tuple) else str(given).split(",")
    return [str(name).strip() for name in listed]
