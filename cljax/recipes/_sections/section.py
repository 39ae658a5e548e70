"""How a section declares its settings: as typed fields, from which their checks follow."""

import dataclasses
import functools
import typing
from collections.abc import Collection
from typing import Any, ClassVar, Self, TypeAlias

import jax

from cljax import checks
from cljax.methods._core import Condition
from cljax.recipes._setting import Check, Config, Setting

Traced: TypeAlias = float | jax.Array  # a real number that a sweep traces
_BOUNDS = ("least", "most", "positive")


def setting(
    default: Any,
    help: str,
    *applies: Condition,
    choices: Collection[str] | None = None,
    **more: Any,
) -> Any:
    """Declares a field. `more` are `Setting`'s attributes, or a number's bounds as in `checks`.

    A `bool` must be true or false, an `int` whole, a `float` finite, and a `str` among any
    `choices`. One that may be None says so in its type. A `check` replaces all that.
    """
    about = {"default": default, "help": help, "applies": applies, "choices": choices, **more}
    return dataclasses.field(default_factory=lambda: default, metadata=about)


@dataclasses.dataclass(frozen=True)
class Section:
    """Some general settings, under the flat names that a config and `--set` have for them."""

    group: ClassVar[str]

    @classmethod
    def of(cls, config: Config) -> Self:
        """Reads the section. A setting that the config's benchmark lacks is at its default."""
        return cls(**{f.name: config[f.name] for f in dataclasses.fields(cls) if f.name in config})

    @classmethod
    def records(cls) -> list[Setting]:
        return [_record(field, cls.group) for field in dataclasses.fields(cls)]


def _record(field: dataclasses.Field[Any], group: str) -> Setting:
    about, types = dict(field.metadata), typing.get_args(field.type) or (field.type,)
    bounds = {name: about.pop(name) for name in _BOUNDS if name in about}
    about.setdefault("check", _check_for(types, about.pop("choices"), bounds))
    return Setting(field.name, group=group, traced=jax.Array in types, **about)


def _check_for(types: tuple[Any, ...], choices: Any, bounds: dict[str, Any]) -> Check | None:
    by_type: dict[Any, Any] = {bool: checks.flag, int: checks.count, float: checks.number}
    check = functools.partial(checks.choice, known=choices) if choices else by_type.get(types[0])
    if check is None:
        return None
    optional = type(None) in types
    return lambda name, value: None if optional and value is None else check(name, value, **bounds)
