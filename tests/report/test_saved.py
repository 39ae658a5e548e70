"""A result from Python, in the command's report."""

import json
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from helpers import KEY, blobs

from cljax import InputError, cli, data, methods, models, recipes, report, training

METHOD = methods.learner(models.mlp(10, ()), optax.sgd(0.1))


@pytest.mark.slow
def test_it_joins_the_table_of_runs_on_the_same_examples_and_no_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = "run --method sgd --tasks 2 --epochs 1 --set depth=0 --out runs/sgd --no-checkpoint"
    assert cli.main(words.split()) == 0
    stream = recipes.make_stream(json.loads(Path("runs/sgd/results.json").read_text())["config"])
    result = training.run(METHOD, stream, 2, progress=False)
    report.save(result, stream, "runs/mine", config={"benchmark": "split-digits"})
    other = data.split(blobs(10), 2)
    single = jax.jit(lambda: training.train(METHOD, other, KEY))()
    report.save(single, other, "runs/other", name="far", config={"benchmark": "split-digits"})

    assert cli.main(["report", "runs"]) == 0
    tables = Path("report/report.md").read_text().split("\n#")
    (table,) = (table for table in tables if "| mine |" in table)
    assert "| sgd |" in table and "| far |" not in table and any("| far |" in t for t in tables)
    assert f"| {100 * np.mean(result.accuracy[:, -1]):.1f} ± " in table
    assert "none is recorded for mine" in table
    assert cli.main(["run", "--repeat", "runs/mine"]) == 2

    report.save(result, stream, "runs/twin", name="sgd")
    assert cli.main(["report", "runs/sgd", "runs/twin"]) == 0
    table = Path("report/report.md").read_text()
    assert "| sgd (runs/sgd) |" in table and "| sgd (runs/twin) |" in table

    for arguments, message in [
        ((result, stream, "runs/mine"), "overwrite=True"),
        ((result, data.split(blobs(10), 5), "new"), "not that of"),
        ((stream, result, "new"), "takes a training.Result"),
    ]:
        with pytest.raises(InputError, match=message):
            report.save(*arguments)
    assert not Path("new").exists()
