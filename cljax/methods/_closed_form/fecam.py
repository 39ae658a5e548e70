"""FeCAM: a Mahalanobis distance for each class (Goswami et al., 2023, arXiv:2309.14062)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import checks, losses
from cljax.data import Spec, Task
from cljax.methods import Context, Entry, Mechanism
from cljax.methods.parts import (
    FEATURE_CHUNK,
    WITHOUT_TRAINING,
    drifting_features,
    exact_matmul,
    features_at,
    features_of,
    hold_statistics,
    shard_batch,
    take,
    unit_rows,
    when,
    zero_means,
)
from cljax.models import Output
from cljax.typing import Scalar


class Gaussians(NamedTuple):
    """Each array has a leading axis of classes."""

    counts: jax.Array
    means: jax.Array
    scatter: jax.Array  # Σ (z − mean)(z − mean)ᵀ
    whitening: jax.Array  # W, where W Wᵀ is the inverse of the correlation matrix

    def why_not_finite(self) -> str:
        return "One of fecam's matrices is singular. Raise shrinkage, or lower off_diagonal."


def fecam(shrinkage: Scalar = 1.0, off_diagonal: Scalar = 0.0) -> Mechanism:
    """Predicts the class that is nearest under its own shrunk correlation matrix.

    Features are scaled to length 1, and are otherwise taken as by `ncm`. It keeps two matrices for
    each class, of the square of the features' number.

    Args:
      shrinkage: α₁. So many times a covariance's mean diagonal entry is added to its diagonal.
      off_diagonal: α₂. The same for the other entries.
    """
    checks.number("shrinkage", shrinkage, positive=True)
    checks.number("off_diagonal", off_diagonal)

    def init(spec: Spec, context: Context) -> Gaussians:
        means = zero_means("fecam", spec, context)
        classes, size = means.shape
        # A task's end holds the old matrices and the new.
        checks.fits(
            16 * classes * size**2, "fecam's matrices", "Use features=true, or fewer pixels"
        )
        zeros = jnp.zeros((classes, size, size), means.dtype)
        return Gaussians(jnp.zeros(classes, jnp.int32), means, zeros, zeros)

    def whitening(scatter: jax.Array) -> jax.Array:
        # A correlation matrix does not depend on the scale, so the scatter serves as it is.
        size, trace = len(scatter), jnp.trace(scatter)
        identity = jnp.eye(size, dtype=scatter.dtype)
        diagonal = jnp.where(trace > 0, trace, 1) / size
        others = (scatter.sum() - trace) / max(size * (size - 1), 1)
        shrunk = scatter + shrinkage * diagonal * identity + off_diagonal * others * (1 - identity)
        scale = jax.lax.rsqrt(jnp.diagonal(shrunk))
        factor = jnp.linalg.cholesky(scale[:, None] * shrunk * scale[None])
        return jax.scipy.linalg.solve_triangular(factor, identity, lower=True).T

    def end_task(state: Gaussians, task: Task, context: Context) -> Gaussians:
        # Examples are read in the order of their classes, a chunk at a time. A run is those of one
        # class within one chunk, so the work grows with the examples plus the classes.
        classes = len(state.counts)
        labels = context.gather(jnp.where(task.mask, task.labels, classes))
        order, chunk = jnp.argsort(labels, stable=True), min(FEATURE_CHUNK, len(labels))
        labels = labels[order]
        ends = jnp.searchsorted(labels, jnp.arange(classes), "right")
        cuts = jnp.sort(jnp.concatenate([jnp.arange(0, len(labels), chunk), ends]))

        def add(held: tuple[Gaussians, jax.Array], run: tuple[jax.Array, ...]) -> tuple[Any, None]:
            (state, z), (start, stop) = held, run
            places = start // chunk * chunk + jnp.arange(chunk)
            real, label = (
                (start < stop) & (start < ends[-1]),
                jnp.minimum(labels[start], classes - 1),
            )

            def read() -> jax.Array:
                rows = order[shard_batch(places) % len(order)]
                return unit_rows(features_at("fecam", task, rows, context))

            z, old = when(real & (start % chunk == 0), read, z), take(state, label)
            members = ((places >= start) & (places < stop)).astype(z.dtype)
            new = when(real, lambda: _merged(old, z, members), old)
            done = real & (stop == ends[label])
            new = new._replace(whitening=when(done, lambda: whitening(new.scatter), old.whitening))
            return (jax.tree.map(lambda x, row: x.at[label].set(row), state, new), z), None

        z = jnp.zeros((chunk, state.means.shape[1]), state.means.dtype)
        return jax.lax.scan(add, (state, z), (cuts[:-1], cuts[1:]))[0][0]

    def readout(state: Gaussians, output: Output, context: Context) -> jax.Array:
        z = unit_rows(features_of("fecam", output))

        def distances(own: Gaussians) -> jax.Array:
            def squares() -> jax.Array:
                return jnp.sum(exact_matmul(z - own.means[None], own.whitening) ** 2, 1)

            return when(own.counts > 0, squares, jnp.zeros_like(z[:, 0]))

        return losses.mask_logits(-jax.lax.map(distances, state).T, state.counts > 0)

    return Mechanism(
        "fecam",
        init=init,
        statistics=hold_statistics,
        end_task=end_task,
        readout=readout,
        needs_classes=True,
        takes_weights=False,
    )


def _merged(old: Gaussians, z: jax.Array, members: jax.Array) -> Gaussians:
    """Adds to one class's Gaussian the rows of `z` for which `members` is 1."""
    new = members.sum()
    mean = exact_matmul(members, z) / jnp.maximum(new, 1)
    centred, count = members[:, None] * (z - mean[None]), old.counts + new.astype(jnp.int32)
    share, shift = new / jnp.maximum(count, 1), mean - old.means
    between = old.counts * share * jnp.outer(shift, shift)
    scatter = old.scatter + exact_matmul(centred.T, centred) + between
    return Gaussians(count, old.means + share * shift, scatter, old.whitening)


ENTRIES = [
    Entry(
        "fecam",
        "FeCAM: the nearest class mean, under each class's own covariance",
        fecam,
        defaults=WITHOUT_TRAINING,
        doubts=drifting_features("fecam"),
        hyperparameter="shrinkage",
    )
]
