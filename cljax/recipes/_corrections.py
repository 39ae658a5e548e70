"""Faults of earlier releases, and which of their stored runs each has touched."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from cljax.recipes._setting import Config


class Correction(NamedTuple):
    """One mended fault.

    Attributes:
      release: The first that is without it.
      touches: Whether a stored config's figures depend on it.
      fault: What went wrong, to follow "cljax 0.2.0".
      in_reading: Whether it lay in reading the data, so that reading it again can clear a run.
    """

    release: tuple[int, int]
    touches: Callable[[Config], Any]
    fault: str
    in_reading: bool = False


def _has(config: Config, *names: str) -> bool:
    return not set(names).isdisjoint(str(config["method"]).split("+"))


CORRECTIONS = [
    Correction(
        (0, 3),
        lambda c: c.get("data") is not None,
        "could train on the test examples of a user's files, or on their copies, and scaled them "
        "by later tasks",
        in_reading=True,
    ),
    Correction(
        (0, 3),
        lambda c: _has(c, "gdumb") and c["scenario"] == "domain",
        "filled this method's memory from the first task alone",
    ),
]


def is_before(version: str | None, release: tuple[int, int]) -> bool:
    """Whether that version of cljax is known, and older."""
    return version is not None and tuple(map(int, version.split(".")[:2])) < release


def corrections_since(run: Mapping[str, Any]) -> list[str]:
    """A note for each fault in the figures of stored results, a sweep or a checkpoint.

    `run` has the key `same_reading` if today's reading of its data was found to be the same.
    """
    version = run.get("versions", {}).get("cljax")
    return [
        f"cljax {version} {correction.fault}. Train it again."
        for correction in CORRECTIONS
        if is_before(version, correction.release) and correction.touches(run["config"])
        if not (correction.in_reading and run.get("same_reading"))
    ]
