import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
from helpers import KEY, blobs, close

from cljax import data


def everything(task):
    return task.batch(jnp.arange(task.size))


def numbered(labels):
    """A data set whose one feature is the example's row."""
    x = np.arange(len(labels), dtype=np.float32)[:, None]
    return data.Dataset(x, np.array(labels), x, np.array(labels))


@pytest.mark.parametrize(
    ("scenario", "labels"),
    [("class", [1, 3, 0, 2]), ("task", [1, 3, 0, 2]), ("domain", [1, 1, 0, 0])],
)
def test_labels_agree_with_the_class_order(scenario, labels):
    """Peer fault 10."""
    stream = data.split(numbered([0, 1, 2, 3]), 2, scenario=scenario, class_order=(2, 0, 3, 1))
    assert stream.classes == ((2, 0), (3, 1))
    for tasks in (stream.train, stream.test):
        x, y, task, _, *_ = jax.tree.map(lambda *xs: np.concatenate(xs), *map(everything, tasks))
        by_row = x[:, 0].argsort()
        assert (y[by_row].tolist(), task[by_row].tolist()) == (labels, [0, 1, 0, 1])


@pytest.mark.parametrize("seed", range(4))
def test_a_shuffled_stream_describes_itself_and_splits_without_overlap(seed):
    labels = np.random.default_rng(seed).permutation(np.repeat([3, 5, 8, 9, 20, 21, 40], 10))
    options = {"class_order": "shuffled", "seed": seed, "validation": 0.2}
    stream = data.split(numbered(labels), 3, **options)
    assert stream.classes == data.split(numbered(labels), 3, **options).classes
    assert stream.classes != data.split(numbered(labels), 3, **options | {"seed": 9}).classes
    assert (stream.train.sizes, stream.validation.sizes) == ((24, 16, 16), (6, 4, 4))
    rows = []
    for task in (*stream.train, *stream.validation):
        batch, index = everything(task), int(task.index)
        original = dict(zip(stream.outputs[index], stream.classes[index], strict=True))
        rows += (own := np.asarray(batch.inputs[:, 0], int)).tolist()
        assert [original[label] for label in batch.labels.tolist()] == labels[own].tolist()
    assert sorted(rows) == list(range(70))


def test_a_tasks_permutation_is_the_same_everywhere():
    """Peer fault 11."""
    x, y = np.tile(np.uint8([[10, 20], [30, 40]]), (6, 1, 1)), np.arange(6) % 2
    orders = [(0, 1, 2, 3), (2, 0, 3, 1)]
    options = {"permutations": orders, "normalize": False, "validation": 0.3}
    stream = data.permuted(data.Dataset(x, y, x, y), **options)
    tasks = [*stream.train, *stream.test, *stream.validation, *stream.joint().train]
    batches = [b for task in tasks for k in range(2) for b in task.batches(jax.random.key(k), 3)]
    on_devices = jax.pmap(stream.train[1].batch, devices=jax.devices("cpu"))(jnp.arange(4)[:, None])
    expected = np.array([[10, 20, 30, 40], [30, 10, 40, 20]])
    for batch in (*batches, jax.device_get(on_devices)):
        close(255 * batch.inputs.reshape(-1, 4), expected[np.ravel(batch.task)], 1e-4)


def test_drawn_permutations_follow_the_seed_alone_and_keep_a_pixels_colours_together():
    x, y = np.arange(2 * 48, dtype=np.uint8).reshape(2, 4, 4, 3), np.arange(2)

    def images(tasks, seed):
        stream = data.permuted(data.Dataset(x, y, x, y), tasks, seed=seed, normalize=False)
        return np.round([255 * everything(task).inputs[0].reshape(16, 3) for task in stream.test])

    found = images(3, 0)
    assert len(np.unique(found, axis=0)) == 3
    assert (np.sort(found, 1) == x[0].reshape(16, 3)).all() and (np.diff(found) == 1).all()
    assert (images(4, 0)[:3] == found).all() and (images(3, 1)[1] != found[1]).any()


