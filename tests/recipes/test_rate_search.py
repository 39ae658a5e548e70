"""`--tune-rate`, the warning that names it, and the notes on settings that are not tuned."""

import json
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import blobs

from cljax import cli, data, recipes, training
from cljax.recipes import _rate_search
from cljax.recipes._doubts import first_task_doubts
from cljax.recipes._rate_search import (
    is_cheap,
    lacks_a_tuned_rate,
    search_rate,
    search_setup,
    steadiest,
)
from cljax.recipes._stream import Streams
from cljax.report._tuning import tuning_notes

NAN = float("nan")
OWN = ["run", "--data", "own.npz", "--tasks", "3", "--set", "width=16", "--epochs", "3"]


@pytest.fixture(autouse=True)
def own_data(tmp_path, monkeypatch):
    """Twelve classes that are far apart, of which the digits' rate for `sgd` learns nothing."""
    monkeypatch.chdir(tmp_path)
    random, y = np.random.default_rng(0), np.arange(480) % 12
    x = random.normal(size=(12, 40))[y] + 0.5 * random.normal(size=(480, 40))
    np.savez("own.npz", x_train=x[:360], y_train=y[:360], x_test=x[360:], y_test=y[360:])


def results(folder):
    return json.loads(Path(folder, "results.json").read_text())


@pytest.mark.slow
def test_the_warning_names_the_search_which_cures_it_and_is_not_repeated(capsys):
    assert cli.main([*OWN, "--method", "sgd", "--set", "learning_rate=1e-4", "--out", "plain"]) == 0
    assert "rate_search" not in results("plain")
    out, err = capsys.readouterr()
    assert "sgd: The first task was barely learnt" in err and "* The first task" in out
    assert "--tune-rate searches" in out and "not tuned for this benchmark: sgd" in out

    tuned = [*OWN, "--method", "sgd,slda", "--tune-rate"]
    assert cli.main(tuned) == 0
    out, (folder,) = capsys.readouterr().out, Path("runs").iterdir()
    found, multiplier = (run := results(folder / "sgd"))["config"], run["rate_search"]["multiplier"]
    assert run["accuracy"][0][0][0] > 0.9 > 0.5 > results("plain")["accuracy"][0][0][0]
    assert found["learning_rate"] == pytest.approx(multiplier * 1e-4) and found["validation"] == 0
    assert f"(× {multiplier:g})" in out and "barely" not in out
    assert "rate_search" not in results(folder / "slda")

    with mock.patch.object(training, "sweep", side_effect=AssertionError):
        assert cli.main(tuned) == 0 and "had finished" in capsys.readouterr().err
        assert cli.main(["run", "--repeat", str(folder / "sgd"), "--out", "again"]) == 0
        assert results("again")["accuracy"] == run["accuracy"]
        assert results("again")["rate_search"] == run["rate_search"]
        # Neither kind of command takes the other's folder for its own.
        assert cli.main([*OWN, "--method", "sgd", "--tune-rate", "--out", "plain"]) == 2
        assert cli.main([*tuned[:-1], "--out", str(folder)]) == 2
    assert cli.main(["report", str(folder)]) == 0
    assert "Rates searched" in Path("report/report.csv").read_text()


@pytest.mark.slow
def test_own_data_gets_a_search_by_default_in_which_no_later_task_has_a_say(capsys):
    assert cli.main([*OWN, "--method", "sgd", "--out", "first"]) == 0
    assert "Rates searched on the first task: sgd" in capsys.readouterr().out
    assert (first := results("first"))["accuracy"][0][0][0] > 0.9
    spoilt = dict(np.load("own.npz"))
    spoilt["x_train"][spoilt["y_train"] >= 4] *= 300
    np.savez("own.npz", **spoilt)
    assert cli.main([*OWN, "--method", "sgd", "--out", "second"]) == 0
    assert (second := results("second"))["rate_search"] == first["rate_search"]
    assert second["accuracy"][0][0][0] == first["accuracy"][0][0][0]


def test_the_default_search_is_for_borrowed_rates_and_cheap_runs():
    own = recipes.configure("sgd", "split-custom", data="own.npz", tasks=3)
    assert lacks_a_tuned_rate(own) and not lacks_a_tuned_rate(recipes.configure("sgd"))
    assert is_cheap(own, Streams(None)) and not is_cheap(own | {"epochs": 10**5}, Streams(None))


