"""Says from shapes alone what a run would take of each device, as the compiler plans it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax.data import Stream
from cljax.methods import Method, State
from cljax.training._cost.flops import flops_from_shapes
from cljax.training._memory import size_of
from cljax.training._options import Options
from cljax.training._parallel import compiler
from cljax.training._parallel.executor import VmapExecutor, memory_needed
from cljax.training._parallel.mesh import Devices, MeshLike
from cljax.training._parallel.partition import Rules
from cljax.training._parallel.placement import Placement
from cljax.training._parallel.program import Program
from cljax.training._programs import Epoch, Programs, RunInputs
from cljax.training._seeds import seed_list, streams_by_seed
from cljax.training._stage import Stages
from cljax.typing import PyTree


class MemoryPlan(NamedTuple):
    """What `plan` gives. Bytes are those of one device.

    Attributes:
      devices: How many there are.
      held: The bytes that stay on it, by what they hold.
      peaks: The most that it holds, those included, in each of a run's programs.
      flops_per_step: Of one seed on all its devices, counted as in `Cost`. A branch counts as its
        dearer side, and a solver as one sweep.
    """

    devices: int
    held: dict[str, int]
    peaks: dict[str, int]
    flops_per_step: float

    @property
    def peak(self) -> int:
        """The memory that a device needs."""
        return max(self.peaks.values())


def plan(
    method: Method,
    stream: Stream | Sequence[Stream],
    seeds: int | Sequence[int] = 1,
    *,
    devices: Devices | None = None,
    spread: str | None = None,
    mesh: MeshLike | None = None,
    partition: Rules = (),
    **options: Any,
) -> MemoryPlan:
    """Compiles the programs of `run` for shapes, and so reads no weight and makes no state.

    For a mesh that is not at hand, `JAX_NUM_CPU_DEVICES` makes virtual devices. The figures are
    then those of the CPU's compiler. Seeds that share devices are planned to take turns.

    The arguments are those of `run`, and `options` those that it shares with `train`.
    """
    seeds = seed_list(seeds)
    devices = 1 if devices is None and mesh is None else devices
    placement = _ShapesOnly(devices, spread, len(seeds), mesh, partition)
    streams, members = streams_by_seed(stream, seeds)
    stages = Stages(placement.method(method), streams.first, Options(**options))
    inputs = RunInputs(np.array(seeds, np.uint32), members, {}, None)
    with VmapExecutor(placement, 1, vectorizes=False) as executor:
        programs = Programs(method, stages, streams, inputs, executor)
    state, needs = _needs(programs, inputs)
    held = _held(state, programs)
    peaks = {name: sum(held.values()) + need for name, need in needs.items()}
    flops = _flops(method, streams.first, max(stages.batch_sizes))
    return MemoryPlan(placement.each_run * placement.run_shards, held, peaks, flops)


def _needs(programs: Programs, inputs: RunInputs) -> tuple[Any, dict[str, int]]:
    """Gives the state's shapes, and the bytes that each program takes beyond what is held."""
    options = compiler.for_a_plan(programs.executor.placement.platform)
    features = programs.executor.placement.replicate(programs.shared.features)
    shared, zero, needs = programs.shared._replace(features=features), np.int32(0), {}

    def call(name: str, program: Program, *arguments: Any) -> Any:
        compiled = compiler.compile_with(program.jitted(arguments).lower(*arguments), options)
        needs[name] = memory_needed(compiled)
        return compiled.out_info  # which says how the next one's arguments are cut

    inputs, weights = programs.placed(inputs)
    state, run = call("init", programs.init, inputs, weights, programs.stream)
    progress = call("begin", programs.begin, state, run, shared, zero)
    epoch = Epoch(call("shuffle", programs.shuffle, run, shared, zero, zero))
    if programs.tables.teachers:
        teachers = call("teach", programs.teach, progress.state, run, shared, zero)
        epoch = epoch._replace(teachers=teachers)
    steps = programs.advance[max(programs.stages.batch_sizes)]
    call("step", steps, progress, run, epoch, None, shared, zero, zero, zero)
    needs["step"] += _bytes_on_a_device(epoch.teachers)
    call("end", programs.end, progress.state, run, shared, zero)
    call("evaluate", programs.evaluate, state, run, shared, zero)
    del needs["shuffle"]
    needs["init"] += _bytes_on_a_device(weights) - _bytes_on_a_device(state)
    for name in () if programs.is_large else ("step", "end", "evaluate"):
        needs[name] += _bytes_on_a_device(state)  # from the stage's start
    return state, needs


def _bytes_on_a_device(tree: PyTree) -> int:
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)


class _ShapesOnly(Placement):
    is_at_hand = False

    def put(self, x: Any, spec: jax.P) -> Any:
        dtype = jax.dtypes.canonicalize_dtype(x.dtype)
        return jax.ShapeDtypeStruct(x.shape, dtype, sharding=self.sharding(spec))


def _held(state: Any, programs: Programs) -> dict[str, int]:
    parts = {"state": state}
    if isinstance(state, State):
        parts = {"parameters": (state.params, state.model_state), "optimiser": state.opt_state}
        parts["method"] = state.mechanisms, state.classes, state.task
    parts |= {"frozen weights": programs.shared.frozen, "data": programs.shared.streams}
    held = {name: _bytes_on_a_device(tree) for name, tree in parts.items()}
    features = programs.shared.features
    return held | ({"features": size_of(features)} if features else {})


def _flops(method: Method, stream: Stream, batch_size: int) -> float:
    key = jax.random.key(0)
    batch = jax.eval_shape(lambda own: own.train[0].batch(jnp.arange(batch_size)), stream)
    return flops_from_shapes(method.step, jax.eval_shape(method.init, key, stream.spec), batch, key)
