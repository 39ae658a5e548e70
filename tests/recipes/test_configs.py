import functools

import jax
import jax.numpy as jnp
import optax
import pytest
from helpers import KEY, close

from cljax import methods, recipes, training
from cljax.recipes._benchmarks import EXAMPLES


def test_the_users_settings_win_over_a_presets_and_those_over_the_tuned_ones():
    names = "efc", "split-mnist", "class"
    assert recipes.configure(*names)["width"] == 256
    config = recipes.configure(*names, preset="efc", epochs=2)
    assert (config["width"], config["epochs"], config["seeds"]) == (1000, 2, [0, 1, 2, 3, 4])


@pytest.mark.parametrize("benchmark", [name for name in EXAMPLES if name != "text"])
def test_every_default_builds_and_uses_the_whole_training_set(benchmark, tiny_vit):
    for name, entry in methods.registry().items():
        if entry.needs_transformer and benchmark == "windows":  # no pretrained one reads a table
            continue
        for scenario in entry.scenarios:
            config = recipes.configure(name, benchmark, scenario)
            recipes.make_method(
                config | ({"weights": tiny_vit} if entry.needs_transformer else {}), 10
            )
            assert (config["evaluate_on"], config["validation"]) == ("test", 0)


@pytest.mark.slow
def test_efc_trains_a_convnet_on_a_rotated_stream():
    settings = {"model": "convnet", "width": 16, "angles": [0, 20], "learning_rate": 3e-3}
    config = recipes.configure("efc", "rotated-digits", epochs=2, **settings)
    stream = recipes.make_stream(config)
    method = recipes.make_method(config, stream.num_classes)
    options = recipes.training_options(config, stream)
    result = jax.jit(lambda stream: training.train(method, stream, KEY, **options))(stream)
    assert (
        result.initial_accuracy.max() < 0.2 and result.accuracy.diagonal().min() > 0.3
    )  # chance is 0.1


@pytest.mark.slow
def test_backbone_scale_slows_all_but_the_head():
    stream = recipes.make_stream(recipes.configure("sgd", scenario="task"))
    task = stream.train[0]

    @functools.partial(jax.jit, static_argnums=0)
    def moves(name, scale):
        config = recipes.configure(name, scenario="task", depth=1, width=4, backbone_scale=scale)
        method = recipes.make_method(config, 10)
        start = method.begin_task(method.init(KEY, stream.spec), task, KEY)
        params = method.step(start, task.batch(jnp.arange(8)), KEY)[0].params
        return {k: optax.tree.norm(v) for k, v in optax.tree.sub(params, start.params).items()}

    for name, body in (("sgd", "layers_1"), ("pah", "backbone")):
        whole, slowed = moves(name, 1.0), moves(name, 0.25)
        assert whole[body] > 0
        close(slowed, whole | {body: whole[body] / 4}, 1e-6)


def test_a_model_brings_its_own_normalisation_and_statistics():
    config = recipes.configure("sgd", "split-cifar10", model="pretrained", backbone="frozen")
    assert (config["normalize"], config["statistics"]) == ("imagenet", "frozen")
    recipes.make_method(
        recipes.configure("pah", "split-cifar100", preset="pah", model="convnet"), 10
    )


def test_a_preset_on_features_can_be_asked_for_the_pixels():
    config = recipes.configure("efc", "split-cifar10", preset="efc", features=False)
    assert (config["features"], config["model"]) == (False, "mlp")
