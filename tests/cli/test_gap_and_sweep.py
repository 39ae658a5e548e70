import json
import shlex

import numpy as np
import pytest
from PIL import Image

from cljax import cli

SMALL = "--tasks 2 --epochs 1 --set depth=0 --set optimizer=sgd --out out"


pytestmark = pytest.mark.usefixtures("scratch", "own_code")


def read(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


@pytest.mark.slow
def test_a_gap_whose_smoothing_reaches_back_before_its_task_is_not_measured(capsys):
    flags = "--tasks 3 --set steps=2 --set depth=0 --set eval_every=1 --set gap_smoothing=5"
    assert cli.main(f"run --method sgd {flags}".split()) == 0
    heading, row = capsys.readouterr().out.partition("Stability gaps")[2].splitlines()[2:4]
    assert "not measured" in heading and "height" not in heading and " of 2 " in row


@pytest.mark.slow
def test_curves_with_a_users_metric_and_a_gap_that_never_recovers(tmp_path, capsys):
    (tmp_path / "mine.py").write_text("def label(logits, batch):\n    return batch.labels\n")
    flags = "--set eval_around=1,3 --set eval_metrics=loss,mine:label --set learning_rate=0.5"
    flags += " --set trajectory=7"
    assert cli.main(f"run --method sgd --seeds 2 {SMALL} {flags}".split()) == 0
    results, out = read(tmp_path / "out/results.json"), capsys.readouterr().out
    curves, gaps = results["curves"], results["gaps"]
    switch = curves["steps"][2]
    assert np.subtract(curves["steps"][1:6], switch).tolist() == [-1, 0, 1, 2, 3]
    old = np.array(curves["accuracy"], float)[..., 0]
    assert np.ravel(gaps["height"]) == pytest.approx(old[:, 2] - old[:, 3:].min(1), abs=1e-5)
    assert (gaps["recovered"], gaps["width"]) == ([[False]] * 2, [[None]] * 2)
    assert results["metrics"]["gap_width"] == [None] * 2 and "0 of 2" in out
    assert curves["values"]["label"][0][-1] == pytest.approx([2, 7], abs=0.1)
    assert "final_label" in out and "final_loss" in out
    assert np.asarray(Image.open(tmp_path / "out/curves.png")).std() > 10
    path = np.load(tmp_path / "out/trajectory.npz")
    assert path["steps"].tolist() == curves["steps"] and path["params"].shape == (2, 7, 650)
    assert path["outputs"].sum(-1) == pytest.approx(np.ones((2, 7, 14)), abs=1e-5)


@pytest.mark.slow
def test_a_sweep_ranks_marks_divergence_resumes_and_names_a_command_that_runs(tmp_path, capsys):
    flags = f"sweep {SMALL} --set eval_every=5 --objective average_accuracy-0.1*gap_height".split()
    flags += ["--grid", "schedule=[0,1],cumulative"]
    assert cli.main([*flags, "--grid", "learning_rate=1e38,0.1"]) == 0
    first, out = read(tmp_path / "out/sweep.json"), capsys.readouterr().out
    best, second, *failed = first["trials"]
    assert best["settings"] == {"schedule": "cumulative", "learning_rate": 0.1}
    assert best["score"] > second["score"] + 0.2 and first["config"]["evaluate_on"] == "validation"
    accuracy, height = (best["metrics"][name][0] for name in ("average_accuracy", "gap_height"))
    assert best["score"] == pytest.approx(accuracy - 0.1 * height)
    assert [(t["diverged"], t["score"]) for t in failed] == [(True, None)] * 2
    assert out.count("diverged (1 of 1)") == 2

    assert cli.main([*flags, "--grid", "learning_rate=0.1"]) == 0
    assert "run/s" not in capsys.readouterr().err and read(tmp_path / "out/sweep.json") == first
    assert cli.main([*flags, "--grid", "momentum=0.1"]) == 2
    assert "holds a sweep with another" in capsys.readouterr().err

    assert cli.main(shlex.split(out.splitlines()[-1].partition(": cljax ")[2])) == 0
    (results,) = tmp_path.glob("runs/*/results.json")
    assert read(results)["config"].items() >= {**best["settings"], "evaluate_on": "test"}.items()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("sweep", "needs a grid"),
        ("sweep --grid lr=1,2", "Did you mean 'learning_rate'"),
        ("sweep --grid learning_rate=0.1,-1", "learning_rate must be"),
        ("sweep --grid width=8,0", "width must be"),
        ("sweep --grid batch_size=8,0", "batch_size must be"),
        ("sweep --grid width=8 --set width=4", "given twice"),
        ("sweep --grid seeds=1,2", "same throughout"),
        ("sweep --grid width=8 --method ewc,si", "one method"),
        ("sweep --grid width=8 --set evaluate_on=test", "validation"),
        ("sweep --grid width=8 --objective gap_height", "eval_every"),
        ("sweep --grid width=8 --objective avg_accuracy", "Did you mean 'average_accuracy'"),
        ("sweep --grid steps_up=5,50", "no effect with lr_schedule=constant"),
        ("run --method sgd --set lr_schedule=plateau --set peak_rate=1e-9", "peak_rate must be"),
        ("run --method er --set hcgd_rate=0.1", "no effect with correction=none"),
        ("run --method sgd --set eval_every=0", "every must be"),
        ("run --method sgd --set eval_metrics=nowhere:f", "Cannot import"),
        ("run --method sgd --set eval_every=9 --set gap_window=3", "within 3 steps"),
        ("run --method sgd --set eval_every=1 --set gap_smoothing=2", "odd"),
    ],
)
def test_refusals_come_before_any_training(flags, message, tmp_path, capsys):
    assert cli.main(flags.split()) == 2
    err = capsys.readouterr().err
    assert message in err and len(err.splitlines()) == 1 and not list(tmp_path.iterdir())