def test_rotation_is_anticlockwise_with_black_corners():
    x = np.random.default_rng(0).integers(1, 256, (2, 28, 28), np.uint8)
    dataset = data.Dataset(x, np.arange(2), x, np.arange(2))
    stream = data.rotated(dataset, (0, 90, 80), normalize=False)
    same, quarter, slanted = (np.round(255 * everything(t).inputs[0, ..., 0]) for t in stream.train)
    assert (same == x[0]).all() and (quarter == np.rot90(x[0])).all()
    expected = scipy.ndimage.rotate(x[0], 80, reshape=False, order=0, mode="grid-constant")
    assert slanted[0, 0] == 0 and (slanted == expected).mean() > 0.99


@pytest.mark.parametrize(("scenario", "outputs"), [("domain", 6), ("task", 18), ("class", 18)])
def test_outside_domain_il_each_permuted_task_has_its_own_outputs(scenario, outputs):
    stream = data.permuted(blobs(), 3, scenario=scenario)
    assert stream.spec.num_classes == outputs
    assert np.unique(stream.train[2].labels).tolist() == list(range(outputs - 6, outputs))


def test_images_stay_bytes_until_a_batch_normalises_them():
    x = (np.random.default_rng(0).uniform(size=(40, 3, 3, 2)) * [255, 50]).astype(np.uint8)
    stream = data.split(
        data.Dataset(x, np.arange(40) % 2, x[:4], np.arange(4) % 2, channels="last"), 1
    )
    assert {leaf.dtype.name for leaf in jax.tree.leaves(stream) if leaf.ndim == 4} == {"uint8"}
    close(everything(stream.test[0]).inputs, ((x - x.mean((0, 1, 2))) / x.std((0, 1, 2)))[:4], 1e-5)


def test_tasks_come_back_and_join():
    stream = data.split(blobs(), 3).reschedule([0, 1, 0, [1, 2]])
    assert stream.train.sizes == (19, 20, 19, 41) and len(stream.test) == 3
    assert stream.trained.tolist() == [[1, 0, 0], [0, 1, 0], [1, 0, 0], [0, 1, 1]]
    close(everything(stream.train[2]), everything(stream.train[0]))
    union = everything(stream.joint().train[0])
    assert len(np.unique(union.inputs, axis=0)) == 60 and (union.task == union.labels // 2).all()


def test_a_shuffle_does_not_depend_on_the_other_tasks_sizes():
    stream = data.split(blobs(), 3)
    alone, padded = stream.reschedule([0]).train[0], stream.train[0]
    assert alone.capacity < padded.capacity
    assert alone.shuffle(KEY).tolist() == padded.shuffle(KEY)[:19].tolist() != list(range(19))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: data.split(blobs(), 7), "6 classes cannot be split into 7"),
        (lambda: data.split(blobs(), 2, scenario="clas"), "Did you mean 'class'"),
        (lambda: data.split(blobs(), 2, class_order=[0, 1, 1]), "different labels"),
        (lambda: data.split(blobs(), 2, class_order=[0, 9]), "different labels"),
        (lambda: data.split(numbered([0, 1]), 2, validation=0.5), "no validation example"),
        (lambda: data.split(blobs(), 2).reschedule([0, 2]), r"among \[0, 1\]"),
        (lambda: data.split(blobs(), 2).reschedule([]), "schedule"),
        (lambda: data.permuted(blobs(), permutations=[(0, 1, 1, 2)]), "0 to 3 once"),
        (lambda: data.rotated(blobs()), "Only images"),
        (lambda: data.Dataset([[0.0], [np.nan]], [0, 1], [[0.0]], [0]), r"x_train\[1\] holds NaN"),
        (lambda: data.Dataset([[0.0]], [0], [[0.0]], [3]), "label 3"),
        (lambda: data.Dataset([[0.0]], [0, 1], [[0.0]], [0]), "one label for each"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
