"""RanPAC: a ridge regression on random features (McDonnell et al., 2023, arXiv:2307.02251)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cljax import InputError, checks
from cljax.data import Batch, Spec, Task
from cljax.methods import Context, Entry, Mechanism, conditions
from cljax.methods.parts import (
    WITHOUT_TRAINING,
    Features,
    draw_examples,
    exact_matmul,
    example_keys,
    features_at,
    features_of,
    in_chunks,
    ranks_within,
    sum_over_features,
    task_features,
    zero_means,
)
from cljax.models import Output
from cljax.typing import PyTree, Scalar

_RIDGES = 10.0 ** np.arange(-8, 9)
_MOST_HELD = 8192  # examples that choose the ridge, so that memory does not grow with a task


class RanPACState(NamedTuple):
    projection: jax.Array  # W
    gram: jax.Array  # Σ HᵀH
    cross: jax.Array  # Σ HᵀY
    head: jax.Array
    ridge: jax.Array  # the head's λ
    begun: jax.Array  # whether the first task has

    def why_not_finite(self) -> str:
        return "ranpac's Gram matrix is singular at this ridge. Raise it, or leave it to be chosen."


def ranpac(
    random_features: int = 5000,
    ridge: Scalar | None = None,
    *,
    adapt_steps: int = 0,
    adapt_batch_size: int = 48,
) -> Mechanism:
    """Predicts by the head (Σ HᵀH + λI)⁻¹ Σ HᵀY, where H = relu(features · W) and W is N(0, 1).

    The sums take one pass at each task's end, and ordinary steps change no weight.

    Args:
      random_features: The columns of W. It keeps their square in numbers.
      ridge: λ. By default each task chooses a power of ten from 1e-8 to 1e8: the one whose fit to
        four fifths of that task has the least squared error on the rest, which is cut to 8,192
        examples. Powers that would be lost in the rounding of Σ HᵀH are left out.
      adapt_steps: Before the first task's features are taken, the model trains on it for so many
        steps, with the learner's optimiser. Give it adapters with `models.with_lora`.
      adapt_batch_size: The examples that each of those steps draws.
    """
    checks.count("random_features", random_features)
    checks.count("adapt_steps", adapt_steps, least=0)
    checks.count("adapt_batch_size", adapt_batch_size)
    if ridge is not None:
        checks.number("ridge", ridge, positive=True)

    def init(spec: Spec, context: Context) -> RanPACState:
        means, size = zero_means("ranpac", spec, context), random_features
        checks.fits(12 * size**2, "ranpac's matrices", "Lower random_features")
        if adapt_steps and not jax.tree.leaves(context.params):
            raise InputError("adapt_steps needs a model with weights, such as model=pretrained.")
        drawn = jax.random.normal(context.key, (means.shape[1], size), jnp.float32)
        gram, head = (jnp.zeros((size, n), means.dtype) for n in (size, spec.num_classes))
        unset = jnp.zeros((), means.dtype)
        return RanPACState(drawn.astype(means.dtype), gram, head, head, unset, jnp.array(False))

    def begin_task(state: RanPACState, task: Task, context: Context) -> tuple[PyTree, ...]:
        def draw(key: jax.Array) -> Batch:
            drawn = draw_examples(task, adapt_batch_size, context, key)
            return context.draw(drawn, adapt_batch_size, key)

        weights = context.params, context.model_state
        if adapt_steps:
            weights = jax.lax.cond(
                state.begun, lambda: weights, lambda: context.retrain(draw, adapt_steps)
            )
        return state._replace(begun=jnp.array(True)), *weights

    def trainable(state: RanPACState, tree: PyTree, context: Context) -> PyTree:
        return jax.tree.map(lambda _: ~state.begun if adapt_steps else False, tree)

    def end_task(state: RanPACState, task: Task, context: Context) -> RanPACState:
        def expanded(examples: Features) -> tuple[jax.Array, jax.Array]:
            h = jax.nn.relu(exact_matmul(examples.features, state.projection))
            return h, examples.members(state.cross.shape[1])

        labels, mask = context.gather((task.labels, task.mask))
        held = _a_fifth(mask, context.key)
        if len(mask) <= random_features:
            h, y = expanded(task_features("ranpac", task, context))
            own, errors = _products(h, y), held_out_errors(h, y, held)
        else:
            own = sum_over_features("ranpac", lambda x: _products(*expanded(x)), task, context)
            rows = jnp.flatnonzero(held, size=min(-(-len(held) // 5), _MOST_HELD), fill_value=-1)
            z = in_chunks(lambda at: features_at("ranpac", task, rows[at], context), len(rows))
            h, y = expanded(Features(z, labels[rows], rows >= 0))
            square, right = optax.tree.sub(own, _products(h, y))
            errors = _errors_by_ridge(square, h, right, y)
        gram, cross, chosen = state.gram + own[0], state.cross + own[1], ridge
        if chosen is None:
            lost = jnp.finfo(gram.dtype).eps * jnp.trace(gram)
            ridges = jnp.asarray(_RIDGES, gram.dtype)
            best = jnp.argmin(jnp.where((ridges < lost) | jnp.isnan(errors), jnp.inf, errors))
            chosen = jnp.where(ridges[-1] < lost, lost, ridges[best])
        ridged = gram + chosen * jnp.eye(len(gram), dtype=gram.dtype)
        head = jax.scipy.linalg.solve(ridged, cross, assume_a="pos")
        return state._replace(gram=gram, cross=cross, head=head, ridge=chosen)

    def readout(state: RanPACState, output: Output, context: Context) -> jax.Array:
        h = jax.nn.relu(exact_matmul(features_of("ranpac", output), state.projection))
        return exact_matmul(h, state.head)

    return Mechanism(
        "ranpac",
        init=init,
        begin_task=begin_task,
        trainable=trainable,
        end_task=end_task,
        readout=readout,
        needs_classes=True,
        takes_weights=False,
    )


def held_out_errors(h: jax.Array, y: jax.Array, held: jax.Array) -> jax.Array:
    """Gives each ridge's squared error on the `held` rows, of a fit to the others through HHᵀ."""
    (fitted, tested), (aims, truths) = (
        (jnp.where(held[:, None], 0, x), jnp.where(held[:, None], x, 0)) for x in (h, y)
    )
    square, left = (exact_matmul(rows, fitted.T) for rows in (fitted, tested))
    return _errors_by_ridge(square, left, aims, truths)


