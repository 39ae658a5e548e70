"""Turns the arrays of an earlier release's checkpoint into today's. All are known by name."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

# By a pattern of their names, the value with which a run goes on as it did before.
_ADDED = {
    r"mechanisms:redo:age:\d+": 2**31 - 1,  # no unit has been renewed
    r"mechanisms:cbp:\d+:mean": 0,
    "names": 0,  # no class is known by name
}


class Source(NamedTuple):
    """Where an older checkpoint has one of today's arrays."""

    name: str
    cut: Any = ...  # an index into it


def added(wanted: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Makes the `wanted` arrays that `stored` predates."""
    # A stored batch, in a plug-in's buffer too, had no weights.
    batches = (name.removesuffix(":labels") for name in stored if name.endswith(":labels"))
    values = _ADDED | {re.escape(f"{batch}:weight"): 1 for batch in batches}
    return {
        name: filled(like, value)
        for name, like in wanted.items()
        for pattern, value in values.items()
        if name not in stored and re.fullmatch(pattern, name)
    }


def filled(like: Any, value: Any) -> Any:
    """Makes an array of NumPy's, or else one with the sharding of `like`."""
    if isinstance(like, np.ndarray):
        return np.full_like(like, value)
    return jnp.full(like.shape, value, like.dtype, device=like.sharding)


def moved(stored: Mapping[str, Any]) -> dict[str, Source]:
    """Finds the scores in format 1, which kept them by stage, or in "rows" if they were limited."""
    if "stages:accuracy" not in stored:
        return {}
    if "rows" not in stored:
        metrics = (name for name in ("accuracy", "loss") if f"stages:{name}" in stored)
        return {f"matrix:{name}": Source(f"stages:{name}") for name in metrics}
    found = {"stages:learning_accuracy": Source("stages:accuracy", np.s_[..., 0])}
    if len(stored["rows"].shape) == 3:
        return found | {"matrix:accuracy": Source("rows")}
    both = {"accuracy": np.s_[:, :, 0], "loss": np.s_[:, :, 1]}
    return found | {f"matrix:{name}": Source("rows", cut) for name, cut in both.items()}
