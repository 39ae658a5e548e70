"""For every kind of data, nothing of the test set or of a later task reaches training."""

import jax
import numpy as np
import pytest
from helpers import close
from PIL import Image
from sklearn.datasets import load_wine

from cljax import data, recipes
from cljax.data._holdout import TRAINING, hold_out


def as_table(folder, x, y):
    header = ",".join([*(f"x{i}" for i in range(x[0].size)), "label"])
    rows = np.c_[x.reshape(len(x), -1), y]
    np.savetxt(folder / "t.csv", rows, "%.17g", ",", header=header, comments="")
    return folder / "t.csv"


def as_archive(folder, x, y):
    np.savez(folder / "a.npz", x=x, y=y)
    return folder / "a.npz"


def as_mapped(folder, x, y):
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y)
    return folder


def as_images(folder, x, y):
    for i, (image, label) in enumerate(zip(x, y, strict=True)):
        (folder / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{i:03}.{['png', 'bmp'][i % 2]}")
    return folder


def examples(tasks):
    batches = [jax.jit(data.Task.batch)(task, np.arange(int(task.size))) for task in tasks]
    x = np.concatenate([batch.inputs for batch in batches])
    return x.reshape(len(x), -1), np.concatenate([batch.labels for batch in batches])


@pytest.mark.slow
@pytest.mark.parametrize("save", [as_table, as_archive, as_mapped, as_images])
@pytest.mark.parametrize("shuffle", [True, False])
def test_labels_that_are_noise_score_at_chance_however_often_rows_repeat(save, shuffle, tmp_path):
    """The nearest training example would give a copy's label away."""
    right = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x, y = rng.integers(256, size=(80, 3, 3), dtype=np.uint8), rng.permutation(80) % 4
        rows = rng.permutation(np.repeat(np.arange(80), rng.integers(2, 6, 80)))
        (folder := tmp_path / str(seed)).mkdir()
        dataset = data.read(save(folder, x[rows], y[rows]), shuffle=shuffle)
        stream = data.split(dataset, 2, validation=0.2, seed=seed)
        known, labels = examples(stream.train)
        for u, v in map(examples, (stream.test, stream.validation)):
            distances = abs(u[:, None] - known[None]).sum(2)
            assert distances.min() > 0
            right += (labels[distances.argmin(1)] == v).tolist()
    assert 0.12 < np.mean(right) < 0.38


@pytest.mark.parametrize("seed", range(20))
def test_any_hold_out_keeps_groups_whole_and_every_class_in_training(seed):
    rng = np.random.default_rng(seed)
    groups = np.unique(rng.integers(rng.integers(2, 60), size=100), return_inverse=True)[1]
    labels = rng.geometric(0.4, 100) if seed % 2 else groups % 3
    parts = hold_out(groups, [0.2, 0.1], rng if seed % 4 < 2 else None, labels)
    assert len({*zip(groups, parts, strict=True)}) == groups.max() + 1
    assert set(labels[parts == TRAINING]) == set(labels)


@pytest.mark.parametrize("save", [as_table, as_archive, as_mapped])
def test_in_order_of_time_the_last_fifth_is_tested(save, tmp_path):
    rng = np.random.default_rng(0)
    x, y = np.arange(200.0)[:, None] + [0.5, 0.25], rng.integers(2, size=200)
    settings = {"shuffle": False, "validation": 0.25, "normalize": False}
    config = recipes.configure("sgd", "split-custom", data=str(save(tmp_path, x, y)), **settings)
    stream = recipes.make_stream(config)
    parts = [examples(part)[0] for part in (stream.train, stream.validation, stream.test)]
    assert [len(part) for part in parts] == [120, 40, 40]
    close(np.concatenate(parts), x)


@pytest.mark.parametrize("save", [as_table, as_archive, as_mapped, as_images])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 1, 0]])
def test_a_later_task_does_not_touch_the_first_ones_inputs(save, order, tmp_path):
    def first_task(scale):
        y = np.arange(40) % 4
        x = np.random.default_rng(0).integers(1, 25, size=(40, 2, 2), dtype=np.uint8)
        x[np.isin(y, order[2:])] *= scale
        (folder := tmp_path / str(scale)).mkdir()
        stream = data.split(data.read(save(folder, x, y)), 2, class_order=order)
        return [examples([part[0]])[0] for part in (stream.train, stream.test)]

    close(found := first_task(10), first_task(1))
    close((found[0].mean(), found[0].std()), (0.0, 1.0), 1e-5)


