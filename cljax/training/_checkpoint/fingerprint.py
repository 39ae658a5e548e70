"""Hashes that tell one run's data, weights and method from another's."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax._arrays import is_key
from cljax._permutation import mixed
from cljax.data import Batch, Spec, Task
from cljax.data._dataset import pieces
from cljax.data._lazy import LazyImages
from cljax.data._problem import zero_labels
from cljax.data._records import Records
from cljax.methods import Method
from cljax.models._stored import StoredArray
from cljax.training._frozen import join_frozen, split_frozen, state_shapes
from cljax.training._monitor import Monitor
from cljax.training._options import Options
from cljax.training._parallel.weights import hoist_weights, put, shapes_of
from cljax.typing import PyTree


def digest(*trees: PyTree) -> str:
    hashed = hashlib.sha256()
    for leaf in jax.tree.leaves(trees):
        for piece in _pieces(leaf):
            hashed.update(piece.tobytes())
    return hashed.hexdigest()


def _pieces(x: Any) -> Iterator[np.ndarray]:
    if isinstance(x, StoredArray):  # in float32, whatever it is held in
        count, rest = max(1, 2**22 * x.shape[0] // x.size), (slice(None),) * (x.ndim - 1)
        starts = range(0, x.shape[0], count)
        return (x.read((slice(i, min(i + count, x.shape[0])), *rest)).astype("f") for i in starts)
    if isinstance(x, Records):  # which may be too many to read
        return iter(x.fingerprint())
    rows: Any = x if isinstance(x, LazyImages) else np.atleast_1d(x)
    return pieces(rows) if rows.size else iter(())


def checksum(tree: PyTree) -> str:
    """Hashes arrays where they lie, the same however they are cut. Floats count by their value.

    With several processes, all must call it.
    """
    sums = [
        (x.shape, np.asarray(_weighted_sums(x)).tolist()) for x in map(put, jax.tree.leaves(tree))
    ]
    return hashlib.sha256(repr(sums).encode()).hexdigest()


@jax.jit
def _weighted_sums(x: jax.Array) -> jax.Array:
    """Two sums, which wrap round, of a hash of each entry's bits and its place."""
    x = jax.random.key_data(x) if is_key(x) else x
    x = jnp.stack([x.real, x.imag], -1) if jnp.iscomplexobj(x) else x
    bits = jax.lax.bitcast_convert_type(x if x.itemsize >= 4 else x.astype("f"), jnp.uint32)
    sums = []
    for salt in (1, 2):
        place = jnp.uint32(salt)
        for axis in range(bits.ndim):
            place = mixed(place, jax.lax.broadcasted_iota(jnp.uint32, bits.shape, axis))
        sums.append(jnp.sum(mixed(place, bits), dtype=jnp.uint32))
    return jnp.stack(sums)


def hash_of_weights(tree: PyTree, format: int) -> str:
    """Hashes as a checkpoint of that format does."""
    return checksum(tree) if format >= 3 else digest(tree)


def traced_method(method: Method, spec: Spec) -> str:
    """Hashes a method's program, which holds every number that it closes over, such as its rate.

    Frozen weights are left out. Another version of JAX or cljax may give another hash.
    """

    def calls(key: jax.Array, frozen: PyTree) -> Any:
        task, batch = _two_examples(spec)
        state = join_frozen(split_frozen(method.init(key, spec))[0], frozen)
        state = method.begin_task(state, task, key)
        state = method.end_task(method.step(state, batch, key)[0], task, key)
        return split_frozen(state)[0], method.predict(state, batch.inputs, batch.task)

    return _traced(calls, jax.random.key(0), state_shapes(method, spec)[1])


def traced_measures(method: Method, spec: Spec, options: Options) -> str:
    """Hashes what measures a run: its problem's score, a monitor's functions and `diagnose`."""
    monitor, diagnose = options.monitor or Monitor(), options.diagnose

    def calls(state: Any) -> Any:
        task, batch = _two_examples(spec)
        logits = method.predict(state, batch.inputs, batch.task)
        found = {name: metric(logits, batch) for name, metric in monitor.metrics.items()}
        recorded = monitor.record and monitor.record(state)
        diagnosis = diagnose and diagnose(state, task)
        return spec.problem.score(logits, batch, task), found, recorded, diagnosis

    return _traced(calls, jax.eval_shape(method.init, jax.random.key(0), spec))


def _two_examples(spec: Spec) -> tuple[Task, Batch]:
    labels = zero_labels(spec.problem, 2, spec.num_classes)
    task = Task.from_arrays(spec.zeros(2), labels, problem=spec.problem)
    return task, task.batch(jnp.arange(2))


def _traced(function: Callable[..., Any], *arguments: Any) -> str:
    opened, arrays = hoist_weights(function, *arguments)
    text = jax.jit(opened).lower(shapes_of(arrays), *arguments).as_text()
    return hashlib.sha256((text + digest(arrays)).encode()).hexdigest()
