import importlib

import jax
import numpy as np
import optax
import pytest
from helpers import KEY, close
from manual import ROOT
from sample_weights import downloaded

from cljax import cli, data, methods, models, testing, training
from examples import language_model, oml, pretrained_transformer, tpu_slice


def test_omls_gradient_goes_through_the_inner_step(x64):
    """With f = w r, a step at 0.5 gives w = r / 2. The loss ½ (r² / 2 − 1)² has the slope −0.5.

    A first-order gradient would be −0.25.
    """
    head = models.from_function(lambda key: 0.0, lambda w, r: w * r)
    method = methods.learner(head, optax.sgd(0.5), loss=lambda f, y, _: ((f - y) ** 2).sum(1) / 2)

    def loss(r):
        tested = np.ones((2, 1)), np.arange(2.0)
        stream = data.from_tasks([(r, np.ones(1))], [tested], regression=True)
        return (method.predict(training.train(method, stream, KEY).state, r)[0, 0] - 1) ** 2 / 2

    close(jax.jit(jax.grad(loss))(np.ones((1, 1))), np.array([[-0.5]]))


@pytest.mark.slow
def test_omls_features_help_on_classes_that_it_never_saw(monkeypatch):
    monkeypatch.setattr(oml, "STEPS", 100)
    before, after = oml.main()
    assert after > before + 0.2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["own_data", "own_method", "online_stream"])
def test_an_examples_mechanism_keeps_what_plain_training_loses(name, own_code):
    plain, with_mechanism = importlib.import_module(f"examples.{name}").main().values()
    assert plain < 0.45 and with_mechanism > 0.75


@pytest.mark.slow
@pytest.mark.parametrize("name", ["optax_loop", "nnx_loop", "sharded_lora"])
def test_a_few_lines_keep_what_a_users_own_loop_loses(name):
    with jax.numpy_rank_promotion("allow"):
        plain, *others = importlib.import_module(f"examples.{name}").main().values()
    assert min(others) > max(0.8, plain + 0.1)


@pytest.mark.slow
def test_ten_learnt_images_beat_ten_real_ones():
    none, real, _, learnt = importlib.import_module("examples.learnt_memory").main().values()
    assert learnt > real > none + 0.05


@pytest.mark.slow
def test_the_own_method_is_a_plug_in_that_keeps_the_contract(tmp_path, own_code):
    paths = "--plugin", str(ROOT / "examples/own_method.py"), "--out", str(tmp_path)
    assert cli.main(["run", "--method", "feature-replay", "--epochs", "1", *paths]) == 0
    testing.check_method("feature-replay", {"buffer_size": 8})


@pytest.mark.slow
def test_replay_keeps_most_of_the_earlier_text():
    rises = language_model.main()
    assert 0 < rises["replay"] < rises["plain"] / 2


@pytest.mark.slow
def test_the_rehearsal_of_a_slice_learns_and_leaves_a_checkpoint(tmp_path):
    assert tpu_slice.main(4, str(tmp_path)) > 0.85 and any(tmp_path.iterdir())


@pytest.mark.slow
def test_adapters_on_a_transformer_learn_all_the_digits():
    assert pretrained_transformer.main(downloaded("facebook/dinov2-small")) > 0.75