def _errors_by_ridge(square: jax.Array, left: jax.Array, right: jax.Array, y: jax.Array) -> Any:
    """‖left (square + λI)⁻¹ right − y‖² for each ridge λ, from one eigendecomposition."""
    values, vectors = jnp.linalg.eigh(square)
    left, right = exact_matmul(left, vectors), exact_matmul(vectors.T, right)

    def error(ridge: jax.Array) -> jax.Array:
        predicted = exact_matmul(left, right / (jnp.maximum(values, 0) + ridge)[:, None])
        return jnp.sum((predicted - y) ** 2)

    return jax.lax.map(error, jnp.asarray(_RIDGES, y.dtype))


def _products(h: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    return exact_matmul(h.T, h), exact_matmul(h.T, y)


def _a_fifth(mask: jax.Array, key: jax.Array) -> jax.Array:
    """Picks a random fifth of the examples: at least one, and at most `_MOST_HELD`."""
    noise = jax.vmap(jax.random.bits)(example_keys(key, jnp.cumsum(mask)))
    ranks = ranks_within(mask.astype(jnp.int32), noise)
    return mask & (ranks % 5 == 0) & (ranks < 5 * _MOST_HELD)


_ADAPTS = conditions.nonzero("adapt_steps")

ENTRIES = [
    Entry(
        "ranpac",
        "RanPAC: a ridge regression on random features, after adapting to the first task or not",
        ranpac,
        defaults=WITHOUT_TRAINING | {"learning_rate": 1e-3},
        hyperparameter="ridge",
        applies=dict.fromkeys(("adapt_batch_size", "learning_rate", "lora_rank"), _ADAPTS)
        | {"lr_schedule": conditions.never("methods that train on every task")},
        small={"model": "mlp", "random_features": 16, "ridge": 3.0}
        | {"adapt_steps": 2, "adapt_batch_size": 6},
        discards_steps=True,
    )
]
