"""The experiments' search and command, and that the stored results are those of the scripts."""

import importlib
import json
import shutil
import sys

import pytest

from cljax import recipes
from experiments.common import command
from experiments.common.records import ROOT, Output, Records
from experiments.common.search import climb, grid, search
from experiments.defaults import tune
from experiments.speed import agreement

FOLDERS = sorted(file.parent.name for file in ROOT.glob("experiments/*/__main__.py"))


def peak_at(best, asked):
    def measure(point):
        asked.append(point)
        return -sum(abs(point[name] / x - x / point[name]) for name, x in best.items())

    return measure


def test_a_grid_goes_past_the_edge_that_wins_but_not_past_a_bound(tmp_path):
    records, values, asked = Records(tmp_path / "r.json"), {"a": [1, 10], "b": [1, 2, 4]}, []
    measure = peak_at({"a": 1000, "b": 2}, asked)
    assert search(records, "plain", measure, grid(values)) == {"a": 10, "b": 2} and len(asked) == 6
    assert search(records, "free", measure, grid(values, 9)) == {"a": 1000, "b": 2}
    assert search(records, "short", measure, grid(values, 1)) == {"a": 100, "b": 2}
    assert search(records, "bound", measure, grid(values, 9, {"a": 500})) == {"a": 100, "b": 2}


def test_a_climb_keeps_its_budget_passes_over_failures_and_resumes(tmp_path):
    file, asked = tmp_path / "r.json", []
    peak = peak_at({"a": 100}, asked)

    def measure(point):
        return peak(point) if point["a"] != 1 else float("nan")

    assert search(Records(file), "s", measure, climb({"a": 1.0}, 3)) == {"a": 10}
    assert search(Records(file), "s", measure, climb({"a": 1.0}, 7)) == {"a": 100}
    assert [point["a"] for point in asked] == [3.2, 10, 32, 100, 320, 1000]


@pytest.mark.parametrize(("benchmark", "scenario"), tune.TARGETS)
def test_the_defaults_are_the_best_points_on_validation_data(benchmark, scenario):
    best = {}
    stored = Records(ROOT / f"experiments/defaults/results/{benchmark}-{scenario}.json")
    for name in stored.keys() - {"seeds"}:
        for point, score in stored[name].items():
            if (score or 0) > best.get(method := name.split(",")[0], (0,))[0]:
                best[method] = score, json.loads(point)
    assert "efc" in best
    for method, (_, settings) in best.items():
        assert settings.items() <= recipes.configure(method, benchmark, scenario).items()


def test_the_stored_searches_are_whole_and_give_the_packages_defaults(tmp_path):
    shutil.copytree(ROOT / "experiments/defaults/results", tmp_path, dirs_exist_ok=True)
    tune.main(Output(tmp_path), benchmark="split-digits", data_dir="never read")
    found, packaged = (Records(f / "tuned.json") for f in (tmp_path, ROOT / "cljax/recipes"))
    assert found == {"split-digits": packaged["split-digits"]}


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_part_takes_the_shared_flags(folder, monkeypatch, capsys):
    entry = importlib.import_module(f"experiments.{folder}.__main__")
    for part in entry.PARTS:
        monkeypatch.setattr(sys, "argv", ["", part, "--help"])
        with pytest.raises(SystemExit, match="0"):
            command.main(entry.__file__, entry.__doc__, entry.PARTS)
        assert "--out" in capsys.readouterr().out


def test_results_of_another_size_are_not_mixed_with_the_stored_ones(tmp_path, monkeypatch):
    entry = importlib.import_module("experiments.efc.__main__")
    shutil.copy(ROOT / "experiments/efc/results/controls.json", tmp_path)
    monkeypatch.setattr(sys, "argv", ["", "controls", "--width", "3", "--out", str(tmp_path)])
    with pytest.raises(SystemExit, match="Choose another --out"):
        command.main(entry.__file__, entry.__doc__, entry.PARTS)


@pytest.mark.slow
def test_the_check_of_an_accelerator_passes_its_path_and_fails_any_other_result(tmp_path):
    records = Records(tmp_path / "r.json")
    for side, memory in (("cpu", None), ("accelerator", 2**30)):
        records.save(side, agreement.outcome("sgd", memory))
    expected, found = records["cpu"], records["accelerator"]
    assert agreement.verdict(expected, found)[0]
    for wrong in (found["loss"][0][0] + 0.01, None):  # NaN is stored as None
        found["loss"][0][0] = wrong
        assert agreement.verdict(expected, found)[1].startswith("DIFFERS")
    assert agreement.verdict(expected, {"error": "no"}) == (False, "FAILS on the accelerator: no")
    assert agreement.verdict(None, found) == (False, "not reached")
