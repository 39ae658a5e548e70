"""A fixed point's derivative is right, or it is NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close

from cljax.solvers import fixed_point

modes = pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev], ids=["forward", "reverse"])
RADII = (0.5, 0.99, 0.999, 1.001, 1.5, 30.0)


def slopes(mode, f, *columns, **options):
    """Of the solution of x = f(x, a, c) in a at 0, from x0, for each x0 and c."""

    def solve(a, x0, c):
        return fixed_point(f, x0, a, c, **options).value

    return jax.jit(jax.vmap(mode(solve), (None, 0, 0)))(0.0, *jnp.broadcast_arrays(*columns))


@modes
@pytest.mark.parametrize("options", [{}, {"tol": 0.1, "max_steps": 3}], ids=str)
def test_slow_and_expanding_lines_have_their_slopes(mode, options):
    rates = np.float32([0.5, 0.999, 0.9999, 1.001, 2, -1, -3])
    found = slopes(mode, lambda x, a, rate: rate * x + a, 0.0, rates, **options)
    close(found, 1 / (1 - rates.astype(float)), 1e-3)


@modes
def test_a_singular_map_gives_nan_however_near_the_iteration_came(mode):
    starts = jnp.array([0, 0.01, 0.02, 1])
    assert np.isnan(slopes(mode, lambda x, a, _: jnp.tanh(x + a), starts, 0.0)).all()
    rates = np.float32([1, 1 - 6e-8, 1 + 1e-6])
    assert np.isnan(slopes(mode, lambda x, a, rate: rate * x + a, 0.0, rates)).all()


def matrices(size, seed):
    """Dense, orthogonal, symmetric and triangular ones, at each spectral radius."""
    rng = np.random.default_rng(seed)
    dense = rng.normal(size=(size, size))
    turn = np.linalg.qr(dense)[0]
    spectrum = np.linspace(-1, 1, size)
    triangular = np.triu(dense, 1) / size + np.diag(spectrum)
    kinds = dense / abs(np.linalg.eigvals(dense)).max(), turn, turn * spectrum @ turn.T, triangular
    return np.array([radius * kind for kind in kinds for radius in RADII])


@modes
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [4, 40])
def test_random_spectra_match_a_dense_solve(request, mode, dtype, size):
    if dtype == np.float64:
        request.getfixturevalue("x64")
    jacobians = np.concatenate([matrices(size, seed) for seed in range(3)]).astype(dtype)
    push, read = np.random.default_rng(9).normal(size=(2, size)).astype(dtype)

    def slope(jacobian):
        def solve(a):
            return fixed_point(lambda x: jacobian @ x + a, 0 * push).value

        if mode is jax.jacfwd:
            return jax.jvp(solve, (0 * push,), (push,))[1]
        return jax.vjp(solve, 0 * push)[1](read)[0]

    systems = np.eye(size) - jacobians.astype(float)
    systems, b = (systems, push) if mode is jax.jacfwd else (systems.swapaxes(1, 2), read)
    expected = np.linalg.solve(systems, b.astype(float))
    found = jax.jit(lambda: jax.lax.map(slope, jacobians))()
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < (2e-3 if dtype == np.float32 else 1e-9)


def gradient(jacobian, read, **options):
    def solve(a):
        return read @ fixed_point(lambda x: jacobian @ x + a, 0 * a, **options).value

    return jax.jit(jax.grad(solve, holomorphic=np.iscomplexobj(read)))(0 * read)


def test_a_slow_direction_is_not_hidden_by_a_quick_one_or_by_a_loose_tolerance():
    found = gradient(np.diag(np.float32([0.1, 0.9999])), np.float32([1, 5e-4]), tol=1e-2)
    close(found, np.array([1 / 0.9, 5]), 1e-3)


def test_entries_and_cotangents_of_any_scale():
    close(
        gradient(np.float32([[0.5, 0], [1e7, 0.5]]), np.float32([0, 1])), np.array([4e7, 2]), 1e-4
    )
    for scale in (1e-30, 1e30):
        found = gradient(np.float32([[0.999]]), np.float32([scale]))
        close(np.float64(found[0]) / scale, 1000, 1e-3)


def test_a_basis_that_is_too_small_gives_nan_and_a_larger_one_the_answer():
    jacobian, read = np.float32(matrices(20, 0)[5]), np.ones(20, np.float32)
    assert np.isnan(gradient(jacobian, read, krylov=2)).all()
    close(gradient(jacobian, read, krylov=20), np.linalg.solve(np.eye(20) - jacobian.T, read), 1e-4)


def test_complex_numbers():
    jacobian, read = np.complex64([[0.999j, 1], [0, 2 - 1j]]), np.complex64([1, 1j])
    expected = np.linalg.solve((np.eye(2) - jacobian).T, read)
    np.testing.assert_allclose(gradient(jacobian, read), expected, 1e-5)


@pytest.mark.parametrize(("strict", "singular"), [(True, np.nan), (False, 0)])
def test_one_singular_example_leaves_the_others_their_own(strict, singular):
    rates = jnp.array([0.5, 0.999, 3, 1])

    def total(a):
        options = {"per_example": True, "strict": strict}
        return fixed_point(lambda x: rates * x + a, jnp.zeros(4), **options).value.sum()

    found = jax.jit(jax.grad(total))(jnp.zeros(4))
    np.testing.assert_allclose(found, [2, 1000, -0.5, singular], 1e-3)


@pytest.mark.slow
def test_second_derivatives_at_a_repelling_point_of_a_curve(x64):
    def upper_root(c):  # of x = x² + c, where the slope is 1.8
        return fixed_point(lambda x: x**2 + c, 0.9).value

    for second in (jax.hessian, lambda f: jax.grad(jax.grad(f))):
        close(jax.jit(second(upper_root))(0.09), -2 / 0.8**3)


def test_a_derivative_taken_after_tracing_holds_no_old_tracer():
    @jax.jit
    def root(a, tol, damping):
        return fixed_point(lambda x: x / 2 + a, 0.0, tol=tol, damping=damping).value

    with jax.checking_leaks():
        root.trace(1.0, 1e-6, 0.1)
    close(jax.grad(root)(1.0, 1e-6, 0.1), 2, 1e-4)
