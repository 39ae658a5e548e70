"""Maps a function over more runs than fit in memory at once."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from cljax import _checks
from cljax._arrays import length
from cljax._types import PyTree

_USABLE = 0.7  # of a device's free memory


def in_chunks(
    fn: Callable[[PyTree, PyTree], PyTree], lanes: PyTree, shared: PyTree, memory: int | None
) -> Iterator[PyTree]:
    """Yields `fn(lane, shared)` on the host, for each lane along the leading axis of `lanes`.

    The compiler says how much memory a chunk needs. If all the lanes do not fit together, that
    costs one more compilation, or a few, however many chunks follow.
    """
    if memory is not None:
        _checks.count("memory", memory)
    elif stats := jax.devices()[0].memory_stats():
        memory = int(_USABLE * (stats["bytes_limit"] - stats["bytes_in_use"]))
    total, once = length(lanes), jax.jit(fn)  # so that another size is not traced again

    def rows(start: int, size: int) -> PyTree:
        return jax.tree.map(lambda x: x[np.minimum(start + np.arange(size), total - 1)], lanes)

    def alone(lane: PyTree, shared: PyTree) -> PyTree:
        """Without `vmap`, under which a `cond` may run both its branches."""
        return jax.tree.map(lambda x: x[None], once(jax.tree.map(lambda x: x[0], lane), shared))

    size = total if memory else 1
    while True:
        mapped = alone if size == 1 else jax.vmap(once, (0, None))
        try:
            compiled: Any = jax.jit(mapped).lower(rows(0, size), shared).compile()
        except jax.errors.JaxRuntimeError as error:  # a TPU's compiler refuses what cannot fit
            if size == 1 or "RESOURCE_EXHAUSTED" not in str(error):
                raise
            size = max(1, size // 4)
            continue
        if size == 1 or memory is None:
            break
        used = compiled.memory_analysis()
        if (need := used.temp_size_in_bytes + used.output_size_in_bytes) <= memory:
            break
        chunks = -(-total // max(1, size * memory // need))
        size = -(-total // chunks)  # the same number of chunks, with the least padding

    for start in range(0, total, size):
        outputs = jax.device_get(compiled(rows(start, size), shared))
        for i in range(min(size, total - start)):
            yield jax.tree.map(lambda x, i=i: x[i], outputs)
