"""What `cljax report` makes for a paper, from results whose numbers are written out here."""

import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib import colors
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

from cljax import cli, metrics
from cljax.report import _plot, _style

RUNS = {  # [seed][after stage][on task]
    "sgd": [[[1.0, 0], [0.0, 1.0]], [[0.9, 0], [0.2, 0.8]]],
    "er": [[[1.0, 0], [0.8, 0.9]], [[1.0, 0], [0.6, 0.9]]],
    "joint": [[[1.0, 1.0]], [[0.9, 0.9]]],
}


def results(method, accuracy, **more):
    accuracy, schedule = np.array(accuracy), [[0, 1]] if method == "joint" else [[0], [1]]
    names = ["average_accuracy", "forgetting", "backward_transfer"][: 1 + 2 * (method != "joint")]
    scores = {name: getattr(metrics, name)(accuracy, None) for name in names[1:]}
    scores |= {"average_accuracy": accuracy[:, -1].mean(1), "forward_transfer": [0, 0]}
    config = {"method": method, "benchmark": "pairs", "scenario": "class", "evaluate_on": "test"}
    return (
        {"format": 1, "origin": "python", "config": config | {"seeds": [3, 4]}, "finished": True}
        | {"classes": [[0, 1], [2, 3]], "schedule": schedule, "accuracy": accuracy}
        | {"metrics": scores, "info": {}, "curves": None, "warnings": []}
        | {"versions": {}, "device": "cpu", "data_checksum": "0"}
        | more
    )


def write(runs):
    for name, run in runs.items():
        Path("runs", name).mkdir(parents=True, exist_ok=True)
        text = json.dumps(run, default=lambda array: array.tolist())
        Path("runs", name, "results.json").write_text(text)


def latex(runs):
    write(runs)
    assert report() == 0
    return Path("report/report.tex").read_text("utf-8")


@pytest.fixture(autouse=True)
def runs(scratch):
    made = {name: results(name, accuracy) for name, accuracy in RUNS.items()}
    write(made)
    return made


def report(*flags):
    return cli.main(["report", "runs", *flags])


