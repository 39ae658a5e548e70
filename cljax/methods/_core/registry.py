"""Methods by name, with what each supports. The command and the shared tests read it."""

import contextlib
import dataclasses
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from cljax._errors import InputError
from cljax.data._task import SCENARIOS
from cljax.methods._core.interface import Mechanism

# When a setting has an effect: in words, and as a test of a config.
Condition: TypeAlias = tuple[str, Callable[[Mapping[str, Any]], Any]]


@dataclasses.dataclass(frozen=True)
class Entry:
    """A method under a name, by which the command and `recipes` know it.

    Attributes:
      name: What `--method` calls it.
      summary: One line for `cljax list`.
      factory: Gives its mechanism, or several. Its arguments, which all need defaults, are the
        method's settings, and those whose default is a float may be traced.
      scenarios: Those it supports.
      defaults: General settings that belong to the method, such as its head or its stream.
      hyperparameter: A setting that the outcome is differentiable in, or None if the method makes
        discrete choices that depend on its settings.
      applies: For a setting that counts only sometimes, when it does: in words, and as a test of
        the config, such as `("depth above 0", lambda config: config["depth"] > 0)`, or a list of
        such pairs. Changing it at other times is refused.
      fixed: Those of `defaults` that a user may not change.
      untuned: Values for a benchmark on which the method has not been tuned.
      small: Values for `testing.check_method`, which trains a tiny network by SGD at a rate of 0.1.
      needs_transformer: Whether the model must have blocks that take a prefix, as for prompts.
        That tiny network is then a transformer.
      discards_steps: Whether it keeps a step from moving the weights, so that it cannot join a
        method that learns in its steps.
      doubts: `doubts(config)` gives sentences that mark a run's figures in tables, for settings
        under which they may mislead.
    """

    name: str
    summary: str
    factory: Callable[..., Mechanism | Sequence[Mechanism]] = lambda: ()
    scenarios: tuple[str, ...] = SCENARIOS
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    hyperparameter: str | None = "learning_rate"
    applies: Mapping[str, Condition | list[Condition]] = dataclasses.field(default_factory=dict)
    fixed: tuple[str, ...] = ()
    untuned: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    small: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    needs_transformer: bool = False
    discards_steps: bool = False
    doubts: Callable[[Mapping[str, Any]], Sequence[str]] = lambda config: ()

    @property
    def settings(self) -> dict[str, Any]:
        """The factory's arguments, with their defaults."""
        return {k: p.default for k, p in inspect.signature(self.factory).parameters.items()}


_ENTRIES: dict[str, Entry] = {}


def register(entry: Entry) -> None:
    """Makes a method available by name in this process."""
    if not isinstance(entry, Entry):
        raise InputError(f"register takes a methods.Entry, got {entry!r}.")
    if entry.name in _ENTRIES:
        raise InputError(f"A method named {entry.name!r} is registered already.")
    if bare := [k for k, v in entry.settings.items() if v is inspect.Parameter.empty]:
        raise InputError(f"The setting {bare[0]!r} of {entry.name} needs a default.")
    _ENTRIES[entry.name] = entry


def registry() -> Mapping[str, Entry]:
    """The registered methods, by name."""
    return types.MappingProxyType(_ENTRIES)


@contextlib.contextmanager
def registered(entry: Entry) -> Iterator[None]:
    """Lends `entry` its name for a while, in place of any other that has it."""
    before = dict(_ENTRIES)
    _ENTRIES.pop(entry.name, None)
    try:
        register(entry)
        yield
    finally:
        _ENTRIES.clear()
        _ENTRIES.update(before)
