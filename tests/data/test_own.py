"""A user's data, in the forms in which people really have it."""

import pickle
import unicodedata
from types import SimpleNamespace

import jax
import numpy as np
import optax
import psutil
import pytest
from helpers import close
from PIL import Image

from cljax import data, methods, models, training

X = np.random.default_rng(0).integers(0, 256, (30, 6, 5, 3), np.uint8)
Y = np.arange(30) % 3
NAMES = np.array(["ant", "bee", "émeu"])
CLEAN = data.Dataset(X, Y)


def same(dataset, classes, clean=CLEAN):
    assert dataset.classes == list(classes)
    for part in ("train", "test"):
        x, y = (getattr(dataset, f"{name}_{part}") for name in "xy")
        assert x.dtype == np.uint8 and np.array_equal(x, getattr(clean, f"x_{part}"))
        assert (y == np.array(classes)[getattr(clean, f"y_{part}")]).all()


LABELS = {
    "a list": (Y.tolist(), [0, 1, 2]),
    "floats": (Y.astype(np.float32), [0, 1, 2]),
    "fractions": (np.float32([0.1, 0.2, 1.5])[Y], [0.1, 0.2, 1.5]),
    "a column": (Y[:, None], [0, 1, 2]),
    "a row": (Y[None], [0, 1, 2]),
    "one-hot": (np.eye(3)[Y], [0, 1, 2]),
    "one-hot from 1": (np.eye(4, dtype=bool)[Y + 1], [1, 2, 3]),
    "gaps": (np.array([-1, 7, 10**12])[Y], [-1, 7, 10**12]),
    "strings": (NAMES[Y], NAMES),
    "objects": (NAMES[Y].astype(object), NAMES),
    "bytes": (np.strings.encode(NAMES)[Y], NAMES),
    "numerals": (np.array(["2", "9", "10"])[Y], [2, 9, 10]),
    "untidy": (
        [unicodedata.normalize("NFD", n) + " " * (i % 2) for i, n in enumerate(NAMES[Y])],
        NAMES,
    ),
}


@pytest.mark.parametrize("form", LABELS)
def test_labels_of_any_form_make_the_same_stream(form):
    labels, classes = LABELS[form]
    same(dataset := data.Dataset(X, labels), classes)
    stream = data.split(dataset, 2, class_order=list(classes[::-1]))
    assert stream.classes == ((classes[2], classes[1]), (classes[0],))
    assert stream.train.sizes == (16, 8) and stream.test.sizes == (4, 2)


@pytest.mark.parametrize(
    "x",
    [X.transpose(0, 3, 1, 2), X.astype(">i4"), X / 255, np.float32(X) / 255, np.asfortranarray(X)],
    ids=["channels first", "wide", "float64", "float32", "fortran"],
)
def test_pixels_of_any_form_read_the_same(x, tmp_path):
    np.savez_compressed(tmp_path / "a.npz", X=x, y=Y)
    same(dataset := data.read(tmp_path / "a.npz"), [0, 1, 2])
    assert dataset.checksum() == CLEAN.checksum() != data.Dataset(X, Y[::-1]).checksum()


def test_a_folder_of_arrays_is_mapped_and_real_inputs_can_be_standardised(tmp_path):
    x = np.stack([1e3 + np.arange(30.0), np.full(30, 0.1)], 1)
    for name, array in {"x_train": x, "y_train": Y, "x_test": x, "y_test": Y}.items():
        np.save(tmp_path / name, array)
    dataset = data.read(tmp_path)
    assert dataset.on_host and not dataset.x_train.flags.owndata
    inputs = data.split(dataset, 1, normalize="always").test[0].batch(np.arange(30)).inputs
    close(inputs, np.stack([(x[:, 0] - x[:, 0].mean()) / x[:, 0].std(), np.zeros(30)], 1), 1e-4)


def write(root, images, labels, suffix=".png"):
    for i, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / label).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(root / label / f"{i:02}{suffix}")


def test_folders_of_images_with_what_else_lies_in_them(tmp_path, caplog):
    order = np.argsort(Y, stable=True)
    root = tmp_path / "unpacked" / "insects"
    write(root / "Train", X[order], NAMES[Y[order]], ".PNG")
    write(root / "val", X[:3], NAMES)
    for stray in (".DS_Store", "Train/ant/._00.PNG", "Train/bee/notes.txt", "test/unlabelled.png"):
        (root / stray).parent.mkdir(exist_ok=True)
        (root / stray).write_bytes(b"no image")
    (root / "Train/.ipynb_checkpoints").mkdir()
    same(data.read(root.parent), NAMES, data.Dataset(X[order], Y[order], X[:3], Y[:3]))
    assert "notes.txt" in caplog.text and "test is not used" in caplog.text


SPLIT = data.Dataset(X[:18], Y[:18], X[24:], Y[24:])
PARTS = {"train": slice(18), "val": slice(18, 24), "test": slice(24, 30)}


def by_part(inputs, labels):
    pairs = (inputs, X), (labels, Y[:, None])
    return {name.format(part): x[rows] for part, rows in PARTS.items() for name, x in pairs}


