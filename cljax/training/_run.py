"""Drives training from the host: several seeds, a progress bar, and failures as messages."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from cljax import _checks
from cljax._arrays import blank
from cljax.data import Stream
from cljax.methods import Method
from cljax.training._feed import Feed
from cljax.training._monitor import Monitor
from cljax.training._placement import Devices, Placement
from cljax.training._result import Result
from cljax.training._stage import Outcome, Progress, Stages

_LOW_CONVERGENCE = 0.9


class DivergenceError(ArithmeticError):
    """Training stopped being finite. `result` has the finished stages, and their state."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


class ConvergenceWarning(UserWarning):
    """Under 90% of a stage's examples reached an equilibrium."""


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
    progress: bool | str = True,
    on_stage: Callable[[Result], None] | None = None,
    scan: bool = True,
    devices: Devices | None = None,
    spread: str | None = None,
) -> Result:
    """`train` for each seed, side by side. Seed s has the key `jax.random.key(s)`.

    Args:
      seeds: How many, counting from 0, or which.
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
    method = placement.method(method)
    stages = Stages(method, stream, epochs, steps, batch_size, evaluate_on, monitor)
    stream, numbers = placement.replicate((stream, np.array(seeds, np.uint32)))

    # A CPU gains nothing from batched products, and would wait for the slowest seed's solver.
    together = not placement.on_cpu

    def each(fn: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(placement.each(fn, together))

    @each
    def init(seed: jax.Array, stream: Stream) -> Any:
        return stages.init(key := jax.random.key(seed), stream), key

    @each
    def begin(own: Any, stream: Stream, stage: int) -> Progress:
        return stages.begin(*own, stream, stage)

    def stretch(own: Any, stream: Stream, stage: int, start: int, stop: int, size: int) -> Progress:
        now, key, order, window = own
        task = stream.train[stage]

        def step(n: Any, now: Progress) -> Progress:
            stored = None if window is None else window[n - start]
            return stages.step(now, key, stream, stage, task, size, order, n, stored)

        return jax.lax.fori_loop(start, stop, step, now) if scan else step(start, now)

    @functools.partial(jax.jit, donate_argnums=0, static_argnums=(3,))
    def advance(now: Progress, own: Any, shared: Any, size: int) -> Progress:
        mapped = placement.each(functools.partial(stretch, size=size), together, unroll=not scan)
        return mapped((now, *own), *shared)

    @each
    def end(own: Any, stream: Stream, stage: int) -> Any:
        return stages.end(*own, stream, stage)

    evaluate = each(stages.evaluate)
    outcome = each(lambda own, stage: stages.outcome(own[0], own[1], stage))
    gather = jax.jit(jax.vmap(functools.partial(stages.result, None)))

    state, keys = init(numbers, stream)
    feed = Feed(stages, stream, keys, placement, each, scan)
    initial = placement.fetch(evaluate(state, stream))
    outcomes: list[Outcome] = []

    def so_far() -> Result:
        pending = blank(last)._replace(failed_at=np.full_like(last.failed_at, -1))
        rows = outcomes + [pending] * (len(stream.train) - len(outcomes))
        result: Any = gather(initial, jax.tree.map(lambda *xs: np.stack(xs, 1), *rows))
        return result.replace(state=state)

    label = progress if isinstance(progress, str) else None
    quiet = not progress or placement.follows
    with tqdm(total=sum(stages.totals), desc=label, unit="step", disable=quiet) as bar:
        for stage, size in enumerate(stages.batch_sizes):
            bar.set_postfix_str(_name(stream, stage), refresh=False)
            now = begin((state, keys), stream, stage)
            for start, stop, order, window in feed.calls(stage):
                now = advance(now, (keys, order, window), (stream, stage, start, stop), size)
                stopped = (placement.fetch(now.failed_at) >= 0).any()
                bar.update(stop - start)
                if stopped:
                    break

            ended = state if stopped else end((now, keys), stream, stage)
            last = placement.fetch(outcome((now, evaluate(ended, stream)), stage))
            if (last.failed_at >= 0).any():
                if stopped and stages.recorder:  # the stage did not reach its end
                    close = jax.vmap(stages.recorder.close)
                    last = last._replace(log=close(last.log, blank(initial.reading)))
                outcomes.append(last._replace(accuracy=np.full_like(last.accuracy, np.nan)))
                message = _divergence(last, seeds, stream, stage, stages.totals[stage])
                raise DivergenceError(message, so_far())
            state = ended
            outcomes.append(last)
            _warn_of_low_convergence(last, seeds, stream, stage)
            if on_stage is not None:
                on_stage(so_far())
    return so_far()


def seed_list(seeds: int | Sequence[int]) -> list[int]:
    if not isinstance(seeds, Sequence | np.ndarray) or isinstance(seeds, str):
        _checks.count("seeds", seeds)
        return list(range(int(seeds)))
    for seed in seeds:
        _checks.count("A seed", seed, least=0)
        _checks.number("A seed", seed, most=2**31 - 1)
    if not len(seeds) or len(set(seeds)) < len(seeds):
        raise _checks.InputError(f"seeds must list different numbers, got {seeds!r}.")
    return [int(seed) for seed in seeds]


def _name(stream: Stream, stage: int) -> str:
    tasks = stream.schedule[stage]
    name = f"task{'s' * (len(tasks) > 1)} {', '.join(map(str, tasks))}"
    return name if tasks == (stage,) else f"{name} (stage {stage})"


def _divergence(last: Outcome, seeds: list[int], stream: Stream, stage: int, total: int) -> str:
    i = int(np.where(last.failed_at < 0, total + 1, last.failed_at).argmin())
    step = int(last.failed_at[i])
    what = f"loss at step {step}" if step < total else f"output after step {total - 1}, the last,"
    return (
        f"With seed {seeds[i]}, the {what} of {_name(stream, stage)} is NaN or infinite. "
        "Try a lower learning rate or a weaker penalty."
    )


def _warn_of_low_convergence(last: Outcome, seeds: list[int], stream: Stream, stage: int) -> None:
    share = last.info.get("converged")
    if share is not None and share.min() < _LOW_CONVERGENCE:
        warnings.warn(
            f"With seed {seeds[share.argmin()]}, only {share.min():.0%} of the examples of "
            f"{_name(stream, stage)} reached an equilibrium, and the rest taught nothing. "
            "Try damping, more max_steps, or a lower beta or proportional gain.",
            ConvergenceWarning,
            stacklevel=3,
        )
