"""Which of a table's columns are the labels, the split, identifiers and inputs."""

import numpy as np
import pytest

from cljax import data

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(3, 120)).round(4)
KINDS = np.repeat(list("pqrs"), 30)
RISING = np.cumsum(RNG.integers(1, 9, 120)) + 1000
PARTS = np.tile(["train", "train", "train", "test"], 30).astype(object)


def read(tmp_path, columns, header=True, **options):
    rows = [list(columns)] * header + list(zip(*columns.values(), strict=True))
    (tmp_path / "t.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return data.read(tmp_path / "t.csv", **options)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, RISING) for name in ("customerID", "ticket", "No.", "Unnamed: 0")),
        *((name, RNG.permutation(RISING)) for name in ("PassengerId", "userid", "Sample code")),
        ("account", RISING[::-1]),
        ("patient_id", np.repeat(np.arange(24), 5)),
        ("ID_patient", np.repeat([f"P{i}" for i in range(24)], 5)),
    ],
)
def test_an_identifier_is_no_input_unless_it_is_kept(name, values, tmp_path, caplog):
    columns = {name: values, "a": NOISE[0], "label": KINDS}
    assert np.isin(read(tmp_path, columns).x_train, NOISE[0]).all()
    assert f"keep_columns={name}" in caplog.text
    assert read(tmp_path, columns, keep_columns=name).x_train.shape[1] > 1


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, RNG.permutation(RISING)) for name in ("paid", "acid", "width", "video_length")),
        ("refractive index", NOISE[1]),
        ("store_id", np.arange(120) % 3),
        ("year", np.arange(1900, 2020)),
        ("stamp", 1_700_000_000 + np.arange(120)),
    ],
)
def test_a_measurement_or_a_time_is_an_input(name, values, tmp_path):
    dataset = read(tmp_path, {name: values, "label": KINDS, "a": NOISE[0]})
    assert sorted([*dataset.x_train[:, 0], *dataset.x_test[:, 0]]) == sorted(values)


def test_a_column_to_keep_must_exist(tmp_path):
    with pytest.raises(ValueError, match="keep_columns names 'b'.* a, label"):
        read(tmp_path, {"a": NOISE[0], "label": KINDS}, keep_columns=["b"])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, PARTS) for name in ("split", "data_split", "phase")),
        ("Usage", np.where(PARTS == "train", "Training", "PublicTest")),
        ("is_train", PARTS == "train"),
        ("isTest", 1 * (PARTS == "test")),
    ],
)
def test_a_column_of_splits_is_honoured_under_any_usual_name(name, values, tmp_path):
    dataset = read(tmp_path, {"a": NOISE[0], name: values, "label": KINDS})
    assert dataset.x_test.tolist() == NOISE[0, 3::4, None].tolist()
    assert dataset.x_train.shape == (90, 1)


@pytest.mark.parametrize("name", ["split", "set", "phase"])
@pytest.mark.parametrize("cell", ["", "holdout", "tset"])
def test_a_row_without_a_split_is_named(name, cell, tmp_path):
    parts = np.where(np.arange(120) == 7, cell, PARTS)
    with pytest.raises(ValueError, match=f"row 9, column '{name}': .* is no split"):
        read(tmp_path, {"a": NOISE[0], name: parts, "label": KINDS})


def test_what_may_or_may_not_be_a_split(tmp_path):
    travel = {"mode": np.tile(["train", "bus", "car"], 40), "a": NOISE[0], "label": KINDS}
    assert read(tmp_path, travel).x_train.shape == (96, 4)
    for name in ("train", "split"):
        flagged = {name: 1 * (PARTS == "train"), "a": NOISE[0], "label": KINDS}
        with pytest.raises(ValueError, match=f"keep_columns={name}"):
            read(tmp_path, flagged)
        assert read(tmp_path, flagged, keep_columns=name).x_train.shape == (96, 2)


def test_test_rows_do_not_decide_the_inputs(tmp_path):
    colours = np.tile(["red", "green", "blue"], 40)
    others = np.where(PARTS == "test", [f"shade {i}" for i in range(120)], colours)
    first, second = (
        read(tmp_path, {"colour": own, "split": PARTS, "label": KINDS}) for own in (colours, others)
    )
    assert np.array_equal(first.x_train, second.x_train) and not second.x_test.any()


@pytest.mark.parametrize(
    ("columns", "header"),
    [
        ({"a": NOISE[0], "b": NOISE[1], "species": KINDS}, True),
        ({"id": RISING, "species": KINDS, "a": NOISE[0]}, True),
        ({"x": NOISE[0], "y": NOISE[1], "class": KINDS}, True),
        ({"x": NOISE[0], "w": NOISE[1], "y": KINDS}, True),
        ({"a": np.arange(120) % 3, "b": NOISE[0], "c": KINDS}, False),
    ],
)
def test_labels_that_are_clear_are_not_asked_for(columns, header, tmp_path):
    assert read(tmp_path, columns, header).classes == list("pqrs")


@pytest.mark.parametrize(
    "columns",
    [
        {"x": NOISE[0], "y": NOISE[1], "z": NOISE[2], "activity": KINDS},
        {"x": NOISE[0], "y": np.arange(120) % 7, "activity": KINDS},
        {"survived": np.arange(120) % 2, "age": NOISE[0], "port": KINDS},
        {"area": NOISE[0], "town": KINDS, "price": NOISE[1]},
    ],
)
def test_labels_that_are_unclear_are_asked_for(columns, tmp_path):
    with pytest.raises(ValueError, match=f"label=COLUMN, one of: {', '.join(columns)}"):
        read(tmp_path, columns)
