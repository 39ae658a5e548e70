"""Fills the table of features that all the runs of one call share, chunk by chunk from the host."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from cljax._example_table import ExampleTable
from cljax.training._parallel.executor import Executor
from cljax.training._parallel.program import Program
from cljax.training._reuse.tabulation import Chunks


class SharedFeatures:
    """`entries(number, *arguments)` gives a chunk's fingerprints and features.

    Each group of devices that would have its own runs takes another chunk.
    """

    def __init__(self, entries: Callable[..., Any], chunks: Chunks, executor: Executor) -> None:
        self._program, self._chunks = Program(entries, 1, executor), chunks
        self._executor, self._at_once = executor, executor.placement.run_shards

    def outline(self, *arguments: Any) -> ExampleTable:
        """Starts compiling, and gives the table's shapes."""
        one = self._program.prepare(self._numbers(0), *arguments)
        size = self._chunks.number * self._chunks.size
        whole = (jax.ShapeDtypeStruct((size, *x.shape[2:]), x.dtype) for x in one)
        return jax.eval_shape(ExampleTable.of, *whole)

    def fill(self, shown: bool, *arguments: Any) -> ExampleTable:
        count, size = self._chunks
        found = []
        style: dict[str, Any] = {"desc": "features", "unit": "example", "leave": False, "delay": 2}
        with tqdm(total=count * size, disable=not shown, **style) as bar:
            for start in range(0, count, self._at_once):
                chunks = self._program([self._numbers(start)], *arguments)
                found.append(self._executor.fetch(chunks))
                bar.update(min(self._at_once, count - start) * size)
        joined = (np.concatenate(np.concatenate(x)[:count]) for x in zip(*found, strict=True))
        return jax.tree.map(
            lambda x: self._executor.placement.put(x, jax.P()), ExampleTable.of(*joined)
        )

    def _numbers(self, start: int) -> np.ndarray:
        numbers = start + np.arange(self._at_once, dtype=np.int32)
        return np.minimum(numbers, self._chunks.number - 1)
