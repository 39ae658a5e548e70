"""`cljax learn` and `cljax predict`."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from cljax import cli, data, estimators
from cljax._predictor.folder import ModelFolder

X, Y = load_digits(return_X_y=True)
DIGITS = pd.DataFrame(X.astype(int)).add_prefix("p").assign(label=Y)


@pytest.fixture
def months(scratch):
    """Five tables of two digits each, and one of all that says which rows they leave out."""
    table = DIGITS.assign(split=np.where(np.arange(len(Y)) % 3, "train", "test"))
    table.to_csv("all.csv", index=False)
    table[table.split == "test"].drop(columns=["split", "label"]).to_csv("new.csv", index=False)
    for month in range(5):
        rows = table[(table.split == "train") & (month == Y // 2)]
        rows.drop(columns="split").to_csv(f"{month}.csv", index=False)


@pytest.fixture
def cljax(capsys):
    def call(words, status=0):
        assert cli.main(words.split()) == status
        return capsys.readouterr()[bool(status)]

    return call


def process(words, *before, **options):
    command = [sys.executable, *(before or ["-m", "cljax"]), *words.split()]
    return subprocess.run(command, capture_output=True, text=True, **options)


def column(text, name="prediction"):
    return [row[name] for row in csv.DictReader(io.StringIO(text))]


def test_it_learns_month_by_month_and_says_how_old_and_new_classes_fare(months, cljax):
    cljax("learn model --data 0.csv --method ncm")
    DIGITS[np.isin(Y, [1, 2]) & (np.arange(len(Y)) % 3 == 0)].iloc[:, ::-1].to_csv(
        "b.csv", index=False
    )
    said = cljax("learn model --data b.csv")
    assert "of 1 new and 1 old classes" in said and "2 tasks, and knows 3 classes" in said
    old, new = (line.split() for line in said.splitlines() if line.startswith(("old", "new")))
    assert old[2:4] == ["26", "100.0%"] and new[2:4] == ["5", "-"]
    expected = estimators.load("model").predict("new.csv").astype(str).tolist()
    assert column(cljax("predict model --data new.csv")) == expected and len(expected) == 599


def test_what_would_spoil_the_model_is_refused_and_changes_nothing(months, cljax):
    cljax("learn model --data 0.csv --no-holdout")
    before = {file: file.read_bytes() for file in Path("model").iterdir()}
    first = pd.read_csv("0.csv")
    first.iloc[::-1, ::-1].to_csv("again.csv", index=False, sep=";")
    first.rename(columns={"p3": "q3"}).to_csv("renamed.csv", index=False)
    np.savez("narrow.npz", x=X[:50, :9], y=Y[:50])
    refusals = {
        "--data again.csv": "these very examples already. Add --again",
        "--data renamed.csv": "lacks the column 'p3' and has the column 'q3'",
        "--data narrow.npz": "shape (64,), not (9,)",
        "--data 1.csv --method er": "has method=slda",
        "--data 1.csv --set shrinkage=0.9": "has shrinkage=",
        "--data 1.csv --seed 4": "has the seed 0",
        "--data absent.csv": "There is no absent.csv",
        "--undo": "no earlier version",
        "": "--data PATH",
    }
    for words, why in refusals.items():
        assert why in cljax(f"learn model {words}", 2)
    with ModelFolder("model").updating():
        assert "Another update is using" in cljax("learn model --data 1.csv", 2)
    assert {file: file.read_bytes() for file in Path("model").iterdir()} == before
    assert "2 tasks" in cljax("learn model --data again.csv --again --method slda")
    assert "holds no model" in cljax("predict other --data new.csv", 2)
    cljax("learn other --data absent.csv", 2)
    assert not Path("other").exists()


def test_undo_swaps_the_two_versions(months, cljax):
    said = []
    for words in ("--data 0.csv", "--data 1.csv", "--undo", "--undo"):
        cljax(f"learn model {words}")
        said.append(cljax("predict model --data new.csv"))
    assert said[0] == said[2] != said[1] == said[3]


def test_images_are_named_in_order_and_a_label_is_never_a_formula(scratch, cljax):
    for folder, name, level in (("a", "=1+1", 30), ("a", "dark, red", 120), ("b", "-5", 250)):
        Path(folder, name).mkdir(parents=True)
        for i in (10, 9):
            Image.new("RGB", (4, 4), (level + i % 2, 9, 0)).save(Path(folder, name, f"{i}.png"))
    cljax("learn model --data a")
    cljax("learn model --data b")
    said = cljax("predict model --data .")
    assert column(said, "file")[:2] == ["a/=1+1/9.png", "a/=1+1/10.png"]
    assert column(said)[::2] == ["'=1+1", "dark, red", "-5"]


def test_a_regression_is_learnt_in_order_of_time(scratch, cljax):
    rng = np.random.default_rng(0)
    day, size = rng.permutation(150), rng.uniform(20, 90, 150)
    pd.DataFrame({"day": day, "size": size, "price": 3e3 * size}).to_csv("a.csv", index=False)
    said = cljax("learn m --data a.csv --set problem=regression --set label=price --set time=day")
    assert "MAE" in said and "RMSE" in said and "accuracy" not in said
    assert set(estimators.load("m")._predictor.history.held.y[:, 0].round(2)) == set(
        (3e3 * size[day >= 135]).round(2)
    )
    pd.DataFrame({"size": [30, 80]}).to_csv("b.csv", index=False)
    found = np.array(column(cljax("predict m --data b.csv")), float)
    np.testing.assert_allclose(found, [9e4, 2.4e5], 0.1)


def test_a_model_of_ones_own_is_imported_only_if_the_user_names_it(months, own_code, cljax):
    Path("mine.py").write_text("from flax.linen import Dense\ndef network(n): return Dense(n)\n")
    words = "--set model=mine:network --set learning_rate=0.01"
    cljax(f"learn m --data 0.csv --method sgd --plugin mine.py {words}")
    assert "If you trust the folder, that is mine:network" in cljax("predict m --data new.csv", 2)
    assert "4 classes" in cljax("learn m --data 1.csv --plugin mine.py")
    assert column(cljax("predict m --data new.csv --set model=mine:network"))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ncm", "slda", "fecam", "ranpac --set random_features=200"])
def test_five_updates_of_a_closed_form_predict_as_one_run_does(method, months, cljax):
    cljax(f"run --data all.csv --method {method} --set confusion=true --out run")
    for month in range(5):
        words = f"learn model --data {month}.csv --method {method} --no-holdout"
        process(words, check=True) if method == "slda" else cljax(words)
    found = np.array(column(cljax("predict model --data new.csv")), int)
    counts = np.histogram2d(data.read("all.csv").y_test, found, 10, [[0, 10]] * 2)[0]
    assert counts.tolist() == json.loads(Path("run/results.json").read_text())["confusion"][0]
    cljax("learn whole --from-run run")
    assert cljax("predict whole --data new.csv") == cljax("predict model --data new.csv")


KILLED = """
import os, signal, sys
from cljax import cli
left = int(os.environ["LEFT"])
def hook(event, arguments):
    global left
    changes = event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & 3)
    if changes and "model" in os.path.relpath(str(arguments[0])).split(os.sep)[:1]:
        if not (left := left - 1):
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
sys.exit(cli.main())
"""


@pytest.mark.slow
def test_a_kill_before_any_change_to_the_folder_leaves_the_old_model_or_the_new(months, cljax):
    for month in range(2):
        cljax(f"learn start --data {month}.csv --method ncm")
    old, outcomes = cljax("predict start --data new.csv"), []
    for left in range(1, 20):
        shutil.rmtree("model", ignore_errors=True)
        shutil.copytree("start", "model")
        env = os.environ | {"LEFT": str(left)}
        status = process("learn model --data 2.csv", "-c", KILLED, env=env).returncode
        outcomes.append(cljax("predict model --data new.csv"))
        cljax("learn model --data 3.csv")  # no lock or litter stands in the way
        assert len(list(Path("model").iterdir())) == 3
        if status != -signal.SIGKILL:
            break
    assert status == 0 and outcomes[0] == old != outcomes[-1] == outcomes[-2]
    assert len(outcomes) > 5 and len(set(outcomes)) == 2


@pytest.mark.slow
def test_predicting_imports_no_scikit_learn_and_ends_quietly_in_a_closed_pipe(months, cljax):
    cljax("learn model --data 0.csv")
    code = "import sys; from cljax import cli; cli.main(); assert 'sklearn' not in sys.modules"
    process("predict model --data new.csv", "-c", code, check=True)
    os.close((pipe := os.pipe())[0])
    words = [sys.executable, "-m", "cljax", "predict", "model", "--data", "new.csv"]
    done = subprocess.run(words, stdout=pipe[1], stderr=subprocess.PIPE)
    os.close(pipe[1])
    assert done.returncode == 141 and b"pipe" not in done.stderr
