"""The command with little more than its defaults, and with sizes that cannot be meant."""

import io
import sys
from pathlib import Path

import pytest

from cljax import cli
from cljax.cli import _config_file

pytestmark = pytest.mark.usefixtures("scratch")


@pytest.mark.slow
def test_a_default_method_that_cannot_run_gives_way(capsys):
    assert cli.main(["run", "--benchmark", "blurry-digits", "--no-checkpoint", "--out", "o"]) == 0
    assert "efc is left out" in capsys.readouterr().err
    assert {file.parent.name for file in Path("o").glob("*/results.json")} == {"er", "sgd", "slda"}


@pytest.mark.parametrize("weights", ["./net", "net"])
def test_a_config_files_weights_lie_beside_it(weights, tmp_path):
    Path("project/net").mkdir(parents=True)
    (file := Path("project/run.toml")).write_text(f'weights = "{weights}"')
    assert _config_file.read(file).settings["weights"] == str(tmp_path / "project/net")
    file.write_text('weights = "facebook/dinov2-small"')
    assert _config_file.read(file).settings["weights"] == "facebook/dinov2-small"


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_it_prints_into_a_pipe_of_any_encoding(encoding, monkeypatch):
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), encoding))
    assert cli.main(["list", "ewc"]) == 0
    pipe.flush()
    assert "Sigma" in pipe.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--method sgd --set accumulate=1000000", "more microbatches than a batch has examples"),
        ("--benchmark text --data a.txt --set context=100000000", "a shorter one"),
        ("--benchmark text --data a.txt --set context=100000000 --set model=os:abort", "shorter"),
    ],
)
def test_an_absurd_size_is_refused_before_anything_is_written(words, cause, capsys):
    Path("a.txt").write_text("\n".join(map(str, range(99))))
    assert cli.main(["run", *words.split()]) == 2 and cause in capsys.readouterr().err
    assert [file.name for file in Path().rglob("*") if file.is_file()] == ["a.txt"]
