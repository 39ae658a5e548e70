"""The solver's arguments, and how its value and its derivative are put together."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P

from cljax import checks
from cljax._arrays import (
    describe_shapes,
    drop_weak_types,
    length,
    same_shapes,
    take,
)
from cljax._errors import InputError
from cljax._meshes import explicit_mesh, keep_explicit, specs_of, with_auto_axes
from cljax.solvers._derivative import Ending, with_derivative
from cljax.solvers._iteration import Solution, iterate
from cljax.solvers._linear import Options
from cljax.typing import PyTree, Scalar


def fixed_point(
    f: Callable[..., PyTree],
    x0: PyTree,
    *args: Any,
    tol: Scalar | None = None,
    max_steps: int = 1000,
    damping: Scalar = 0.0,
    anderson: int = 0,
    per_example: bool = False,
    quorum: Scalar = 1.0,
    mask: jax.Array | None = None,
    stragglers: int = 0,
    watch: Callable[[PyTree], PyTree] | None = None,
    strict: bool = True,
    axis_name: str | None = None,
    krylov: int | None = None,
) -> Solution:
    """Solves `x = f(x, *args)`, starting from `x0`.

    Derivatives with respect to `args`, and to anything `f` closes over, come from the implicit
    function theorem: (I − ∂f/∂x) dx = ∂f/∂θ dθ. They work in both modes and to any order, in memory
    that does not depend on the number of steps. A slow or expanding map's system goes to a Krylov
    method. The derivative is NaN where the iteration has not converged, where that system is not
    solved, and where the map is singular or nearly so. A solution that `jnp.where` leaves out does
    not spoil the others'. Matrix products in `f` default to full precision.

    >>> solution = fixed_point(lambda x, a: a * jnp.cos(x), 0.0, 1.0)
    >>> round(float(solution.value), 4), bool(solution.converged)
    (0.7391, True)

    Args:
      f: Returns a pytree with the structure and shapes of `x0`.
      x0: The first guess. No derivative flows to it.
      *args: Passed on to `f`.
      tol: Stop once ‖f(x) − x‖ ≤ tol · max(1, ‖x‖). By default the error is judged instead, which
        for a map of slope ρ is that residual over 1 − ρ. The solver aims for a relative error of
        ε^¾: 6e-6 in float32, 2e-12 in float64. Where rounding or `max_steps` stops it short of
        that, it has converged if the error is within ε^0.4: 2e-3, or 5e-7.
      max_steps: The most evaluations of `f`. Reaching it is no error: read `converged`.
      damping: The share of the old iterate to keep, x ← f(x) + damping · (x − f(x)). It tames an
        iteration that overshoots.
      anderson: How many past steps Anderson acceleration mixes. 0 is plain iteration.
      per_example: The leading axis of every leaf counts examples that `f` treats independently.
        Each stops on its own.
      quorum: With `per_example`, stop once this share of the examples has converged or overflowed.
      mask: With `per_example`, the examples that count. The others stay at `x0`, unconverged,
        with a derivative of 0.
      stragglers: With `per_example`, once no more than this many examples are left, `f` gets only
        that many rows, of x and of every leaf of `args`. From 16 up, it narrows once more, to a
        quarter. It saves work and changes no result.
      watch: Picks the part of x on which convergence is judged. By default, all of it.
      strict: If False, a derivative that would be NaN is 0. With `per_example`, one
        example then cannot spoil a sum over them all.
      axis_name: A mapped axis over which the examples are spread, for counting the quorum.
      krylov: How many directions the derivative's Krylov method keeps, each two copies of x. By
        default 16, or as many as fit in 2¹⁹ numbers. More can find a derivative that was NaN.
    """
    settings = {name: x for name, x in locals().items() if name not in ("f", "x0", "args")}
    checks.count("max_steps", max_steps)
    max_steps = min(max_steps, 2**31 - 2)
    checks.count("anderson", anderson, least=0, most=10_000)
    checks.number("damping", damping, most=0.999)
    checks.number("quorum", quorum, positive=True, most=1)
    checks.count("stragglers", stragglers, least=0)
    if krylov is not None:
        checks.count("krylov", krylov)
    if (mask is not None or stragglers) and not per_example:
        raise InputError("mask and stragglers pick examples, so they need per_example=True.")

    def apply(x: PyTree, args: tuple[Any, ...] = args) -> PyTree:
        with jax.default_matmul_precision("highest"):
            return f(x, *args)

    x0 = _start(apply, jax.lax.stop_gradient(x0), per_example)
    if explicit_mesh(x0):
        opened, arrays = keep_explicit(apply, x0)

        def solve(arrays: list[Any], x0: PyTree, numbers: dict[str, Any]) -> Solution:
            given: Any = settings | numbers | {"stragglers": 0}  # fewer rows need not divide evenly
            return fixed_point(lambda x: opened(arrays, x), x0, **given)

        numbers = {name: x for name, x in settings.items() if isinstance(x, jax.Array)}
        by_example = P(*specs_of(jax.tree.leaves(x0)[0])[:per_example])
        specs = Solution(specs_of(x0), *[by_example] * 3)  # type: ignore[arg-type]
        return with_auto_axes(solve, arrays, x0, numbers, specs=lambda: specs)

    def undifferentiated(rows: jax.Array | None) -> Callable[[PyTree], PyTree]:
        own = args if rows is None else take(args, rows)
        return lambda x: jax.lax.stop_gradient(apply(x, own))

    if stragglers and any(jnp.shape(a)[:1] != (length(x0),) for a in jax.tree.leaves(args)):
        raise InputError("With stragglers, every leaf of args needs one row an example.")
    eps = max(float(jnp.finfo(leaf.dtype).eps) for leaf in jax.tree.leaves(x0))
    by_error = tol is None
    tol = eps**0.75 if tol is None else tol
    checks.number("tol", tol)
    damping = damping if isinstance(damping, float | int) else jax.lax.stop_gradient(damping)
    narrow = [stragglers, stragglers // 4] if stragglers >= 16 else [stragglers]
    found = iterate(
        undifferentiated,
        x0,
        tol=tol,
        eps=eps,
        by_error=by_error,
        max_steps=max_steps,
        damping=damping,
        anderson=anderson,
        batch_ndim=int(per_example),
        axis_name=axis_name,
        quorum=quorum,
        mask=mask,
        watch=watch,
        narrow=[n for n in narrow if 0 < n < length(x0)],
    )

    def error(x: PyTree) -> PyTree:
        return jax.tree.map(jnp.subtract, apply(x), x)

    tol = tol if isinstance(tol, float | int) else jax.lax.stop_gradient(tol)
    options = Options(tol, eps, by_error, max_steps, damping, krylov, axis_name)
    failed = ~found.converged if mask is None else ~found.converged & jnp.asarray(mask, bool)
    ending = Ending(found.value, x0, found.converged, failed)
    return found._replace(value=with_derivative(error, ending, strict, options))


def _start(f: Callable[[PyTree], PyTree], x0: PyTree, per_example: bool) -> PyTree:
    """Checks `x0` against f(x0), and gives it that value's types."""
    x0 = jax.tree.map(lambda x: jnp.asarray(x) * 1.0, x0)
    first = f(x0)
    came, went = describe_shapes(x0), describe_shapes(first)
    if not same_shapes(x0, first):
        raise InputError(f"f must keep the shapes of x0: it took {came} and gave {went}.")
    sizes = {leaf.shape[:1] for leaf in jax.tree.leaves(x0)}
    if per_example and (len(sizes) > 1 or () in sizes):
        raise InputError(f"per_example needs one leading axis on every leaf, got {came}.")
    return drop_weak_types(jax.tree.map(lambda x, y: x + jnp.zeros_like(y), x0, first))
