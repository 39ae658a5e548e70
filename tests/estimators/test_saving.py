"""A model's folder: whole, checked, and never half written."""

import json
import os
import shutil
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from flax import linen as nn
from PIL import Image
from sklearn.base import clone
from sklearn.datasets import load_digits

from cljax import InputError, cli, data, estimators
from cljax.estimators import Classifier

X, Y = load_digits(return_X_y=True)
SMALL = {"learning_rate": 0.01, "width": 8, "depth": 1, "epochs": 2}
STORED = Path(__file__).parents[1] / "stored" / "0.3" / "models.tar.gz"


def task(number):
    rows = np.flatnonzero(number == Y // 2)[:60]
    return X[rows], Y[rows]


def test_a_loaded_model_goes_on_to_the_same_bits(tmp_path):
    model = Classifier("ewc+derpp", holdout=2, **SMALL).fit(*task(0))
    model.save(tmp_path)
    loaded = estimators.load(tmp_path)
    for own in (model, loaded):
        own.partial_fit(*task(1))
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    assert loaded.held_out_ == model.held_out_ and loaded.get_params()["width"] == 8
    assert json.loads((tmp_path / "model.json").read_text())["format"] == 1


def test_a_stream_that_is_saved_in_its_opening_goes_on_alike(tmp_path):
    (x, y), model = task(0), Classifier()
    model.partial_fit(x[:5], y[:5]).save(tmp_path)
    found = [own.partial_fit(x[5:30], y[5:30]) for own in (model, estimators.load(tmp_path))]
    np.testing.assert_array_equal(*(own.decision_function(x) for own in found))


def test_two_versions_are_kept_and_nothing_of_a_users_is_removed(tmp_path):
    model = Classifier("ncm")
    for number in range(3):
        model.partial_fit(*task(number)).save(tmp_path)
        (tmp_path / "arrays-mine.npz").write_text("notes")
    assert [estimators.load(tmp_path, previous=x).n_tasks_ for x in (False, True)] == [3, 2]
    assert len(list(tmp_path.glob("arrays-*.npz"))) == 3
    (other := tmp_path / "photos").mkdir()
    (other / "cat.png").write_text("")
    with pytest.raises(InputError, match="holds cat.png and no model"):
        model.save(other)


def test_a_flipped_bit_and_a_later_format_are_refused(tmp_path):
    Classifier("ncm").fit(*task(0)).save(tmp_path)
    content = bytearray((file := next(tmp_path.glob("*.npz"))).read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    with pytest.raises(InputError, match="its checksum differs"):
        estimators.load(tmp_path)
    (tmp_path / "model.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="Upgrade cljax"):
        estimators.load(tmp_path)


def test_a_full_disk_leaves_the_old_model_and_no_litter(tmp_path):
    model = Classifier("ncm").fit(*task(0))
    model.save(tmp_path)
    before = sorted(tmp_path.iterdir())
    with (
        mock.patch.object(os, "fsync", side_effect=OSError(28, "No space")),
        pytest.raises(OSError),
    ):
        model.partial_fit(*task(1)).save(tmp_path)
    assert sorted(tmp_path.iterdir()) == before and estimators.load(tmp_path).n_tasks_ == 1


def test_pretrained_weights_go_with_the_model(tiny_vit, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(12, 8, 8, 3), dtype=np.uint8)
    weights = shutil.copytree(tiny_vit, tmp_path / "weights")
    model = Classifier("ncm", features=True, weights=str(weights)).fit(images, np.arange(12) % 3)
    model.save(tmp_path / "a")
    expected = model.decision_function(images)
    shutil.rmtree(weights)
    estimators.load(tmp_path / "a").save(tmp_path / "b")
    shutil.rmtree(tmp_path / "a")
    loaded = estimators.load(tmp_path / "b")
    np.testing.assert_array_equal(loaded.decision_function(images), expected)
    Image.fromarray(images[0]).save(tmp_path / "one.png")
    np.testing.assert_allclose(
        loaded.decision_function(tmp_path / "one.png"), expected[:1], atol=1e-3
    )


def test_a_file_imports_no_code(tmp_path):
    model = Classifier("sgd", model=nn.Dense, epochs=1).fit(*task(0))
    model.save(tmp_path)
    with pytest.raises(InputError, match="network of your own. Give it as model"):
        estimators.load(tmp_path)
    with pytest.raises(InputError, match="the saved model has .* and today's"):
        estimators.load(tmp_path, model=lambda classes: nn.Dense(classes, use_bias=False))
    loaded = estimators.load(tmp_path, model=nn.Dense)
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))


@pytest.mark.parametrize("order", ["sorted", "by-seed"])
def test_a_finished_run_predicts_as_it_was_scored_and_learns_on(order, scratch):
    table = np.c_[1.7e9 + 9 * X[:, 20] + 0.5, X[:, 21:50], Y][Y < 4][
        :300
    ]  # a column needs centring
    header = ",".join([*(f"x{i}" for i in range(30)), "label"])
    np.savetxt("a.csv", table, "%.1f", ",", header=header, comments="")
    words = f"run --data a.csv --method slda --tasks 2 --seeds 2 --set class_order={order} --out r"
    assert cli.main([*words.split(), "--set", "shrinkage=0.3"]) == 0
    results, model = (
        json.loads(Path("r/results.json").read_text()),
        estimators.from_run("r", seed=1),
    )
    dataset = data.read("a.csv")
    assert model.score(dataset) == pytest.approx(results["metrics"]["pooled_accuracy"][1])
    assert clone(model).fit(dataset).settings_["shrinkage"] == results["config"]["shrinkage"] == 0.3
    assert abs(model._predictor.stored(dataset.x_test)[:, 0]).max() < 200
    more = np.c_[1.7e9 + 9 * X[:, 20] + 0.5, X[:, 21:50]][Y == 7]
    assert model.partial_fit(more, [7] * len(more)).score(more, [7] * len(more)) > 0.9
    np.savetxt("a.csv", table[1:], "%.1f", ",", header=header, comments="")
    with pytest.raises(InputError, match="other data"):
        estimators.from_run("r")


@pytest.mark.parametrize("name", ["table", "images", "regression"])
def test_models_of_format_1_open_and_learn_on(name, tmp_path):
    """`tests/record_models.py` made them, each beside some inputs and what it predicted."""
    with tarfile.open(STORED) as archive:
        archive.extractall(tmp_path, filter="data")
    model, inputs = estimators.load(tmp_path / name), next(tmp_path.glob(f"{name}-inputs.*"))
    outputs = model.predict if name == "regression" else model.decision_function
    np.testing.assert_allclose(outputs(inputs), np.load(tmp_path / f"{name}.npy"), 1e-4, 1e-4)
    assert model.partial_fit(inputs).n_tasks_ == 3
    assert estimators.load(tmp_path / name, previous=True).n_tasks_ == 1
