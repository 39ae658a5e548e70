"""The experiments' search and command, and that the stored results are those of the scripts."""

import importlib
import inspect
import itertools
import shutil
import sys
from functools import partial
from unittest import mock

import pytest
from manual import PAGES

from cljax import cli, data, methods, recipes
from cljax.recipes._stream import Streams
from experiments.common import command, paper
from experiments.common.records import ROOT, Output, Records
from experiments.common.search import around, grid, search
from experiments.defaults import check, tune
from experiments.defaults.grids import neighbours, walk, whole_grid
from experiments.defaults.targets import TARGETS
from experiments.efc import controls, no_examples, tuning
from experiments.keep_learning import electricity, updates
from experiments.language import __main__ as language
from experiments.language.study import SEARCHED, sizes
from experiments.online import baselines, cifar, plasticity
from experiments.pretrained import table as pretrained_table
from experiments.speed import agreement

FOLDERS = sorted(file.parent.name for file in ROOT.glob("experiments/*/__main__.py"))
PAPERS = ["cyclic_forgetting", "efc", "function_space", "pah", "stability_gap"]


@pytest.fixture
def no_training(monkeypatch):
    """Whatever is not stored would have to read data first."""
    for module, name in ((data, "load"), (recipes, "make_stream"), (cli, "main")):
        monkeypatch.setattr(module, name, mock.Mock(side_effect=AssertionError("not stored")))


def peak_at(best, asked):
    def measure(point):
        asked.append(point)
        return -sum(abs(point[name] / x - x / point[name]) for name, x in best.items())

    return measure


def test_a_grid_goes_past_the_edge_that_wins_but_not_past_a_bound(tmp_path):
    records, values, asked = Records(tmp_path / "r.json"), {"a": [1, 10], "b": [1, 2, 4]}, []
    measure = peak_at({"a": 1000, "b": 2}, asked)
    assert search(records, "plain", measure, grid(values)) == {"a": 10, "b": 2} and len(asked) == 6
    assert search(records, "free", measure, whole_grid(values, 9)) == {"a": 1000, "b": 2}
    assert search(records, "short", measure, whole_grid(values, 1)) == {"a": 100, "b": 2}
    assert search(records, "bound", measure, whole_grid(values, 9, {"a": 500})) == {
        "a": 100,
        "b": 2,
    }


def test_a_search_keeps_its_budget_passes_over_failures_and_resumes(tmp_path):
    file, asked = tmp_path / "r.json", []
    peak = peak_at({"a": 20}, asked)

    def measure(point):
        return peak(point) if point["a"] != 1 else float("nan")

    search(Records(file), "s", measure, around({"a": 1.0}, 3))
    assert len(asked) == 2
    best = search(Records(file), "s", measure, around({"a": 1.0}, 12))
    assert len(asked) == len({point["a"] for point in asked}) == 11 and 10 < best["a"] < 40


def test_a_tie_goes_to_the_earlier_point_after_a_restart_too(tmp_path):
    for _ in range(2):
        records = Records(tmp_path / "r.json")
        assert search(records, "s", lambda point: 0.5, grid({"a": [2, 10]})) == {"a": 2}


def test_a_walk_ends_at_a_point_that_beats_its_neighbours(tmp_path):
    records, values, asked = Records(tmp_path / "r.json"), {"a": [1, 10, 100], "b": [1, 2, 4]}, []
    best = {"a": 10_000, "b": 2}
    assert search(records, "s", peak_at(best, asked), walk(values)) == best
    assert asked[0] == {"a": 10, "b": 2} and len(asked) == 7
    assert all(point in asked for point in neighbours(best, values))


def test_a_walk_finds_a_second_peak_by_a_detour(tmp_path):
    records, values = Records(tmp_path / "r.json"), {"learning_rate": [1e-3, 1e-2, 0.1]}
    scores = {1e-2: 0.6, 1e-5: 0.7, 1e-6: 0.8}
    for detours, best in (([], 1e-2), ([tune.slow_rates(values, 4e-5)], 1e-6)):
        propose = walk(values, detours=detours)
        found = search(records, str(best), lambda p: scores.get(p["learning_rate"], 0), propose)
        assert found == {"learning_rate": best}