def test_a_new_first_stage_brings_its_own_scale(tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 2)) + 9 * (y := np.arange(40) % 4)[:, None]
    stream = data.split(data.read(as_table(tmp_path, x, y)), 2)
    for other in (stream.reschedule([1, 0]), stream.joint()):
        close(examples([other.train[0]])[0].mean(0), np.zeros(2), 1e-5)


@pytest.mark.parametrize("save", [as_table, as_archive, as_mapped])
@pytest.mark.parametrize("start", [1_700_000_000, 1_700_000_000_000])
def test_every_second_of_unix_time_reaches_the_model(save, start, tmp_path):
    stream = data.split(data.read(save(tmp_path, start + np.arange(120)[:, None], [0, 1] * 60)))
    assert len(np.unique(examples([*stream.train, *stream.test])[0])) == 120


@pytest.mark.parametrize("columns", ["percentages and a flag", "normal and a trace"])
def test_a_wide_table_is_not_taken_for_flattened_images(columns):
    rng, rare = np.random.default_rng(0), np.arange(400) % 10 == 0
    if columns == "percentages and a flag":
        x = np.c_[rng.uniform(0, 100, (400, 20)), rare]
    else:
        x = np.c_[rng.normal(size=(400, 20)), 1e-3 * rare]
    y = np.arange(400) % 2
    stream = data.split(data.Dataset(x, y, x, y), 1, normalize="always")
    close(examples(stream.train)[0].std(0), np.ones(21), 1e-4)


@pytest.mark.parametrize(("zeros", "unit"), [(0, 3), (0, 0.01), (0.3, 1), (0.3, 0.01)])
def test_a_sparse_column_beside_percentages_keeps_its_own_scale(zeros, unit):
    rng, y = np.random.default_rng(0), np.arange(400) % 10 == 0
    x = np.c_[rng.uniform(0, 100, (400, 20)) * (rng.random((400, 20)) >= zeros), unit * y]
    stream = data.split(data.Dataset(x, 1 * y, x, 1 * y), 1, normalize="always")
    close(examples(stream.train)[0][:, -1].std(), 1.0, 1e-4)


@pytest.mark.parametrize("count", [20, 63])
def test_a_narrow_measure_beside_percentages_keeps_its_own_scale_in_a_few_examples(count):
    rng, y = np.random.default_rng(0), np.arange(count) % 2
    percentages = rng.uniform(0, 100, (count, 20)) * (rng.random((count, 20)) >= 0.3)
    x = np.c_[percentages, rng.random(count), rng.normal(37, 0.4, count).round(1)]
    stream = data.split(data.Dataset(x, y, x, y), 1, normalize="always")
    close(examples(stream.train)[0][:, -2:].std(0), np.ones(2), 1e-4)


def test_a_pixel_that_is_inked_in_all_of_a_few_examples_is_not_magnified():
    rng, y = np.random.default_rng(0), np.arange(40) // 10
    x = 255.0 * rng.integers(2, size=(40, 25))
    x[:20, 0] = 252 + np.arange(20) % 4
    stream = data.split(data.Dataset(x, y, x, y), 2, class_order=range(4), normalize="always")
    assert abs(examples(stream.test)[0]).max() < 3


def test_python_scales_a_table_as_the_command_does(tmp_path):
    path = as_table(tmp_path, *load_wine(return_X_y=True))
    command = recipes.make_stream(recipes.configure("sgd", "split-custom", data=str(path)))
    ours = data.split(data.read(path))
    close(examples(ours.test), examples(command.test))
    close(examples([ours.train[0]])[0].std(0), np.ones(13), 1e-5)


@pytest.mark.parametrize(
    "split",
    [
        {"split": np.where(np.arange(20) < 14, "train", "test")},
        {"train_idx": np.arange(14), "test_idx": np.arange(14, 20)},
        {"is_test": np.arange(20) >= 14},
    ],
)
def test_a_split_that_is_stored_beside_the_arrays_is_honoured(split, tmp_path):
    x = np.arange(20.0)[:, None] + 0.3
    np.savez(tmp_path / "a.npz", x=x, y=np.arange(20) % 2, **split)
    dataset = data.read(tmp_path / "a.npz")
    close((dataset.x_train, dataset.x_test), (x[:14], x[14:]))


@pytest.mark.parametrize("layout", ["{part}/{label}", "{label}/{part}", "set/{part}_set/{label}"])
def test_a_split_of_image_folders_is_honoured(layout, tmp_path):
    for i in range(20):
        folder = tmp_path / layout.format(part="train" if i < 14 else "test", label="ab"[i % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), i).save(folder / f"{i}.png")
    assert sorted(data.read(tmp_path).x_test[:, 0, 0, 0]) == list(range(14, 20))
