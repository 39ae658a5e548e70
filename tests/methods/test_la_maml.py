import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from contract import check_only
from helpers import KEY, close, compiled

from cljax import data, losses, methods, models, recipes
from cljax.recipes._rate_search import has_rate

pytestmark = pytest.mark.usefixtures("x64")


def after_steps(mechanism, *batches, more=()):
    """θ and α for the loss ½ (θ − target)², from θ = 0. A target of None is padding."""
    model = models.from_function(lambda key: jnp.zeros(1), lambda p, x: x * 0 + p[None])

    def loss(logits, labels, active):
        return ((logits - labels) ** 2).sum(1) / 2

    method = compiled(methods.learner(model, optax.sgd(0.5), mechanism, *more, loss=loss))
    state = method.init(KEY, data.Spec(np.zeros(1), 1, 1, "domain", regression=True))
    for targets in batches:
        y, mask = (
            np.array([[t or 0.0] for t in targets]),
            np.array([t is not None for t in targets]),
        )
        rate = max(0, state.mechanisms["la_maml"].rates[0])
        state, info = method.step(state, data.Batch(0 * y, y, mask=mask), KEY)
        close(info["rate"], rate)
    return [state.params[0], state.mechanisms["la_maml"].rates[0]]


def test_one_first_order_step_by_hand():
    """θ′ = 0.1, where the slope is −0.9. So α = 0.1 + 0.3 · 0.9, and θ = 0.37 · 0.9."""
    close(after_steps(methods.la_maml(0.1, 0.3), [1.0]), [0.333, 0.37])


def test_second_order_shrinks_the_slope_by_the_inner_steps_jacobian():
    close(after_steps(methods.la_maml(0.1, 0.3, second_order=True), [1.0]), [0.333 * 0.9, 0.37])


@pytest.mark.parametrize("second_order", [False, True])
def test_the_meta_loss_is_a_mean_over_the_inner_steps(second_order):
    """θ′ goes to 0.1 and then 0.39, where the slopes toward the batch's mean are −1.9 and −1.61."""
    made = methods.la_maml(0.1, 0.01, inner_steps=3, second_order=second_order, clip=100.0)
    by_params, by_rate = ([0.9, 0.81], [1, 3.8]) if second_order else ([1, 1], [1, 3.9])
    rate = 0.1 + 0.01 * np.dot([1.9, 1.61], by_rate) / 2
    expected = [rate * np.dot([1.9, 1.61], by_params) / 2, rate]
    close(after_steps(made, [1.0, 3.0, None]), expected)


def test_stored_examples_join_the_meta_loss():
    """From θ = 0.09, θ′ = 0.381, and the loss is a mean over the targets 3 and 1."""
    close(after_steps(methods.la_maml(0.1, 0.0, 1), [1.0], [3.0]), [0.09 + 0.1 * 1.619, 0.1])


def test_repeats_are_whole_updates():
    close(after_steps(methods.la_maml(0.1, 0.0, repeats=2), [1.0]), [0.09 + 0.09 * 0.91, 0.1])


def test_both_gradients_are_clipped():
    close(after_steps(methods.la_maml(0.1, 0.3, clip=0.5), [1.0]), [0.125, 0.25])


def test_a_rate_below_zero_stops_its_parameter():
    """θ′ = 3 overshoots, so α = 3 − 2 · 2."""
    close(after_steps(methods.la_maml(3.0, 2.0), [1.0], [1.0]), [0.0, -1.0])


def test_another_mechanisms_term_goes_to_the_optimiser():
    """It moves θ to 0.5, from where θ′ = 0.55."""
    pull = methods.Mechanism("pull", penalty=lambda state, params: -params[0])
    close(after_steps(methods.la_maml(0.1, 0.0), [1.0], more=[pull]), [0.545, 0.1])


@pytest.mark.slow
def test_a_frozen_layer_takes_no_part_in_the_look_ahead():
    x, y = np.random.default_rng(0).normal(size=(4, 3)), np.array([0, 1, 1, 0])
    parts = methods.la_maml(0.5, 0.0, inner_steps=1), methods.freeze_backbone()
    method = compiled(methods.learner(models.mlp(2, (5,)), optax.sgd(0.1), *parts))
    start = method.init(KEY, data.Spec(x[0], 2, 1))
    start = method.begin_task(start, data.Task.from_arrays(x, y), KEY)

    @jax.grad
    def slope(head):
        state = start._replace(params=start.params | {"layers_3": head})
        return losses.cross_entropy(method.predict(state, x), y).mean()

    head = start.params["layers_3"]
    moved = optax.tree.add_scale(head, -0.5, slope(optax.tree.add_scale(head, -0.5, slope(head))))
    close(method.step(start, data.Batch(x, y), KEY)[0].params, start.params | {"layers_3": moved})


def test_it_has_no_use_for_a_learning_rate():
    with pytest.raises(ValueError, match="learning_rate has no effect.*rates of its own"):
        recipes.configure("la-maml", learning_rate=0.123)
    assert not has_rate(recipes.configure("la-maml")) and has_rate(recipes.configure("la-maml+ewc"))


@pytest.mark.slow
@pytest.mark.parametrize("check", ["padding", "shard_map", "hypergradient"])
def test_second_order_keeps_the_contract_too(check):
    settings = {"second_order": True, "repeats": 2, "inner_steps": 3}
    assert check_only(check, "la-maml", settings) == "passed"
