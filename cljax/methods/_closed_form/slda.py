"""Streaming linear discriminant analysis (Hayes & Kanan, 2020, arXiv:1909.01520)."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import InputError, checks
from cljax.data import Spec, Task
from cljax.methods import Context, Entry, Mechanism, Step, conditions
from cljax.methods.parts import drifting_features, exact_matmul, features_of, hold_statistics
from cljax.models import Output
from cljax.typing import Scalar

_features = functools.partial(features_of, "slda")
_MOST_FEATURES = 2**15  # 4 GiB


class SLDAState(NamedTuple):
    counts: jax.Array  # [class]
    means: jax.Array  # [class, feature]
    scatter: jax.Array  # Σ (z − its class's mean)(z − its class's mean)ᵀ
    weights: jax.Array  # [feature, class], as of the last task's end
    stale: jax.Array  # whether examples have come since
    fourier: Any  # frequencies and phases, or None

    def why_not_finite(self) -> str:
        return "slda's covariance is singular or has overflowed. Raise shrinkage, or scale inputs."


def slda(shrinkage: Scalar = 0.1, fourier_features: int = 0, bandwidth: Scalar = 1.0) -> Mechanism:
    """Predicts the class whose mean is nearest under one shared covariance, with equal priors.

    The means and the covariance are exact whatever the order of the examples, so nothing is
    forgotten and none is stored. They are those of the model's features, which must not drift: use
    `models.identity` or a frozen network. They are taken in evaluation mode, and the model's
    running statistics are held still.

    Args:
      shrinkage: ε in (1 − ε) Σ + ε · (mean variance) · I.
      fourier_features: If not 0, first maps features to this many random Fourier features of the
        Gaussian kernel exp(−mean((z − z′)²) / (2 · bandwidth²)) (Rahimi & Recht, 2007).
      bandwidth: That kernel's width, in units of one feature.
    """
    checks.number("shrinkage", shrinkage, positive=True, most=1)
    checks.count("fourier_features", fourier_features, least=0)
    checks.number("bandwidth", bandwidth, positive=True)

    def init(spec: Spec, context: Context) -> SLDAState:
        z = jax.eval_shape(lambda: _features(context.forward(spec.zeros(1), context.task)))
        size, fourier = fourier_features or z.shape[1], None
        if size > _MOST_FEATURES:
            raise InputError(
                f"slda keeps a covariance, so it takes at most {_MOST_FEATURES:,} features, not "
                f"{size:,}. Use a smaller image_size, features=true or fourier_features."
            )
        if fourier_features:
            one, two = jax.random.split(context.key)
            frequencies = jax.random.normal(one, (z.shape[1], size), z.dtype) / math.sqrt(
                z.shape[1]
            )
            fourier = frequencies, jax.random.uniform(two, (1, size), z.dtype, 0, 2 * math.pi)
        means = jnp.zeros((spec.num_classes, size), z.dtype)
        counts, scatter = jnp.zeros(spec.num_classes, jnp.int32), jnp.zeros((size, size), z.dtype)
        return SLDAState(counts, means, scatter, means.T, jnp.array(False), fourier)

    def embed(state: SLDAState, output: Output) -> jax.Array:
        if state.fourier is None:
            return _features(output)
        frequencies, phases = state.fourier
        return jnp.cos(exact_matmul(_features(output), frequencies) / bandwidth + phases)

    def observe(state: SLDAState, step: Step) -> SLDAState:
        # Merges centred moments (Chan, Golub & LeVeque, 1979): raw ones cancel in float32.
        mask = step.original.mask[:, None]
        z = jnp.where(mask, embed(state, step.forward(step.batch.inputs, step.batch.task)), 0)
        members = jax.nn.one_hot(step.batch.labels, len(state.counts), dtype=z.dtype) * mask
        new, sums = step.sum((members.sum(0), exact_matmul(members.T, z)))
        means = sums / jnp.maximum(new, 1)[:, None]
        centred = z - exact_matmul(members, means)
        counts = state.counts + new.astype(jnp.int32)
        share, shift = (new / jnp.maximum(counts, 1))[:, None], means - state.means
        within = step.sum(exact_matmul(centred.T, centred))
        between = exact_matmul(shift.T, state.counts[:, None] * share * shift)
        return state._replace(
            counts=counts,
            means=state.means + share * shift,
            scatter=state.scatter + within + between,
            stale=jnp.array(True),
        )

    def solve(state: SLDAState) -> jax.Array:
        covariance = state.scatter / jnp.maximum(state.counts.sum(), 1)
        variance = jnp.diagonal(covariance).mean()
        ridge = shrinkage * jnp.where(variance > 0, variance, 1)
        identity = jnp.eye(len(covariance), dtype=covariance.dtype)
        shrunk = (1 - shrinkage) * covariance + ridge * identity
        return jnp.linalg.solve(shrunk, state.means.T).astype(state.weights.dtype)

    def end_task(state: SLDAState, task: Task, context: Context) -> SLDAState:
        return state._replace(weights=solve(state), stale=jnp.array(False))

    def readout(state: SLDAState, output: Output, context: Context) -> jax.Array:
        weights = jax.lax.cond(state.stale, solve, lambda state: state.weights, state)
        offsets = 0.5 * jnp.sum(state.means.T * weights, 0, keepdims=True)
        return exact_matmul(embed(state, output), weights) - offsets

    return Mechanism(
        "slda",
        init=init,
        statistics=hold_statistics,
        observe=observe,
        end_task=end_task,
        readout=readout,
        needs_classes=True,
        takes_weights=False,
        needs_boundaries=False,
    )


ENTRIES = [
    Entry(
        "slda",
        "streaming LDA: closed form, with no network and no replay",
        slda,
        defaults={"model": "identity", "epochs": 1, "learning_rate": 0.0},
        doubts=drifting_features("slda"),
        hyperparameter="shrinkage",
        applies={"bandwidth": conditions.nonzero("fourier_features")},
    )
]
