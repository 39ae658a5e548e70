"""FeCAM: a Mahalanobis distance for each class (Goswami et al., 2023, arXiv:2309.14062)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from cljax import _checks, losses
from cljax._arrays import exact_matmul, unit_rows
from cljax._types import Params, Scalar
from cljax.data import Spec, Task
from cljax.data._dataset import check_fits
from cljax.methods._closed_form.entries import WITHOUT_TRAINING
from cljax.methods._core import Context, Entry, Mechanism
from cljax.methods.parts._features import features_of, hold_statistics, task_examples, zero_means
from cljax.models import Output


class Gaussians(NamedTuple):
    """Each array has a leading axis of classes."""

    counts: jax.Array
    means: jax.Array
    scatter: jax.Array  # Σ (z − mean)(z − mean)ᵀ
    whitening: jax.Array  # W, where W Wᵀ is the inverse of the correlation matrix


def fecam(shrinkage: Scalar = 1.0, off_diagonal: Scalar = 0.0) -> Mechanism:
    """Predicts the class that is nearest under its own shrunk correlation matrix.

    Features are scaled to length 1, and are otherwise taken as by `ncm`. It keeps two matrices for
    each class, of the square of the features' number.

    Args:
      shrinkage: α₁. So many times a covariance's mean diagonal entry is added to its diagonal.
      off_diagonal: α₂. The same for the other entries.
    """
    _checks.number("shrinkage", shrinkage, positive=True)
    _checks.number("off_diagonal", off_diagonal)

    def init(spec: Spec, context: Context) -> Gaussians:
        means = zero_means("fecam", spec, context)
        classes, size = means.shape
        # A task's end holds the old matrices and the new.
        check_fits(16 * classes * size**2, "fecam's matrices", "Use features=true, or fewer pixels")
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

    def end_task(state: Gaussians, task: Task, context: Context) -> tuple[Gaussians, Params]:
        examples = task_examples("fecam", task, context)
        z = unit_rows(examples.features)

        def merged(old: Gaussians, members: jax.Array) -> Gaussians:
            new = members.sum()
            mean = exact_matmul(members, z) / jnp.maximum(new, 1)
            centred, count = members[:, None] * (z - mean[None]), old.counts + new.astype(jnp.int32)
            share, shift = new / jnp.maximum(count, 1), mean - old.means
            between = old.counts * share * jnp.outer(shift, shift)
            scatter = old.scatter + exact_matmul(centred.T, centred) + between
            return Gaussians(count, old.means + share * shift, scatter, whitening(scatter))

        def one_class(pair: tuple[Gaussians, jax.Array]) -> Gaussians:
            return jax.lax.cond(pair[1].any(), merged, lambda old, _: old, *pair)

        return jax.lax.map(
            one_class, (state, examples.members(len(state.counts)).T)
        ), context.params

    def readout(state: Gaussians, output: Output, context: Context) -> jax.Array:
        z = unit_rows(features_of("fecam", output))

        def distances(own: Gaussians) -> jax.Array:
            return jnp.sum(exact_matmul(z - own.means[None], own.whitening) ** 2, 1)

        return losses.mask_logits(-jax.lax.map(distances, state).T, state.counts > 0)

    return Mechanism(
        "fecam",
        init=init,
        trainable=hold_statistics,
        end_task=end_task,
        readout=readout,
        needs_classes=True,
    )


ENTRIES = [
    Entry(
        "fecam",
        "FeCAM: the nearest class mean, under each class's own covariance",
        fecam,
        defaults=WITHOUT_TRAINING,
        hyperparameter="shrinkage",
    )
]
