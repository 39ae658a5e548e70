"""The classifier, on what users give it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from flax import linen as nn
from PIL import Image
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

from cljax import InputError, data, estimators, methods, models, recipes, training
from cljax.estimators import Classifier

X, Y = load_digits(return_X_y=True)
SMALL = {"learning_rate": 0.01, "width": 16, "depth": 1}


def of(*digits, most=120):
    rows = np.flatnonzero(np.isin(Y, digits))[:most]
    return X[rows], Y[rows]


def birds(*species, rows=30):
    rng, y = np.random.default_rng(len(species)), np.repeat(species, rows)
    wing = {"wren": 15.0, "owl": 90.0, "swan": 220.0}
    return pd.DataFrame(
        {
            "ring_id": np.arange(len(y)) + 100 * len(species),
            "wing": [wing[name] for name in y] + rng.normal(size=len(y)),
            "habitat": rng.choice(["lake", "town", "wood"], len(y)),
            "label": y,
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator", [Classifier(), Classifier("er", **SMALL), estimators.Regressor(width=32)], ids=str
)
@pytest.mark.filterwarnings("ignore")
def test_it_passes_scikit_learns_checks_with_no_exception(estimator):
    """That of the array API is skipped by scikit-learn itself, unless SCIPY_ARRAY_API is set."""
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 45
    unpassed = {x["check_name"]: x["exception"] for x in results if x["status"] != "passed"}
    assert unpassed.keys() <= {"check_array_api_input"}, unpassed


def test_slda_in_any_portions_is_scikit_learns_discriminant():
    model = Classifier("slda", shrinkage=0.2, normalize=False)
    x, y = of(9, 2, 5, 7, 0, most=400)
    for rows in (y == 9, np.isin(y, [2, 5]), *np.array_split(np.flatnonzero(y % 7 == 0), 9)):
        model.partial_fit(x[rows], y[rows])
    order = np.unique(y, return_inverse=True)[1]
    reference = LinearDiscriminantAnalysis("lsqr", shrinkage=0.2).fit(x, y)
    logits = reference.decision_function(x) - np.log(np.bincount(order) / len(y))
    assert model.classes_.tolist() == [0, 2, 5, 7, 9] and model.n_tasks_ == 2
    np.testing.assert_allclose(model.decision_function(x), logits, atol=0.02)


def test_room_for_new_classes_leaves_every_old_logit():
    model = Classifier("ncm").fit(*of(0, 1, 2))
    before = model.decision_function(X[:50])
    after = model.partial_fit(*of(3, 4, 5, 6, 7, 8)).decision_function(X[:50])
    np.testing.assert_allclose(after[:, :3], before, atol=1e-6)


@pytest.mark.parametrize("pixels", [X, 16 - X], ids=["on black", "on white"])
def test_a_first_task_of_one_class_does_not_magnify_the_strokes_of_later_ones(pixels):
    model, tested = Classifier("ncm"), np.arange(len(Y)) % 4 == 0
    for digits in ([0], range(1, 10)):
        rows = ~tested & np.isin(Y, digits)
        model.partial_fit(pixels[rows], Y[rows])
    assert model.score(pixels[tested], Y[tested]) > 0.8


def test_a_task_is_trained_as_a_run_trains_it():
    dataset = data.Dataset(*of(0, 1, 2, 3, most=200))
    stream = data.split(dataset, 2, normalize="always")
    config = recipes.configure("ewc+er", "split-custom", **SMALL)
    method, options = recipes.make_method(config, 4), recipes.training_options(config, stream)
    state = training.run(method, stream, progress=False, **options).state
    model = Classifier("ewc+er", **SMALL)
    for task in range(2):
        rows = dataset.y_train // 2 == task
        model.partial_fit(dataset.x_train[rows], dataset.y_train[rows], classes=range(4))
    np.testing.assert_allclose(
        model._predictor.state.params["layers_3"]["kernel"],
        state.params["layers_3"]["kernel"][0],
        atol=1e-4,
    )


def test_a_few_examples_are_one_step_and_a_method_with_boundaries_takes_a_task():
    x, y = of(0, 1, most=20)
    assert Classifier("er", **SMALL).partial_fit(x, y).n_tasks_ == 0
    assert Classifier("er", epochs=2, **SMALL).partial_fit(x, y).n_tasks_ == 1
    assert Classifier("ncm").partial_fit(x[:4], y[:4]).n_tasks_ == 1
    with pytest.raises(InputError, match="ewc needs task boundaries"):
        Classifier("ewc", boundaries=False).partial_fit(x, y)


def test_a_stream_of_single_rows_is_scaled_by_its_first_128():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=140)
    x = np.c_[1e4 * rng.normal(size=140), 1e-3 * (4 * y + rng.normal(size=140))]
    rows, at_once = Classifier("sgd", **SMALL), Classifier("sgd", boundaries=False, **SMALL)
    row = np.zeros((1, 2))
    for i in range(140):
        row[:] = x[i]  # a user's buffer may be written again
        rows.partial_fit(row, y[i : i + 1], classes=[0, 1])
    at_once.set_params(batch_size=1).partial_fit(x[:128], y[:128]).partial_fit(x[128:], y[128:])
    np.testing.assert_allclose(rows.decision_function(x), at_once.decision_function(x), atol=1e-3)
    assert rows.score(x, y) > 0.9


def test_a_frames_columns_are_matched_by_name(caplog):
    first, later = birds("wren", "owl"), birds("swan")
    model = Classifier().fit(first).partial_fit(later.iloc[:, ::-1])
    assert "'ring_id' identifies the rows" in caplog.text
    assert model.feature_names_in_.tolist() == ["ring_id", "wing", "habitat"]
    assert model.predict(later[["habitat", "wing"]][:1]).tolist() == ["swan"]
    assert model.score(first) == 1
    with pytest.raises(InputError, match="lacks the column 'wing' and has the column 'span'"):
        model.predict(later.rename(columns={"wing": "span"}))
    with pytest.raises(InputError, match="has the column 'age', which the model does not know"):
        model.partial_fit(first.assign(age=1.5))
    model.predict(later.assign(habitat="sea"))
    assert "'habitat' has 'sea', which the model's first table had not" in caplog.text


def test_data_sets_of_two_tables_are_matched_by_name_too(tmp_path):
    birds("wren", "owl").to_csv(tmp_path / "a.csv", index=False)
    later = birds("swan", "wren").iloc[:, ::-1]
    later[later.habitat != "lake"].to_csv(tmp_path / "b.csv", index=False)  # one input fewer
    a, b = (data.read(tmp_path / name) for name in ("a.csv", "b.csv"))
    model = Classifier().fit(a).partial_fit(b)
    assert model.score(a) == model.score(b) == model.score(tmp_path / "b.csv") == 1
    assert model.predict(b).tolist() == b.y_test.tolist()


def test_one_row_is_read_in_the_notation_of_the_first_table(tmp_path):
    rows = [f"{day}/02/2024;{day},5;{'ab'[day > 14]}" for day in range(1, 29)]
    (tmp_path / "a.csv").write_text("\n".join(["date;size;label", *rows]))
    model, found = Classifier(shrinkage=0.9).fit(tmp_path / "a.csv"), []
    for row in ("03/02/2024;1,250", "2024-02-03;1,25"):
        (tmp_path / "b.csv").write_text(f"date;size\n{row}\n")
        found.append(model.decision_function(tmp_path / "b.csv"))
    assert found[0] == found[1] < 0


def test_a_table_with_no_header_may_lack_its_labels(tmp_path):
    table = birds("wren", "owl")[["label", "wing"]].assign(noise=np.linspace(0, 1, 60) % 0.13)
    table.to_csv(tmp_path / "a.csv", index=False, header=False)
    (tmp_path / "b.csv").write_text("90.5,0.1\n")
    assert Classifier().fit(tmp_path / "a.csv").predict(tmp_path / "b.csv").tolist() == ["owl"]


def pictures(folder, colours, side=6):
    rng, files = np.random.default_rng(side), []
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True)
        for i in range(6):
            pixels = np.clip(colour + rng.normal(0, 9, (side, side, 1)), 0, 255).astype(np.uint8)
            files.append(folder / name / f"{i}.png")
            Image.fromarray(pixels).save(files[-1])
    return files


def test_image_files_of_any_size_are_read_as_the_first_were(tmp_path):
    first = pictures(tmp_path / "a", {"red": (200, 0, 0), "green": (0, 200, 0)})
    later = pictures(tmp_path / "b", {"grey": (90, 90, 90)}, side=70)
    model = Classifier("ncm").fit(first, [file.parent.name for file in first])
    model.partial_fit(tmp_path / "b")
    assert model.predict([first[0], str(later[0])]).tolist() == ["red", "grey"]
    in_floats = np.asarray(Image.open(first[-1]))[None] / 255
    assert model.predict(in_floats).tolist() == ["green"]
    with pytest.raises(InputError, match=r"shape \(6, 6, 3\), not \(5, 5, 3\)"):
        model.predict(np.zeros((1, 5, 5, 3), np.uint8))
    with pytest.raises(InputError, match="reads bytes from 0 to 255"):
        model.predict(in_floats - 0.5)
    with pytest.raises(InputError, match="grey images, and some of these are in colour"):
        Classifier("ncm").fit(tmp_path / "b").predict(first)


def test_labels_come_back_as_they_were_given():
    x = np.array([[1.0, 0], [1, 0.1], [0, 1], [0.1, 1]])
    for labels in ([True, True, False, False], [2.0, 2.0, 7.0, 7.0], ["b", "b", "a", "a"]):
        found = Classifier("ncm").fit(x, labels).predict(x)
        assert found.tolist() == labels and found.dtype.kind == np.array(labels).dtype.kind
    model = Classifier("ncm").fit(x, [1, 1, 2, 2]).partial_fit(x[1:] - 3, ["1", "x", "x"])
    assert model.classes_.tolist() == ["1", "2", "x"]


def test_held_out_examples_are_never_trained_on_even_if_they_come_again():
    (x, y), counts = of(0, 1, most=200), []
    model = Classifier(holdout=4).fit(x, y)
    assert model.held_out_ == {"new classes": {"examples": 8, "accuracy": 1}}
    counts.append(model._predictor.state.mechanisms["slda"].counts.sum())
    u, v = of(2, most=60)
    with pytest.warns(UserWarning, match="has learnt 192 of these 260 inputs before"):
        model.partial_fit(np.r_[u, x], np.r_[v, y])
    counts.append(model._predictor.state.mechanisms["slda"].counts.sum())
    assert counts == [192, 2 * 192 + 56]
    old, new = model.held_out_.values()
    assert (old["examples"], old["accuracy before"], new["examples"]) == (8, 1, 4)


def test_a_test_split_is_scored_and_not_learnt():
    dataset = data.Dataset(*of(0, 1))
    model = Classifier(holdout=100).fit(dataset)
    assert model.held_out_["new classes"]["examples"] == len(dataset.y_test)
    assert model._predictor.state.mechanisms["slda"].counts.sum() == len(dataset.y_train)


def test_a_failure_leaves_the_model_as_it_was():
    model = Classifier("sgd", optimizer="sgd", **SMALL).fit(*of(0, 1))
    before = model.decision_function(X[:9])
    with pytest.raises(training.DivergenceError, match="stays as it was"):
        model.set_params(learning_rate=1e30).partial_fit(*of(2, 3))
    with pytest.raises(InputError, match="has width=16. Only learning_rate"):
        model.set_params(learning_rate=0.01, width=9).partial_fit(*of(2, 3))
    assert model.classes_.tolist() == [0, 1]
    np.testing.assert_array_equal(model.decision_function(X[:9]), before)


def test_a_model_of_ones_own_grows_if_it_is_a_function():
    def make(classes):
        return nn.Sequential([nn.Dense(16), nn.tanh, nn.Dense(classes)])

    grows = Classifier("er", model=make, learning_rate=0.01).fit(*of(0, 1)).partial_fit(*of(2))
    assert grows.score(*of(0, 1, 2, most=300)) > 0.9
    fixed = Classifier("er", model=models.mlp(3, (8,)), epochs=1).fit(*of(0, 1))
    with pytest.raises(InputError, match="has 3 outputs, and there are now 4 classes"):
        fixed.partial_fit(*of(2, 3))


def test_task_il_is_told_the_task():
    model = Classifier("ncm", scenario="task").fit(*of(0, 1)).partial_fit(*of(2, 3))
    assert set(model.predict(X[:50], task=1)) == {2, 3}
    with pytest.raises(InputError, match="from 0 to 1"):
        model.predict(X[:5])


def test_room_that_a_method_refuses_is_not_insisted_on():
    assert Classifier("icarl", buffer_size=3, epochs=1, **SMALL).fit(*of(0, 1, 2)).n_tasks_ == 1


@pytest.mark.parametrize(
    ("estimator", "why"),
    [
        (Classifier("joint"), "needs all tasks at once"),
        (Classifier(class_order="shuffled"), "for a benchmark's run"),
        (Classifier(strength=1.0), "belongs to"),
        (Classifier(holdout=-1), "holdout"),
        (estimators.Regressor("slda"), "slda needs classes"),
    ],
)
def test_bad_settings_are_refused_before_training(estimator, why):
    with pytest.raises(InputError, match=why):
        estimator.fit(*of(0, 1))


def test_settings_are_parameters_for_scikit_learns_tools():
    model = Classifier("slda", shrinkage=0.5)
    assert clone(model).get_params()["shrinkage"] == 0.5
    search = GridSearchCV(model, {"shrinkage": [0.1, 1.0]}, cv=2).fit(*of(1, 8, 9, most=256))
    assert search.best_estimator_.settings_["shrinkage"] == search.best_params_["shrinkage"]
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    copy = pickle.loads(pickle.dumps(search.best_estimator_))
    assert copy.predict(X[:20]).tolist() == search.predict(X[:20]).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coda-prompt", "l2p"])
def test_prompts_learn_task_after_task(name, tiny_vit, tmp_path):
    assert methods.registry()[name].needs_transformer
    pictures(tmp_path / "a", {"red": (200, 0, 0), "green": (0, 200, 0)}, 8)
    pictures(tmp_path / "b", {"blue": (0, 0, 200)}, 20)
    Classifier(name, weights=tiny_vit, steps=2).fit(tmp_path / "a").save(tmp_path / "model")
    model = estimators.load(tmp_path / "model").partial_fit(tmp_path / "b")
    assert model.predict_proba(tmp_path / "b").shape == (6, 3)


@pytest.mark.parametrize(
    ("first", "later", "classes"),
    [
        ("1.0 x", "1.0 2.0", "1.0 2 x"),
        ("1 x", "1.0 2.0", "1 2 x"),
        ("1.1 1.10", "1.10 1.2", "1.1 1.10 1.2"),
        ("1.1 x", "1.10 y", "1.1 1.10 x y"),
        ("+1 -1", "+1 other", "-1 1 other"),
        ("01 02", "1 3", "01 02 3"),
    ],
)
def test_a_class_is_the_same_whether_its_file_has_words_or_numbers(first, later, classes, tmp_path):
    model, rng = Classifier("ncm"), np.random.default_rng(0)
    for labels in (first, later):
        rows = (f"{rng.normal()},{label}\n" for label in labels.split() * 4)
        (file := tmp_path / f"{labels}.csv").write_text("a,label\n" + "".join(rows))
        model.partial_fit(file)
    assert model.classes_.tolist() == classes.split()


def test_a_code_that_is_read_as_a_known_number_is_told(tmp_path, caplog):
    (tmp_path / "later.csv").write_text("a,label\n" + "0,1.10\n1,1.2\n" * 2)
    (tmp_path / "first.csv").write_text("a,label\n" + "0,1.1\n2,1.3\n" * 2)
    Classifier("ncm").fit(tmp_path / "first.csv").partial_fit(tmp_path / "later.csv")
    assert "The label '1.10' is read as '1.1'." in caplog.messages


def test_a_number_that_two_classes_spell_is_refused():
    model = Classifier("ncm").fit([[0], [1], [2]], ["01", "001", "02"])
    assert model.score([[2]], [2]) == 1
    with pytest.raises(InputError, match="may be '001' or '01'"):
        model.partial_fit([[0]], [1])
