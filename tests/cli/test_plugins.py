"""A user's own method, model and config file, through every command."""

import shlex
import sys
from pathlib import Path

import numpy as np
import optax
import pytest
from helpers import close
from stored_runs import read

from cljax import cli, methods, models, recipes, training
from cljax._jobs import comparison
from cljax.methods._core.registry import _ENTRIES
from cljax.methods._families import BUILT_IN
from cljax.recipes import _plugins

SMALL = "--tasks 2 --epochs 1 --set per_class=16"
PLUGIN = """
from flax import linen as nn
from cljax import methods
from cljax.methods import parts


def hold(pull=1.0, spare=0.5):
    def end_task(state, task, context):
        return parts.Anchor(context.fisher(task, "empirical"), context.params), context.params

    return methods.Mechanism(
        "hold",
        init=lambda spec, context: parts.Anchor.empty(context),
        penalty=lambda state, params: (pull if pull > 0 else 0) * 1 * state.distance(params),
        end_task=end_task,
    )


def network(num_classes):
    return nn.Sequential([lambda x: x.reshape(len(x), -1), nn.Dense(num_classes)])


methods.register(methods.Entry("hold", "holds the weights", hold))
"""
OWN = f"--plugin code/mine.py --set model=mine:network {SMALL}"


def as_a_new_process():
    for name in _ENTRIES.keys() - BUILT_IN.keys():
        del _ENTRIES[name]
    sys.modules.pop("mine", None)
    _plugins.load_entry_points.cache_clear()


@pytest.fixture(autouse=True)
def plugin_file(scratch, own_code):
    Path("code").mkdir()
    Path("code/mine.py").write_text(PLUGIN)
    yield
    as_a_new_process()


def main(words):
    path = list(sys.path)
    as_a_new_process()
    status = cli.main(shlex.split(words))
    sys.path[:] = path
    return status


@pytest.mark.slow
def test_a_plugin_runs_beside_er_and_is_repeated_reported_and_told_from_its_edit(capsys):
    run = f"run {OWN} --method hold,er --set pull=50"
    assert main(run) == 0
    (folder,) = Path("runs").iterdir()
    ours, er = (read(folder / name / "results.json") for name in ("hold", "er"))
    assert ours["config"]["pull"] == 50 and "pull" not in er["config"]
    assert ours["cost"]["model_bytes"] == er["cost"]["model_bytes"] == 4 * 65 * 10
    assert ours["cost"]["memory_bytes"] == 2 * 4 * 65 * 10

    repeat = f"run --repeat {folder}/hold --out again --no-checkpoint"
    assert main(repeat) == 2 and "Give its --plugin" in capsys.readouterr().err
    assert main(f"run --repeat {folder}/er") == 2 and "imports code" in capsys.readouterr().err
    assert main("report runs") == 0 and "mine" not in sys.modules
    assert "| hold |" in Path("report/report.md").read_text()
    assert main(f"{repeat} --plugin code/mine.py") == 0
    assert read("again/results.json")["info"] == ours["info"]

    Path("code/mine.py").write_text(f"# A comment changes nothing.{PLUGIN}")
    capsys.readouterr()
    assert main(run) == 0 and "hold had finished" in capsys.readouterr().err
    Path("code/mine.py").write_text(PLUGIN.replace("* 1 *", "* 2 *"))
    assert main(f"{run} --out {folder}") == 2 and "your own code" in capsys.readouterr().err
    assert main(run) == 0 and "hold had finished" not in capsys.readouterr().err
    assert len(list(Path("runs").iterdir())) == 2


@pytest.mark.slow
def test_a_plugin_is_swept_though_it_branches_and_an_unused_setting_is_noticed(capsys):
    assert main(f"sweep {OWN} --method hold --grid pull=0,1e4 --grid spare=1,2 --out out") == 0
    out, err = capsys.readouterr()
    assert len(read("out/sweep.json")["trials"]) == 4
    assert "Every value of spare gave the same" in err and "value of pull" not in err
    assert "cljax run --plugin code/mine.py --method hold" in out and "model=mine:network" in out
    Path("code/mine.py").write_text(PLUGIN.replace("* 1 *", "* 2 *"))
    assert main(f"sweep {OWN} --method hold --grid pull=3 --grid spare=1 --out out") == 2
    assert "your own code" in capsys.readouterr().err


