import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from cljax import cli, models, recipes
from cljax.recipes._benchmarks import labelled
from cljax.recipes._presets import PRESETS
from cljax.report._table import summary


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


@pytest.mark.slow
def test_a_bare_run_compares_methods_offline(tmp_path, capsys):
    assert cli.main(["run"]) == 0
    (folder,) = (tmp_path / "runs").iterdir()
    out, err = capsys.readouterr()
    final = {}
    for name in ("efc", "sgd", "slda"):
        final[name] = np.mean(read(folder / name / "results.json")["metrics"]["average_accuracy"])
        assert f"{100 * final[name]:.1f}" in next(x for x in out.splitlines() if x.startswith(name))
        assert f"{name}: 100%" in err
    assert final["sgd"] < 0.3 and final["efc"] > 0.4 and final["slda"] > 0.8
    assert np.asarray(Image.open(folder / "accuracy.png")).std() > 10


@pytest.mark.slow
def test_the_results_file_and_that_another_run_never_replaces_it(tmp_path, capsys):
    flags = ["run", "--method", "slda", "--seeds", "2", "--out", "out", "--tasks", "3"]
    assert cli.main([*flags, "--set", "schedule=0,1,0,2", "--set", "shrinkage=.5"]) == 0
    results = read(tmp_path / "out/results.json")
    assert (results["format"], results["finished"], results["config"]["shrinkage"]) == (
        1,
        True,
        0.5,
    )
    accuracy = np.array(results["accuracy"])
    assert accuracy.shape == (2, 4, 3)
    assert results["metrics"]["average_accuracy"] == pytest.approx(accuracy[:, -1].mean(1))
    assert results["cost"]["model_bytes"] == 0 and results["cost"]["memory_bytes"] > 4 * 64 * 64
    assert results["cost"]["flops_per_step"] > 2 * 32 * 64 * 64  # the batch's scatter
    assert " ± " in capsys.readouterr().out

    assert cli.main(flags) == 2
    assert "holds a run with another schedule, shrinkage" in capsys.readouterr().err
    assert cli.main(["run", "--out", "out"]) == 2
    assert read(tmp_path / "out/results.json") == results


@pytest.mark.slow
def test_pah_with_no_further_flags_holds_the_digits(tmp_path):
    assert cli.main(["run", "--method", "pah", "--out", "out"]) == 0
    results = read(tmp_path / "out/results.json")
    assert results["config"]["scenario"] == "task"
    assert results["metrics"]["average_accuracy"][0] > 0.95


