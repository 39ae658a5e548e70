"""What format 1 left on disk opens whole. Nothing in `tests/stored` may be rewritten."""

import json
import shutil
from pathlib import Path

import jax
from helpers import close

from cljax import cli, recipes, training

STORED = Path(__file__).parents[1] / "stored" / "run"


def test_a_stored_run_is_restored_reported_and_recognised(tmp_path, capsys):
    folder = shutil.copytree(STORED, tmp_path / "run")
    before = (folder / "results.json").read_bytes()
    results = json.loads(before)
    config = recipes.configure(**results["config"])
    stream = recipes.make_stream(config)
    method = recipes.make_method(config, stream.num_classes)
    state = training.Checkpoints(folder / "checkpoint").restore(method, stream.spec)
    accuracy = training.evaluate(method, jax.tree.map(lambda x: x[0], state), stream)
    close(accuracy.tolist(), results["accuracy"][0][-1], 1e-6)
    assert state.mechanisms["derpp"].offered == sum(stream.train.sizes)

    assert cli.main(["report", str(folder), "--out", str(tmp_path)]) == 0
    assert cli.main(["run", "--repeat", str(folder), "--out", str(folder)]) == 0
    assert "derpp had finished" in capsys.readouterr().err
    assert (folder / "results.json").read_bytes() == before
