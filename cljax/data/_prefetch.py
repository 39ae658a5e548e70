"""Moves batches to the device ahead of their use."""

import collections
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from cljax import checks
from cljax.typing import PyTree

_END = object()


def prefetch(
    batches: Iterable[PyTree], ahead: int = 2, *, sharding: jax.sharding.Sharding | None = None
) -> Iterator[PyTree]:
    """The same items on the device, of which a thread has the next few ready.

    >>> [x.tolist() for x in prefetch(np.eye(2))]
    [[1.0, 0.0], [0.0, 1.0]]

    Args:
      batches: Any iterable of pytrees of arrays. What it raises is raised here, in its turn.
      ahead: How many are read before they are asked for.
      sharding: Where each array goes. If it spans processes, each yields its own share of a batch.
    """
    checks.count("ahead", ahead)
    source = iter(batches)

    def put(x: Any) -> jax.Array:
        x = np.array(x)  # the source may fill the same memory again
        if sharding is None:
            return jax.device_put(x)
        return jax.make_array_from_process_local_data(sharding, x)

    def read() -> PyTree:
        item = next(source, _END)
        return item if item is _END else jax.tree.map(put, item)

    def items() -> Iterator[PyTree]:
        reader = ThreadPoolExecutor(1)
        try:
            waiting = collections.deque(reader.submit(read) for _ in range(ahead))
            while (item := waiting.popleft().result()) is not _END:
                waiting.append(reader.submit(read))
                yield item
        finally:
            reader.shutdown(wait=False, cancel_futures=True)

    return items()
