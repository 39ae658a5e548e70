"""Sampled quasi-Newton corrections of EWC (Vander Eeckt & Van hamme, 2025, arXiv:2503.19939)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from cljax import checks, curvature
from cljax.data import Batch, Spec, Task
from cljax.methods import Context, Entry, Mechanism, conditions
from cljax.methods.parts import exact_matmul, padded
from cljax.typing import Params, Scalar


class CSQNState(NamedTuple):
    """The parameters are flattened into one vector."""

    fisher: jax.Array  # Ω, summed over finished tasks
    anchor: jax.Array  # the latest task's end
    rows: jax.Array  # Zᵀ: [block, sign, pair, parameter]
    finished: jax.Array  # how many tasks


def csqn(
    strength: Scalar = 100.0,
    pairs: int = 10,
    *,
    update: str = "sr1",
    reduction: str = "none",
    fisher: str = "empirical",
    epsilon: Scalar = 1e-4,
    kappa: Scalar = 1e-12,
) -> Mechanism:
    """Holds weights near the last task's end with (strength / 2) vᵀ(Ω + Z Zᵀ)v, v = θ − θ*.

    At a task's end, directions s are drawn from N(0, (Ω + epsilon · max Ω)⁻¹), with Ω that task's
    diagonal Fisher. Exact Hessian-vector products give y, and Z is the quasi-Newton update of Ω.

    Args:
      strength: The penalty's weight, which papers call λ.
      pairs: M, the number of pairs (s, y) for each task.
      update: "sr1", whose negative part is dropped, or "bfgs". BFGS has 2M columns, half of them
        subtracted. It drops its negative part only under a reduction.
      reduction: "none" keeps each task's columns. Beyond the capacity of tasks, the oldest go.
        "truncate" cuts them back to M after each task, by an SVD. "tree" merges blocks of equally
        many tasks in that way, and so keeps about M log₂ T. "latest" keeps the last task's only.
      fisher: "empirical", "sampled" or "exact": see `curvature.diagonal_fisher`.
      epsilon: Bounds the directions in which Ω is nearly 0.
      kappa: A pair whose update has a denominator under kappa ‖s‖² is skipped.
    """
    checks.number("strength", strength)
    checks.count("pairs", pairs)
    checks.choice("update", update, ("sr1", "bfgs"))
    checks.choice("reduction", reduction, ("none", "truncate", "tree", "latest"))
    checks.choice("fisher", fisher, curvature.FISHER_KINDS)
    checks.number("epsilon", epsilon, positive=True)
    checks.number("kappa", kappa)
    signed = update == "bfgs" and reduction in ("none", "latest")

    def init(spec: Spec, context: Context) -> CSQNState:
        flat = ravel_pytree(context.params)[0]
        blocks = {"none": spec.num_tasks, "tree": spec.num_tasks.bit_length()}.get(reduction, 1)
        rows = jnp.zeros((blocks, 1 + signed, pairs, len(flat)), flat.dtype)
        return CSQNState(jnp.zeros_like(flat), flat, rows, jnp.int32(0))

    def penalty(state: CSQNState, params: Params) -> jax.Array:
        v = ravel_pytree(params)[0] - state.anchor
        squares = jnp.sum(jnp.matmul(state.rows, v, precision="highest") ** 2, (0, 2))
        low_rank = squares[0] - squares[1] if signed else squares[0]
        return 0.5 * strength * (jnp.sum(state.fisher * v**2) + low_rank)

    def end_task(state: CSQNState, task: Task, context: Context) -> CSQNState:
        diagonal = ravel_pytree(context.fisher(task, fisher))[0]
        # Only the directions' ratios count, and these stay in range however small Ω is.
        relative = diagonal / jnp.where(diagonal.max() > 0, diagonal.max(), 1)
        noise = jax.random.normal(jax.random.fold_in(context.key, 1), (pairs, len(diagonal)))
        s = noise.astype(diagonal.dtype) * jax.lax.rsqrt(relative / epsilon + 1)[None]
        y = _hessian_products(s, task, context)
        if update == "sr1":
            new = sr1(diagonal, s, y, kappa)[None]
        else:
            new = bfgs(diagonal, s, y, kappa)
            new = new if signed else positive_part(*new)[None]
        rows = _reduce(state.rows, new, state.finished, reduction)
        anchor = ravel_pytree(context.params)[0]
        return CSQNState(state.fisher + diagonal, anchor, rows, state.finished + 1)

    return Mechanism(
        "csqn", init=init, penalty=penalty, end_task=end_task, grow=_grow, needs_classes=True
    )


def _grow(state: CSQNState, fresh: CSQNState, params: Params, context: Context) -> CSQNState:
    """A new output's weights lie between the old ones of a flattened vector."""
    unravel, zeros = ravel_pytree(params)[1], optax.tree.zeros_like(context.params)

    def widened(flat: jax.Array, rest: Params = zeros) -> jax.Array:
        return ravel_pytree(padded(unravel(flat), rest))[0]

    rows = padded(jnp.vectorize(widened, signature="(n)->(m)")(state.rows), fresh.rows)
    anchor = widened(state.anchor, context.params)
    return CSQNState(widened(state.fisher), anchor, rows, state.finished)