@pytest.mark.parametrize(
    ("arrays", "clean"),
    [
        ({"images": X, "labels": Y, "classes": NAMES}, CLEAN),
        ({"data": X, "target": Y}, CLEAN),
        ({"arr_0": X, "arr_1": Y}, CLEAN),
        ({"arr_0": X[:18], "arr_1": Y[:18], "arr_2": X[24:], "arr_3": Y[24:]}, SPLIT),
        ({"arr_0": X[:18], "arr_1": X[24:], "arr_2": Y[:18], "arr_3": Y[24:]}, SPLIT),
        (by_part("{}_images", "{}_labels"), SPLIT),
        (by_part("X{}", "Y{}"), SPLIT),
        (by_part("x_{}", "y_{}"), SPLIT),
    ],
)
def test_arrays_under_their_usual_names(arrays, clean, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    same(dataset := data.read(tmp_path / "a.npz"), [0, 1, 2], clean)
    if len(arrays) == 6:
        held = data.split(dataset, 1, normalize=False).validation[0].batch(np.arange(6))
        close([255 * held.inputs, held.labels], [X[18:24], Y[18:24]], 1e-5)


def test_label_picks_an_array_and_a_faulty_validation_split_is_left_out(tmp_path, caplog):
    arrays = by_part("{}_images", "{}_fine") | {"train_labels": Y[:18] * 0, "val_fine": Y}
    np.savez(tmp_path / "a.npz", **arrays)
    for label in ("fine", "train_fine"):
        same(dataset := data.read(tmp_path / "a.npz", label=label), [0, 1, 2], SPLIT)
    assert dataset.x_validation is None and "validation split is not used" in caplog.text


@pytest.mark.parametrize(
    "folders",
    [
        ("training_set", "validation_set", "test_set"),
        ("seg_train/seg_train", "seg_val/seg_val", "seg_test/seg_test"),
        ("TrainData", "Dev", "Testing Images"),
    ],
)
def test_split_folders_under_their_usual_names_beside_a_stray_array(folders, tmp_path):
    order = np.argsort(Y[:18], stable=True)
    for folder, rows in zip(folders, (order, slice(18, 21), slice(24, 27)), strict=True):
        write(tmp_path / folder, X[rows], NAMES[Y[rows]])
    np.save(tmp_path / "mean.npy", X.mean(0))
    same(dataset := data.read(tmp_path), NAMES, data.Dataset(X[order], Y[order], X[24:27], Y[:3]))
    assert np.array_equal(dataset.x_validation, X[18:21])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a/cats", "a/dogs", "b/cats", "b/dogs"], "(a, b), not those in a"),
        (["cat", "cat", "Cat", "Cat"], "'Cat' and 'cat' are read as two classes"),
    ],
)
def test_folders_that_may_not_be_the_classes_get_a_message(labels, message, tmp_path, caplog):
    write(tmp_path, X[:4], labels)
    assert len(data.read(tmp_path).classes) == 2 and message in caplog.text


def test_splits_are_not_taken_for_classes(tmp_path):
    write(tmp_path, X[:4], ["train", "train", "test", "test"])
    with pytest.raises(ValueError, match="sounds like a split, and would be a class"):
        data.read(tmp_path)


@pytest.mark.parametrize("dtype", [np.uint8, float])
def test_each_column_of_a_table_keeps_its_own_scale_when_permuted(dtype):
    x = np.stack([Y, X[:, 0, 0, 0], Y + 200], 1).astype(dtype)
    orders = [[0, 1, 2], [1, 2, 0]]
    stream = data.permuted(data.Dataset(x, Y, x, Y), permutations=orders, normalize="always")
    for task, order in zip(stream.test, orders, strict=True):
        close(task.batch(np.arange(30)).inputs, ((x - x.mean(0)) / x.std(0))[:, order], 1e-4)


def test_images_of_every_mode_and_size_become_one_kind(tmp_path):
    grey, clear = Image.new("L", (9, 70), 100), Image.new("RGBA", (5, 5), (255, 0, 0, 0))
    deep = Image.fromarray(np.full((3, 4), 100 * 257, np.uint16))
    write(tmp_path, [grey, grey.convert("P"), grey.convert("RGBA"), deep], ["train/train"] * 4)
    write(tmp_path, [grey.convert("CMYK")], ["train/train"], ".JPG")
    write(tmp_path, [clear, clear], ["train/plane", "test/plane"])
    dataset = data.read(tmp_path)
    assert dataset.x_train.shape == (6, 32, 32, 1) and dataset.classes == ["plane", "train"]
    close(dataset.x_train.mean((1, 2, 3)), np.array([255] + [100] * 5), 0.01)


def test_a_photograph_is_turned_upright(tmp_path):
    upright, exif = Image.fromarray(X[0, :5]), Image.Exif()
    exif[0x0112] = 6
    write(tmp_path, [upright], ["a"])
    upright.rotate(90).save(tmp_path / "a" / "turned.png", exif=exif)
    dataset = data.read(tmp_path)
    assert (dataset.x_train == X[0, :5]).all() and (dataset.x_test == X[0, :5]).all()


