"""Balanced buffers, buffers of bytes, and several updates on a batch."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from contract import check_only
from helpers import KEY, batch_of, close, compiled, constant_logits, started

from cljax import InputError, data, methods, models, recipes, training
from cljax.methods.parts import BalancedReservoir
from cljax.methods.parts._bytes import Bytes
from cljax.training._memory import size_of

REPLAYING = [name for name, entry in methods.registry().items() if "buffer_size" in entry.settings]


def kept(labels, capacity, batch_size, runs=1, greedy=False):
    """[run, slot]: the numbers of the examples that stay. A label of −1 is padding."""
    labels = jnp.array(labels).reshape(-1, batch_size)
    numbers = jnp.arange(labels.size, dtype=float).reshape(labels.shape)

    def one(key):
        def add(buffer, turn):
            batch = data.Batch(turn[0], turn[1], 0 * turn[1], turn[1] >= 0)
            return buffer.add(batch, turn[2], greedy=greedy), None

        empty = BalancedReservoir.empty(capacity, data.Spec(np.zeros(()), 5, 1))
        turns = numbers, labels, jax.random.split(key, len(labels))
        return jax.lax.scan(add, empty, turns)[0].examples.inputs

    return np.asarray(jax.vmap(one)(jax.random.split(KEY, runs)), int)


@pytest.mark.parametrize("batch_size", [1, 17])
def test_a_rare_class_keeps_all_and_a_common_one_a_uniform_sample(batch_size):
    counts = np.bincount(kept([0] * 100 + [1] * 2, 4, batch_size, 5000).ravel())
    assert counts[100:].tolist() == [5000, 5000]
    assert abs(counts[:100] - 100).max() < 40 and abs(counts[:50].sum() - 5000) < 200


def test_a_greedy_sampler_keeps_the_first():
    found = np.sort(kept([0] * 100 + [1] * 2, 4, 6, 50, greedy=True))
    assert (found[:, 2:] == [100, 101]).all() and set(found[:, :2].ravel()) == {0, 1, 2, 3}


def test_shares_fill_like_water_in_any_order_and_padding_never_enters():
    labels = np.repeat([-1, 0, 1, 2, 3, 4], [7, 40, 2, 20, 1, 10])
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(labels) if seed else labels
        (numbers,) = kept(order, 18, 8)
        assert len(set(numbers)) == 18 and np.bincount(order[numbers]).tolist() == [5, 2, 5, 1, 5]


def test_bytes_come_back_within_half_a_grey_level_and_exactly_from_black_to_white():
    pixels = np.random.default_rng(0).integers(40, 200, (3, 6, 6, 3))
    pixels[0, 0, :2], pixels[1] = [[0], [255]], 77
    scale = np.array([0.01, 0.02, 0.03], np.float32)
    errors = (
        abs(np.asarray(Bytes.of(jnp.asarray(pixels * scale - 2)).images()) + 2 - pixels * scale)
        / scale
    )
    assert errors[:2].max() < 1e-3 and 0.1 < errors[2].max() < 0.5


def test_only_images_are_kept_as_bytes():
    with pytest.raises(InputError, match=r"store_bytes is for images .* float32\[1\]"):
        started(methods.learner(models.mlp(2), optax.sgd(0.1), methods.er(store_bytes=True)), 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", REPLAYING)
def test_every_replay_method_balances_classes_and_learns_the_same_from_bytes(name):
    labels = np.repeat([0, 1, 2, 3], [28, 4, 4, 28])
    pixels = np.random.default_rng(0).integers(0, 256, (64, 8, 8, 1), np.uint8)
    pixels[:, 0, :2, 0] = 0, 255  # so that bytes are exact
    pixels[:, 1, 0, 0] = labels
    stream = data.split(data.Dataset(pixels, labels, pixels, labels), 2, normalize=False)
    entry = methods.registry()[name]

    def trained(store_bytes):
        own = {k: v for k, v in entry.small.items() if k in entry.settings}
        own |= {"only_correct": False} if name == "gcr" else {}
        own |= {"buffer_size": 16, "buffer": "balanced", "store_bytes": store_bytes}
        method = methods.learner(
            models.mlp(4, (4,), activation="tanh"), optax.sgd(0.05), entry.factory(**own)
        )
        return training.train(method, stream, KEY, batch_size=8).state

    def is_batch(x):
        return isinstance(x, data.Batch)

    states = trained(False), trained(True)
    close(states[1].params, states[0].params, 1e-4)
    floats, as_bytes = (
        next(filter(is_batch, jax.tree.leaves(x.mechanisms, is_batch))) for x in states
    )
    assert size_of(as_bytes.inputs) < 0.3 * size_of(floats.inputs)
    stored = np.asarray(255 * floats.inputs[..., 1, 0, 0]).round().astype(int)
    assert np.bincount(stored[np.asarray(floats.mask)]).min() >= (2 if name == "gcr" else 4)


@pytest.mark.slow
@pytest.mark.parametrize("check", ["padding", "shard_map", "vmap", "hypergradient"])
def test_a_balanced_buffer_with_updates_and_clipping_keeps_the_contract(check):
    settings = {"buffer": "balanced", "updates": 2, "clip_norm": 0.5}
    assert check_only(check, "derpp", settings) == "passed"


def test_updates_repeat_the_step_but_offer_the_batch_and_move_the_clock_once():
    def after(steps, updates, *mechanisms):
        plain = methods.learner(
            constant_logits([0, 0]), optax.adam(0.1), *mechanisms, updates=updates
        )
        method, found = compiled(plain), []
        state = started(method, 2, [0, 1, 1])
        for _ in range(steps):
            state, info = method.step(state, batch_of([0, 1, 1]), KEY)
            found.append(info["loss"])
        return state, np.mean(found)

    close(after(1, 3), after(3, 1), 1e-6)
    kept = after(1, 3, methods.er(), methods.rate_decay(lambda t: 1.0, unit="steps"))[0].mechanisms
    assert kept["er"].offered == 3 and kept["rate_decay"].whole == 1


@pytest.mark.slow
def test_the_settings_of_clipping_and_dropout_take_effect():
    def moves(**settings):
        config = recipes.configure("sgd", optimizer="sgd", learning_rate=1.0, depth=1, **settings)
        method = compiled(recipes.make_method(config, 2))
        state, batch = started(method, 2, [0, 1]), data.Batch(jnp.ones((1, 1)), jnp.array([0]))
        return optax.tree.sub(method.step(state, batch, KEY)[0].params, state.params)

    plain = moves()
    close(moves(clip_norm=0.01), optax.tree.scale(0.01 / optax.tree.norm(plain), plain), 1e-6)
    moved = (np.mean(x["layers_1"]["bias"] != 0) for x in (moves(dropout=0.5), plain))
    assert 0.3 < np.divide(*moved) < 0.7


@pytest.mark.parametrize("kind", [methods.Reservoir, BalancedReservoir])
def test_a_batch_needs_no_mask_and_no_task(kind):
    x, y = np.arange(3.0)[:, None], np.array([0, 1, 0])
    buffer = kind.empty(4, data.Spec(x[0], 2, 1)).add(data.Batch(x, y), KEY)
    assert buffer.examples.mask.tolist() == [True] * 3 + [False]
    assert buffer.examples.inputs[:3].tolist() == x.tolist()


def test_a_mask_is_no_weight():
    batch = data.Batch(np.ones((4, 1), "f"), np.arange(4) % 2, mask=[0.1, 1, 1, 1])
    method = methods.learner(models.mlp(2, ()), optax.sgd(0.1))
    state = method.init(KEY, spec := data.Spec(batch.inputs[0], 2, 1))
    with pytest.raises(ValueError, match="true or false.* 0.1"):
        method.step(state, batch, KEY)
    with pytest.raises(ValueError, match="true or false"):
        jax.jit(method.step)(state, batch._replace(mask=np.array(batch.mask)), KEY)
    with pytest.raises(ValueError, match="true or false"):
        methods.Reservoir.empty(4, spec).add(batch, KEY)


@pytest.mark.parametrize("greedy", [False, True])
def test_tasks_that_share_a_class_divide_its_room(greedy):
    buffer = BalancedReservoir.empty(24, data.Spec(np.zeros(1), 2, 3))
    add = jax.jit(lambda buffer, batch, key: buffer.add(batch, key, greedy=greedy))
    for step in range(12):
        batch = data.Batch(np.zeros((50, 1)), 1 * (np.arange(50) % 5 == 0), step // 4)
        buffer = add(buffer, batch, jax.random.key(step))
    groups = buffer.examples.labels + 2 * buffer.examples.task
    assert np.bincount(groups).tolist() == [4] * 6 and buffer.counts.tolist() == [12, 12]
