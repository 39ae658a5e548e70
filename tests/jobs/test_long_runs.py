"""The command without boundaries, and on many tasks."""

import json

import numpy as np
import pytest
from helpers import close

from cljax import cli, recipes
from cljax._store.run_folder import RunFiles
from cljax.recipes._doubts import run_doubts
from cljax.training._checkpoint.store import Store


def settings(**values):
    return [word for name, value in values.items() for word in ("--set", f"{name}={value}")]


def test_a_method_that_needs_boundaries_is_refused_before_any_trains(tmp_path, capsys):
    words = ["run", "--method", "er,ewc", "--benchmark", "blurry-digits", "--out", str(tmp_path)]
    assert cli.main(words) == 2 and not list(tmp_path.iterdir())
    assert "ewc needs task boundaries" in capsys.readouterr().err


@pytest.mark.parametrize("method", ["sgd", "joint"])
def test_joint_training_that_is_not_shuffled_is_doubted(method):
    config = recipes.configure(method, "split-digits", shuffle=False)
    doubts = run_doubts(config, recipes.make_stream(config), {})
    assert ("one after another" in " ".join(doubts)) == (method == "joint")


@pytest.mark.slow
def test_a_blurry_stream_gives_online_and_anytime_accuracies(tmp_path, capsys):
    words = ["run", "--method", "sgd,er", "--benchmark", "blurry-digits", "--out", str(tmp_path)]
    assert cli.main([*words, *settings(blur="gaussian", buffer="balanced", eval_every=20)]) == 0
    assert {"online", "anytime"} <= set(capsys.readouterr().out.split())
    plain, replay = (json.loads((tmp_path / m / "results.json").read_text()) for m in ("sgd", "er"))
    assert replay["format"] == 1 and (tmp_path / "stages.png").exists()
    assert replay["metrics"]["anytime_accuracy"][0] > plain["metrics"]["anytime_accuracy"][0] + 0.1
    assert 0.3 < replay["metrics"]["online_accuracy"][0] < 1


@pytest.mark.slow
def test_a_long_stream_is_saved_seldom_in_small_files_and_reported_briefly(tmp_path, monkeypatch):
    writes, saves, write, save = [], [], RunFiles.save_results, Store.save
    monkeypatch.setattr(RunFiles, "save_results", lambda *a: writes.append(1) or write(*a))
    monkeypatch.setattr(Store, "save", lambda *a: saves.append(1) or save(*a))
    monkeypatch.chdir(tmp_path)
    words = ["run", "--method", "sgd", "--benchmark", "permuted-digits", "--tasks", "300"]
    words += settings(
        eval_tasks="current", eval_plasticity=20, eval_every=1, per_class=4, epochs=1, width=8
    )
    assert cli.main([*words, "--out", "long"]) == 0
    assert len(writes) == 21 and len(saves) < 25
    file = tmp_path / "long" / "results.json"
    results = json.loads(file.read_text())
    assert file.stat().st_size < 300 * 300
    assert results["format"] == 2 and results["evaluated"] == [299]
    assert np.shape(results["accuracy"]) == (1, 1, 300)
    assert np.shape(results["info"]["effective_rank"]) == (1, 300)
    close(results["learning_accuracy"][0][-1], results["accuracy"][0][0][-1], 1e-6)

    assert cli.main(["report", "long"]) == 0
    page = (tmp_path / "report" / "report.md").read_text()
    assert len(page) < 2000 and "10 of 300 tasks" in page and "| 299 |" in page
