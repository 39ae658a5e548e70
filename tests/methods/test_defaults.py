"""A method's default settings give what the method should, alone and beside another."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import close

from cljax import InputError, data, methods, models, recipes, training
from cljax.methods import parts


def trained(method, scenario=None, **settings):
    config = recipes.configure(method, scenario=scenario, **settings)
    stream = recipes.make_stream(config)
    learner = recipes.make_method(config, stream.num_classes)
    return training.run(learner, stream, **recipes.training_options(config, stream))


def accuracy(*names, **settings):
    return float(trained(*names, **settings).metrics["average_accuracy"][0])


@pytest.mark.parametrize("pair", ["er+ncm", "ncm+er", "slda+er", "er+fecam", "er+slda"])
def test_a_closed_form_head_leaves_the_other_parts_training_as_it_is(pair):
    alone, both = recipes.configure("er"), recipes.configure(pair, model="mlp")
    for name in ("epochs", "steps", "batch_size", "learning_rate"):
        assert both[name] == alone[name]


@pytest.mark.slow
def test_a_network_trains_beside_ncm_as_it_does_alone_with_its_statistics():
    small = {"model": "resnet18", "filters": 2, "tasks": 1, "epochs": 1, "per_class": 4}
    alone, both = (trained(method, **small).state for method in ("sgd", "sgd+ncm"))
    close((both.params, both.model_state), (alone.params, alone.model_state), 1e-5)


@pytest.mark.slow
def test_a_network_retrains_beside_ncm_as_it_does_alone_with_its_statistics():
    stream = data.split(data.load("digits"), 2)
    model = models.convnet(stream.num_classes, channels=(2,), batch_norm=True)

    def state_after(*others):
        adapting = methods.ranpac(random_features=16, adapt_steps=3)
        learner = methods.learner(model, optax.sgd(0.1), adapting, *others)
        return training.run(learner, stream, steps=1).state

    held = methods.learner(model, optax.sgd(0.1), methods.ncm())
    untouched = training.run(held, stream, steps=1).state
    alone, both = state_after(), state_after(methods.ncm())
    close((both.params, both.model_state), (alone.params, alone.model_state), 1e-5)
    with pytest.raises(AssertionError):
        close(both.model_state, untouched.model_state, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("pair", ["ncm+slda", "slda+ncm"])
def test_two_closed_forms_predict_as_the_second_does_alone(pair):
    assert accuracy(pair) == pytest.approx(accuracy(pair.split("+")[1]), abs=0.004)


@pytest.mark.parametrize("pair", ["er+ranpac", "gdumb+ewc"])
def test_a_part_that_would_undo_the_others_steps_is_refused(pair):
    with pytest.raises(InputError, match="would learn nothing beside it"):
        recipes.make_method(recipes.configure(pair, model="mlp"), 10)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"boundaries": False, "retrain_every": 5}])
def test_gdumb_remembers_every_task_in_domain_il(settings):
    """Plain training gets 82%."""
    assert accuracy("gdumb", "domain", retrain_steps=300, **settings) > 0.9


def test_a_probe_weighs_the_tasks_of_a_class_the_same():
    """At one input, task 0 has one example of class 0, and task 1 has nine of class 1."""
    z = jnp.array([0.0] + [1.0] * 9 + [1.0] + [0.0] * 9)[:, None]
    labels, tasks = np.repeat([0, 1], 10), np.tile([0] + [1] * 9, 2)
    everywhere = np.ones((20, 2), bool)
    kernel, bias = parts.fit_probe(z, labels, everywhere, everywhere[:, 0], 100, tasks)
    close(jax.nn.softmax(z[:2] @ kernel + bias[None]), np.full((2, 2), 0.5), 1e-5)


@pytest.mark.slow
def test_one_shot_efc_learns_ten_classes_with_relu_units():
    settings = {"tasks": 1, "width": 50, "learning_rate": 3e-3, "epochs": 5}
    assert accuracy("efc", controller="one-shot", **settings) > 0.9


def test_no_other_benchmark_borrows_a_rate_that_barely_learns():
    peak, other = (recipes.configure("sgd", b, "domain") for b in ("split-mnist", "split-cifar10"))
    assert other["learning_rate"] > 10 * peak["learning_rate"]
