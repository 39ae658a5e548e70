import numpy as np
import pytest

from cljax import InputError, data


def numbered(classes, each):
    labels = np.repeat(np.arange(classes), each)
    return data.Dataset(
        np.arange(len(labels))[:, None] * 1.0, labels, np.zeros((classes, 1)), labels[::each]
    )


def stages_of(stream):
    """Each stage's rows of the data set and its labels, in their order."""
    tasks = stream.train
    return [
        (np.asarray(tasks._rows)[i, :n], np.asarray(tasks._labels)[i, :n])
        for i, n in enumerate(tasks.sizes)
    ]


@pytest.mark.parametrize("blur", ["si", "gaussian"])
@pytest.mark.parametrize(("classes", "tasks"), [(7, 7), (10, 5), (23, 4)])
def test_every_example_comes_once_with_its_own_label(blur, classes, tasks):
    for seed in range(4):
        stream = data.blurry(numbered(classes, 30), tasks, blur=blur, seed=seed)
        rows, labels = map(np.concatenate, zip(*stages_of(stream), strict=True))
        assert sorted(rows) == list(range(30 * classes)) and all(stream.classes)
        assert (np.concatenate(stream.classes)[labels] == rows // 30).all()
        assert stream.ordered == (blur == "gaussian") and not stream.joint().ordered


@pytest.mark.parametrize(
    ("disjoint", "blurred", "spread"), [(0.5, 0, 0), (1, 0.5, 0), (0.3, 0.4, 14)]
)
def test_si_blurry_moves_its_share_of_the_blurry_classes_alone(disjoint, blurred, spread):
    stream = data.blurry(numbered(20, 500), 5, disjoint_share=disjoint, blurred_share=blurred)
    counts = np.stack([np.bincount(labels, minlength=20) for _, labels in stages_of(stream)])
    assert ((counts > 0).sum(0) > 1).sum() == spread
    at_home = sum(counts[task, list(own)].sum() for task, own in enumerate(stream.outputs))
    assert abs(10_000 - at_home - 0.8 * blurred * spread * 500) <= 0.05 * blurred * spread * 500
    assert len(set(map(len, stream.classes))) > 1


def test_a_gaussian_class_has_its_peak_and_width():
    found = []
    for seed in range(5):
        stream = data.blurry(numbered(100, 40), blur="gaussian", seed=seed)
        labels = np.concatenate([labels for _, labels in stages_of(stream)])
        away = (np.arange(4000) + 0.5) / 4000 - (labels + 0.5) / 100
        found += list(away[(labels >= 25) & (labels < 75)])
    assert abs(np.mean(found)) < 0.003 and abs(np.std(found) - 0.05) < 0.003
    assert abs(np.mean(np.abs(found) < 0.05) - 0.683) < 0.03


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenario": "task"}, "scenario is class"),
        ({"num_tasks": 9}, "4 classes"),
        ({"blurred_share": 10}, "blurred_share"),
    ],
)
def test_what_cannot_be_blurred_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        data.blurry(numbered(4, 5), **{"num_tasks": 2} | options)
