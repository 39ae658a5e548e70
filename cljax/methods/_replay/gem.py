"""Gradient episodic memory (Lopez-Paz and Ranzato, 2017, arXiv:1706.08840)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from cljax import InputError, checks
from cljax.data import Spec, Task
from cljax.methods import Context, Entry, Mechanism, Step, conditions
from cljax.methods.parts import BalancedBuffer, Storage, exact_matmul, loss_gradient, take, when
from cljax.typing import Params, Scalar


def gem(
    buffer_size: int = 200,
    margin: Scalar = 0.5,
    *,
    buffer: str = "by-task",
    store_bytes: bool = False,
) -> Mechanism:
    """Turns the gradient g so that it raises the loss on no earlier task's stored examples.

    The rows of G are those tasks' gradients, each on all its examples. If Gg has a negative entry,
    g becomes g + Gᵀv, where v ≥ margin minimises ½ vᵀGGᵀv + (Gg)ᵀv. With a margin of 0 that is the
    nearest gradient with no conflict. A step costs a pass over the whole memory.

    Args:
      buffer_size: How many examples are kept. Each of the spec's tasks has an equal share.
      margin: γ.

    The other arguments are those of `agem`.
    """
    storage = Storage.of(buffer_size, buffer, store_bytes, usual="by-task")
    checks.number("margin", margin)

    def of_one_task(tasks: int) -> Storage:
        if buffer_size < tasks:
            raise InputError(f"For {tasks} tasks, gem needs a buffer_size of at least {tasks}.")
        return storage._replace(size=buffer_size // tasks)

    def init(spec: Spec, context: Context) -> BalancedBuffer:
        empty = of_one_task(spec.num_tasks).cache(spec)
        return jax.tree.map(lambda x: jnp.repeat(x[None], spec.num_tasks, 0), empty)

    def gradients(memory: BalancedBuffer, gradient: Params, step: Step) -> Params:
        flat, unravel = ravel_pytree(gradient)
        tasks, size = memory.ranks.shape
        earlier = memory.examples.mask.any(1) & (jnp.arange(tasks) != step.task)

        def row(task: jax.Array) -> jax.Array:
            augment, dropout = jax.random.split(jax.random.fold_in(step.key, task))
            batch = step.augmented(step.draw(take(memory, task), size), augment)
            return ravel_pytree(step.unfrozen(loss_gradient(step, batch, dropout)))[0]

        def row_if_earlier(task: jax.Array) -> jax.Array:
            return when(earlier[task], lambda: row(task), jnp.zeros_like(flat), masked=True)

        return unravel(project(flat, jax.lax.map(row_if_earlier, jnp.arange(tasks)), margin))

    def end_task(memory: BalancedBuffer, task: Task, context: Context) -> BalancedBuffer:
        new = of_one_task(len(memory.ranks)).exemplars(task, context)
        own = take(memory, context.task).merge(new)
        return jax.tree.map(lambda x, y: x.at[context.task].set(y), memory, own)

    def grow(memory: BalancedBuffer, fresh: BalancedBuffer, *_: Any) -> BalancedBuffer:
        """Each task keeps its lowest ranks, which stand first, for its smaller share."""
        return jax.tree.map(lambda x: x[:, : fresh.ranks.shape[1]], memory)

    return Mechanism("gem", init=init, gradients=gradients, end_task=end_task, grow=grow)


def project(gradient: jax.Array, rows: jax.Array, margin: Scalar) -> jax.Array:
    """g + Gᵀv, or g if it is in conflict with no row. A row of 0 is no constraint."""
    gram, overlaps = exact_matmul(rows, rows.T), exact_matmul(rows, gradient)
    squares = jnp.diagonal(gram)
    some = squares > jnp.finfo(gram.dtype).tiny ** 0.5
    scale = some * jax.lax.rsqrt(jnp.where(some, squares, 1))
    # In u = (v − margin) ‖row‖ ≥ 0. Rows may be parallel, and a ridge keeps the system solvable.
    ridge = 100 * jnp.finfo(gram.dtype).eps * jnp.eye(len(gram), dtype=gram.dtype)
    matrix, slope = (
        jnp.outer(scale, scale) * gram + ridge,
        scale * (overlaps + margin * gram.sum(1)),
    )
    free = _free_variables(*jax.lax.stop_gradient((matrix, slope)))
    v = margin + scale * jnp.maximum(_minimum(matrix, slope, free), 0)
    return gradient + exact_matmul(v * (overlaps < 0).any(), rows)


def _minimum(matrix: jax.Array, slope: jax.Array, free: jax.Array) -> jax.Array:
    """Minimises ½ uᵀ matrix u + slopeᵀu, where all but the `free` entries are 0."""
    system = jnp.where(jnp.outer(free, free), matrix, jnp.diag(~free))
    return jnp.linalg.solve(system, jnp.where(free, -slope, 0))


def _free_variables(matrix: jax.Array, slope: jax.Array) -> jax.Array:
    """Finds the u above 0 at the minimum over u ≥ 0, by switching the first wrong (Murty, 1974).

    That ends at the exact solution. The bound on the turns is for a cycle that rounding makes.
    """

    def switch(carry: Any) -> Any:
        free, turn, _ = carry
        u = _minimum(matrix, slope, free)
        wrong = jnp.where(free, u, exact_matmul(matrix, u) + slope) < 0
        return free ^ (wrong & (jnp.cumsum(wrong) == 1)), turn + 1, wrong.any()

    start = slope < 0, jnp.int32(0), (slope < 0).any()
    return jax.lax.while_loop(lambda c: c[2] & (c[1] < 10 * len(slope) ** 2), switch, start)[0]


ENTRIES = [
    Entry(
        "gem",
        "gradient episodic memory: a constraint for each earlier task",
        gem,
        hyperparameter="margin",
        applies=dict.fromkeys(("buffer_size", "margin"), conditions.stages(2)),
        small={"buffer_size": 15},
    )
]
