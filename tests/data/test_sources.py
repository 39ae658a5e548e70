"""Tasks that are a user's own sources of records."""

import numpy as np
import optax
import pytest
from helpers import close

from cljax import data, methods, models, training
from cljax.training._checkpoint.fingerprint import digest

X = np.random.default_rng(0).normal(size=(2, 12, 3))
Y = np.arange(24).reshape(2, 12) % 2 + [[0], [2]]


class Source:
    """As Grain's: it has a length, and takes one whole number at a time."""

    def __init__(self, record, size=12):
        self.record, self.size, self.reads = record, size, 0

    def __len__(self):
        return self.size

    def __getitem__(self, row):
        assert type(row) is int and 0 <= row < self.size
        self.reads += 1
        return self.record(row)


FORMS = {
    "pairs": lambda x, y: Source(lambda i: (x[i], int(y[i]))),
    "dicts": lambda x, y: Source(lambda i: {"image": x[i].tolist(), "label": y[i], "id": "a"}),
    "inputs alone": lambda x, y: (Source(x.__getitem__), y),
    "a list": lambda x, y: list(zip(x, y, strict=True)),
    "beside arrays": lambda x, y: (x, y) if y[0] else (Source(x.__getitem__), y),
}


def stream_of(form):
    tasks = list(map(form, X, Y))
    return data.from_tasks(tasks, tasks, scenario="class")


@pytest.mark.parametrize("form", FORMS)
def test_a_source_gives_the_batches_that_its_arrays_would(form):
    found, expected = stream_of(FORMS[form]), stream_of(lambda x, y: (x, y))
    places = np.array([11, 0, 3, 3, 14])
    assert found.spec == expected.spec and found.classes == expected.classes
    close(*([own.train[t].batch(places) for t in (0, 1)] for own in (found, expected)), 0)


@pytest.mark.slow
def test_a_run_on_sources_equals_one_on_arrays_and_its_checkpoint_knows_them(tmp_path):
    method = methods.learner(models.mlp(4, ()), optax.sgd(0.1), methods.ewc(1.0))
    options = {"batch_size": 5, "progress": False}
    found = training.run(method, stream_of(FORMS["pairs"]), checkpoints=tmp_path, **options)
    close(found, training.run(method, stream_of(lambda x, y: (x, y)), **options), 1e-6)
    other = stream_of(lambda x, y: FORMS["pairs"](x + 1, y))
    with pytest.raises(ValueError, match="another data"):
        training.run(method, other, checkpoints=tmp_path, **options)


def test_a_change_in_any_one_record_changes_the_hash_of_a_source():
    def hashed(changed):
        source = Source(lambda i: (np.full(2, i + (i == changed), "f"), i % 2), 40)
        return digest(data.from_tasks([source], [source]).train._source.host)

    assert hashed(None) == hashed(None) and len({hashed(i) for i in [None, *range(40)]}) == 41


def test_with_its_labels_given_a_source_is_not_read_through():
    source = Source(lambda i: np.ones(3), 10**6)
    task = source, np.arange(10**6) % 2
    assert data.from_tasks([task], [task]).train.sizes == (10**6,) and source.reads == 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Source(None, 0), r"train\[0\] has no examples"),
        (Source(lambda i: X[0, i]), r"train\[0\]\[0\] must be a pair.*got ndarray"),
        (Source(lambda i: {"text": 1, "label": 0}), "the keys .'text', 'label'."),
        (Source(lambda i: ("words", 0)), "must be one array of numbers"),
        (Source(lambda i: (np.ones(2 + (i == 7)), 0)), r"train\[0\]\[7\] has float64 \(3,\)"),
        (Source(lambda i: (np.full(2, np.nan if i == 5 else 0.0), 0)), r"\[5\] holds NaN"),
        (Source(lambda i: (np.ones(2), -1)), "must count from 0"),
        ((Source(lambda i: np.ones(2)), [0, 1]), "12"),
    ],
)
def test_a_bad_record_is_named_before_training(source, message):
    with pytest.raises(ValueError, match=message):
        data.from_tasks([source], [source])
