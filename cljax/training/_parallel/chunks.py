"""Maps a function over more runs than fit in memory at once."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax import _checks
from cljax._arrays import length
from cljax._constants import hoist_constants
from cljax._types import PyTree
from cljax.training._parallel.placement import Placement

_USABLE = 0.7  # of a device's free memory


def in_chunks(
    fn: Callable[[PyTree, PyTree], PyTree],
    lanes: PyTree,
    shared: PyTree,
    memory: int | None,
    placement: Placement,
) -> Iterator[PyTree]:
    """Yields `fn(lane, shared)` on the host, for each lane along the leading axis of `lanes`.

    The compiler says how much memory a chunk needs. If all the lanes do not fit together, that
    costs one more compilation, or a few, however many chunks follow.
    """
    if memory is not None:
        _checks.count("memory", memory)
    elif stats := jax.local_devices()[0].memory_stats():
        free = int(_USABLE * (stats["bytes_limit"] - stats["bytes_in_use"]))
        memory = placement.min_over_hosts(free >> 20) << 20
    total, groups, shared = length(lanes), placement.groups, placement.replicate(shared)
    mapped = placement.map_seeds(jax.jit(fn, inline=True), 1, vmap=True)  # any size traces it once

    def rows(start: int) -> PyTree:
        index = np.minimum(start + np.arange(size * groups), total - 1)
        return placement.replicate(jax.tree.map(lambda x: x[index], lanes))

    share = -(-total // groups)  # this and `size` are one device's
    size = share if memory else 1
    while True:
        chunk, arrays = hoist_constants(mapped, rows(0), shared)  # such as frozen weights
        arrays = jax.tree.map(jnp.asarray, placement.replicate(arrays))
        try:
            compiled: Any = jax.jit(chunk).lower(arrays, rows(0), shared).compile()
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
        chunks = -(-share // max(1, size * memory // need))
        size = -(-share // chunks)  # the same number of chunks, with the least padding

    for start in range(0, total, size * groups):
        outputs = placement.fetch(compiled(arrays, rows(start), shared))
        for i in range(min(size * groups, total - start)):
            yield jax.tree.map(lambda x, i=i: x[i], outputs)
