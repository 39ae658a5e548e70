"""Over slow maps, "converged" means near the root. Over orders of modes, derivatives agree."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close

from cljax.solvers import fixed_point

MODES = {"f": jax.jacfwd, "r": jax.jacrev}
VARIANTS = [{}, {"damping": 0.5}, {"anderson": 2}]


def orders(*counts):
    spelt = ["".join(order) for n in counts for order in itertools.product(MODES, repeat=n)]
    quick = "f", "r", "rf"  # the last is jax.hessian's
    marked = [pytest.param(x, marks=[] if x in quick else pytest.mark.slow) for x in spelt]
    return pytest.mark.parametrize("order", marked)


def derivative(order, f):
    return jax.jit(functools.reduce(lambda f, mode: MODES[mode](f), order, f))


@pytest.mark.parametrize(("rate", "offset"), [(0.9999, 3e-4), (0.999999, 3e-6)])
def test_a_slow_line_is_solved_or_not_converged(rate, offset):
    found = fixed_point(lambda x: rate * x + offset, 1.0, max_steps=10**6)
    assert not found.converged or abs(found.value - 3) < 0.03


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_slow_lines_at_any_scale_and_from_any_start(options):
    rng = np.random.default_rng(0)
    rates = np.float32(1 - 10 ** rng.uniform(-6, 0, 400))  # beyond, f(x) can round to x
    roots = rng.choice([-1, 1], 400) * 10 ** rng.uniform(-3, 4, 400)
    offsets = np.float32(roots * (1 - rates))
    roots = offsets / (1 - rates.astype(float))
    starts = np.float32(roots * rng.choice([0, 0.5, 0.9, 2, -1], 400))
    found = fixed_point(
        lambda x: rates * x + offsets, starts, per_example=True, max_steps=20_000, **options
    )
    assert (abs(found.value / roots - 1) < 0.01)[found.converged].all()
    assert found.converged[rates < 0.99].all()


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_a_slow_direction_behind_quick_ones(options):
    rng = np.random.default_rng(1)
    turns = np.linalg.qr(rng.normal(size=(100, 4, 4)))[0]
    rates = np.c_[rng.uniform(-0.8, 0.8, (100, 3)), 1 - 10 ** rng.uniform(-5, -1, 100)]
    maps = np.float32(turns * rates[:, None] @ turns.swapaxes(1, 2))
    offsets = np.float32((np.eye(4) - maps) @ rng.normal(size=(100, 4, 1)))
    roots = np.linalg.solve(np.eye(4) - maps, offsets.astype(float))
    found = fixed_point(
        lambda x: maps @ x + offsets, 0 * offsets, per_example=True, max_steps=20_000, **options
    )
    errors = np.linalg.norm(found.value - roots, axis=1) / np.linalg.norm(roots, axis=1)
    assert errors[found.converged].max() < 0.01 and found.converged[rates[:, 3] < 0.99].all()


def test_a_map_that_only_creeps_has_not_converged():
    for f in (lambda x: x + 1e-6, lambda x: x - 1e-7 * (x - 3) ** 3):
        assert not fixed_point(f, 1.0).converged


def test_a_given_tol_is_for_the_residual():
    found = fixed_point(lambda x: 0.9999 * x + 3e-4, 1.0, tol=1e-3)
    assert found.converged and found.steps == 1


@orders(2, 3)
def test_a_line_has_its_higher_derivatives_in_every_order_of_modes(order):
    found = derivative(order, lambda a: fixed_point(lambda x: x / 2 + a**2, 0.0).value)(1.5)
    close(found, {2: 4.0, 3: 0.0}[len(order)], 1e-5)


@orders(2)
def test_a_layers_hessian_is_that_of_the_unrolled_loop(x64, order):
    w, b = 0.3 * np.random.default_rng(0).normal(size=(3, 3)), np.array([0.3, -0.5, 1.0])

    def layer(x, b):
        return {"h": jnp.tanh(w @ x["h"] + b), "square": b @ b}

    start = {"h": jnp.zeros(3), "square": jnp.zeros(())}

    def unrolled(b):
        return jax.lax.fori_loop(0, 100, lambda _, x: layer(x, b), start)

    found = derivative(order, lambda b: fixed_point(layer, start, b).value)(b)
    close(found, jax.hessian(unrolled)(b), 1e-9)


def heron(a, **options):
    return fixed_point(lambda x: (x + a / x) / 2, jnp.ones_like(a), **options)


@orders(1, 2)
def test_an_unconverged_solution_has_no_derivative(order):
    assert np.isnan(derivative(order, lambda a: heron(a, max_steps=3).value)(400.0))


@orders(1, 2)
def test_an_unconverged_example_spoils_only_what_uses_it(order):
    def total(scale, uses_both):
        found = heron(scale * jnp.array([4.0, 1e12]), max_steps=12, per_example=True)
        return jnp.where(found.converged | uses_both, found.value, 0).sum()

    slope = derivative(order, total)
    close(slope(1.0, False), {1: 1.0, 2: -0.5}[len(order)], 1e-5)
    assert np.isnan(slope(1.0, True))


def test_without_strict_an_unconverged_derivative_is_zero():
    assert jax.grad(lambda a: heron(a, max_steps=3, strict=False).value)(400.0) == 0
