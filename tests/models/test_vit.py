import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from helpers import KEY, close
from jax.test_util import check_grads
from PIL import Image
from sample_files import smooth_picture
from sample_weights import DEVIATION, MEAN, downloaded, write_dinov2

from cljax import data, methods, models, recipes
from cljax.methods.parts.prompts import cosines
from cljax.models import _attention, _block

RECORDED = json.loads(Path(__file__).with_name("transformers.json").read_text())
DINOV2, VIT = "facebook/dinov2-small", "google/vit-base-patch16-224"
RNG = np.random.default_rng(0)


def features(model, x):
    variables = model.init(KEY, data.Spec(x[0], 3, 1))
    return jax.jit(model.apply)(*variables, x, jnp.zeros(len(x), int), None)[0].features


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [(DINOV2, 224), (DINOV2, 112), (VIT, 224), (VIT, 96)])
def test_the_features_are_those_of_transformers(name, size):
    x = np.random.default_rng(0).normal(size=(1, size, size, 3)).astype(np.float32)
    found = features(models.pretrained_vit(3, downloaded(name), image_size=size), x)
    close(found[0], np.array(RECORDED[f"{name} {size}"]), 1e-4)


@pytest.mark.slow
def test_l2ps_prompts_start_where_they_spare_dinov2s_features():
    network = models.pretrained_vit(3, downloaded(DINOV2))
    x = smooth_picture(224, 224)[None] / np.float32(127.5) - 1
    plain = features(network, x)

    def cosine(**settings):
        return cosines(plain, features(methods.l2p(**settings).model(None, network, None), x))

    # With this key they are 0.95, 0.67 and 0.46. Another key moves the second by 0.06. Prompts that
    # start at 0 lack the offset that DINOv2's tokens share, and large ones add noise to that.
    assert cosine() > 0.93
    assert cosine(prompt_origin="zero") < 0.7
    assert cosine(prompt_origin="zero", prompt_scale=1.0) < 0.6


@pytest.mark.parametrize("name", [DINOV2, VIT])
def test_a_picture_is_prepared_as_by_the_checkpoints_own_processor(name):
    wanted = models.pretrained_preprocessing(downloaded(name))
    picture, (mean, deviation) = smooth_picture(300, 421), np.array(wanted.normalization)
    prepared = (np.asarray(wanted.of_picture(Image.fromarray(picture))) / 255 - mean) / deviation
    close(prepared[::37, ::37], np.array(RECORDED[f"{name} picture"]), 1e-4)
    # An array is not rounded to bytes, and a level is 0.018.
    close(wanted.of_batch(jnp.asarray((picture / 255 - mean) / deviation)[None])[0], prepared, 0.03)


def test_a_small_image_is_enlarged_as_by_pytorch_and_not_cropped(tiny_vit):
    wanted = models.pretrained_preprocessing(tiny_vit, 224)
    assert wanted.resized == 280
    x = (smooth_picture(8, 8) / 255 - MEAN) / DEVIATION
    enlarged = np.asarray(wanted.of_batch(jnp.asarray(x)[None])[0]) * DEVIATION + MEAN
    close(enlarged[::37, ::37], np.array(RECORDED["enlarged"]), 1e-4)
    assert -1e-6 < enlarged.min() < 1e-6 and abs(enlarged.max() - 1) < 1e-6


def test_a_prefix_takes_its_share_of_uniform_attention():
    keys, values = jnp.zeros((1, 2, 1)), jnp.array([[[2.0], [0.0]]])
    close(_attention.attend(1, False, keys, values, jnp.ones((1, 1, 1))), np.ones((1, 1, 1)), 1e-6)


@pytest.mark.slow
def test_the_written_out_derivatives_are_those_of_finite_differences():
    x = RNG.normal(size=(2, 5))
    with jax.enable_x64():
        for fn in (_block._gelu, lambda x: _block._standardised(x, 0.1)):
            check_grads(jax.jit(fn), (x,), order=2)


@pytest.mark.slow
def test_the_layers_in_turn_and_in_pieces_are_the_whole_network(tiny_vit, monkeypatch):
    model, x = models.pretrained_vit(3, tiny_vit), RNG.normal(size=(6, 8, 8, 3)).astype("f")
    expected, (params, _) = features(model, x), model.init(KEY, data.Spec(x[0], 3, 1))
    monkeypatch.setattr(_block, "_TOKENS_AT_ONCE", 10)  # two examples
    for keys in (None, jax.random.split(KEY, 6)):
        found = x
        for layer in model.layers[:-1]:
            found = layer.apply(params, {}, found, keys)[0]
        close(found, expected, 1e-5)


@pytest.mark.slow
def test_cached_features_are_those_that_a_run_of_the_network_sees(tiny_vit, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    settings = {"weights": tiny_vit, "image_size": 12, "tasks": 1}
    cached = recipes.make_stream(recipes.configure("ncm", features=True, **settings))
    config = recipes.configure("ncm", model="pretrained", **settings)
    images = recipes.make_stream(config).test[0].batch(jnp.arange(5)).inputs
    assert images.shape == (5, 8, 8, 3)  # the network enlarges them
    raw = data.load("digits").x_test[:5] / 255
    close(images, (raw - MEAN) / DEVIATION, 1e-5)
    expected = features(models.pretrained_vit(3, tiny_vit, image_size=12), images)
    close(cached.test[0].batch(jnp.arange(5)).inputs, expected, 1e-4)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "swin"}, "model_type .* is 'swin'"),
        ({"use_swiglu_ffn": True}, "use_swiglu_ffn=True"),
        ({"hidden_act": "relu"}, "hidden_act='relu'"),
        ({"num_hidden_layers": 3}, "it has no encoder.layer.2"),
        ({"num_hidden_layers": 1}, "it also has encoder.layer.1"),
    ],
)
def test_a_checkpoint_that_would_be_misread_is_refused(config, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        models.pretrained_vit(3, write_dinov2(tmp_path, **config))


def test_other_mistakes_are_named(tiny_vit, tmp_path):
    with pytest.raises(ValueError, match="at least one patch, 4"):
        models.pretrained_vit(3, tiny_vit, image_size=3)
    with pytest.raises(ValueError, match="grey or RGB"):
        models.pretrained_vit(3, tiny_vit).init(KEY, data.Spec(np.zeros(5), 3, 1))
    (write_dinov2(tmp_path) / "preprocessor_config.json").unlink()
    with pytest.raises(ValueError, match="has no preprocessor_config.json"):
        models.pretrained_vit(3, tmp_path)
    safetensors.numpy.save_file({"cls_token": np.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="timm's naming"):
        recipes.make_stream(recipes.configure("ncm", features=True, weights=str(tmp_path)))
