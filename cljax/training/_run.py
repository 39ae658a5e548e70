"""Drives training from the host: several seeds, a progress bar, and failures as messages."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from cljax import _checks
from cljax._errors import InputError
from cljax.data import Stream
from cljax.methods import Method
from cljax.training import _keeper, _messages
from cljax.training._checkpoints import Checkpoints
from cljax.training._driver import Driver
from cljax.training._monitor import Monitor
from cljax.training._placement import Devices, Placement
from cljax.training._result import Result
from cljax.training._stage import Stages


def run(
    method: Method,
    stream: Stream,
    seeds: int | Sequence[int] = 1,
    *,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int | Sequence[int] = 128,
    evaluate_on: str = "test",
    monitor: Monitor | None = None,
    state: Any = None,
    checkpoints: Checkpoints | str | os.PathLike[str] | None = None,
    log: Callable[[dict[str, float], int], Any] | None = None,
    progress: bool | str = True,
    on_stage: Callable[[Result], None] | None = None,
    scan: bool = True,
    devices: Devices | None = None,
    spread: str | None = None,
) -> Result:
    """`train` for each seed, side by side. Seed s has the key `jax.random.key(s)`.

    Args:
      seeds: How many, counting from 0, or which.
      state: To go on from: one for all seeds, or one each along a leading axis, as a result has.
      checkpoints: A folder to save in and resume from.
      log: `log(values, step)` gets the loss and whatever else a step reports about once a second,
        as means since the last time, and the accuracies after each stage. All are means over seeds.
      progress: Whether to show a bar, or the bar's label.
      on_stage: Gets the result so far after each stage. Later stages are NaN in it.
      scan: Whether steps run in a compiled loop. False calls them one at a time, which on a CPU is
        faster for a model with native convolutions.
      devices: How many to use, or which. With several processes, each makes the same call and gets
        the same result.
      spread: What the devices divide: the "seeds", each "batch", or each batch and the "params",
        as `shard` does. By default the seeds if their number allows it, and else the batch.
      The other arguments are those of `train`.

    Raises:
      DivergenceError: If a loss stops being finite.
    """
    seeds = seed_list(seeds)
    placement = Placement(devices, spread, len(seeds))
    options = epochs, steps, batch_size, evaluate_on, monitor
    stages = Stages(placement.method(method), stream, *options)
    state = None if state is None else _by_seed(placement.fetch(state), method, stream, len(seeds))
    label, quiet = (
        progress if isinstance(progress, str) else None,
        not progress or placement.follows,
    )
    with contextlib.ExitStack() as stack:
        driver = Driver(stages, stream, seeds, state, placement, scan)
        if checkpoints is not None:
            where = (
                checkpoints if isinstance(checkpoints, Checkpoints) else Checkpoints(checkpoints)
            )
            description = _keeper.describe(where, method, stages, stream, seeds, state)
            driver.resume(stack.enter_context(_keeper.keeping(where, description, placement)))
        logger = None
        if log is not None:
            own = (lambda *_: None) if placement.follows else log
            logger = _messages.Logger(own, stream, stages.totals)
        total, done = sum(stages.totals), driver.steps_taken
        bar = tqdm(total=total, initial=done, desc=label, unit="step", disable=quiet)
        return driver.finish(stack.enter_context(bar), logger, on_stage)


def _by_seed(state: Any, method: Method, stream: Stream, seeds: int) -> Any:
    one = jax.eval_shape(method.init, jax.random.key(0), stream.spec)
    pairs = zip(jax.tree.leaves(state), jax.tree.leaves(one), strict=False)
    if all(np.shape(x) == like.shape for x, like in pairs):
        return jax.tree.map(lambda x: np.broadcast_to(x, (seeds, *np.shape(x))), state)
    if any(np.shape(x)[:1] != (seeds,) for x in jax.tree.leaves(state)):
        raise InputError(
            f"state must be made for this stream's spec, with or without an axis of {seeds} seeds."
        )
    return state


def seed_list(seeds: int | Sequence[int]) -> list[int]:
    if not isinstance(seeds, Sequence | np.ndarray) or isinstance(seeds, str):
        _checks.count("seeds", seeds)
        return list(range(int(seeds)))
    for seed in seeds:
        _checks.count("A seed", seed, least=0)
        _checks.number("A seed", seed, most=2**31 - 1)
    if not len(seeds) or len(set(seeds)) < len(seeds):
        raise InputError(f"seeds must list different numbers, got {seeds!r}.")
    return [int(seed) for seed in seeds]
