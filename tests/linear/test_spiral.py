import functools

import jax
import numpy as np
import pytest
from helpers import central_difference, close
from scipy.spatial.transform import Rotation

from cljax import linear

pytestmark = pytest.mark.usefixtures("x64")
LAMBDAS = np.linspace(0, 1, 11)


def same(actual, expected, tol=1e-13):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol)


def product(projections):
    return functools.reduce(lambda a, p: p @ a, np.asarray(projections))


@pytest.mark.slow
@pytest.mark.parametrize(("tasks", "leftmost"), [(1, 0), (2, -1 / 8), (3, -1 / 4), (5, -0.421875)])
def test_the_boundary_in_both_forms_and_what_is_inside(tasks, leftmost):
    z, n = np.asarray(linear.spiral(tasks, LAMBDAS)), tasks + 1
    same(z[[0, 5, 10]], [1, leftmost, 1])
    assert linear.in_spiral(tasks, np.append(z, 0.7 * z)).all()
    assert not linear.in_spiral(
        tasks, np.array([1.001, 5, leftmost - 1e-6, 0.99 + 0.1j, np.nan])
    ).any()
    if tasks > 1:
        same(abs(z), (np.cos(np.pi / n) / np.cos((abs(np.angle(z)) - np.pi) / n)) ** n)
        assert not linear.in_spiral(tasks, z * (1 + 1e-9)).any()


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("tasks", [1, 2, 7])
def test_the_extremisers_are_projections_and_reach_the_boundary(tasks, real):
    reach = jax.vmap(lambda lam: linear.extremal_projections(tasks, lam, real=real))
    ps, us = map(np.asarray, jax.jit(reach)(LAMBDAS))
    assert np.isrealobj(ps) == real and ps.shape[1:] == (tasks, 2 + 2 * real, 2 + 2 * real)
    same(ps @ ps, ps)
    same(ps.conj().swapaxes(-1, -2), ps)
    same(np.linalg.norm(us, axis=1), 1)
    reached = [np.vdot(u, product(p) @ u) for p, u in zip(ps, us, strict=True)]
    same(reached, linear.spiral(tasks, LAMBDAS), 3e-15)


@pytest.mark.parametrize("tasks", [1, 2, 3, 6])
def test_no_random_product_leaves_the_spiral(tasks):
    rng = np.random.default_rng(tasks)

    def projection(d, imaginary):
        columns = rng.normal(size=(d, k := rng.integers(1, d))) + imaginary * rng.normal(
            size=(d, k)
        )
        basis = np.pad(np.linalg.qr(columns)[0], ((0, 4 - d), (0, 0)))
        return basis @ basis.conj().T + 0j

    kinds = [(d, imaginary) for d in (2, 3, 4) for imaginary in (0, 1j)] * 60
    products = np.stack([product([projection(*kind) for _ in range(tasks)]) for kind in kinds])
    z = jax.jit(jax.vmap(lambda a: linear.numerical_range(a, 16)))(products)
    assert linear.in_spiral(tasks, z).all()
    # The test can tell: for few tasks, some lie outside the spiral of one task less.
    assert tasks not in (2, 3) or not linear.in_spiral(tasks - 1, z).all()


def test_the_range_of_a_2_by_2_matrix_is_an_ellipse_and_of_a_normal_one_a_polygon():
    z = np.asarray(linear.numerical_range(np.array([[1j, 3], [0, 4 + 1j]]), 12))
    same(abs(z - 1j) + abs(z - 4 - 1j), 5)
    same(z[[0, 3]], [4.5 + 1j, 2 + 2.5j])
    corners = np.array([2, 1j, -1 - 1j])
    same(linear.numerical_range(np.diag([*corners, 0.1]), 3), corners)


def test_the_range_has_a_gradient_despite_repeated_eigenvalues():
    matrix = np.zeros((4, 4))
    matrix[0, :2] = 1, 2
    change = np.cos(np.arange(16)).reshape(4, 4)
    point = jax.jit(
        jax.value_and_grad(lambda s: linear.numerical_range(matrix + s * change, 8)[1].real)
    )
    close(point(0.0)[1], central_difference(lambda s: point(s)[0], 0.0), 1e-7)


def test_crouzeixs_bound_on_the_matrix_that_attains_the_conjectured_2():
    """The range is the unit disc, and a polygon of 64 sides around it reaches 1 / cos(π/64)."""
    bound = linear.crouzeix_bound(np.array([[0, 2.0], [0, 0]]), lambda z: z)
    same(bound, (1 + np.sqrt(2)) / np.cos(np.pi / 64))


@pytest.mark.parametrize(
    ("tasks", "printed"),
    [
        (2, [0.300283, 0.0406875, 0.00422913]),
        (3, [0.386542, 0.0501648, 0.00518319]),
        (5, [0.600302, 0.0718046, 0.00733927]),
    ],
)
def test_the_supremum_to_six_digits_and_its_limit(tasks, printed):
    assert [float(f"{x:.6g}") for x in linear.spiral_supremum(tasks, [1, 10, 100])] == printed
    m = 10.0 ** np.arange(10)
    scaled = m * linear.spiral_supremum(tasks, m) * np.e * np.sin(np.pi / (tasks + 1))
    assert (np.diff(scaled) > 0).all() and 1 - 1e-8 < scaled[-1] < 1


def test_the_supremum_for_one_task_and_for_many():
    m = np.array([1.0, 7.0])
    same(linear.spiral_supremum(1, m), m**m / (m + 1) ** (m + 1))
    z = np.asarray(linear.spiral(200, np.linspace(0, 1, 200_001)))
    same(linear.spiral_supremum(200, m), [abs(z**k * (1 - z)).max() for k in m], 1e-8)


def test_the_quaternion_form_is_a_product_of_projections():
    steps = np.random.default_rng(0).normal(size=(4, 4))
    so_far, lines = Rotation.identity(), []
    for step in steps:
        so_far = Rotation.from_quat(step, scalar_first=True) * so_far
        w, x, y, z = so_far.as_quat(scalar_first=True)
        lines.append(np.array([w - 1j * x, y - 1j * z]))
    same(linear.quaternion_form(steps), product([np.outer(u, u.conj()) for u in lines])[0, 0])


@pytest.mark.parametrize(("tasks", "winding"), [(2, 1), (3, 1), (4, 2), (6, 3)])
def test_equal_roots_of_unity_are_critical_and_trace_the_spiral(tasks, winding):
    n, steps = tasks + 1, np.asarray(linear.critical_quaternions(tasks, 0.3, winding))
    same(linear.quaternion_form(steps), (1 + 0.3 * (np.exp(2j * np.pi * winding / n) - 1)) ** n)
    as_complex = steps[0, 0] + 1j * np.linalg.norm(steps[0, 1:])
    same(as_complex ** (n if n % 2 else 2 * n), 1)

    jacobian = jax.jit(jax.jacfwd(linear.quaternion_form))

    def second_singular_value(steps):
        rows = np.asarray(jacobian(steps)).ravel()
        return np.linalg.svd(np.stack([rows.real, rows.imag]), compute_uv=False)[1]

    moved = steps + 0.2 * np.cos(np.arange(steps.size)).reshape(steps.shape)
    assert second_singular_value(steps) < 1e-14 and second_singular_value(moved) > 1e-8
