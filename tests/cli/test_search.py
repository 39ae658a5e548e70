"""`cljax sweep --search`, alone and as one of several workers."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from cljax import cli
from cljax._store.shared_study import SharedStudy

pytestmark = pytest.mark.usefixtures("scratch")

SWEEP = "sweep --epochs 1 --set depth=0 --set optimizer=sgd --out out"
SEARCH = f"{SWEEP} --search learning_rate=1e-3:0.1"


def trials():
    return json.loads(Path("out/sweep.json").read_text(), parse_constant=pytest.fail)["trials"]


def rates():
    return [trial["settings"]["learning_rate"] for trial in trials()]


def test_a_search_says_its_edge_and_goes_on_with_more_trials_and_a_wider_range(capsys):
    assert cli.main(f"{SEARCH} --trials 10".split()) == 0
    before, said = trials(), capsys.readouterr().out
    assert len(before) == 10 and f"--set learning_rate={rates()[0]}" in said
    assert "at the upper edge of its range, 0.001 to 0.1" in said
    assert cli.main(f"{SWEEP} --search learning_rate=1e-3:30 --trials 16".split()) == 0
    assert len(trials()) == 16 and all(trial in trials() for trial in before)
    assert max(rates()) > 0.1 and "pruned after" in capsys.readouterr().out
    assert cli.main(f"{SWEEP} --grid learning_rate=1,2".split()) == 2
    assert "another kind of search" in capsys.readouterr().err


def test_a_grids_edge_is_said_too(capsys):
    assert cli.main(f"{SWEEP} --grid learning_rate=1e-4,1e-3,1e-2".split()) == 0
    assert "learning_rate, 0.01, is at the upper edge" in capsys.readouterr().out


@pytest.mark.slow
def test_the_trials_of_a_worker_that_died_are_made_up_for(monkeypatch):
    finish = SharedStudy.finish

    def dying(study, proposal, trial):
        if study.finished == 3:
            raise SystemExit
        finish(study, proposal, trial)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(SharedStudy, "finish", dying)
        cli.main(f"{SEARCH} --trials 6".split())
    assert len(trials()) == 3
    assert cli.main(f"{SEARCH} --trials 6".split()) == 0
    assert len(set(rates())) == 6 and not list(Path("out").glob(".cljax-worker*"))


@pytest.mark.slow
def test_workers_that_start_together_share_one_budget():
    command = [sys.executable, "-m", "cljax", *SEARCH.split(), "--trials", "24"]
    workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    lines = map(json.loads, Path("out/study.log").read_text().splitlines())
    assert len({line.get("user_attr", {}).get("worker") for line in lines} - {None}) == 2
    assert 22 <= len(rates()) == len(set(rates())) <= 24  # a point proposed twice trains once


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--search learning_rate=0.1", "takes NAME=LOW:HIGH"),
        ("--search learning_rate=1:0.1", "the lower first"),
        ("--search learning_rate=a:b", "two finite numbers"),
        ("--search learning_rate=-1:1", "learning_rate"),
        ("--search lerning_rate=0.1:1", "learning_rate"),
        ("--search width=4:8", "no effect"),
        ("--search depth=1:2", "given twice"),
        ("--search momentum=0:1 --grid momentum=0,0.5", "both a range and a list"),
        ("--search learning_rate=0.1:1 --trials 0", "--trials"),
        ("--grid learning_rate=0.1,1 --trials 3", "goes with --search"),
    ],
)
def test_a_bad_search_is_refused_before_anything_is_written(flags, message, capsys):
    assert cli.main(f"{SWEEP} {flags}".split()) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()
