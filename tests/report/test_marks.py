"""Runs that mean nothing, or do not compare, say so beside their figures."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import blobs
from stored_runs import STORED, read

from cljax import cli, data, methods, recipes
from cljax.recipes._doubts import first_task_doubts, run_doubts
from cljax.training._doubts import stream_doubts

RESULTS = read(STORED / "run/results.json")
QUICK = ["--method", "sgd", "--set", "depth=0", "--set", "steps=1"]


pytestmark = pytest.mark.usefixtures("scratch")


def reported(*changes):
    """The Markdown and the CSV's rows, for the stored run with each set of changes."""
    for i, (config, others) in enumerate(changes):
        Path(f"runs/{i}").mkdir(parents=True)
        results = RESULTS | {"config": RESULTS["config"] | config} | others
        Path(f"runs/{i}/results.json").write_text(json.dumps(results))
    assert cli.main(["report", "runs"]) == 0
    rows = csv.DictReader(Path("report/report.csv").read_text().splitlines())
    return Path("report/report.md").read_text(), list(rows)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["domain", "task"])
def test_tasks_of_one_class_are_marked_in_the_table_and_the_report(scenario, capsys):
    words = [*QUICK, "--tasks", "10", "--scenario", scenario]
    assert cli.main(["run", *words, "--set", "learning_rate=0", "--no-checkpoint"]) == 0
    out, err = capsys.readouterr()
    assert "100.0*" in out and "* There is only one class" in out and "warning: There is" in err
    assert cli.main(["report", "runs"]) == 0
    for kind in ("md", "tex", "csv"):
        assert "only one class in each of 10 tasks" in Path(f"report/report.{kind}").read_text()


@pytest.mark.slow
def test_a_sweep_marks_its_rows_too(capsys):
    assert cli.main(["sweep", *QUICK, "--scenario", "task", "--grid", "tasks=5,10"]) == 0
    out = capsys.readouterr().out
    assert "1.0000*" in out and out.count("*") == 2 and "tasks changes what is scored" in out


def test_which_streams_are_in_doubt():
    whole = blobs()
    assert not stream_doubts(data.split(whole, 6), "test")
    assert "in tasks 2, 3," in stream_doubts(data.split(whole, 4, scenario="task"), "test")[0]
    kept = whole.y_test != 0
    lacking = data.Dataset(whole.x_train, whole.y_train, whole.x_test[kept], whole.y_test[kept])
    assert "task 0 are all of one class" in stream_doubts(data.split(lacking, 3), "test")[0]
    line = [(np.eye(3), np.arange(3.0))]
    assert not stream_doubts(data.from_tasks(line, line, regression=True), "test")


def test_which_runs_are_in_doubt():
    stream, config = data.split(blobs(), 2), recipes.configure("slda", model="mlp")
    assert not run_doubts(config, stream, {"converged": [0.95, np.nan]})
    assert "only 40%" in run_doubts(config, stream, {"converged": [0.4, np.nan]})[0]
    assert "features train" in run_doubts(config | {"learning_rate": 0.1}, stream, {})[0]


def test_the_first_releases_faults_mark_its_runs():
    faulty = {"method": "efc", "activation": "tanh"}, {"method": "slda", "model": "pretrained"}
    _, rows = reported(({}, {}), *((config, {}) for config in faulty))
    assert ["Train it again" in row["warnings"] for row in rows] == [False, True, True]


def test_a_method_states_its_own_doubts_alone_and_in_a_combination(own_code):
    def doubts(config):
        return ["Too bold."] if config["pull"] > 1 else []

    methods.register(methods.Entry("mine", "", lambda pull=1.0: (), doubts=doubts))
    stream = data.split(blobs(), 2)
    for method in ("mine", "er+mine"):
        assert run_doubts(recipes.configure(method, pull=2.0), stream, {}) == ["Too bold."]
        assert not run_doubts(recipes.configure(method), stream, {})
    assert "vote" in run_doubts(recipes.configure("l2p", vote=True), stream, {})[0]


@pytest.mark.slow
def test_runs_that_trained_other_tasks_get_tables_of_their_own():
    stages = len(RESULTS["schedule"])
    page, rows = reported(({}, {}), ({"schedule": [0] * stages}, {"schedule": [[0]] * stages}))
    assert page.count("\n## ") == 2 and "trained on task 0 alone" in rows[1]["stream"]


def test_budgets_that_differ_are_named():
    other = {"method": "sgd", "width": 77, "epochs": 33, "learning_rate": 0.5}
    page, rows = reported(({"depth": 1}, {}), (other | {"depth": 1}, {}))
    assert page.count("\n## ") == 1 and "Budgets differ" in page
    for named in ("or 77 (sgd)", "or 33 (sgd)"):
        assert named in rows[0]["warnings"]
    assert "learning_rate" not in rows[0]["warnings"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "value"), [("per_class", 5), ("normalize", False), ("shuffle", False)]
)
def test_any_setting_of_the_stream_separates_tables(name, value):
    page, _ = reported(({"shuffle": True}, {}), ({"shuffle": True, name: value}, {}))
    assert page.count("\n## ") == 2


@pytest.mark.slow
def test_a_report_on_fewer_runs_leaves_no_figure_of_the_others():
    blurry = {"benchmark": "blurry-digits"}
    page, rows = reported(*((blurry | {"blurred_share": share}, {}) for share in (0, 1)))
    assert page.count("\n## ") == 2 and rows[1]["stream"].endswith("blurred_share=1")
    assert list(Path("report").glob("report-2-*"))
    Path("report/report-2-mine.png").write_text("the user's own")
    assert cli.main(["report", "runs/0"]) == 0
    assert [file.name for file in Path("report").glob("report-2-*")] == ["report-2-mine.png"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@A1", "\t=1"])
def test_no_cell_of_a_spreadsheet_is_a_formula(name):
    _, (row,) = reported(({"method": name}, {"warnings": [f"{name} has a note"]}))
    assert row["run"].startswith("'") and row["warnings"].startswith("'")


def test_a_method_that_does_not_train_is_not_told_to_train_longer():
    stream, config = data.split(blobs(), 2), recipes.configure("slda")
    accuracy = np.full((1, 2, 2), 0.3)
    result = SimpleNamespace(evaluate_on="test", accuracy=accuracy, learning_accuracy=None)
    (doubt,) = first_task_doubts(stream, result, False, config)
    assert "epochs" not in doubt and "tell the classes apart" in doubt
