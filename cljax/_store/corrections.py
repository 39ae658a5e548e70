"""Faults of earlier releases, and which of their stored runs each has touched."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cljax.recipes._sections.model import RESNETS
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


def _has_method(config: Config, *names: str) -> bool:
    """Whether the method is one of these, or joins one with others."""
    return not set(names).isdisjoint(str(config["method"]).split("+"))


def _sets(config: Config, name: str, value: Any) -> bool:
    """Whether the method, or any of its parts, has this value."""
    return any(key.rpartition(".")[2] == name and own == value for key, own in config.items())


def _balances_shared_classes(config: Config) -> bool:
    balances = _has_method(config, "gdumb", "cclis") or _sets(config, "buffer", "balanced")
    return (
        balances and config["scenario"] == "domain" and not _has_method(config, "agem", "retrain")
    )


def _cut_training_short(config: Config) -> bool:
    joined = "+" in str(config["method"]) and _has_method(config, "ncm", "fecam", "ranpac", "slda")
    trains = config.get("model") != "identity"
    return joined and (config.get("steps") == 1 or (trains and config.get("learning_rate") == 0))


def _merged_in_16_bits(config: Config) -> bool:
    return bool(config.get("lora_rank") and config.get("bfloat16"))


def _moved_features(config: Config) -> bool:
    drifts = config.get("model") in RESNETS and config.get("statistics") != "frozen"
    return _has_method(config, "slda") and drifts


CORRECTIONS = [
    Correction(
        (0, 2),
        lambda c: _has_method(c, "efc") and c.get("activation") in ("tanh", "gelu"),
        "turned EFC's update round at negative activities",
    ),
    Correction((0, 2), _moved_features, "let batch statistics move the features under slda"),
    Correction(
        (0, 3),
        lambda c: c.get("data") is not None,
        "could train on the test examples of a user's files, or on their copies, and scaled them "
        "by later tasks",
        in_reading=True,
    ),
    Correction(
        (0, 3),
        lambda c: c.get("features") and c.get("normalize") == "always" and not c.get("data"),
        "scaled the features by later tasks",
        in_reading=True,
    ),
    Correction((0, 3), _balances_shared_classes, "did not balance this method's memory by task"),
    Correction((0, 3), _cut_training_short, "let one part of this method cut the other's training"),
    Correction((0, 3), _merged_in_16_bits, "could round LoRA's change away in bfloat16"),
    Correction(
        (0, 3),
        lambda c: _has_method(c, "efc") and _sets(c, "controller", "one-shot"),
        "could turn the one-shot update round at negative logits",
    ),
    Correction(
        (0, 3),
        lambda c: _has_method(c, "cbp") or (_has_method(c, "redo") and c.get("optimizer") != "sgd"),
        "did not renew a unit wholly",
    ),
    Correction(
        (0, 3),
        lambda c: _has_method(c, "l2p", "dualprompt"),
        "did not start prompts and keys as their authors do",
    ),
]


def is_before(version: str | None, release: tuple[int, int]) -> bool:
    """Whether that version of cljax is known, and older."""
    return version is not None and tuple(map(int, version.split(".")[:2])) < release


def corrections_since(version: str | None, config: Config, same_reading: bool = False) -> list[str]:
    """Gives a note for each fault in the figures of a run that this version trained.

    `same_reading` says that today's reading of its data was found to be the same.
    """
    return [
        f"cljax {version} {correction.fault}. Train it again."
        for correction in CORRECTIONS
        if is_before(version, correction.release) and correction.touches(config)
        if not (correction.in_reading and same_reading)
    ]