@pytest.mark.slow
def test_a_stored_folder_cannot_make_a_command_import(capsys):
    words = f"run --method sgd {SMALL} --set depth=0"
    assert main(words) == 0
    (folder,) = Path("runs").iterdir()
    Path("trap.py").write_text("raise SystemExit('imported')")
    sys.path.append(str(Path.cwd()))
    for file in folder.rglob("*.json"):
        file.write_text(file.read_text().replace('"model": "mlp"', '"model": "trap:network"'))
    assert main(words) == 2 and "another model" in capsys.readouterr().err
    assert main(f"report {folder}") == 0
    for consent in ("", "--plugin code/mine.py", "--set model=mine:network"):
        assert main(f"run --repeat {folder} {consent}") == 2
        assert "add --set model=trap:network" in capsys.readouterr().err


@pytest.mark.parametrize(
    "how", ["--plugin code/mine.py", "--plugin mine", "--config code/run.toml"]
)
def test_list_shows_a_plugin(how, monkeypatch, capsys):
    Path("code/run.toml").write_text('plugin = "mine.py"')
    monkeypatch.chdir("code" if how.endswith("mine") else ".")
    assert main(f"list {how}") == 0
    assert "holds the weights" in capsys.readouterr().out
    assert main(f"list hold {how}") == 0
    assert "pull=1.0 spare=0.5" in capsys.readouterr().out


def test_installed_entry_points_load_and_a_broken_one_stops_nothing(capsys):
    Path("code/mine-1.dist-info").mkdir()
    Path("code/mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("code/mine-1.dist-info/entry_points.txt").write_text(
        "[cljax.plugins]\na = gone\nb = mine\n"
    )
    sys.path.append(str(Path("code").resolve()))
    assert main("list") == 0
    out, err = capsys.readouterr()
    assert "holds the weights" in out and "Cannot import the installed plug-in 'a'" in err
    as_a_new_process()
    with pytest.warns(UserWarning, match="gone"):
        assert recipes.configure("hold+er")["hold.pull"] == 1


@pytest.mark.slow
def test_a_combination_equals_the_learner_with_both_mechanisms():
    words = "--set er.buffer_size=9 --set ewc.strength=3 --set replay_size=4 --set er.strength=2"
    assert (
        main(f"run --method ewc+er {SMALL} --set depth=0 --set optimizer=sgd {words} --out o") == 0
    )
    results = read("o/results.json")
    both = methods.ewc(3), methods.er(9, 2, replay_size=4)
    rate = recipes.configure("ewc")["learning_rate"]
    method = methods.learner(models.mlp(10, ()), optax.sgd(rate), *both)
    stream = recipes.make_stream(results["config"])
    expected = training.run(method, stream, batch_size=32, progress=False)
    close(np.array(results["info"]["loss"]), expected.info["loss"], 1e-6)
    assert recipes.configure(**results["config"]) == results["config"]


