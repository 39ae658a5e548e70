"""The command on a user's files."""

import json
from pathlib import Path

import numpy as np
import pytest
import sample_files

from cljax import cli, data, recipes

RNG = np.random.default_rng(0)
TABLE = np.c_[RNG.integers(0, 2, (2000, 2)), RNG.integers(0, 256, (2000, 8))]
KIND = TABLE[:, 0] + 2 * TABLE[:, 1]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["t.npz", "t.csv"])
def test_a_table_is_scaled_by_column_and_the_command_says_what_it_found(file, capsys):
    np.savez("t.npz", x=TABLE, kind=KIND)
    np.savetxt("t.csv", np.c_[KIND, TABLE], "%d", ",", header="kind,a,b,c,d,e,f,g,h,i,j")
    words = ["run", "--method", "joint", "--data", file, "--tasks", "2", "--set", "label=kind"]
    words += ["--set", "learning_rate=1e-3"]
    assert cli.main([*words, "--out", "out", "--no-checkpoint"]) == 0
    assert json.loads(Path("out/results.json").read_text())["metrics"]["average_accuracy"] == [1]
    count, out = round(0.8 * (KIND == 0).sum()), capsys.readouterr().out
    for said in (
        f"4, with their training examples: '0' ({count})",
        "shape (10,), scaled by column",
    ):
        assert said in out


def test_validation_is_the_datas_own_unless_a_share_is_given():
    np.savez("t.npz", x=TABLE[:1000], y=KIND[:1000], x_val=TABLE[-77:], y_val=KIND[-77:])

    def sizes(**settings):
        given = {"data": "t.npz", "tasks": 1, "evaluate_on": "validation"} | settings
        stream = recipes.make_stream(recipes.configure("sgd", "split-custom", **given))
        return np.array([*stream.train.sizes, *stream.validation.sizes])

    assert abs(sizes() - [800, 77]).max() <= 2 and abs(sizes(validation=0.5) - 400).max() <= 2


@pytest.mark.parametrize(
    ("path", "message"),
    [("t.xlsx", "Save the sheet as CSV"), ("t.npy", "x.npy and y.npy"), ("mock://b/t", "mount")],
)
def test_what_is_not_read_gets_a_remedy(path, message, capsys):
    Path("t.xlsx").touch(), Path("t.npy").touch()
    assert cli.main(["run", "--data", path]) == 2
    assert message in (err := capsys.readouterr().err) and err.count("\n") == 1


@pytest.mark.slow
@pytest.mark.parametrize("file", ["images.npz", "mapped/x_train.npy", "classes/0/0.png", "t.csv"])
def test_a_damaged_file_is_read_or_refused_in_one_line(file, tmp_path):
    sample_files.write(tmp_path)
    np.savetxt("t.csv", np.c_[KIND, TABLE][:9, :3], "%d", ",", header="y,a,b")
    whole, refused = np.frombuffer(Path(file).read_bytes(), np.uint8), 0
    for place in RNG.integers(len(whole), size=100):
        flipped = np.where(np.arange(len(whole)) == place, ~whole, whole)
        for content in (whole[:place], flipped):
            Path(file).write_bytes(content.tobytes())
            try:
                data.read(Path(file).parts[0])
            except cli.InputError as error:
                refused += 1
                assert len(str(error).splitlines()) == 1 and Path(file).parts[0] in str(error)
    assert refused > 50


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "classes", "tasks"), [("ecoli.data", 8, 5), ("elec.csv.gz", 2, 1)]
)
def test_real_tables_run_with_no_setting_but_their_path(file, classes, tasks, reference_data):
    words = ["run", "--data", str(reference_data / "tables" / file), "--method", "slda"]
    assert cli.main([*words, "--out", "out", "--no-checkpoint"]) == 0
    results = json.loads(Path("out/results.json").read_text())
    assert (sum(map(len, results["classes"])), len(results["classes"])) == (classes, tasks)
    assert results["metrics"]["average_accuracy"][0] > 0.55


@pytest.mark.parametrize(
    ("classes", "scenario", "tasks"),
    [(2, "class", 1), (3, "class", 2), (8, "class", 5), (7, "task", 3), (40, "domain", 5)],
)
def test_the_default_number_of_tasks_fits_the_classes(classes, scenario, tasks):
    np.savez("t.npz", x=TABLE, y=np.arange(2000) % classes)
    assert (
        recipes.make_stream(
            recipes.configure("sgd", "split-custom", scenario, data="t.npz")
        ).num_tasks
        == tasks
    )


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("x,y,z,activity\n" + "1.5,2.5,3.5,walk\n2.5,1.5,0.5,run\n" * 9, "label=COLUMN"),
        ("a,split,y\n1,train,0\n2,holdout,1\n3,test,0\n", "row 3, column 'split'"),
        ("a,split,y\n1,train,u\n2,train,v\n3,test,w\n", "'w' is a label that no training row"),
    ],
)
def test_an_ambiguous_table_gets_one_line_and_nothing_is_written(rows, cause, capsys):
    Path("t.csv").write_text(rows)
    assert cli.main(["run", "--data", "t.csv"]) == 2
    assert cause in (err := capsys.readouterr().err) and err.count("\n") == 1
    assert not Path("runs").exists()


def test_a_test_label_that_is_never_trained_on_is_shown():
    with pytest.raises(ValueError, match=r"y_test\[1\] is the label 'owl'"):
        data.Dataset(TABLE[:2], ["cat", "dog"], TABLE[:2], ["cat", "owl"])
