"""A function of one run, compiled in the background and called for many."""

import dataclasses
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P

from cljax._arrays import length, take
from cljax._devices import SEEDS_AXIS
from cljax._jaxprs import equations
from cljax.training._parallel import compiler
from cljax.training._parallel.executor import Executor, Groups, memory_needed
from cljax.training._parallel.placement import Placement
from cljax.typing import PyTree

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
    """`fn(*own, *shared)` for every run. Each of its first `own` arguments is given as `Groups`.

    Args:
      same: For each leaf of the first argument, whether all runs have one value of it.
      donates: Whether it overwrites its first argument.
      steps: Whether it is the loop over steps. The compiler spends less effort on any other.
      brief: Whether it does so little work that it is hardly worth optimising. For the loop over
        steps, that holds only if its arrays are small too.
      unroll: Whether no loop may be put round it.
    """

    def __init__(
        self,
        fn: Callable[..., PyTree],
        own: int,
        executor: Executor,
        *,
        same: PyTree = None,
        donates: bool = False,
        steps: bool = False,
        brief: bool = False,
        unroll: bool = False,
    ) -> None:
        self._fn, self._own, self._executor, self._donates = fn, own, executor, donates
        self._same, self._steps, self._brief, self._unroll = same, steps, brief, unroll
        self._versions: dict[Hashable, _Version] = {}

    def prepare(self, *args: Any) -> PyTree:
        """Starts compiling for a group's arguments, or their shapes. Gives its outputs' shapes."""
        if self._executor.precompiles:
            return self._version(args).shapes
        return jax.eval_shape(self.mapped(1), *args)

    def __call__(self, *args: Any) -> Groups:
        shared = args[self._own :]
        calls = [(*own, *shared) for own in zip(*args[: self._own], strict=True)]
        version, compiled = self._fitted(calls[0]), None
        if version.compiled and self._executor.precompiles:
            compiled = version.compiled.result()
        return self._executor.call(compiled or version.jitted, calls, version.calls_back)

    def traced(self, *args: Any) -> PyTree:
        """Calls it for one group within a trace, which reuses the one that `prepare` made."""
        return self._version(args).jitted(*args)

    def jitted(self, args: tuple[Any, ...], together: int = 1) -> Any:
        """The loop over steps cuts its result as its argument, or a second call would compile."""
        options: dict[str, Any] = {"donate_argnums": (0,) * self._donates}
        if self._steps and self._executor.placement.partition:
            options["out_shardings"] = jax.tree.map(lambda x: x.sharding, args[0])
        return jax.jit(self.mapped(together), **options)

    def mapped(self, together: int) -> Callable[..., PyTree]:
        """Gives the function of a group. A device loops over its runs, `together` under `vmap`."""

        def local(by_run: tuple[Any, ...], shared: tuple[Any, ...]) -> Any:
            def one(own: tuple[Any, ...]) -> Any:
                first = own[0]
                if self._same is not None and together > 1:
                    first = jax.tree.map(
                        lambda same, every, x: every[0] if same else x, self._same, by_run[0], first
                    )
                return self._fn(first, *own[1:], *shared)

            if (runs := length(by_run)) == 1:  # a `cond` under `vmap` may run both branches
                return jax.tree.map(lambda x: jnp.asarray(x)[None], one(take(by_run, 0)))
            if together == runs:
                return jax.vmap(one)(by_run)
            if together > 1:
                return jax.lax.map(one, by_run, batch_size=together)
            return jax.lax.scan(lambda _, x: (None, one(x)), None, by_run, unroll=self._unroll)[1]

        mapped = _over_devices(local, self._executor.placement)
        return lambda *args: mapped(args[: self._own], args[self._own :])

    def _version(self, args: tuple[Any, ...]) -> _Version:
        if (form := _form(args)) not in self._versions:
            share = length(args[: self._own]) // self._executor.placement.run_shards
            self._versions[form] = self._trace(args, share if self._executor.vectorizes else 1)
        return self._versions[form]

    def _fitted(self, args: tuple[Any, ...]) -> _Version:
        """Puts as many runs under `vmap` as the compiler says will fit. Each try compiles anew."""
        version, memory = self._version(args), self._executor.memory
        while version.together > 1:
            if version.compiled is None:
                lowered = version.jitted.lower(*args)
                version.compiled = self._executor.compilers.submit(lowered.compile)
            try:
                need = memory_needed(version.compiled.result())
            except jax.errors.JaxRuntimeError as error:  # a TPU's compiler refuses what cannot fit
                if "RESOURCE_EXHAUSTED" not in str(error):
                    raise
                need = 4 * memory
            if need <= memory:
                break
            share = length(args[: self._own]) // self._executor.placement.run_shards
            loops = -(-share // max(1, version.together * memory // need))
            version = self._versions[_form(args)] = self._trace(args, -(-share // loops))
        return version

    def _trace(self, args: tuple[Any, ...], together: int) -> _Version:
        executor = self._executor
        jitted = self.jitted(args, together)
        if not executor.precompiles:
            return _Version(together, jitted, None, None, True)
        traced, platform = jitted.trace(*args), executor.placement.platform
        options = compiler.options_for(platform, traced.jaxpr, self._steps, self._brief)
        compiled = executor.compilers.submit(compiler.compile_with, traced.lower(), options)
        calls_back = any(e.primitive.name in _CALLBACKS for e in equations(traced.jaxpr))
        return _Version(together, jitted, traced.out_info, compiled, calls_back)


def _over_devices(local: Callable[..., Any], placement: Placement) -> Callable[..., Any]:
    """Gives each group of devices its runs, for `local(by run, shared)`."""
    mesh, groups = placement.mesh, placement.run_shards
    if mesh is None or (placement.partition is None and groups == 1):
        return local
    if placement.partition is None:
        specs: Any = {"in_specs": (P(SEEDS_AXIS), P()), "out_specs": P(SEEDS_AXIS)}
        return jax.shard_map(local, mesh=mesh, check_vma=False, **specs)

    def by_group(x: jax.Array) -> jax.Array:
        return jax.lax.with_sharding_constraint(x, P(SEEDS_AXIS, *[P.UNCONSTRAINED] * (x.ndim - 1)))

    def on_mesh(by_run: PyTree, shared: PyTree) -> PyTree:
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            if groups == 1:
                return local(by_run, shared)
            # A `shard_map` over the seeds alone could not call back to the host.
            by_run = jax.tree.map(
                lambda x: x.reshape(groups, len(x) // groups, *x.shape[1:]), by_run
            )
            found = jax.vmap(local, (0, None), spmd_axis_name=SEEDS_AXIS)(by_run, shared)
            return jax.tree.map(lambda x: by_group(jax.lax.collapse(x, 0, 2)), found)

    return on_mesh


def _form(args: tuple[Any, ...]) -> Hashable:
    leaves, structure = jax.tree.flatten(args)
    return structure, tuple((x.shape, x.dtype) for x in leaves)