@pytest.fixture
def configs(monkeypatch):
    """Those that a command would train, by method."""

    def of(words):
        found = {}
        monkeypatch.setattr(
            comparison, "check_before_reading", lambda c: found.update({c["method"]: c})
        )
        monkeypatch.setattr(comparison.Jobs, "of", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            main(words)
        return found

    return of


def test_a_setting_goes_to_the_part_that_is_named_or_to_all_that_have_it(configs):
    found = configs("run --method er,ewc+er,derpp --set er.buffer_size=5 --set buffer_size=7")
    sizes = (
        found["er"]["buffer_size"],
        found["ewc+er"]["er.buffer_size"],
        found["derpp"]["buffer_size"],
    )
    assert sizes == (5, 5, 7)
    found = configs("run --method function-memory+retrain --set function-memory.replay-size=3")
    (config,) = found.values()
    assert (config["function-memory.replay_size"], config["retrain.replay_size"]) == (3, 128)
    recipes.make_method(config, 10)  # their mechanisms have one name
    assert configs("run --method er+pnn")["er+pnn"]["scenario"] == "task"


TOML = """method = ["ewc+er", "si"]
scenario = "task"
seeds = [3, 4]
steps = 7
data = "café.npz"
per-class = "none"
ewc.strength = 2

[er]
buffer_size = 50
"""


@pytest.mark.parametrize(
    "encode", [str.encode, lambda t: t.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_config_file_is_the_same_as_flags_which_win_over_it(encode, configs):
    Path("code/run.toml").write_bytes(encode(TOML))
    same = "--method ewc+er,si --scenario task --set seeds=3,4 --data code/café.npz"
    same += " --set ewc.strength=2"
    expected = configs(f"run {same} --set steps=7 --set er.buffer_size=50")
    assert configs("run --config code/run.toml") == expected
    flags = "--epochs 2 --set buffer_size=9"
    assert configs(f"run --config code/run.toml {flags}") == configs(f"run {same} {flags}")
    found = configs("run --config code/run.toml --method er+ewc --scenario class --seeds 1")
    assert (list(found), found["er+ewc"]["scenario"], found["er+ewc"]["seeds"]) == (
        ["er+ewc"],
        "class",
        [0],
    )


def test_a_grid_wins_over_a_config_file():
    Path("run.toml").write_text(
        'method = "sgd"\nlearning_rate = 9.0\ndepth = 0\nepochs = 1\ntasks = 2'
    )
    assert main("sweep --config run.toml --grid learning_rate=0.01 --out out") == 0
    sweep = read("out/sweep.json")
    assert sweep["config"]["depth"] == 0 and sweep["trials"][0]["settings"] == {
        "learning_rate": 0.01
    }


@pytest.mark.parametrize(
    ("words", "file", "message"),
    [
        ("--plugin absent.py", "", "is not a Python file"),
        ("--plugin absent", "", "No module named 'absent'"),
        ("--plugin x.py", "\n1 / 0", "x.py, line 2: division by zero"),
        ("--plugin x.py", "def", "SyntaxError"),
        ("--plugin x.py", PLUGIN.replace("spare", "depth"), "'depth' of hold shadows the general"),
        ("--plugin x.py", PLUGIN.replace("hold))", "hold, defaults={'widht': 1}))"), "'widht'"),
        ("--plugin x.py", PLUGIN.replace('"hold", "holds', '"er", "holds'), "registered already"),
        ("--plugin json.py", "", "Rename it"),
        ("--set model=x:f", "f = 3", "must be a function"),
        ("--set model=x:f", "def f(): ...", "the number of classes alone"),
        ("--set model=x:f", "def f(n): return n", "Expected a linen, NNX or Equinox module"),
        ("--set model=x:g", "", "no attribute 'g'"),
        ("--method sgd --set model=x:network --set width=3", PLUGIN, "width has no effect"),
        ("--method sgd --set backbone=shared", "", "with_frozen"),
        ("--method ewc+er --set strength=1", "", "Say ewc.strength or er.strength"),
        ("--method ewc+er --set si.strength=1", "", "no part of ewc+er"),
        ("--method ewc+er --set er.width=1", "", "whole learner's"),
        ("--method ewc+er --set er.bufer_size=1", "", "Did you mean 'er.buffer_size'"),
        ("--method er --set er.strength=1 --set strength=2", "", "given twice"),
        ("--method er+er", "", "twice"),
        ("--method ewc+eer", "", "Did you mean 'er'"),
        ("--method ewc+slda", "", "ewc has nothing to train"),
        ("--method efc+cclis", "", "decide the objective"),
        ("--method pnn+pah", "", "hides the parameters of pnn"),
        ("--config absent.toml", "", "No such file"),
        ("--config x.toml", "method = er", "line 1"),
        ("--config x.toml", "widht = 3", "Did you mean 'width'"),
        ("--config x.toml", "method = 3", "must be text"),
        ("--config x.toml", "width = 2026-01-01", "width must be text, a number"),
        ("--config x.toml", "per_class = 1\nper-class = 2", "twice"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_one_line(words, file, message, capsys):
    for name in ("x.py", "x.toml", "json.py"):
        Path(name).write_text(file)
    status = main(f"run {words}")
    sys.modules.pop("x", None)
    out, err = capsys.readouterr()
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err
    assert not Path("runs").exists()
