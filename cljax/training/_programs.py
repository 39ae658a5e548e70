"""The compiled calls that `run` makes, each for all seeds."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from cljax.data import Stream
from cljax.training._placement import Placement
from cljax.training._stage import Progress, Stages


class Programs:
    """The first argument of each has a leading axis of seeds, and the others are shared."""

    def __init__(self, stages: Stages, placement: Placement, scan: bool) -> None:
        # A CPU gains nothing from batched products, and would wait for the slowest seed's solver.
        together = not placement.on_cpu

        def each(fn: Callable[..., Any]) -> Callable[..., Any]:
            return jax.jit(placement.each(fn, together))

        def init(own: Any, stream: Stream) -> Any:
            key, state = jax.random.key(own[0]), own[1]
            return stages.init(key, stream, state), key

        def stretch(
            own: Any, stream: Stream, stage: int, start: int, stop: int, size: int
        ) -> Progress:
            now, key, order, window = own
            task = stream.train[stage]

            def step(n: Any, now: Progress) -> Progress:
                stored = None if window is None else window[n - start]
                return stages.step(now, key, stream, stage, task, size, order, n, stored)

            return jax.lax.fori_loop(start, stop, step, now) if scan else step(start, now)

        def advance(now: Progress, own: Any, shared: Any, size: int) -> Progress:
            mapped = placement.each(functools.partial(stretch, size=size), together, not scan)
            return mapped((now, *own), *shared)

        self.each, self.init, self.evaluate = each, each(init), each(stages.evaluate)
        self.begin = each(lambda own, stream, stage: stages.begin(own[0], own[1], stream, stage))
        self.advance = jax.jit(advance, donate_argnums=0, static_argnums=3)
        self.end = each(lambda own, stream, stage: stages.end(own[0], own[1], stream, stage))
        self.outcome = each(lambda own, stage: stages.outcome(own[0], own[1], stage))
        self.gather = jax.jit(jax.vmap(functools.partial(stages.result, None)))
