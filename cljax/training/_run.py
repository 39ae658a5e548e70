"""Drives training from the host: several seeds, a progress bar, and failures as messages."""

import functools
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from cljax import _checks
from cljax._arrays import blank
from cljax.data import Stream
from cljax.methods import Method
from cljax.training._monitor import Monitor
from cljax.training._result import Result
from cljax.training._stage import Outcome, Progress, Stages

_LOW_CONVERGENCE = 0.9
# Each call moves the bar, but also copies the state, which can cost as much as a few steps.
_SECONDS_A_CALL = 1.5, 20  # the aim, and the most that is allowed to reach the least steps
_LEAST_STEPS = 32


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
) -> Result:
    """`train` for each seed, side by side. Seed s has the key `jax.random.key(s)`.

    Args:
      seeds: How many, counting from 0, or which.
      progress: Whether to show a bar, or the bar's label.
      on_stage: Gets the result so far after each stage. Later stages are NaN in it.
      scan: Whether steps run in a compiled loop. False calls them one at a time, which on a CPU is
        faster for a model with native convolutions.
      The other arguments are those of `train`.

    Raises:
      DivergenceError: If a loss stops being finite.
    """
    seeds = seed_list(seeds)
    stages = Stages(method, stream, epochs, steps, batch_size, evaluate_on, monitor)
    keys = jnp.stack([jax.random.key(seed) for seed in seeds])

    @_for_each_seed
    def init(key: jax.Array, stream: Stream) -> Any:
        return stages.init(key, stream)

    @_for_each_seed
    def begin(own: Any, stream: Stream, stage: int) -> Progress:
        state, key = own
        return stages.begin(state, key, stream, stage)

    @_for_each_seed
    def shuffle(key: jax.Array, stream: Stream, stage: int, epoch: int) -> jax.Array:
        return stages.shuffle(key, stream.train[stage], stage, epoch)

    @functools.partial(_for_each_seed, unroll=not scan)
    def advance(own: Any, stream: Stream, stage: int, start: int, stop: int, size: int) -> Progress:
        now, key, order = own
        task = stream.train[stage]

        def step(n: Any, now: Progress) -> Progress:
            return stages.step(now, key, stream, stage, task, size, order, n)

        return jax.lax.fori_loop(start, stop, step, now) if scan else step(start, now)

    @_for_each_seed
    def end(own: Any, stream: Stream, stage: int) -> Any:
        now, key = own
        return stages.end(now, key, stream, stage)

    evaluate = _for_each_seed(stages.evaluate)
    outcome = _for_each_seed(lambda own, stage: stages.outcome(own[0], own[1], stage))

    @_for_each_seed
    def gather(own: Any) -> Result:
        return stages.result(None, *own)

    state = init(keys, stream)
    initial = evaluate(state, stream)
    outcomes: list[Outcome] = []

    def so_far() -> Result:
        pending = blank(last)._replace(failed_at=np.full_like(last.failed_at, -1))
        rows = outcomes + [pending] * (len(stream.train) - len(outcomes))
        result = gather((initial, jax.tree.map(lambda *xs: np.stack(xs, 1), *rows)))
        return result.replace(state=state)

    label = progress if isinstance(progress, str) else None
    with tqdm(total=sum(stages.totals), desc=label, unit="step", disable=not progress) as bar:
        chunk = 1
        for stage, size in enumerate(stages.batch_sizes):
            bar.set_postfix_str(_name(stream, stage), refresh=False)
            per_epoch, total = stages.per_epoch[stage], stages.totals[stage]
            now, n = begin((state, keys), stream, stage), 0
            while n < total and (np.asarray(now.failed_at) < 0).all():
                if n % per_epoch == 0:
                    order = shuffle(keys, stream, stage, n // per_epoch)
                count, started = min(chunk, total - n, per_epoch - n % per_epoch), time.monotonic()
                now = jax.block_until_ready(
                    advance((now, keys, order), stream, stage, n, n + count, size=size)
                )
                # The loop's bounds are traced, so the length of a call cannot change the result.
                rate = count / max(time.monotonic() - started, 1e-6)
                aim, most = (int(seconds * rate) for seconds in _SECONDS_A_CALL)
                chunk = max(1, aim, min(most, _LEAST_STEPS)) if scan else 1
                n += count
                bar.update(count)

            stopped = (np.asarray(now.failed_at) >= 0).any()
            ended = state if stopped else end((now, keys), stream, stage)
            found = evaluate(ended, stream)
            if stopped:  # the stage did not reach its end
                found = found._replace(reading=blank(found.reading))
            last = jax.device_get(outcome((now, found), stage))
            if (last.failed_at >= 0).any():
                outcomes.append(last._replace(accuracy=np.full_like(last.accuracy, np.nan)))
                raise DivergenceError(_divergence(last, seeds, stream, stage, total), so_far())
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
    if not len(seeds) or len(set(seeds)) < len(seeds):
        raise _checks.InputError(f"seeds must list different numbers, got {seeds!r}.")
    return [int(seed) for seed in seeds]


def _for_each_seed(fn: Callable[..., Any], unroll: bool = False) -> Callable[..., Any]:
    """Compiles `fn` over a leading axis of its first argument. `size=` is static."""

    @functools.partial(jax.jit, static_argnames="size")
    def mapped(own: Any, *shared: Any, **static: Any) -> Any:
        def one(own: Any) -> Any:
            return fn(own, *shared, **static)

        alone = len(jax.tree.leaves(own)[0]) == 1
        if jax.default_backend() != "cpu" and not alone:
            return jax.vmap(one)(own)
        # A CPU gains nothing from batched products, and would wait for the slowest seed's solver.
        return jax.lax.scan(lambda _, own: (None, one(own)), None, own, unroll=unroll or alone)[1]

    return mapped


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
