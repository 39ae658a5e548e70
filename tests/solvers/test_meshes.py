"""The solver on a mesh."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, placed, two_by_two
from jax.sharding import PartitionSpec as P

from cljax import solvers

RNG = np.random.default_rng(0)
W, B = RNG.normal(size=(4, 4)) / 5, RNG.normal(size=(8, 4))


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.parametrize(
    "options", [{}, {"per_example": True, "anderson": 2}, {"per_example": True, "stragglers": 3}]
)
def test_a_solution_and_its_gradient_are_the_closed_forms(kind, options):
    """f closes over a divided matrix, and on an explicit mesh states its product's sharding."""
    stated = P("data", "model") if kind == "Explicit" else None

    def solved(w, b, damping):
        def f(x, b):
            return jnp.dot(x, w, out_sharding=stated) + b

        found = solvers.fixed_point(f, jnp.zeros((8, 4)), b, damping=damping, **options)
        return (found.value**2).sum(), found

    def exact(w, b):
        return ((b @ jnp.linalg.inv(jnp.eye(4) - w)) ** 2).sum()

    expected = jax.value_and_grad(exact, (0, 1))(W, B)
    with jax.set_mesh(mesh := two_by_two(kind)):
        given = placed(W, mesh, "model"), placed(B, mesh, "data", "model"), placed(0.1, mesh)
        (value, found), gradient = jax.jit(jax.value_and_grad(solved, (0, 1), True))(*given)
        close(solved(*given)[0], value)
    close((value, gradient), expected)
    assert np.all(found.converged) and found.value.sharding.shard_shape((8, 4)) == (4, 2)
