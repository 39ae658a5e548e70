"""`solvers.fixed_point` beside optimistix: values, gradients, steps and time."""

import functools
import importlib.metadata
import timeit
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.optimize

from cljax import solvers
from experiments.common.records import Output, print_table
from experiments.speed.fixed_points import Equation, equations

TOLERANCE, MOST_STEPS = 1e-10, 10_000
_DENSE = 500  # unknowns, up to which optimistix's derivative is by LU, and beyond by GMRES


def ours(equation: Equation, a: jax.Array) -> tuple[jax.Array, ...]:
    """The value, the steps, and whether it converged."""
    options: dict[str, Any] = {"max_steps": MOST_STEPS, "anderson": 10 * equation.hard}
    found = solvers.fixed_point(equation.f, equation.start, a, tol=TOLERANCE, **options)
    return found.value, found.steps, found.converged


def theirs(equation: Equation, a: jax.Array) -> tuple[jax.Array, ...]:
    import lineax
    import optimistix

    solver = optimistix.Newton if equation.hard else optimistix.FixedPointIteration
    dense = equation.start.size <= _DENSE
    linear = lineax.LU() if dense else lineax.GMRES(TOLERANCE, TOLERANCE)
    found: Any = optimistix.fixed_point(
        equation.f,
        solver(TOLERANCE, TOLERANCE),
        jax.numpy.asarray(equation.start),
        a,
        max_steps=MOST_STEPS,
        adjoint=optimistix.ImplicitAdjoint(linear),
        throw=False,
    )
    return found.value, found.stats["num_steps"], found.result == optimistix.RESULTS.successful


def reference(equation: Equation) -> tuple[np.ndarray, float]:
    """SciPy's root, and the slope of its sum of squares from a dense solve in NumPy."""

    def f(x: Any, a: Any = 1.0) -> jax.Array:
        return equation.f(x.reshape(equation.start.shape), a).ravel()

    step, slopes = jax.jit(f), jax.jit(jax.jacfwd(f, (0, 1)))
    x, identity = equation.start.ravel(), np.eye(equation.start.size)
    for _ in range(0 if equation.hard else 20):  # toward the root that an iteration finds
        x = np.asarray(step(x))
    root = scipy.optimize.root(
        lambda x: x - step(x), x, jac=lambda x: identity - slopes(x, 1.0)[0], tol=1e-13
    ).x
    by_x, by_a = slopes(root, 1.0)
    return root, 2 * root @ np.linalg.solve(identity - by_x, by_a)


def measure(solve: Callable[[Any], Any], root: np.ndarray, slope: float) -> dict[str, Any]:
    """Errors are relative, and a time is the median of seven, in microseconds."""
    found: dict[str, Any] = {}
    value, gradient = jax.jit(solve), jax.jit(jax.grad(lambda a: (solve(a)[0] ** 2).sum()))
    for name, program in {"value": value, "gradient": gradient}.items():
        timer = timeit.Timer(lambda program=program: jax.block_until_ready(program(1.0)))  # type: ignore[misc]
        found[f"{name}, first call"] = timer.timeit(1)
        calls = 1 + int(0.03 / timer.timeit(1))
        found[f"{name}, time"] = 1e6 * np.median(timer.repeat(7, calls)) / calls
    x, found["steps"], found["converged"] = value(1.0)
    found["value, error"] = np.linalg.norm(np.ravel(x) - root) / np.linalg.norm(root)
    return found | {"gradient, error": abs(gradient(1.0) / slope - 1)}


def compare(equation: Equation) -> list[dict[str, Any]]:
    expected = reference(equation)
    return [measure(functools.partial(side, equation), *expected) for side in (ours, theirs)]


def main(out: Output) -> None:
    """Solves a dozen equations in float64, with both. It needs `pip install optimistix`.

    Both iterate plainly. On the last three, cljax has Anderson acceleration and optimistix Newton's
    method. Cells are cljax / optimistix.
    """
    records = out.records("solver")
    records.cell("optimistix", lambda: importlib.metadata.version("optimistix"))
    columns = {"value, error": ".0e", "gradient, error": ".0e", "steps": ",d"}
    columns |= {"value, time": ",.0f", "gradient, time": ",.0f", "gradient, first call": ".1f"}

    def cell(side: dict[str, Any], column: str) -> str:
        text = "NaN" if side[column] is None else format(side[column], columns[column])
        return text + " (failed)" * (column == "steps" and not side["converged"])

    rows = []
    with jax.enable_x64(True):
        for name, equation in equations().items():
            sides = records.cell(name, functools.partial(compare, equation))
            cells = (" / ".join(cell(side, column) for side in sides) for column in columns)
            rows.append([name, f"{equation.start.size:,}", *cells])
    print_table(["", "unknowns", *columns], rows)
