import json
from pathlib import Path

import huggingface_hub.constants
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from flax import linen as nn
from helpers import KEY, close, compiled
from PIL import Image
from sample_resnet import write_resnet

from cljax import data, methods, models, recipes
from cljax.models import _features, _images, _pretrained_resnet

RNG = np.random.default_rng(0)
TIMM = json.loads(Path(__file__).with_name("timm.json").read_text())


def spec(side, channels=3):
    return data.Spec(np.zeros((side, side, channels), np.float32), 4, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sides", "side", "stride"),
    [
        *((sides, 3, 1) for sides in ((1, 1), (5, 6), (3, 1))),
        *(((5, 6), 3, 2), ((2, 1), 3, 2), ((4, 9), 7, 2), ((3, 4), 1, 2)),
    ],
)
def test_the_cpus_convolution_equals_the_native_one(sides, side, stride):
    x, kernel = (RNG.normal(size=s).astype("f") for s in ((2, *sides, 8), (side, side, 8, 4)))

    def through(convolve):
        loss = jax.value_and_grad(lambda *args: jnp.sin(convolve(*args, stride)).sum(), (0, 1))
        return jax.jit(loss)(x, kernel)

    close(through(_images.by_products), through(_images.native), 1e-4)
    close(_images.max_pool(x), nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))), 0)


def test_a_batch_in_pieces_is_convolved_as_a_whole_one(monkeypatch):
    monkeypatch.setattr(_images, "_MOST_COPIED", 9000)  # three pieces of three, for seven images
    x, kernel = (RNG.normal(size=s).astype("f") for s in ((7, 3, 4, 8), (3, 3, 8, 4)))

    def through(convolve):
        return jax.jit(jax.value_and_grad(lambda *a: jnp.sin(convolve(*a, 1)).sum(), (0, 1)))

    assert "length=3" in str(jax.make_jaxpr(through(_images.by_products))(x, kernel))
    close(through(_images.by_products)(x, kernel), through(_images.native)(x, kernel), 1e-4)


def test_halving_has_the_derivatives_of_a_maximum_ties_included():
    x = RNG.integers(3, size=(2, 4, 6, 3)).astype("f")

    def through(pool):
        gradient = jax.grad(lambda x: jnp.sin(pool(x)).sum())
        return jax.jit(lambda x: (pool(x), jax.jvp(gradient, (x,), (jnp.cos(x.cumsum(1)),))))(x)

    close(through(_images.halve), through(lambda x: x.reshape(2, 2, 2, 3, 2, 3).max((2, 4))))


@pytest.mark.parametrize(
    ("classes", "options", "count"),
    [
        (1000, {"stem": "imagenet"}, 11_689_512),
        (10, {}, 11_173_962),
        (100, {"filters": 20}, 1_109_240),
    ],
)
def test_the_parameter_counts_are_the_well_known_ones(classes, options, count):
    shapes = jax.eval_shape(
        models.resnet18(classes, **options).init, KEY, jnp.zeros((1, 32, 32, 3))
    )
    assert sum(x.size for x in jax.tree.leaves(shapes["params"])) == count


@pytest.mark.slow
@pytest.mark.parametrize("statistics", ["running", "batch", "frozen"])
def test_which_statistics_each_mode_reads_and_moves(statistics):
    model = models.from_linen(
        nn.Sequential(models.resnet18(4, 2, statistics=statistics).layers[:1])
    )
    params, state = model.init(KEY, spec(4))
    x, task = 3 + RNG.normal(size=(6, 4, 4, 3)).astype("f"), jnp.zeros(6, int)
    raw = _images.native(x, params["layers_0"]["conv"]["kernel"], 1)
    mean, variance = raw.mean((0, 1, 2), keepdims=True), raw.var((0, 1, 2), keepdims=True)
    by_batch, by_stored = nn.relu((raw - mean) / (variance + 1e-5) ** 0.5), nn.relu(raw)
    trained, moved = model.apply(params, state, x, task, jax.random.split(KEY, 6))
    tested, same = model.apply(params, state, x, task, None)
    close(trained.logits, by_stored if statistics == "frozen" else by_batch, 1e-4)
    close(tested.logits, by_batch if statistics == "batch" else by_stored, 1e-4)
    running = moved["batch_stats"]["layers_0"]["conv"]["norm"]["mean"]
    close(running, (statistics != "frozen") * 0.1 * mean.ravel(), 1e-5)
    close(same, state, 0)


@pytest.fixture(scope="module")
def timms_weights():
    file = huggingface_hub.try_to_load_from_cache(_pretrained_resnet.WEIGHTS, "model.safetensors")
    if not isinstance(file, str):
        pytest.skip("the pretrained weights have not been downloaded")
    return file