def _hessian_products(directions: jax.Array, task: Task, context: Context) -> jax.Array:
    """Multiplies by the Hessian of the task's mean loss, in evaluation mode."""
    flat, unravel = ravel_pytree(context.params)
    flat, directions = context.varying((flat, directions))

    def sums(batch: Batch) -> tuple[jax.Array, jax.Array]:
        weights = batch.mask if batch.weight is None else batch.mask * batch.weight

        def loss(flat: jax.Array) -> jax.Array:
            logits = context.forward(batch.inputs, batch.task, unravel(flat)).logits
            values = context.loss(logits, batch._replace(weight=None))
            return jnp.sum(weights * values, where=batch.mask)

        return jax.lax.map(jax.linearize(jax.grad(loss), flat)[1], directions), weights.sum()

    with jax.default_matmul_precision("highest"):
        products, count = context.total(sums, task)
    return products / count


def _reduce(blocks: jax.Array, new: jax.Array, finished: jax.Array, reduction: str) -> jax.Array:
    def merge(one: jax.Array, other: jax.Array) -> jax.Array:
        return leading_rows(jnp.concatenate([one[0], other[0]]), new.shape[1])[None]

    if reduction in ("none", "latest"):
        return blocks.at[finished % len(blocks)].set(new)
    # A binary counter: block i stands for 2^i tasks, and the last takes whatever overflows.
    kept, carrying = [], jnp.array(True)
    for i, block in enumerate(blocks[:-1]):
        full = (finished >> i) & 1 == 1
        kept.append(jnp.where(carrying, jnp.where(full, 0, new), block))
        carrying &= full
        new = jnp.where(carrying, merge(block, new), 0)
    return jnp.stack([*kept, jnp.where(carrying, merge(blocks[-1], new), blocks[-1])])


# A correction is Σ_i sign_i z_i z_iᵀ, with the z_i as the rows of a matrix. A row that is unused
# is 0. All is differentiable where the rows in use are in general position.


