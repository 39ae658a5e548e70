"""Normalisation, smaller training sets and augmentation."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, close

from cljax import data, methods, models

KEYS = jax.random.split(KEY, 2000)
IMAGE = np.arange(1.0, 1 + 6 * 5 * 3, dtype=np.float32).reshape(6, 5, 3)


def first_input(normalize, channels=1):
    x, y = np.full((2, 2, 2, channels), 51, np.uint8), np.arange(2)
    stream = data.split(data.Dataset(x, y, x, y), 1, normalize=normalize)
    return stream.train[0].batch(jnp.arange(1)).inputs[0, 0, 0]


def test_given_statistics():
    close(first_input((0.5, 0.5)), np.array([-0.6]), 1e-6)
    expected = (0.2 - np.array([0.485, 0.456, 0.406])) / np.array([0.229, 0.224, 0.225])
    close([first_input("imagenet", channels) for channels in (1, 3)], [expected] * 2, 1e-6)
    for wrong in ("cifar", (0.5, 0), 1, (0.5, 0.5, 0.5), None):
        with pytest.raises(ValueError, match="normalize must be"):
            first_input(wrong)
    with pytest.raises(ValueError, match="for 3 channels"):
        first_input("imagenet", 4)


def test_per_class_leaves_validation_and_test_alone():
    whole, small = (data.split(blobs(), 2, validation=0.2, per_class=n) for n in (None, 3))
    assert np.bincount(small.train[1].labels).tolist() == [0, 0, 0, 3, 3, 3]
    assert set(small.train[1]._rows.tolist()) < set(whole.train[1]._rows.tolist())
    close((small.validation, small.test), (whole.validation, whole.test), 0)


def test_crop_and_flip_draws_every_shift_and_mirror_evenly():
    drawn = jax.jit(jax.vmap(lambda key: data.crop_and_flip(key, IMAGE, 1)))(KEYS)
    padded = np.pad(IMAGE, ((1, 1), (1, 1), (0, 0)))
    crops = [
        padded[i : i + 6, j : j + 5][:, ::way]
        for i in range(3)
        for j in range(3)
        for way in (1, -1)
    ]
    counts = [(np.asarray(drawn) == crop[None]).all((1, 2, 3)).sum() for crop in crops]
    assert sum(counts) == 2000 and min(counts) > 75  # 111 each, give or take 10


def test_simclr_stays_inside_the_image_and_greys_a_fifth():
    def drawn(image):
        return np.asarray(jax.jit(jax.vmap(lambda key: data.simclr(key, image)))(KEYS))

    colour = jnp.broadcast_to(jnp.array([1.0, 0.0, -1.0]), (8, 8, 3))
    plain = drawn(colour)
    assert plain.std((1, 2)).max() < 1e-4  # no border comes into view
    grey, same = plain[:, 0, 0].std(1) < 1e-4, abs(plain[:, 0, 0] - colour[:1, 0]).max(1) < 1e-4
    assert abs(grey.mean() - 0.2) < 0.03 and abs(same.mean() - 0.2 * 0.8) < 0.03
    ramp = drawn(jnp.broadcast_to(jnp.arange(32.0)[:, None, None], (32, 32, 1)))
    steps = ramp[:, 17, 0, 0] - ramp[:, 16, 0, 0]  # the crop's height, times any jitter
    assert steps.min() > (0.2 * 3 / 4) ** 0.5 * 0.36 and 0.7 < steps.mean() < 0.8
    with pytest.raises(ValueError, match="Only an image"):
        data.simclr(KEY, jnp.zeros(4))


@pytest.mark.slow
def test_new_and_replayed_examples_are_augmented_and_stored_as_they_came():
    def augment(key, x):
        return x + 10 + jax.random.uniform(key)

    def watch(state, step):
        return jnp.concatenate([step.output.logits, step.sampled_output.logits])[:, 0]

    model = models.from_function(lambda key: {}, lambda params, x: jnp.tile(x, (1, 2)))
    spy = methods.Mechanism("spy", init=lambda *_: jnp.zeros(4), observe=watch)
    spy = spy._replace(sample=lambda state, step: step.original)
    method = methods.learner(
        model, optax.sgd(1), spy, methods.er(2), methods.lwf(), augment=augment
    )
    task = data.Task.from_arrays(np.zeros((2, 1)), np.arange(2))
    state = method.begin_task(method.init(KEY, data.Spec(np.zeros(1), 2, 2)), task, KEY)
    state, _ = jax.jit(method.step)(state, task.batch(jnp.arange(2)), KEY)
    seen = state.mechanisms["spy"].tolist()
    assert len(set(seen)) == 4 and min(seen) > 10 and max(seen) < 11
    assert not state.mechanisms["er"].examples.inputs.any()
    assert not method.predict(state, np.zeros((1, 1))).any()
