"""Divides one method's batches, and its state, among devices."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from cljax import checks
from cljax._arrays import is_traced
from cljax._devices import BATCH_AXIS, SEEDS_AXIS, is_under_jit, shard_batch
from cljax._errors import InputError
from cljax.data import Spec
from cljax.methods import Method
from cljax.methods._core.made_from import wrapped
from cljax.training._frozen import frozen_weights, join_frozen, split_frozen
from cljax.training._parallel.mesh import Devices, MeshLike, choose_devices, make_mesh
from cljax.training._parallel.partition import Partition, Rules
from cljax.training._parallel.weights import hoist_weights, put
from cljax.typing import PyTree


def shard(
    method: Method,
    devices: Devices | None = None,
    *,
    params: bool = False,
    mesh: MeshLike | None = None,
    partition: Rules = (),
) -> Method:
    """The same method, with each batch and each pass over a task divided among devices.

    Call it under `jit`, with no `axis_name`. Only `init` is better called outside: it then reads
    pretrained weights shard by shard. The result is one device's, to rounding, and batch statistics
    are those of the whole batch. Arrays that you place yourself must be on the same mesh, since JAX
    does not mix meshes. Without `mesh`, that is `jax.sharding.Mesh(devices, ("batch",))`.

    Args:
      method: What to spread.
      devices: How many, or which.
      params: Whether to divide the state too, as a `mesh` always does. An optimiser's moments, a
        Fisher, an anchor and a teacher are cut as the parameters are.
      mesh: As in `run`, with no axis of seeds.
      partition: As in `run`.
    """
    checks.flag("params", params)
    if mesh is not None:
        made = make_mesh(mesh, devices)
    elif devices is not None:
        made = Mesh(np.array(choose_devices(devices)), (BATCH_AXIS,))
    else:
        raise InputError("shard needs devices or a mesh.")
    if made.shape.get(SEEDS_AXIS, 1) > 1:
        raise InputError("shard divides one run. For a mesh with seeds, call training.run.")
    if partition and mesh is None and not params:
        raise InputError("A partition divides the parameters. Give it a mesh, or params=True.")
    return partitioned(method, Partition(made, partition, params or mesh is not None))


def partitioned(method: Method, partition: Partition) -> Method:
    return wrapped(method, lambda own: _partitioned(own, partition))


def _partitioned(method: Method, partition: Partition) -> Method:
    mesh = partition.mesh

    def shardings(state: PyTree) -> PyTree:
        return jax.tree.map(lambda spec: NamedSharding(mesh, spec), partition.specs(state))

    def placed(state: PyTree) -> PyTree:
        return jax.lax.with_sharding_constraint(state, shardings(state))

    def on_mesh(fn: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> Any:
            with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
                return fn(*args, **options)

        return call

    @on_mesh
    def traced_init(key: jax.Array, spec: Spec) -> Any:
        partition.check(state := method.init(key, spec))
        return placed(state)

    def init(key: jax.Array, spec: Spec) -> Any:
        if is_traced(key) or is_under_jit():
            return traced_init(key, spec)
        shapes = jax.eval_shape(traced_init, key, spec)
        opened, arrays = hoist_weights(lambda key: split_frozen(traced_init(key, spec))[0], key)
        arrays = [put(x, NamedSharding(mesh, partition.spec_like(x, shapes))) for x in arrays]
        state = jax.jit(opened)(arrays, key)
        frozen = frozen_weights(method, spec)
        return join_frozen(state, jax.tree.map(put, frozen, split_frozen(shardings(shapes))[1]))

    def step(state: Any, batch: Any, key: jax.Array) -> Any:
        state, info = method.step(state, shard_batch(batch), key)
        return placed(state), jax.lax.with_sharding_constraint(info, NamedSharding(mesh, jax.P()))

    def predict(state: Any, inputs: PyTree, task: Any = None) -> jax.Array:
        return method.predict(state, shard_batch(inputs), task)

    return Method(
        init,
        on_mesh(lambda *args: placed(method.begin_task(*args))),
        on_mesh(step),
        on_mesh(lambda *args: placed(method.end_task(*args))),
        on_mesh(predict),
    )