@pytest.mark.slow
def test_the_search_reads_neither_the_test_set_nor_a_later_task():
    config = recipes.configure("sgd", "split-custom", data="own.npz", tasks=3, width=16, epochs=3)
    rate = recipes.tune_rate(config, progress=False)["learning_rate"]
    assert rate > config["learning_rate"]
    spoilt = dict(np.load("own.npz"))
    spoilt["x_test"] *= 0
    later = spoilt["y_train"] >= 8  # shuffled among themselves, which keeps each column's scale
    spoilt["x_train"][later] = np.random.default_rng(0).permutation(spoilt["x_train"][later])
    np.savez("own.npz", **spoilt)
    assert recipes.tune_rate(config, progress=False)["learning_rate"] == rate


@pytest.mark.parametrize(
    ("method", "settings", "schedule"),
    [
        ("sgd", {"batch_size": [8, 9, 10, 11, 12], "eval_every": 1}, ((0,), (1,))),
        ("joint", {}, ((0, 1),)),
        ("sgd", {"schedule": "cumulative"}, ((0,), (0, 1))),
        ("sgd", {"schedule": [3, 3, [1, 2], 0]}, ((3,), (3,), (1,))),
        ("sgd", {"tasks": 1}, ((0,),)),
    ],
)
def test_the_search_trains_the_first_two_tasks_of_any_schedule(method, settings, schedule):
    config, stream = search_setup(recipes.configure(method, **settings), Streams(None))
    assert stream.schedule == schedule and config["evaluate_on"] == "validation"
    assert config["batch_size"] in (32, [8, 9]) and config["eval_every"] is None


@pytest.mark.parametrize(
    ("scores", "best"),
    [
        ([0.5, 0.8, 0.9, 0.91, 0.2], 1),  # not the peak beside a cliff
        ([0.1, 0.2, 0.9, 0.9, NAN], 1),
        ([0.7, 0.7, 0.7, 0.7, 0.7], 1),
        ([0.1, 0.2, 0.3, 0.4, 0.5], 10),
        ([0.1, NAN, NAN, NAN, NAN], 0.1),
    ],
)
def test_the_choice_counts_the_neighbours(scores, best):
    assert steadiest(dict(zip([0.1, 0.3, 1, 3, 10], scores, strict=True))) == best


@pytest.mark.parametrize(
    ("peak", "tried"), [(3, (0.1, 30)), (30, (0.1, 100)), (100, (0.1, 300)), (0.03, (0.01, 30))]
)
def test_the_search_goes_one_step_past_its_best(peak, tried):
    def train_points(trainer, points, progress):
        return [
            types.SimpleNamespace(settings=point, score=-abs(np.log(point["multiplier"] / peak)))
            for point in points
        ]

    with mock.patch.multiple(_rate_search, train_points=train_points, Trainer=mock.DEFAULT):
        found = search_rate(recipes.configure("sgd"), Streams(None), progress=False)
    assert found.multiplier == peak and (found.multipliers[0], found.multipliers[-1]) == tried


def test_what_the_search_refuses_or_leaves_alone(capsys):
    assert recipes.tune_rate(slda := recipes.configure("slda")) == slda
    stored = Path(__file__).parents[1] / "stored/run"
    assert cli.main(["run", "--repeat", str(stored), "--tune-rate"]) == 2
    assert "leave out --tune-rate" in capsys.readouterr().err


def test_barely_learnt_is_measured_from_the_commonest_class():
    def doubts(stream, accuracy):
        matrix = np.full((1, 2, 2), accuracy)
        result = types.SimpleNamespace(evaluate_on="test", accuracy=matrix, learning_accuracy=None)
        return first_task_doubts(stream, result, can_search=True)

    even = data.split(blobs(), 2)  # three classes a task, so the line is at a half
    assert doubts(even, 0.49) and not doubts(even, 0.51) and not doubts(even, NAN)
    task = np.eye(10), (np.arange(10) == 0).astype(int)
    uneven = data.from_tasks([task] * 2, [task] * 2, scenario="domain")
    assert "scores 90%" in doubts(uneven, 0.91)[0] and not doubts(uneven, 0.93)


def test_a_table_says_which_rows_are_not_tuned():
    def notes(*names, **settings):
        return tuning_notes({"row": {"config": recipes.configure(*names, **settings)}})

    assert not notes("ewc", "split-mnist", seeds=3, eval_every=5)
    assert not notes("ewc", "split-cifar10", preset="efc")
    for names in (["ewc", "split-cifar10"], ["ewc+er"], ["ewc", "permuted-mnist", "task"]):
        assert "not tuned for this benchmark: row" in notes(*names)[0]
    assert "not tuned for this benchmark" in notes("lwf", "split-mnist", preset="efc")[0]
    assert notes("ewc", width=7, epochs=1) == [
        "The defaults were tuned with other values of width, epochs: row."
    ]
