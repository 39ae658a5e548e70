"""Tables in order of time."""

import json
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pytest

from cljax import InputError, cli, estimators, methods, models, recipes, training
from cljax.data._stream import unstack_tasks

SMALL = "--set width=8 --set depth=1 --tasks 2"


def sales(rows=60):
    rng = np.random.default_rng(0)
    heat = rng.normal(size=rows)
    days = pd.date_range("2024-01-01", periods=rows).strftime("%d/%m/%Y")
    return pd.DataFrame({"day": days, "heat": heat, "sold": 500 + 80 * heat + np.arange(rows)})


def stream_of(table, **settings):
    table.to_csv("a.csv", index=False)
    settings = {"label": "sold", "problem": "regression", "tasks": 2} | settings
    return recipes.make_stream(recipes.configure("sgd", "windows", data="a.csv", **settings))


def rows_of(tasks):
    return [own[2].tolist() for own in unstack_tasks(tasks)]


def test_a_shuffled_file_gives_the_stream_of_a_sorted_one(scratch):
    ordered = stream_of(sales(), time="day")
    shuffled = stream_of(sales().sample(frac=1, random_state=0), time="day")
    assert jax.tree.all(jax.tree.map(np.array_equal, ordered, shuffled))
    assert ordered.spec.inputs.shape == (1,)  # the time is no input
    assert rows_of(ordered.train) == [[*range(27)], [*range(30, 57)]]
    assert rows_of(ordered.test) == [[27, 28, 29], [57, 58, 59]]


def test_rows_of_one_time_stay_together(scratch):
    stream = stream_of(sales().assign(day=np.arange(60) // 7), time="day")
    assert rows_of(stream.test) == [[*range(21, 28)], [*range(56, 60)]]


def test_the_tables_own_test_rows_are_only_evaluated(scratch):
    stream = stream_of(sales().assign(split=["train"] * 40 + ["test"] * 20), time="day")
    assert max(map(max, rows_of(stream.train))) < 40 and stream.schedule == ((0,), (1,))
    assert rows_of(stream.test)[2] == [*range(40, 60)]


def test_errors_are_those_of_a_loop_that_predicts_each_row_and_then_learns_it(scratch):
    table = sales()
    stream, y = stream_of(table, time="day"), table.sold.to_numpy()
    x, first = table.heat.to_numpy(), slice(27)
    x, mean, scale = (x - x[first].mean()) / x[first].std(), y[first].mean(), y[first].std()
    weight, online = 0.0, []
    for row in (*range(27), *range(30, 57)):
        online.append(error := mean + scale * weight * x[row] - y[row])
        weight -= 0.1 * error / scale * x[row]
    final = (mean + scale * weight * x - y)[[27, 28, 29, 57, 58, 59]]

    line = models.from_function(lambda key: np.zeros((1, 1), "f"), lambda w, x: x @ w)
    method = methods.learner(line, optax.sgd(0.1), problem=stream.problem)
    options = {"batch_size": 1, "shuffle": False, "eval_online": True, "progress": False}
    found = training.run(method, stream, **options).metrics
    for prefix, errors in (("online_", np.array(online)), ("", final)):
        assert found[f"{prefix}mae"] == pytest.approx(abs(errors).mean(), 1e-4)
        assert found[f"{prefix}rmse"] == pytest.approx((errors**2).mean() ** 0.5, 1e-4)


def test_the_command_shows_errors_beside_the_last_label_and_its_run_becomes_a_model(
    scratch, capsys
):
    (table := sales()).to_csv("a.csv", index=False)
    words = "--set time=day --set problem=regression --set label=sold"
    assert cli.main(f"run --data a.csv --method er {words} {SMALL} --out r".split()) == 0
    said, results = capsys.readouterr().out, json.loads(Path("r/results.json").read_text())
    steps = table.sold.diff().abs().to_numpy()[[*range(1, 27), *range(30, 57)]]
    assert results["baseline"]["online_mae"] == pytest.approx(steps.mean())
    assert f"{steps.mean():.2f}" in next(x for x in said.splitlines() if x.startswith("last label"))
    assert "online RMSE" in said and "accuracy" not in said and Path("r/errors.png").exists()
    errors = estimators.from_run("r").predict("a.csv") - table.sold
    tested = errors[[27, 28, 29, 57, 58, 59]].abs().mean()
    assert tested == pytest.approx(results["metrics"]["mae"][0], 1e-4)
    assert cli.main(["report", "r"]) == 0
    assert "Repeating the last label gives: online MAE" in Path("report/report.tex").read_text()


def test_labels_that_cannot_be_foreseen_score_as_chance_however_fast_they_are_learnt(scratch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 20))).add_prefix("x")
    table.assign(label=(y := rng.choice(["up", "down"], 400))).to_csv("a.csv", index=False)
    words = "run --data a.csv --set time=rows --method sgd --set updates=5 --set learning_rate=0.03"
    assert cli.main(f"{words} {SMALL} --out r".split()) == 0
    results, rows = json.loads(Path("r/results.json").read_text()), np.r_[1:180, 200:380]
    assert 0.4 < results["metrics"]["online_accuracy"][0] < 0.6
    assert results["baseline"] == {"online_accuracy": (y[rows] == y[rows - 1]).sum() / 360}


def test_a_time_of_day_gets_a_warning(scratch, caplog):
    stream_of(sales().assign(day=np.arange(60) % 12), time="day")
    assert "repeats every 12 rows" in caplog.text


@pytest.mark.parametrize(
    ("change", "settings", "why"),
    [
        ({}, {"time": "date"}, "no column 'date'.* one of: day, heat, sold"),
        ({}, {"time": "sold"}, "both the time and the labels"),
        ({"day": "soon"}, {"time": "day"}, "must have a number or a date in each row"),
        ({"day": [None, *range(59)]}, {"time": "day"}, "row 2, column 'day'.* missing time"),
        ({"day": 1}, {"time": "day"}, "1 different times do not fill 2 windows"),
        ({"shop": np.arange(60) % 3}, {"label": None}, "does not say which column"),
        ({}, {"problem": "classification"}, "problem=regression"),
        ({}, {"tasks": 60}, "Window 0 has no test row"),
    ],
)
def test_a_table_that_is_unclear_is_refused(change, settings, why, scratch):
    with pytest.raises(InputError, match=why):
        stream_of(sales().assign(**change), **settings)