@pytest.mark.slow
def test_divergence_is_named_and_finished_tasks_are_saved(tmp_path, capsys):
    settings = ["--set", "optimizer=sgd", "--set", "learning_rate=0.1", "--set", "strength=1e30"]
    assert cli.main(["run", "--method", "ewc", "--epochs", "1", "--out", "out", *settings]) == 1
    assert "ewc diverged. With seed 0, the loss at step" in capsys.readouterr().err
    results = read(tmp_path / "out/results.json")
    assert not results["finished"] and "of task 1" in results["error"]
    assert results["accuracy"][0][0][0] > 0.9 and results["accuracy"][0][1] == [None] * 5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method efx", "Did you mean 'efc'"),
        ("--method DER++", "Did you mean 'der"),
        ("--benchmark splitmnist", "Did you mean 'split-mnist'"),
        ("--benchmark split-minst", "Did you mean 'mnist'"),
        ("--scenario class-il", "Did you mean 'class'"),
        ("--preset EFC", "Did you mean 'efc'"),
        ("--methd efc", "Did you mean '--method'"),
        ("--set betta=1", "Did you mean 'beta'"),
        ("--set lr=1", "Did you mean 'learning_rate'"),
        ("--set gain=expp", "Did you mean 'exp'"),
        ("--set beta", "NAME=VALUE"),
        ("--set beta=high", "beta must be a number"),
        ("--set beta=-1", "beta must be a number"),
        ("--set learning_rate=0,1", "learning_rate must be a number"),
        ("--set learning_rate=nan", "learning_rate must be a number"),
        ("--set width=1.5", "width must be a whole number"),
        ("--set momentum=0.9", "optimizer=sgd"),
        ("--set angles=0,90", "does not apply to split-digits"),
        ("--set schedule=0,7", "list of tasks among"),
        ("--set schedule=jiont", "Did you mean 'joint'"),
        ("--method joint,er --set schedule=0,1", "schedule of its own"),
        ("--set class_order=3", "class_order"),
        ("--set steps=5 --epochs 2", "not both"),
        ("--method sgd --set beta=1", "belongs to derpp, gcr, hnet, efc"),
        ("--method pah --scenario class", "needs the scenario task"),
        ("--method pah --set prototype_init=crop", "no crop of side 10"),
        ("--method pah --set trajectory=4", "network of its own"),
        ("--method sgd --set filters=20", "no effect with model=mlp"),
        ("--method sgd --set weights=here", "pretrained, or features=true"),
        ("--method sgd --set model=resnet18 --set statistics=batch", "give the task away"),
        ("--method sgd --set model=pretrained --set weights=./absent", "no weights at absent"),
        ("--method sgd --set model=convnet --set features=true", "needs images"),
        ("--benchmark rotated-digits --set features=true", "for split and blurry"),
        ("--method pnn --set backbone_scale=0.1", "pnn has no backbone"),
        ("--set augment=crop", "Did you mean 'crop-flip'"),
        ("--set normalize=0.5", "normalize must be"),
        ("--method sgd --set model=identity", "nothing to train"),
        ("--method slda,sgd --set model=convnet --set image_size=2", "too small"),
        ("--preset efc --scenario domain", "covers split-mnist"),
        ("--tasks 11", "10 classes cannot be split into 11"),
        ("--seeds 0", "seeds"),
        ("--data absent.npz", "There is no"),
        ("--data a.npz --benchmark split-mnist", "needs the benchmark split-custom"),
        ("--benchmark split-custom", "give --data"),
        ("--checkpoint-every -1", "--checkpoint-every must be"),
        ("--epochs x", "invalid int"),
        ("--benchmark split-mnist --data-dir data", "train-labels-idx1-ubyte.gz is missing"),
        ("--out data/mnist/train-images-idx3-ubyte", "Cannot write"),
    ],
)
def test_a_refusal_is_one_line_before_any_training(flags, message, tmp_path, capsys, request):
    if "minst" in flags:  # a name that only TFDS could know
        request.getfixturevalue("offline_tfds")
    (tmp_path / "data/mnist").mkdir(parents=True)
    (tmp_path / "data/mnist/train-images-idx3-ubyte").touch()
    with pytest.raises(SystemExit) as stop:
        sys.exit(cli.main(["run", *flags.split()]))
    out, err = capsys.readouterr()
    assert (stop.value.code, out, err.count("\n")) == (2, "", 1)
    assert message in err and not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_a_preset_prints_the_papers_figure_and_any_departure(reference_data, capsys):
    flags = ["--preset", "efc", "--method", "derpp", "--data-dir", str(reference_data)]
    assert cli.main(["run", *flags, "--epochs", "1", "--seeds", "1"]) == 0
    out = capsys.readouterr().out
    assert "71.1 ± 2.2" in out and "derpp departs from the paper in epochs." in out


def test_every_published_cell_can_be_built_and_is_printed(monkeypatch, tiny_vit):
    monkeypatch.setattr(models, "pretrained_resnet18", lambda n, *_, **__: models.identity(n))
    monkeypatch.setattr(labelled, "is_transformer", lambda weights: "vit" in weights)
    for name, preset in PRESETS.items():
        for (benchmark, scenario), cells in preset.cells.items():
            for method, cell in cells.items():
                config = recipes.configure(method, benchmark, scenario, preset=name)
                stand_in = {"weights": tiny_vit} if "vit" in config["weights"] else {}
                recipes.make_method(config | stand_in, 10)
                assert cell.settings.items() <= config.items()
                names = "average_accuracy", "forgetting", "backward_transfer", "forward_transfer"
                run = {"config": config, "metrics": dict.fromkeys(names, [0.1, 0.3]), "info": {}}
                table = summary([run | {"cost": None, "warnings": []}])
                figure = f"{cell.mean} ± {cell.std}".replace("± None", "").replace("None ", "")
                assert f"20.0 ± 14.1 {figure}" in " ".join(table.split()) and "departs" not in table


def test_importing_starts_nothing():
    code = """
import sys, cljax, cljax.cli
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
for name in set(cljax.__all__) - {"estimators"}:
    getattr(cljax, name)
assert not {"tensorflow_datasets", "matplotlib", "sklearn"} & set(sys.modules)
cljax.estimators
assert all(jax.config.values[name] == value for name, value in before.items())
jax.config.update("jax_num_cpu_devices", 3)  # refused once a back end has started
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run --set width=100000000", "GiB of memory"),
        ("run --seeds 900000 --set width=5000", "states of 900000 seeds"),
        ("run --set batch_size=2000000000 --set image_size=32", "A batch would take"),
        ("run --epochs 1000000000000", "at most 2,147,483,647 steps"),
        ("run --set depth=1000000", "depth must be at most"),
        ("run --benchmark permuted-digits --tasks 1000000000", "Choose fewer"),
        ("run --set image_size=100000", "Lower image_size"),
        ("sweep --grid width=10,100000000", "GiB of memory"),
    ],
)
def test_an_impossible_size_is_refused_from_its_shapes(words, cause, tmp_path, capsys):
    assert cli.main([*words.split(), "--method", "sgd"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not list(tmp_path.iterdir())
