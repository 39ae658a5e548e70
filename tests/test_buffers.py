"""The reservoir over any pytree."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, close, placed, two_by_two

from cljax import InputError
from cljax.buffers import Reservoir

BATCHES = {"id": jnp.arange(12).reshape(3, 4), "x": (jnp.arange(24.0).reshape(3, 4, 2),)}
FIRST = jax.tree.map(lambda x: x[0], BATCHES)


def replayed(key, batches=BATCHES, axis_name=None):
    """Gives the last buffer, and each step's joined batch."""

    def step(buffer, turn):
        return buffer.replay(*turn, axis_name)[::-1]

    return jax.lax.scan(step, Reservoir.empty(5, FIRST), (batches, jax.random.split(key, 3)))


def test_every_example_is_as_likely_to_be_kept_and_to_be_replayed():
    buffers, joined = jax.jit(jax.vmap(replayed))(jax.random.split(KEY, 4000))
    close(np.bincount(buffers.examples["id"].ravel()) / 4000, np.full(12, 5 / 12), 0.02)
    close(np.bincount(joined["id"][:, 2, 4:].ravel()) / 16000, np.full(8, 1 / 8), 0.01)
    close(joined["x"][0][..., 0], 2 * joined["id"])  # an example's leaves stay together
    assert (joined["id"][:, :, :4] == BATCHES["id"][None]).all()


def test_while_it_is_empty_nothing_is_real_and_the_batch_stands_in():
    empty = Reservoir.empty(5, jax.eval_shape(lambda: FIRST))
    assert not empty.sample(KEY, 3)[1].any()
    assert empty.replay(FIRST, KEY)[0]["id"].tolist() == [0, 1, 2, 3] * 2
    examples, real = empty.add(FIRST, KEY).sample(KEY, 9)
    assert examples["id"][real].tolist() == [0, 1, 2, 3]


@pytest.mark.filterwarnings("error")
def test_a_batch_may_have_numpys_wide_types():
    batch = np.ones((3, 2)), np.arange(3)
    close(Reservoir.empty(5, batch).replay(batch, KEY)[0][1], np.tile(batch[1], 2))


def test_devices_that_share_a_batch_hold_and_replay_what_one_would():
    halves = jax.tree.map(lambda x: x.reshape(3, 2, 2, *x.shape[2:]), BATCHES)
    buffers, joined = jax.vmap(lambda own: replayed(KEY, own, "i"), 1, axis_name="i")(halves)
    buffer, expected = replayed(KEY)
    close(buffers, jax.tree.map(lambda x: np.stack([x, x]), buffer))
    close(np.hstack(joined["id"][:, :, 2:]), expected["id"][:, 4:])


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_on_a_mesh_it_equals_one_device(kind):
    def calls(batch):
        joined, buffer = Reservoir.empty(5, batch).add(batch, KEY).replay(batch, KEY)
        return joined, buffer, buffer.sample(KEY, 3)

    expected = jax.jit(calls)(FIRST)
    with jax.set_mesh(mesh := two_by_two(kind)):
        found = jax.jit(calls)(placed(FIRST, mesh, "data"))
    close(found, expected)
    assert kind == "Auto" or found[0]["id"].sharding.shard_shape((8,)) == (4,)


@pytest.mark.parametrize(
    "change", [{"id": jnp.full(4, 0.5)}, {"x": (jnp.ones((4, 1)),)}, {"more": jnp.ones(4)}]
)
def test_a_batch_that_would_lose_something_is_refused(change):
    with pytest.raises(InputError, match="The buffer holds examples of"):
        Reservoir.empty(5, FIRST).add(FIRST | change, KEY)