def test_a_tie_goes_to_the_point_whose_neighbours_are_good_and_a_clear_win_stands():
    scores, values = {0.1: 0.97, 1: 0.98, 10: 0.99, 100: 0.991, 1000: None}, {"a": [1, 10, 100]}
    points = [{"a": 100}, {"a": 10}]
    for means, best in (([0.991, 0.99], 10), ([0.995, 0.99], 100)):
        assert tune.steadiest(points, means, values, lambda p: scores[p["a"]]) == {"a": best}


def test_the_stored_searches_are_whole_and_give_the_packages_defaults(tmp_path, no_training):
    shutil.copytree(ROOT / "experiments/defaults/results", tmp_path, dirs_exist_ok=True)
    tune.main(Output(tmp_path))
    found, packaged = (Records(f / "tuned.json") for f in (tmp_path, ROOT / "cljax/recipes"))
    assert found == packaged
    for target in TARGETS:
        assert {*found[target.benchmark][target.scenario], *tune.UNTUNED} == set(
            target.supported(methods.registry())
        )


def test_efcs_experiments_change_only_settings_that_have_an_effect(tmp_path, no_training):
    for dynamics in tuning.DYNAMICS.values():
        tuning.Tuner(Records(tmp_path / "r.json"), {}, None).configure(**dynamics)
    for row in controls.ROWS:
        with pytest.raises(AssertionError, match="not stored"):  # so it was configured
            controls.main(Output(tmp_path), rows=[row])


@pytest.mark.parametrize("benchmark", no_examples.DATA)
@pytest.mark.parametrize("method", ["owm", "ncl"])
def test_the_preset_with_no_examples_is_the_searchs_choice(benchmark, method):
    records = no_examples.records_of(Output(ROOT / "experiments/efc/results"), benchmark)
    row, size = no_examples.ROWS[f"{method}/cumulative"], dict(records["size"])
    del size["budget"]
    chosen = records[row.name]["settings"] | {"preset": "no-examples"}
    searched = no_examples.Study(benchmark, size, None).configure(row, "test", range(5))
    assert recipes.configure(method, benchmark, preset="no-examples") == searched | chosen


def test_the_manual_has_the_test_of_todays_defaults(capsys, no_training):
    check.main(Output(ROOT / "experiments/defaults/results"))
    page = PAGES["docs/reproductions/defaults.md"]
    rows = capsys.readouterr().out.splitlines()[2:]
    assert len(rows) == len(tune.GRIDS) and not [row for row in rows if row not in page]
    assert check.falls_short([0.5], [0.6, 0.7]) and not check.falls_short([0.6], [0.6, 0.7])


def test_the_manual_has_the_stored_figures_of_the_pretrained_transformer(capsys, no_training):
    pretrained_table.main(Output(ROOT / "experiments/pretrained/results"))
    printed = capsys.readouterr().out
    page = PAGES["docs/reproductions/class-incremental.md"]
    assert "`ncm`" in printed and "`head`" in printed
    assert "`ranpac-adapted`" in printed and "`coda-prompt`" in printed
    assert not [row for row in printed.splitlines() if row not in page]


@pytest.mark.parametrize(
    ("part", "page"), [(baselines, "online"), (cifar, "online"), (plasticity, "plasticity")]
)
def test_the_manual_has_the_stored_figures_of_streams(part, page, tmp_path, capsys, no_training):
    shutil.copytree(ROOT / "experiments/online/results", tmp_path, dirs_exist_ok=True)
    part.main(Output(tmp_path, tmp_path))
    rows = [row for row in capsys.readouterr().out.splitlines() if row.startswith("| `")]
    text = PAGES[f"docs/reproductions/{page}.md"]
    assert len(rows) > 1 and not [row for row in rows if row not in text]


def test_the_manual_has_the_stored_figures_of_a_model_that_keeps_learning(capsys, no_training):
    out = Output(ROOT / "experiments/keep_learning/results")
    updates.main(out)
    electricity.main(out, peers="absent", table="absent")
    rows, page = capsys.readouterr().out.splitlines(), PAGES["docs/reproductions/keep-learning.md"]
    assert len(rows) > 15 and not [row for row in rows if row not in page]


