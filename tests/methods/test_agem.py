import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, close

from cljax import data, methods, models


def moved(g, r, *more):
    """The step at rate 1, where the loss is linear: an example is its own gradient."""
    model = models.from_function(
        lambda key: {"a": jnp.zeros(1), "b": jnp.zeros(2)},
        lambda p, x: (x @ jnp.concatenate([p["a"], p["b"]]))[:, None],
    )
    method = methods.learner(
        model, optax.sgd(1), methods.agem(1), *more, loss=lambda z, *_: z[:, 0]
    )
    old, new = (data.Task.from_arrays(np.float32([x]), [0], i) for i, x in enumerate((r, g)))

    @jax.jit
    def run():
        state = method.begin_task(method.init(KEY, data.Spec(np.zeros(3), 1, 2)), old, KEY)
        state = method.begin_task(method.end_task(state, old, KEY), new, KEY)
        return method.step(state, new.batch(jnp.arange(1)), KEY)[0].params

    return -np.concatenate(jax.tree.leaves(run()))


@pytest.mark.parametrize(
    ("g", "r", "expected"),
    [
        ((1, -3, 2), (1, 1, 0), (2, -2, 2)),  # g·r = −2 over both leaves, and r·r = 2
        ((3, -1, 2), (1, 1, 0), (3, -1, 2)),  # one leaf conflicts, but the whole does not
        ((1, -3, 2), (0, 0, 0), (1, -3, 2)),
    ],
)
def test_only_a_conflict_is_projected_out(g, r, expected):
    close(moved(g, r), np.array(expected), 1e-6)


def test_the_projection_is_among_the_weights_that_may_move():
    close(moved((1, -3, 2), (1, 1, 0), methods.freeze("a")), np.array([0, 0, 2]), 1e-6)
