"""Checks of a setting's value. Each raises `InputError`, with what came and what was expected."""

import difflib
import numbers
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
import psutil

from cljax._arrays import is_traced
from cljax._errors import InputError

__all__ = ["choice", "count", "fits", "flag", "number", "seed", "unknown"]


def unknown(what: str, name: Any, known: Iterable[str]) -> InputError:
    """Makes the error for a name that is not among `known`, suggesting the nearest one."""
    known = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), known, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(known)}.")


def choice(what: str, value: Any, known: Iterable[str]) -> None:
    """Requires one of the `known` values."""
    known = list(known)
    if value not in known:
        raise unknown(what, value, known)


def flag(name: str, value: Any) -> None:
    """Requires True or False."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be true or false, got {value!r}.")


def count(
    name: str, value: Any, least: int = 1, most: int | None = None, *, optional: bool = False
) -> None:
    """Requires a whole number that is not traced, or None if it is `optional`."""
    if optional and value is None:
        return
    if isinstance(value, jax.core.Tracer):
        raise InputError(f"{name} is a size, so it cannot be traced, swept in one run or mapped.")
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    if most is not None and int(value) > most:
        raise InputError(f"{name} must be at most {most:,}, got {value:,}.")


def seed(name: str, value: Any, least: int = 0, most: int | None = None) -> None:
    """Requires a whole number that the host can read."""
    if is_traced(value):
        raise InputError(
            f"{name} is read on the host, so it cannot be traced. Make the streams outside jit or "
            "vmap and join them with data.stack, or draw them from a key with data.sample."
        )
    count(name, value, least, most)


def number(
    name: str, value: Any, *, positive: bool = False, least: float = 0, most: float = np.inf
) -> None:
    """Requires a finite number in a range. A tracer has no value yet, and passes."""
    if isinstance(value, jax.core.Tracer):
        return
    array = np.asarray(value)
    if array.ndim == 0 and array.dtype.kind in "iuf":
        above = array > 0 if positive else array >= least
        if above and array <= most and np.isfinite(array):
            return
    bounds = "above 0" if positive else f"of at least {least:g}"
    bounds += f" and at most {most:g}" if most < np.inf else ""
    raise InputError(f"{name} must be a number {bounds}, got {value!r}.")


def fits(size: int, what: str, remedy: str) -> None:
    """Refuses `size` bytes if they exceed the host's memory."""
    if size > (memory := psutil.virtual_memory().total):
        raise InputError(
            f"{what} would take {size / 2**30:,.1f} GiB, and this machine has "
            f"{memory / 2**30:.1f}. {remedy}."
        )
