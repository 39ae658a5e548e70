"""What version 0.2 left on disk, in both formats, opens whole. `record_release.py` made it."""

from pathlib import Path

import jax
import numpy as np
import pytest
import release_files
from helpers import close
from stored_runs import read, unpack

from cljax import cli, recipes, training
from cljax.report import _plot


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.fixture
def stored(scratch, own_code):
    """Gives a command's words and its folder."""
    unpack("0.2/commands.tar.gz", scratch)
    commands = read("commands.json")
    return lambda name: (commands[name]["words"], Path(commands[name]["folder"]))


@pytest.mark.parametrize("name", ["limited", "searched", "plug-in"])
def test_a_finished_command_is_found_and_left_as_it_is(stored, name, capsys):
    words, folder = stored(name)
    results = (folder / "results.json").read_bytes()
    assert cli.main(words) == 0
    out, err = capsys.readouterr()
    assert "had finished" in err and str(folder) in out and "again." not in out
    assert (folder / "results.json").read_bytes() == results


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stopped", "unscaled"])
def test_a_stopped_command_resumes_and_ends_as_an_unbroken_one(stored, name, capsys):
    words, folder = stored(name)
    before = sorted(Path("runs").iterdir())
    assert cli.main(words) == 0
    assert sorted(Path("runs").iterdir()) == before
    unbroken = sorted(Path("unbroken", name).rglob("results.json"))
    assert unbroken
    for file in unbroken:
        now, then = read(folder / file.relative_to(Path("unbroken", name))), read(file)
        assert now["finished"] and now["format"] == then["format"]
        close(*([run["accuracy"], run["info"]["loss"]] for run in (now, then)), 1e-4)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("table", "scaled them"),
        ("scaled", "scaled them"),
        ("copies", "their copies"),
        ("text with parts", "test examples"),
        ("sweep of a table", "scaled them"),
    ],
)
def test_one_whose_data_is_read_differently_says_why_and_is_kept(stored, name, cause, capsys):
    words, folder = stored(name)
    before = contents(folder)
    assert cli.main([*words, "--out", str(folder)]) == 2
    line = capsys.readouterr().err.splitlines()[-1]
    assert "must be trained again" in line and "cljax 0.2.0" in line and cause in line
    assert contents(folder) == before


@pytest.mark.slow
def test_the_same_command_then_trains_in_a_new_folder(stored, capsys):
    words, folder = stored("scaled")
    before, others = contents(folder), set(Path("runs").iterdir())
    assert cli.main(words) == 0
    assert f"{folder} must be trained again" in capsys.readouterr().err
    (new,) = set(Path("runs").iterdir()) - others
    assert read(new / "results.json")["finished"] and contents(folder) == before
    assert cli.main(words) == 0
    err = capsys.readouterr().err
    assert "had finished" in err and "must be trained" not in err


@pytest.mark.parametrize("name", ["limited", "table", "scaled", "text with parts", "corrected"])
def test_every_state_is_restored(stored, name):
    _, folder = stored(name)
    config = recipes.configure(**read(folder / "command.json")["config"])
    stream = recipes.make_stream(config)
    method = recipes.make_method(config, stream.num_classes)
    state = training.Checkpoints(folder / "checkpoint").restore(method, stream.spec)
    fresh = jax.eval_shape(method.init, jax.random.key(0), stream.spec)
    assert jax.tree.structure(state.params) == jax.tree.structure(fresh.params)
    assert state.task >= 1


def test_a_sweep_takes_more_values(stored):
    words, folder = stored("sweep")
    (trial,) = read(folder / "sweep.json")["trials"]
    assert cli.main([*words[:-1], "strength=1,100"]) == 0
    trials = read(folder / "sweep.json")["trials"]
    assert len(trials) == 2 and trial in trials


def test_a_report_takes_them_all_and_marks_those_that_a_fault_touched(stored, monkeypatch):
    monkeypatch.setattr(_plot, "save_figures", lambda *args: {})  # drawing takes most of the time
    assert cli.main(["report", "runs", "--out", "all"]) == 0
    for name, marked in {"corrected": True, "table": True, "searched": False}.items():
        assert cli.main(["report", str(stored(name)[1]), "--out", name]) == 0
        assert ("Train it again" in Path(name, "report.md").read_text()) == marked, name


@pytest.mark.parametrize("name", release_files.LOOPS)
def test_a_checkpoints_scores_are_migrated_with_their_losses(name, scratch):
    unpack("0.2/loops.tar.gz", scratch)
    steps = []
    resumed = release_files.run_with_losses(
        name, checkpoints=name, log=lambda _, n: steps.append(n)
    )
    assert steps[0] > 2 * 4  # the first two stages are the checkpoint's
    for field, unbroken in read("unbroken.json")[name].items():
        np.testing.assert_allclose(getattr(resumed, field), unbroken, rtol=1e-4)


def test_a_stopped_command_resumes_though_a_setting_of_its_has_no_effect(scratch, capsys):
    unpack("0.2/loops.tar.gz", scratch)
    words, (folder,) = release_files.IDLE.split(), Path("runs").iterdir()
    assert cli.main([*words, "--out", "fresh"]) == 2
    assert "activation has no effect" in capsys.readouterr().err
    assert cli.main(words) == 0 and " 0/" not in capsys.readouterr().err
    config = read(folder / "results.json")["config"]
    assert config["activation"] == "tanh" and recipes.configure(**config) == config