@pytest.mark.slow
@pytest.mark.parametrize("case", ["eval 224", "eval 10", "train 33"])
def test_the_pretrained_features_are_timms(timms_weights, case):
    model = models.pretrained_resnet18(4, statistics="batch" if "train" in case else "running")
    x = np.random.default_rng(0).normal(size=TIMM[case]["shape"]).astype(np.float32)
    variables = jax.jit(models.pretrained_resnet18(4).init)(KEY, spec(8))
    output, _ = jax.jit(model.apply)(*variables, x, jnp.zeros(len(x), int), None)
    assert max(TIMM[case]["first"]) > 0.1
    close(output.features[0], np.array(TIMM[case]["first"]), 2e-4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_resnet(tmp_path_factory.mktemp("weights"))


def test_other_files_are_refused(folder, tmp_path, monkeypatch):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    file = tmp_path / "other.safetensors"
    for content, message in (
        (tensors | {"layer3.5.bn1.bias": np.zeros(1)}, "also has layer3.5"),
        (tensors | {"conv1.weight": np.zeros((64, 3, 3, 3))}, "conv1.weight has the shape"),
        ({"x": np.zeros(1)}, "not a ResNet-18: it has no"),
    ):
        safetensors.numpy.save_file(content, file)
        with pytest.raises(ValueError, match=message):
            models.pretrained_resnet18(4, file)
    file.write_bytes(file.read_bytes()[:20])
    for path, message in (
        (file, "not a readable"),
        (tmp_path, "has no model.safetensors"),
        (file / "x", "no weights at"),
    ):
        with pytest.raises(ValueError, match=message):
            models.pretrained_resnet18(4, path)
    with pytest.raises(ValueError, match="grey or RGB"):
        models.pretrained_resnet18(4, folder).init(KEY, spec(8, 4))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ValueError, match="name the folder"):
        models.pretrained_resnet18(4, "nobody/nothing")


def test_a_failed_download_gives_the_advice_for_working_offline(monkeypatch):
    def fail(*_, **__):
        raise type("ProxyError", (Exception,), {})("cut off")  # no OSError, as in httpx

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(ValueError, match=r"\(cut off\). To work offline"):
        models.pretrained_resnet18(4, "nobody/nothing")


@pytest.mark.slow
def test_features_are_extracted_once(folder, tmp_path, monkeypatch, capsys):
    x, y = RNG.integers(256, size=(5, 6, 6), dtype=np.uint8), np.arange(5) % 2
    options = {"image_size": 8, "cache_dir": tmp_path}
    monkeypatch.setattr(_features, "_PIXELS_A_BATCH", 0)
    dataset = data.Dataset(np.tile(x, (7, 1, 1)), np.tile(y, 7), x[:2], y[:2])  # 32 and then 5
    first = models.pretrained_features(dataset, folder, **options)
    assert "37/37" in capsys.readouterr().err
    resized = np.array(Image.fromarray(x[1]).convert("RGB").resize((8, 8), Image.BICUBIC)) / 255
    inputs = (resized - np.array([0.485, 0.456, 0.406])) / np.array([0.229, 0.224, 0.225])
    model = models.pretrained_resnet18(4, folder)
    variables = jax.jit(model.init)(KEY, spec(8))
    expected = jax.jit(model.apply)(*variables, inputs[None], jnp.zeros(1, int), None)[0].features
    close([first.x_train[1], first.x_train[31], first.x_test[1]], [expected[0]] * 3, 1e-3)

    calls = []
    monkeypatch.setattr(
        _features.FeatureExtractor, "__call__", lambda *_: calls.append(1) or np.ones((37, 2))
    )
    assert np.array_equal(
        models.pretrained_features(dataset, folder, **options).x_test, first.x_test
    )
    assert not calls
    (cached,) = tmp_path.iterdir()
    cached.write_bytes(cached.read_bytes()[:-100])
    models.pretrained_features(dataset, folder, **options)
    models.pretrained_features(dataset, folder, **options | {"image_size": 9})
    models.pretrained_features(
        data.Dataset(dataset.x_train, dataset.y_train, x[1:3], y[:2]), folder, **options
    )
    assert len(calls) == 3


@pytest.mark.slow
def test_a_frozen_backbone_keeps_its_weights_and_statistics_under_any_head():
    model, x = models.convnet(4, (3,), (2,), batch_norm=True), RNG.normal(size=(4, 4, 4, 3))
    task = data.Task.from_arrays(x, np.arange(4) % 2)
    for own, head in (((), "layers_7"), ((methods.pah(prototype_size=2),), "hypernetwork")):
        method = compiled(methods.learner(model, optax.adamw(0.1), methods.freeze_backbone(), *own))
        start = method.init(KEY, data.Spec(task.batch(jnp.arange(1)).inputs[0], 4, 2, "task"))
        start = method.begin_task(start, task, KEY)
        state, _ = method.step(start, task.batch(jnp.arange(4)), KEY)
        moved = {
            k
            for k, v in state.params.items()
            if optax.tree.norm(optax.tree.sub(v, start.params[k]))
        }
        assert moved - {"prototypes"} == {head}
        close(state.model_state, start.model_state, 0)


@pytest.mark.slow
def test_a_shared_backbone_predicts_as_the_whole_network_and_holds_the_head_alone(folder):
    settings = {"model": "pretrained", "weights": str(folder)}
    whole, shared = (
        compiled(recipes.make_method(recipes.configure("ewc", backbone=kind, **settings), 4))
        for kind in ("frozen", "shared")
    )
    x = RNG.normal(size=(2, 8, 8, 3)).astype("f")
    task = data.Task.from_arrays(x, np.arange(2))
    full, small = (m.begin_task(m.init(KEY, spec(8)), task, KEY) for m in (whole, shared))
    assert set(small.params) == set(small.mechanisms["ewc"].fisher) == {"layers_10"}
    small = small._replace(params={"layers_10": full.params["layers_10"]})
    expected = whole.predict(full, x, 0)[:, :2]
    assert abs(expected).min() > 1e-2
    close(shared.predict(small, x, 0)[:, :2], expected, 1e-4)
