"""Drives training from the host: several seeds, a progress bar, and failures as messages."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from cljax._errors import InputError
from cljax.data import Stream
from cljax.data._stack import StreamStack
from cljax.methods import Method
from cljax.training import _messages
from cljax.training._checkpoint.checkpointer import checkpointing
from cljax.training._checkpoint.fingerprint import checksum
from cljax.training._checkpoint.identity import claimed, describe, weights_of
from cljax.training._checkpoint.store import Checkpoints
from cljax.training._doubts import warn_of_stream
from cljax.training._frozen import split_frozen
from cljax.training._monitor import Monitor
from cljax.training._options import Diagnose, Options
from cljax.training._parallel.executor import choose_executor
from cljax.training._parallel.hosts import Hosts, warn_if_sigterm_is_swallowed
from cljax.training._parallel.mesh import Devices, MeshLike
from cljax.training._parallel.partition import Rules
from cljax.training._parallel.placement import Placement
from cljax.training._programs import Programs, RunInputs
from cljax.training._result import Result
from cljax.training._runner import Runner
from cljax.training._seeds import continued_by_seed, seed_list, state_by_seed, streams_by_seed
from cljax.training._stage import Stages


def run(
    method: Method,
    stream: Stream | Sequence[Stream],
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
    scan: bool | None = None,
    devices: Devices | None = None,
    spread: str | None = None,
    mesh: MeshLike | None = None,
    partition: Rules = (),
    memory: int | None = None,
    boundaries: bool = True,
    shuffle: bool = True,
    eval_online: bool | None = None,
    eval_tasks: str = "all",
    eval_stages: int = 1,
    diagnose: Diagnose | None = None,
) -> Result:
    """Trains a method on a stream for one or more seeds, with a progress bar and checkpoints.

    It is `train` for each seed, side by side. Seed s has the key `jax.random.key(s)`.

    Args:
      stream: One for all seeds, or a list of one for each, alike as `data.stack` needs them.
      seeds: How many, counting from 0, or which.
      state: To go on from: one for all seeds, or one each along a leading axis, as a result has.
        Classes that it knows by name keep their outputs, and it grows if the model has more.
      checkpoints: A folder to save in and resume from.
      log: `log(values, step)` gets the loss and whatever else a step reports about once a second,
        as means since the last time, and the accuracies after each stage. All are means over seeds.
      progress: Whether to show a bar, or the bar's label.
      on_stage: Gets the result so far after each stage. Later stages are NaN in it.
      scan: Whether steps run in a compiled loop. By default they do, unless the model has native
        convolutions and runs on a CPU, where it is faster to call them one at a time.
      devices: How many to use, or which. With several processes, each makes the same call and gets
        the same result.
      spread: What the devices divide: the "seeds", each "batch", or each batch and the "params",
        as `shard` does. By default the seeds if their number allows it, and else the batch.
      mesh: In place of `spread`: sizes such as `{"data": 4, "model": 2}` or "data=4,model=2", or a
        `jax.sharding.Mesh`. "data" divides each batch, "data" and "model" each matrix, and "seeds"
        the runs.
      partition: Rules for the matrices, before the built-in ones. Each is a regular expression for
        a parameter's path, and a `PartitionSpec`: `{"query/kernel": P(None, "data", "model")}`.
      memory: The bytes that the seeds which are under `vmap` together may take on a device. If all
        do not fit, they go in groups. By default, most of what an accelerator has free. A CPU gives
        each seed a thread instead, unless this is given: then it takes the accelerator's path.

    The other arguments are those of `train`.

    Raises:
      DivergenceError: If a loss stops being finite.
    """
    options, seeds = Options.among(locals()), seed_list(seeds)
    stream, state = continued_by_seed(method, stream, state, seeds)
    streams, members = streams_by_seed(stream, seeds)
    placement = Placement(devices, spread, len(seeds), mesh, partition)
    warn_if_sigterm_is_swallowed()
    stages, hosts = Stages(placement.method(method), streams.first, options), placement.hosts
    state, given_frozen = split_frozen(state)
    state = state if placement.mesh else jax.device_get(state)
    state = state_by_seed(state, method, streams.first, len(seeds))
    warn_of_stream(streams.first, evaluate_on)
    inputs = RunInputs(np.array(seeds, np.uint32), members, {}, state)
    with contextlib.ExitStack() as stack:
        executor = stack.enter_context(choose_executor(placement, memory))
        programs = Programs(method, stages, streams, inputs, executor, scan, progress=progress)
        frozen = programs.shared.frozen
        if given_frozen is not None and checksum(given_frozen) != checksum(frozen):
            raise InputError(
                "The state's frozen weights are not the model's. Give them to the model."
            )
        if checkpoints is None:
            runner = Runner(programs, inputs)
        else:
            runner = _resumed(checkpoints, method, streams, inputs, programs, stack)
        logger = None
        if log is not None:
            logger = _messages.Logger(log if hosts.is_leader else lambda *_: None, stages)
        bar = progress_bar(progress, hosts, sum(stages.totals), runner.steps_taken)
        return runner.finish(stack.enter_context(bar), logger, on_stage)


def _resumed(
    checkpoints: Checkpoints | str | os.PathLike[str],
    method: Method,
    streams: StreamStack,
    inputs: RunInputs,
    programs: Programs,
    stack: contextlib.ExitStack,
) -> Runner:
    """Claims the folder for as long as `stack` lasts, and goes on from its checkpoint, if any."""
    if not isinstance(checkpoints, Checkpoints):
        checkpoints = Checkpoints(checkpoints)
    stages, hosts = programs.stages, programs.executor.placement.hosts
    about = describe(checkpoints, method, programs, streams, inputs)
    weights = weights_of(programs, inputs)
    upgraded = stack.enter_context(claimed(checkpoints, about, streams.first, weights, hosts))
    checkpointer = stack.enter_context(checkpointing(checkpoints, hosts, len(stages.totals)))
    runner = Runner(programs, inputs, checkpointer.store.position)
    runner.resume(checkpointer, upgraded)
    return runner


def progress_bar(progress: bool | str, hosts: Hosts, total: int, done: int = 0) -> tqdm:
    label, shown = progress if isinstance(progress, str) else None, progress and hosts.is_leader
    return tqdm(total=total, initial=done, desc=label, unit="step", disable=not shown)
