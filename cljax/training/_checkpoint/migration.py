"""The arrays that a state has gained since a checkpoint could have been saved without them."""

import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# By a pattern of their names, the value with which a run goes on as it did before.
_ADDED = {
    r"mechanisms:redo:age:\d+": 2**31 - 1,  # no unit has been renewed
    r"mechanisms:cbp:\d+:mean": 0,
}


def filled_in(wanted: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Makes those of the `wanted` arrays that `stored` predates. Both are by name."""
    return {
        name: (jnp if isinstance(like, jax.Array) else np).full_like(like, value)
        for name, like in wanted.items()
        for pattern, value in _ADDED.items()
        if name not in stored and re.fullmatch(pattern, name)
    }