def sr1(diagonal: jax.Array, s: jax.Array, y: jax.Array, kappa: float) -> jax.Array:
    """The rows of the positive part of the compact SR1 update X A⁻¹ Xᵀ (Byrd et al., 1994).

    X = Y − B₀S, and A = SᵀX is symmetric, since y is exact. The negative part could make the
    penalty a reward. A pair is skipped where |sᵀ(y − Bs)| ≤ kappa ‖s‖², for B as it then stands.
    """
    x = y - diagonal[None] * s
    a = exact_matmul(s, x.T)
    a = (a + a.T) / 2

    def eliminate(
        rest: jax.Array, pair: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        i, square = pair
        used = jnp.abs(rest[i, i]) > kappa * square
        return rest - used * jnp.outer(rest[i], rest[i]) / jnp.where(used, rest[i, i], 1), used

    pairs = jnp.arange(len(s)), jnp.sum(s * s, 1)
    used = jax.lax.scan(eliminate, *jax.lax.stop_gradient((a, pairs)))[1]
    values, vectors = _eigh(a, used)
    return exact_matmul((vectors * _power(values, -0.5)[None]).T, x)


def bfgs(diagonal: jax.Array, s: jax.Array, y: jax.Array, kappa: float) -> jax.Array:
    """Rows [2, pair, parameter] of the BFGS update: those with a plus, then those with a minus.

    A pair is skipped where sᵀy ≤ kappa ‖s‖², which keeps the whole positive semi-definite.
    """

    def update(rows: jax.Array, i: jax.Array) -> tuple[jax.Array, None]:
        plus, minus = (exact_matmul(exact_matmul(part, s[i]), part) for part in rows)
        bs = diagonal * s[i] + plus - minus
        gained, lost = exact_matmul(s[i], y[i]), exact_matmul(s[i], bs)
        new = jnp.stack([y[i] * _power(gained, -0.5), bs * _power(lost, -0.5)])
        return rows.at[:, i].set(jnp.where(gained > kappa * exact_matmul(s[i], s[i]), new, 0)), None

    return jax.lax.scan(update, jnp.zeros_like(jnp.stack([s, y])), jnp.arange(len(s)))[0]


def leading_rows(rows: jax.Array, count: int) -> jax.Array:
    """`count` rows for the best approximation of Σ z_i z_iᵀ of that rank, as an SVD gives it."""
    gram = exact_matmul(rows, rows.T)
    values, vectors = _eigh(gram, jnp.diagonal(gram) > 0)
    return exact_matmul(vectors[:, -count:].T, rows) * (values[-count:, None] > 0)


def positive_part(plus: jax.Array, minus: jax.Array) -> jax.Array:
    """Factors Σ plus_i plus_iᵀ − Σ minus_i minus_iᵀ, less its negative part, in `plus`'s shape."""
    rows = jnp.concatenate([plus, minus])
    gram = exact_matmul(rows, rows.T)
    values, vectors = _eigh(gram, jnp.diagonal(gram) > 0)
    kept = values > len(rows) * jnp.finfo(values.dtype).eps * values[-1]
    values = jnp.where(kept, values, 0)
    basis = exact_matmul((vectors * _power(values, -0.5)[None]).T, rows)  # orthonormal
    signed = (vectors * _power(values, 0.5)[None]).T
    core = exact_matmul(signed * jnp.repeat(jnp.array([1, -1]), len(plus))[None], signed.T)
    values, vectors = _eigh(core, kept)
    return exact_matmul((vectors * _power(values, 0.5)[None]).T[-len(plus) :], basis)


def _eigh(matrix: jax.Array, used: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Rows not `used` get distinct negative eigenvalues, since equal ones have no derivative."""
    scale = jax.lax.stop_gradient(jnp.abs(matrix).max())
    filler = -jnp.where(scale > 0, scale, 1) * (1 + jnp.arange(len(used)) / len(used))
    return jnp.linalg.eigh(jnp.where(jnp.outer(used, used), matrix, jnp.diag(filler)))


def _power(x: jax.Array, exponent: float) -> jax.Array:
    """0 where x is not positive."""
    return jnp.where(x > 0, jnp.where(x > 0, x, 1) ** exponent, 0)


ENTRIES = [
    Entry(
        "csqn",
        "EWC with a sampled quasi-Newton correction",
        csqn,
        hyperparameter="strength",
        applies=conditions.regulariser(csqn, "strength"),
        small={"strength": 0.3, "pairs": 3},
    )
]
