"""Cuts a stage into calls of the compiled loop, and reads ahead what stays on the host."""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax.data import Stream
from cljax.training._placement import Placement
from cljax.training._stage import Stages

_SECONDS_A_CALL = 1.0  # each call moves the bar, and can be interrupted
_WINDOW_BYTES = 2**26  # of inputs for one call. Up to three windows exist at once.


class Call(NamedTuple):
    start: int
    stop: int
    order: jax.Array  # of the epoch, by seed
    window: Any = None  # [seed, step, example]: stored inputs, if the stream's are on the host


class Feed:
    """A call's bounds are traced, so its length cannot change the result."""

    def __init__(
        self,
        stages: Stages,
        stream: Stream,
        keys: jax.Array,
        placement: Placement,
        each: Callable[..., Any],
        scan: bool,
    ) -> None:
        self.stages, self.stream, self.keys, self.placement = stages, stream, keys, placement
        self.scan, self.steps = scan, 1

        @each
        def shuffle(key: jax.Array, stream: Stream, stage: int, epoch: int) -> jax.Array:
            return stages.shuffle(key, stream.train[stage], stage, epoch)

        @each
        def rows(order: jax.Array, stream: Stream, stage: int) -> jax.Array:
            task = stream.train[stage]
            return task._rows[order[jnp.arange(task.capacity) % task.size]]

        self._shuffle, self._rows = shuffle, rows

    def calls(self, stage: int, taken: int) -> Iterator[Call]:
        """Those that remain after so many steps."""
        host = self.stream.train._source.host
        return self._timed(stage, taken) if host is None else self._windowed(stage, taken, host)

    def _epochs(self, stage: int, taken: int) -> Iterator[Call]:
        per_epoch, total = self.stages.per_epoch[stage], self.stages.totals[stage]
        for epoch, start in enumerate(range(0, total, per_epoch)):
            if (stop := min(start + per_epoch, total)) > taken:
                order = self._shuffle(self.keys, self.stream, stage, epoch)
                yield Call(max(start, taken), stop, order)

    def _timed(self, stage: int, taken: int) -> Iterator[Call]:
        """The caller finishes a call before it asks for the next."""
        for n, end, order, _ in self._epochs(stage, taken):
            while n < end:
                count, started = min(self.steps, end - n), time.monotonic()
                yield Call(n, n + count, order)
                n += count
                if self.scan:
                    rate = count / max(time.monotonic() - started, 1e-6)
                    self.steps = self.placement.agree(max(1, int(_SECONDS_A_CALL * rate)))

    def _windowed(self, stage: int, taken: int, host: np.ndarray) -> Iterator[Call]:
        """The next window is read on a thread while the caller runs this one."""
        batch, size = self.stages.batch_sizes[stage], self.stream.train.sizes[stage]
        fit = _WINDOW_BYTES // (len(self.keys) * batch * host[0].nbytes)
        steps = max(1, min(fit, max(self.stages.per_epoch))) if self.scan else 1

        def begun(reader: ThreadPoolExecutor) -> Iterator[Call]:
            for first, end, order, _ in self._epochs(stage, taken):
                rows = self.placement.fetch(self._rows(order, self.stream, stage))
                for n in range(first, end, steps):
                    places = np.arange(steps * batch).reshape(steps, batch)
                    places += n % self.stages.per_epoch[stage] * batch
                    window = reader.submit(self.placement.load, host, rows[:, places % size])
                    yield Call(n, min(n + steps, end), order, window)

        with ThreadPoolExecutor(1) as reader:
            for call, _ in itertools.pairwise(itertools.chain(begun(reader), [None])):
                assert call is not None
                yield call._replace(window=call.window.result())
