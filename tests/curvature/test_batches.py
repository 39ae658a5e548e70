"""Statistics from a user's own loss and batches."""

import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import central_difference, close, placed, two_by_two
from jax.sharding import PartitionSpec as P

from cljax import InputError, curvature, data

pytestmark = pytest.mark.usefixtures("x64")

RNG = np.random.default_rng(0)
X, Y, W = RNG.normal(size=(12, 4)), RNG.normal(size=(12, 2)), RNG.normal(size=(4, 2))
GRADIENTS = X[:, :, None] * (X @ W - Y)[:, None]  # by example
SQUARES = (GRADIENTS**2).mean(0)


def loss(w, batch):
    return ((batch[0] @ w - batch[1]) ** 2).sum(1) / 2


def cut(*places):
    return zip(np.split(X, places), np.split(Y, places), strict=True)


def test_the_mean_is_over_examples_however_they_are_cut():
    for places in ((), (1, 1, 8)):
        close(curvature.squared_gradients(loss, W, cut(*places)), SQUARES)
    close(curvature.absolute_gradients(loss, W, cut(8)), abs(GRADIENTS).mean(0))


def test_a_loss_may_give_its_mean():
    close(curvature.squared_gradients(lambda w, b: loss(w, b).mean(), W, cut(8)), SQUARES)


def test_the_padding_of_a_batch_is_left_out():
    x = np.concatenate([X, np.full((3, 4), np.nan)])
    padded = data.Batch(x, np.resize(Y, (15, 2)), mask=np.arange(15) < 12)
    nothing = padded._replace(mask=np.zeros(15, bool))
    close(curvature.squared_gradients(loss, W, [nothing, padded]), SQUARES)


def test_the_mean_is_by_a_batchs_weights_whether_or_not_the_loss_reads_them():
    weights = np.r_[np.zeros(5), RNG.random(7)]
    batches = [
        data.Batch(X[i : i + 5], Y[i : i + 5], weight=weights[i : i + 5]) for i in (0, 5, 10)
    ]
    for own in (loss, lambda w, batch: batch.weight * loss(w, batch)):
        close(curvature.squared_gradients(own, W, batches), np.average(GRADIENTS**2, 0, weights))


def test_sequences_of_other_lengths_with_a_shared_weight():
    def summed(w, batch):
        return (batch["tokens"] @ w).sum((1, 2))

    batches = [{"tokens": RNG.normal(size=(3, length, 4))} for length in (2, 5)]
    sums = np.concatenate([batch["tokens"].sum(1) for batch in batches])
    close(curvature.squared_gradients(summed, W, batches)[:, 0], (sums**2).mean(0))


def test_it_lets_go_of_each_batch():
    held = []

    def batches():
        for _ in range(6):
            assert sum(x() is not None for x in held) <= 2
            held.append(weakref.ref(x := jnp.array(X)))
            yield x, Y

    close(curvature.squared_gradients(loss, W, batches()), SQUARES)


def test_a_loss_that_reads_a_changed_variable_is_not_taken_for_the_old():
    for factor in (1.0, 2.0, np.full(1, 3.0), jnp.full(40, 4.0), jnp.full(40, 5.0)):
        scale = np.max(factor)
        for outer in (lambda f: f, jax.jit):
            scaled = outer(lambda w, batch, factor=factor: jnp.max(factor) * loss(w, batch))
            close(curvature.squared_gradients(scaled, W, cut()), scale**2 * SQUARES)


def test_a_later_call_compiles_nothing(caplog):
    def call(shift, *places):
        return curvature.squared_gradients(lambda w, b: loss(w + shift[:4], b), W, cut(*places))

    first, second = jnp.zeros((20, 2)), jnp.ones((20, 2))
    with jax.log_compiles():
        close(call(first, 5, 10), SQUARES)
        assert "compilation of jit(_add_batch)" in caplog.text
        caplog.clear()
        moved = call(second, 5, 7)
        assert "compilation of" not in caplog.text
    close(moved, ((X[:, :, None] * (X @ (W + 1) - Y)[:, None]) ** 2).mean(0))


def test_it_passes_jit_vmap_and_grad():
    def total(scale):
        return curvature.squared_gradients(lambda w, b: scale * loss(w, b), W / scale, cut(6)).sum()

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(total)))(jnp.array([1.0, 2.0]))
    close((values[0], slopes[1]), (SQUARES.sum(), central_difference(total, 2.0)), 1e-7)


def test_small_gradients_in_float16_do_not_vanish():
    w, x = jnp.zeros((1, 1), "float16"), jnp.full((2, 1), 2.0**-14, "float16")
    assert curvature.squared_gradients(lambda w, x: (x @ w)[:, 0], w, [x]) == 2.0**-28


@pytest.mark.parametrize("stated", [None, P(None, None), P("data", None)])
def test_on_an_explicit_mesh_a_loss_may_state_shardings_and_close_over_sharded_weights(stated):
    mesh = two_by_two("Explicit")
    frozen = placed(np.eye(4), mesh, None, "model" if stated else None)
    w = placed(W, mesh, *(("model",) if stated else (None, "model")))

    def sharded(w, batch):
        return ((jnp.dot(batch[0] @ frozen, w, out_sharding=stated) - batch[1]) ** 2).sum(1) / 2

    with jax.set_mesh(mesh):
        found = curvature.squared_gradients(sharded, w, placed(list(cut(8)), mesh, "data"))
    close(found, SQUARES)
    assert found.sharding.is_equivalent_to(w.sharding, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((loss, W, []), "holds no example"),
        ((loss, W, {"x": X}), r"Give one as \[batch\]"),
        ((loss, W, [(X, Y[:3])]), "one leading axis of examples"),
        ((loss, W.astype(int), [(X, Y)]), "real numbers, not int64"),
        ((lambda w, b: b[0] @ w, W, [(X, Y)]), r"one value an example.*the shape \(1, 2\)"),
        ((lambda w, b: (loss(w, b), {}), W, [(X, Y)]), "it gave a tuple"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        curvature.squared_gradients(*arguments)
