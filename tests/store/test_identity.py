"""A finished run stands for a command only while all that it depends on is the same."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from sample_weights import write_dinov2

from cljax import cli, methods
from cljax._store.run_folder import RunFolder

QUICK = ["--tasks", "2", "--set", "per_class=4", "--set", "steps=1", "--no-checkpoint"]
METRIC = "import jax.numpy as jnp\n\ndef top(logits, batch):\n    return jnp.tanh(logits.max(1))\n"


pytestmark = pytest.mark.usefixtures("scratch", "own_code")


def is_stale_after(change, words, cause, capsys, consent=()):
    assert cli.main(words) == 0
    (folder,) = Path("runs").iterdir()
    before = (folder / "results.json").read_bytes()
    change()
    capsys.readouterr()
    for refused in ([*words, "--out", str(folder)], ["run", "--repeat", str(folder), *consent]):
        assert cli.main(refused) == 2 and cause in capsys.readouterr().err
    assert cli.main(words) == 0 and "had finished" not in capsys.readouterr().err
    assert len(list(Path("runs").iterdir())) == 2
    return (folder / "results.json").read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("use", ["features=true", "model=pretrained"])
def test_new_content_in_a_folder_of_weights_is_another_run(use, capsys):
    def change():
        tensors = safetensors.numpy.load_file(file := Path("net/model.safetensors"))
        safetensors.numpy.save_file({name: 2 * x for name, x in tensors.items()}, file)

    Path("net").mkdir()
    write_dinov2(Path("net"), blocks=1)
    words = ["run", "--method", "sgd", *QUICK, "--set", "weights=net", "--set", use]
    words += ["--set", "learning_rate=0.01", "--set", "image_size=8"]
    assert is_stale_after(change, words, "another content of the weights", capsys)


@pytest.mark.slow
def test_an_edited_metric_is_another_run(capsys):
    def change():
        Path("measures.py").write_text(METRIC.replace("max", "mean"))
        del sys.modules["measures"]

    Path("measures.py").write_text(METRIC)
    named = ["--set", "eval_metrics=measures:top"]
    words = ["run", "--method", "sgd", *QUICK, "--set", "depth=0", "--set", "eval_every=1", *named]
    assert is_stale_after(change, words, "your own code", capsys, named)


def test_names_that_a_file_system_would_merge_get_folders_of_their_own(tmp_path):
    names = ["A/b", "A_b", "a_B", "er"]
    files = [str(run.results_file).lower() for run in RunFolder(tmp_path, names).runs]
    assert len(set(files)) == 4 and files[-1].endswith("/er/results.json")


@pytest.mark.slow
def test_two_such_methods_give_two_runs():
    for name, rate in {"A/b": 0.0, "A_b": 0.5}.items():
        methods.register(methods.Entry(name, "", defaults={"learning_rate": rate}))
    assert cli.main(["run", "--method", "A/b,A_b", *QUICK, "--set", "depth=0", "--out", "o"]) == 0
    runs = [json.loads(file.read_text()) for file in Path("o").glob("*/results.json")]
    assert {run["config"]["method"] for run in runs} == {"A/b", "A_b"}
    assert not np.array_equal(*(run["accuracy"] for run in runs))