class Trap:
    def __reduce__(self):
        return pytest.fail, ("unpickled",)


def archive(**arrays):
    return lambda path: np.savez(path, **arrays)


def images(spoil):
    def make(path):
        write(path / "train", X[:3], NAMES)
        write(path / "test", X[:3], NAMES)
        spoil(path)

    return make


NAN = np.where(np.arange(30)[:, None] == 17, np.nan, 1.0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "There is no"),
        (archive(x=NAN, y=Y), r"d.npz: x\[17\] holds NaN"),
        (archive(x=X, y=NAN), r"y\[17\] is NaN"),
        (archive(x=X, y=np.ones((30, 2))), r"y\[0\] is not one-hot"),
        (archive(x=X, y=np.linspace(0, 1, 30)), "regression"),
        (archive(x=X, y=Y[1:]), "each of 30 inputs"),
        (archive(x=X, y=np.array([Trap()] * 30)), "nothing is unpickled"),
        (archive(x_train=X, y_train=Y, x_test=X), "It has x_train, y_train, x_test"),
        (archive(x_train=X, y_train=Y, x_test=X, y_test=Y + 1), r"y_test\[2\] is the label 3"),
        (archive(x_train=X, y_train=Y, x_test=X / 255, y_test=Y), "x_test is float64"),
        (lambda path: path.write_bytes(pickle.dumps(Trap())), "nor a whole .npz"),
        (archive(images=X, labels=Y, targets=Y), "both labels and targets"),
        (lambda path: path.mkdir(), "a folder of images for each class"),
        (images(lambda path: (path / "train/moth").mkdir()), "moth has no image"),
        (images(lambda path: write(path / "test", X[:1], ["moth"])), "'moth', which has no"),
        (images(lambda path: (path / "test/bee/cut.jpg").touch()), "bee/cut.jpg"),
    ],
)
def test_a_fault_is_named_with_its_place(make, message, tmp_path):
    make(tmp_path / "d.npz")
    with pytest.raises(ValueError, match=message):
        data.read(tmp_path / "d.npz")


def test_what_cannot_fit_is_refused_before_it_is_read(tmp_path, monkeypatch):
    np.savez(tmp_path / "d.npz", x=np.array([Trap()] * 500), y=Y)
    write(tmp_path / "images", X, NAMES[Y])
    (tmp_path / "images/ant/cut.png").touch()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1000))
    for name in ("d.npz", "images"):
        with pytest.raises(ValueError, match="would take"):
            data.read(tmp_path / name, image_size=8)


TASK = np.ones((3, 2)), [0, 1, 1]


@pytest.mark.parametrize(
    ("train", "test", "options", "message"),
    [
        ([TASK], [TASK, TASK], {}, "each of 1 tasks"),
        ([TASK], [(TASK[0], [0, 1, 2])], {}, r"test\[0\] has the label 2"),
        ([TASK], [(np.ones((3, 5)), TASK[1])], {}, r"test\[0\] is .*\[5\]"),
        ([(TASK[0], [0.5, 0.5, 1])], [TASK], {}, "regression=True"),
        (
            [(np.ones((3, 2, 3)), TASK[1]), (np.ones((3, 4, 3)), TASK[1])],
            [TASK, TASK],
            {},
            r"train\[0\] is .*\[2, ?3\].*train\[1\] is .*\[4, ?3\]",
        ),
        ([([np.ones((2, 3)), np.ones((4, 3))], [0, 1])], [TASK], {}, r"train.0.*2, 3.*4, 3"),
        ([(NAN, Y)], [TASK], {}, r"train\[0\]'s inputs\[17\] holds NaN"),
        ([TASK], [(TASK[0], [1, 1, 1])], {"regression": True}, "all the same"),
    ],
)
def test_faults_in_given_tasks(train, test, options, message):
    with pytest.raises(ValueError, match=message):
        data.from_tasks(train, test, **options)


@pytest.mark.slow
def test_data_sets_that_each_count_from_0_can_have_heads_of_their_own():
    tasks = [(np.eye(3)[Y], Y), (np.eye(3)[1 - Y % 2], Y % 2)]
    for scenario in ("task", "class"):
        with pytest.raises(ValueError, match="separate_heads=True"):
            data.from_tasks(tasks, tasks, scenario=scenario)
    assert data.from_tasks(tasks, tasks, scenario="task", separate_heads=False).num_classes == 3
    stream = data.from_tasks(tasks, tasks, scenario="task", separate_heads=True)
    assert (stream.outputs, stream.classes) == (((0, 1, 2), (3, 4)), ((0, 1, 2), (0, 1)))
    method = methods.learner(models.mlp(5, ()), optax.sgd(1.0))
    result = training.run(method, stream, steps=50, progress=False)
    assert result.accuracy[0, -1].tolist() == [1, 1]


def test_a_traced_seed_is_named_as_the_cause():
    for call in (
        lambda seed: data.permuted(CLEAN, seed=seed),
        lambda seed: training.run(None, None, [seed]),
    ):
        with pytest.raises(ValueError, match="cannot be traced"):
            jax.jit(call)(1)
