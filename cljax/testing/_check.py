"""Runs the contract's checks in turn, and says which failed."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax

from cljax import checks, methods
from cljax._errors import InputError
from cljax.methods._core.registry import registered
from cljax.testing._contract import CHECKS, Skipped
from cljax.testing._subject import Subject


def check_method(
    method: str | methods.Entry | methods.Mechanism | Callable[..., Any],
    settings: Mapping[str, Any] | None = None,
    *,
    skip: Iterable[str] = (),
) -> dict[str, str]:
    """Tests that a method of your own keeps the contract that every built-in one keeps.

    It trains a tiny network on three tiny tasks, in float64 and then in float32 with BatchNorm.
    Nearly all of its time, under a minute, is compilation.

    Args:
      method: A registered name, an `Entry`, a function that gives mechanisms, or one of those.
      settings: Its own or general ones, such as a strength that suits SGD at a rate of 0.1.
      skip: Names of checks to leave out. The manual's page on plug-ins lists them.

    Returns:
      For each check, "passed", or why it was skipped.

    Raises:
      AssertionError: It names the first check that the method fails.
    """
    outcomes = dict.fromkeys([skip] if isinstance(skip, str) else skip, "skipped")
    for name in outcomes:
        checks.choice("check", name, CHECKS)
    with _named(method) as name, jax.enable_x64(True):
        subject = Subject(name, settings or {})
        for check in [check for check in CHECKS if check not in outcomes]:
            try:
                CHECKS[check](subject)
                outcomes[check] = "passed"
            except Skipped as reason:
                outcomes[check] = f"skipped: {reason}"
            except Exception as error:
                promise = str(CHECKS[check].__doc__).splitlines()[0]
                raise AssertionError(
                    f"{name} fails the check {check!r}. {promise}\n{error}"
                ) from error
    return outcomes


@contextlib.contextmanager
def _named(method: Any) -> Iterator[str]:
    if isinstance(method, str):
        yield method
        return
    if isinstance(mechanism := method, methods.Mechanism):
        method = methods.Entry(f"own {mechanism.name}", "", lambda: mechanism)
    elif callable(method):
        method = methods.Entry(f"own {getattr(method, '__name__', 'method')}", "", method)
    if not isinstance(method, methods.Entry):
        raise InputError(
            "check_method builds its own small learners. Give it a name, an Entry, a factory or a "
            f"Mechanism, not a {type(method).__name__}."
        )
    with registered(method):
        yield method.name
