"""A function of one run, compiled in the background and called for many."""

import dataclasses
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any

import jax

from cljax._arrays import length
from cljax._types import PyTree
from cljax.training._memory import equations
from cljax.training._parallel import compiler
from cljax.training._parallel.lanes import Lanes, Parts

_CALLBACKS = {"pure_callback", "io_callback", "debug_callback", "debug_print"}


@dataclasses.dataclass
class _Version:
    """The program for arguments of one form."""

    together: int  # runs under one `vmap`
    jitted: Any
    shapes: PyTree  # of its outputs
    compiled: Future[Any] | None
    calls_back: bool


class Program:
    """`fn(*own, *shared)` for every run. Each of its first `own` arguments is given as `Parts`.

    Args:
      same: For each leaf of the first argument, whether all runs have one value of it.
      steps: Whether it is the loop over steps, which overwrites its first argument. The compiler
        spends less effort on any other program.
      brief: Whether it does so little work that it is hardly worth optimising. For the loop over
        steps, that holds only if its arrays are small too.
      unroll: Whether no loop may be put round it.
    """

    def __init__(
        self,
        fn: Callable[..., PyTree],
        own: int,
        lanes: Lanes,
        *,
        same: PyTree = None,
        steps: bool = False,
        brief: bool = False,
        unroll: bool = False,
    ) -> None:
        self._fn, self._own, self._lanes, self._steps = fn, own, lanes, steps
        self._brief = brief
        self._mapping: dict[str, Any] = {"same": same, "unroll": unroll}
        self._versions: dict[Hashable, _Version] = {}

    def prepare(self, *args: Any) -> PyTree:
        """Starts compiling for one part's arguments, or their shapes. Gives its outputs' shapes."""
        if self._lanes.ahead:
            return self._version(args).shapes
        return jax.eval_shape(self.mapped(1), *args)

    def mapped(self, together: int) -> Callable[..., PyTree]:
        """The function of one part, with so many of its runs under each `vmap`."""
        return self._lanes.placement.map_seeds(self._fn, self._own, together, **self._mapping)

    def __call__(self, *args: Any) -> Parts:
        shared = args[self._own :]
        calls = [(*own, *shared) for own in zip(*args[: self._own], strict=True)]
        version, lanes = self._fitted(calls[0]), self._lanes
        compiled = version.compiled.result() if version.compiled and lanes.ahead else version.jitted
        if not lanes.apart:
            return [compiled(*calls[0])]
        # A call that calls back to Python goes alone: it could wait for ever for a free core.
        need = lanes.memory if version.calls_back else _need(compiled)

        def finished(call: tuple[Any, ...]) -> PyTree:
            with lanes.room_for(need):
                return jax.block_until_ready(compiled(*call))

        return [finished(calls[0])] if len(calls) == 1 else [*lanes.workers.map(finished, calls)]

    def _version(self, args: tuple[Any, ...]) -> _Version:
        if (form := _form(args)) not in self._versions:
            share = length(args[: self._own]) // self._lanes.placement.groups
            self._versions[form] = self._trace(args, share if self._lanes.vmapped else 1)
        return self._versions[form]

    def _fitted(self, args: tuple[Any, ...]) -> _Version:
        """With as many runs under `vmap` as the compiler says will fit. Each try compiles anew."""
        version, memory = self._version(args), self._lanes.memory
        while version.together > 1:
            if version.compiled is None:
                lowered = version.jitted.lower(*args)
                version.compiled = self._lanes.compilers.submit(lowered.compile)
            try:
                need = _need(version.compiled.result())
            except jax.errors.JaxRuntimeError as error:  # a TPU's compiler refuses what cannot fit
                if "RESOURCE_EXHAUSTED" not in str(error):
                    raise
                need = 4 * memory
            if need <= memory:
                break
            share = length(args[: self._own]) // self._lanes.placement.groups
            groups = -(-share // max(1, version.together * memory // need))
            version = self._versions[_form(args)] = self._trace(args, -(-share // groups))
        return version

    def _trace(self, args: tuple[Any, ...], together: int) -> _Version:
        lanes = self._lanes
        jitted = jax.jit(self.mapped(together), donate_argnums=(0,) * self._steps)
        if not lanes.ahead:
            return _Version(together, jitted, None, None, True)
        traced, options = jitted.trace(*args), {}
        if lanes.placement.on_cpu:
            options = compiler.cpu_options(traced.jaxpr, self._steps, self._brief)
        compiled = lanes.compilers.submit(compiler.compile_with, traced.lower(), options)
        calls_back = any(e.primitive.name in _CALLBACKS for e in equations(traced.jaxpr))
        return _Version(together, jitted, traced.out_info, compiled, calls_back)


def _form(args: tuple[Any, ...]) -> Hashable:
    leaves, structure = jax.tree.flatten(args)
    return structure, tuple((x.shape, x.dtype) for x in leaves)


def _need(compiled: Any) -> int:
    used = compiled.memory_analysis()
    return max(1, used.temp_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes)