@pytest.mark.slow
def test_the_manual_and_the_defaults_have_the_language_study(tmp_path, capsys, no_training):
    shutil.copytree(ROOT / "experiments/language/results", tmp_path, dirs_exist_ok=True)
    out = Output(tmp_path, tmp_path)
    for part in (language.small, language.gap, language.pretrained):
        part.main(out, corpus="absent")
    language.agreement.main(out, peers="absent", corpus="absent")
    pages = PAGES["docs/guides/language.md"] + PAGES["docs/reproductions/language.md"]
    rows = [row for row in capsys.readouterr().out.splitlines() if row.startswith("|")]
    assert len(rows) > 30 and not [row for row in rows if row not in pages]
    for row in ["plain", *SEARCHED.keys() - {"sgd"}]:
        method = row.replace("plain", "sgd")
        chosen = out.records(f"small-{row}")["settings"] | sizes(method, 200, 8)
        assert chosen.items() <= recipes.configure(method, "text").items()


@pytest.mark.slow
def test_joint_training_is_tuned_and_tested_on_all_tasks_at_once():
    streams, target = Streams(None), TARGETS[-2]
    plain, joint = (target.runner(name, streams, steps=1)({}) for name in ("sgd", "joint"))
    assert (plain.accuracy.shape, joint.accuracy.shape) == ((5, 5), (1, 5))


def call(folder, *words):
    entry = importlib.import_module(f"experiments.{folder}.__main__")
    with mock.patch.object(sys, "argv", ["", *map(str, words)]):
        command.main(entry.__file__, entry.__doc__, entry.PARTS, getattr(entry, "PAPER", None))


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_part_takes_the_shared_flags(folder, capsys):
    for part in importlib.import_module(f"experiments.{folder}.__main__").PARTS:
        with pytest.raises(SystemExit, match="0"):
            call(folder, part, "--help")
        assert "--out" in capsys.readouterr().out


@pytest.mark.parametrize("folder", PAPERS)
def test_a_paper_has_three_sizes_whose_flags_fit_its_parts(folder):
    sizes = importlib.import_module(f"experiments.{folder}.whole").PAPER.sizes
    assert sizes.keys() == paper.SIZES.keys()
    for part in itertools.chain(*sizes.values()):
        inspect.signature(part).bind("out")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "published"),
    [
        ("efc", "51.4 ± 4.8"),
        ("pah", "74.46 ± 0.08"),
        ("stability_gap", "94.61 ± 0.72"),
        ("function_space", "much outperforms"),
    ],
)
def test_the_documented_size_is_stored_whole(folder, published, tmp_path, capsys, no_training):
    shutil.copytree(ROOT / "experiments" / folder / "results", tmp_path, dirs_exist_ok=True)
    call(folder, "--out", tmp_path)
    ending = capsys.readouterr().out.partition("beside the paper's")[2]
    assert published in ending and f"Figure: {tmp_path}" in ending


def test_a_paper_runs_its_parts_in_a_folder_of_their_size_and_resumes(
    tmp_path, monkeypatch, capsys
):
    computed, stops = [], [KeyboardInterrupt]

    def part(out, *, data_dir=None, seeds=1):
        for seed in range(seeds):
            out.records("r").cell(str(seed), lambda seed=seed: computed.append((data_dir, seed)))
            if stops:
                raise stops.pop()

    whole = paper.Paper({"quick": [partial(part, seeds=2)]}, lambda out: print(*out.records("r")))
    run = partial(command.main, "toy/__main__.py", "", {"part": part}, whole)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", "--size", "quick", "--data-dir", "here"])
    with pytest.raises(KeyboardInterrupt):
        run()
    run()
    assert computed == [("here", 0), ("here", 1)] and "\n0 1\n" in capsys.readouterr().out
    assert (tmp_path / "runs/toy-quick/r.json").exists()
    monkeypatch.setattr(sys, "argv", ["", "--out", "elsewhere", "part"])
    with pytest.raises(SystemExit, match="2"):  # or it would write into the stored results
        run()


@pytest.mark.parametrize("part", ["controls", "table"])
def test_results_of_another_size_are_not_mixed_with_the_stored_ones(part, tmp_path, no_training):
    shutil.copytree(ROOT / "experiments/efc/results", tmp_path, dirs_exist_ok=True)
    with pytest.raises(SystemExit, match="Choose another --out"):
        call("efc", part, "--seeds", 2, "--out", tmp_path)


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