def test_runs_are_named_and_ordered_in_every_file(capsys):
    names = ["--name", "sgd", "Plain, tuned", "--name", "runs/er", "Ours"]
    assert report(*names, "--order", "Plain, tuned", "--order", "joint,er") == 0
    rows = list(csv.DictReader(Path("report/report.csv").read_text().splitlines()))
    assert [(row["run"], row["file"], float(row["average_accuracy_mean"])) for row in rows] == [
        ("Plain, tuned", "runs/sgd/results.json", 0.5),
        ("joint", "runs/joint/results.json", 0.95),
        ("Ours", "runs/er/results.json", 0.8),
    ]
    pages = [Path(f"report/report.{kind}").read_text() for kind in ("md", "tex")]
    for page in (capsys.readouterr().out, *pages):
        assert re.search(r"Plain, tuned.*50\.0.*\n.*joint.*95\.0.*\n.*Ours.*80\.0", page)

    for name in ("accuracy", "matrix"):
        pdf = Path(f"report/report-1-{name}.pdf").read_bytes()
        assert re.search(rb"/MediaBox \[ 0 0 234 ", pdf) and b"/Type3" not in pdf  # 3.25 inches


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--name", "sdg", "A"], "Unknown run 'sdg'. Did you mean 'sgd'?"),
        (["--order", "er,ewc"], "Unknown run 'ewc'"),
        (["--name", "sgd", "er"], "Two runs would be named 'er'"),
        (["--name", "sgd", " "], "empty name"),
        (["--tensorboard"], "pip install tensorboard"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(flags, message, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert report(*flags) == 2
    assert message in capsys.readouterr().err and not Path("report").exists()


@pytest.mark.slow
def test_latex_marks_the_best_rival_and_drops_idle_columns(runs):
    doubted = results("lucky", np.ones((2, 2, 2)), warnings=["A task has one class."])
    table = latex({"lucky": doubted})
    assert "run & accuracy & forgetting \\\\" in table and "over 2 seeds" in table
    assert re.findall(r"\\boldmath (\S+?)[ }]", table) == ["er", "80.0", "30.0"]

    runs["er"]["metrics"] |= {"forward_transfer": [0.1, 0.1], "backward_transfer": [-0.9, -0.9]}
    runs["er"]["config"]["seeds"] = [0, 1, 2]
    shutil.rmtree("runs/lucky")
    table = latex(runs)
    assert "run & seeds & accuracy & forgetting & backward & forward \\\\" in table
    assert r"\boldmath $-$85.0" in table and r"{$-$90.0" in table


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
def test_the_table_and_a_figure_compile_within_two_columns():
    assert report("--name", "er", r"[λ=1 Σ] 50% & $x_1^2$ \b #~<|> --é") == 0
    Path("paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\columnsep=0pt"
        r"\begin{document}\input{report/report.tex}"
        r"\noindent\includegraphics{report/report-1-accuracy.pdf}\end{document}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, check=True)
    assert b"Output written" in done.stdout


def test_bands_stay_within_the_range_and_tasks_count_from_0(runs):
    so_far, at_end = _plot.accuracy_figure(runs).axes
    assert [list(line.get_xdata()) for line in so_far.lines] == [[0, 1], [0, 1], [1]]
    assert list(so_far.lines[0].get_ydata()) == [95, 50] and so_far.get_xlabel() == "after task"
    assert so_far.collections[0].get_paths()[0].vertices[:, 1].max() == 100  # not 95 + 7.1
    bars = np.array(at_end.collections[0].get_segments())  # sgd's: 10 ± 14.1 and 90 ± 14.1
    np.testing.assert_allclose(bars[..., 1], [[0, 24.142], [75.858, 100]], atol=1e-3)
    assert bars[:, 0, 0].round().tolist() == [0, 1]
    assert _style.band(np.array([[-50.0], [10.0]]), 100)[1] < -50  # an R² has no floor

    runs["er"]["schedule"] = [[1], [0]]
    assert _plot.accuracy_figure(runs).axes[0].get_xlabel() == "after stage"


def test_lines_differ_in_grey_and_in_shape():
    greys = sorted(np.array(list(map(colors.to_rgb, _style.COLOURS))) @ [0.299, 0.587, 0.114])
    assert np.diff(greys).min() > 0.08
    shapes = {(look["marker"], look["linestyle"]) for look in map(_style.look, range(35))}
    assert len(shapes) == 35


@pytest.mark.slow
def test_tensorboard_reads_back_each_seeds_numbers_once(runs):
    readings = [[[0.1, None], [1.0, 0], [0.8, 0.9]], [[0.2, None], [1.0, 0], [0.6, 0.9]]]
    curves = {"steps": [0, 5, 10], "stages": [0, 0, 1], "accuracy": readings, "values": {}}
    watched = runs["er"] | {"curves": curves, "info": {"loss": [[2, 1], [4, 3]]}}
    write({"er": watched})
    shutil.rmtree("runs/joint")
    for name in ("earlier", "../er"):
        assert report("--tensorboard", "--name", "er", name) == 0

    reader = EventMultiplexer().AddRunsFromDirectory("report/tensorboard").Reload()
    assert len(reader.Runs()) == 4
    (run,) = (name for name in reader.Runs() if name.endswith("_er/seed-4"))
    expected = {
        "accuracy/mean so far": [(0, 1), (1, 0.75)],
        "accuracy by task/task 0": [(0, 1), (1, 0.6)],
        "accuracy by step/task 1": [(5, 0), (10, 0.9)],
        "training/loss": [(0, 4), (1, 3)],
        "metrics/forgetting": [(1, 0.4)],
    }
    for tag, points in expected.items():
        assert [(event.step, round(event.value, 5)) for event in reader.Scalars(run, tag)] == points


@pytest.mark.parametrize(
    ("settings", "labels"),
    [("ab", ["er a=0 b=0", "er a=1 b=1"]), ("abcde", ["er (runs/0)", "er (runs/1)"])],
)
def test_runs_that_differ_in_many_settings_are_labelled_by_their_folders(settings, labels):
    twins = {str(i): results("er", RUNS["er"]) for i in range(2)}
    for i, run in enumerate(twins.values()):
        run["config"] |= dict.fromkeys(settings, i)
    shutil.rmtree("runs")
    write(twins)
    assert report() == 0
    with open("report/report.csv", encoding="utf-8-sig") as file:
        assert [row["run"] for row in csv.DictReader(file)] == labels
