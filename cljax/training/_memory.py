"""Refuses, from shapes alone, a run that cannot fit. One that passes may still run out."""

import math
from typing import Any

import jax
import psutil

from cljax._errors import InputError
from cljax._jaxprs import equations
from cljax.training._parallel.placement import Placement
from cljax.typing import PyTree

SMALLER = "Choose a smaller model, buffer, batch or image, or fewer seeds."
COPIES = 3  # of a state, with a stage's start and a step's own arrays, that a run is given room for
LARGE = 2**26  # bytes of state on a device, from which it keeps no copy from a stage's start


def size_of(tree: PyTree) -> int:
    """Counts bytes."""
    arrays = (x if hasattr(x, "dtype") else jax.typeof(x) for x in jax.tree.leaves(tree))
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in arrays)


def check_state(state: PyTree, seeds: int, placement: Placement) -> None:
    """`state` has the shapes of one seed's."""
    what = f"Training the states of {seeds} seeds" if seeds > 1 else "Training this state"
    if placement.is_at_hand:
        check_size(seeds * size_of(state), what, placement.state_shards)


def check_arrays(jaxpr: Any, what: str) -> None:
    """The largest that a traced program makes, even if all devices shared it."""
    # Products are held whole, where the compiler may fuse any other operation away.
    held = ("dot_general", "conv_general_dilated", "gather", "sort", "scan", "while")
    sizes = (
        size_of([v.aval for v in e.outvars if hasattr(v.aval, "dtype")])
        for e in equations(jaxpr)
        if e.primitive.name in held
    )
    check_size(max(sizes, default=0), what, jax.device_count())


def check_size(size: int, what: str, shares: int = 1) -> None:
    """`shares` is among how many devices it is divided."""
    if stats := jax.local_devices()[0].memory_stats():
        memory = stats["bytes_limit"] * shares
    else:  # a host's CPU devices have one memory
        memory = psutil.virtual_memory().total * min(shares, jax.process_count())
    if size > memory:
        raise InputError(
            f"{what} would take {size / 2**30:,.1f} GiB of memory, and there are "
            f"{memory / 2**30:,.1f}. {SMALLER}"
        )
