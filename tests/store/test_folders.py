"""A run's folder: in a bucket, in use by another run, or damaged."""

import shutil
import threading
from pathlib import Path

import mock_bucket
import pytest
from etils import epath
from helpers import close
from stopping import stopping
from stored_runs import STORED, read

from cljax import _locks, cli, recipes, training
from cljax.training._checkpoint import folders

RUN = STORED / "run"
SMALL = ["--method", "sgd", "--tasks", "2", "--epochs", "1", "--set", "depth=0"]


@pytest.fixture(autouse=True)
def buckets(tmp_path, monkeypatch):
    for name in ("buckets/b", "machine"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "machine")
    monkeypatch.setenv("MOCK_BUCKETS", str(tmp_path / "buckets"))
    monkeypatch.setattr(_locks, "_BEAT_SECONDS", 0.2)
    return tmp_path / "buckets" / "b"


def one_line(capsys):
    text = capsys.readouterr().err
    assert len(text.splitlines()) == 1, text
    return text


@pytest.mark.slow
def test_a_run_lives_in_its_bucket_and_outlasts_an_upload_that_is_cut(buckets, monkeypatch, capsys):
    words = ["run", *SMALL, "--set", "trajectory=2", "--checkpoint-every", "0"]
    copy = folders._copy

    def cut(source, target):
        if target.parent.name == "2" and target.name == "_CHECKPOINT_METADATA":
            raise RuntimeError("connection lost")
        copy(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(folders, "_copy", cut)
        assert cli.main([*words, "--out", "s3://b/run"]) == 2
    assert "connection lost. The last one is whole" in capsys.readouterr().err
    assert cli.main([*words, "--out", "s3://b/run"]) == 0 and " 0/" not in capsys.readouterr().err
    assert cli.main(["report", "s3://b", "--out", "s3://b/report"]) == 0
    assert cli.main(["sweep", *SMALL, "--grid", "learning_rate=0,1", "--out", "s3://b/run"]) == 0
    assert not list(Path().iterdir()) and not list(buckets.glob("**/.*"))
    assert len(list(buckets.glob("run/checkpoint/*/state/_METADATA"))) == 1
    for file in ("run/accuracy.png", "run/trajectory.npz", "run/sweep.json", "report/report.md"):
        assert (buckets / file).stat().st_size
    assert cli.main([*words, "--out", "unbroken"]) == 0
    close(*(read(f / "results.json")["accuracy"] for f in (buckets / "run", Path("unbroken"))), 0)


def test_a_stored_run_that_is_copied_to_a_bucket_is_found_there(buckets, capsys):
    shutil.copytree(RUN, buckets / "run")
    assert cli.main(["run", "--repeat", "s3://b/run", "--out", "s3://b/run"]) == 0
    assert "had finished" in capsys.readouterr().err and (buckets / "run/checkpoint/1").exists()


def test_a_bucket_that_is_unknown_or_out_of_reach_is_refused(monkeypatch, capsys):
    assert cli.main(["run", *SMALL, "--out", "pail://b/run"]) == 2
    assert "unknown kind" in one_line(capsys)
    monkeypatch.setattr(mock_bucket.Bucket, "exists", lambda *_: {}["no credentials"])
    assert cli.main(["run", *SMALL, "--out", "s3://b/run"]) == 2
    assert "Cannot reach s3://b/run" in one_line(capsys) and not list(Path().iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["run", "--no-checkpoint", "--out", "out"], ["--set", "learning_rate=0.5"]),
        (["run", "--out", "out"], []),
        (["run", "--out", "s3://b/out"], []),
        (["sweep", "--grid", "learning_rate=0,1", "--out", "out"], []),
    ],
)
def test_a_second_command_is_refused_while_the_first_trains(first, second, monkeypatch, capsys):
    train, statuses = getattr(training, first[0]), []

    def meanwhile(*args, **options):
        words = [*first, *SMALL, *second]
        (other := threading.Thread(target=lambda: statuses.append(cli.main(words)))).start()
        other.join()
        return train(*args, **options)

    monkeypatch.setattr(training, first[0], meanwhile)
    assert cli.main([*first, *SMALL]) == 0 and statuses == [2]
    assert f"Another {first[0]} is using" in capsys.readouterr().err


def test_a_killed_runs_lease_is_taken_over(buckets):
    (buckets / "out").mkdir()
    (buckets / "out/.cljax-run-dead-1").touch()
    with _locks.locked(epath.Path("s3://b/out")):
        assert not list(buckets.glob("out/*dead*")) and list(buckets.glob("out/.cljax-run-*"))


@pytest.mark.slow
def test_a_signal_during_the_last_save_stops_the_command_with_all_saved(capsys):
    with stopping(after=lambda position: position.stage == 2):
        assert cli.main(["run", *SMALL]) == 143
    assert cli.main(["run", *SMALL]) == 0 and "sgd: 100%" in capsys.readouterr().err


@pytest.mark.parametrize("file", ["results.json", "checkpoint/run.json"])
@pytest.mark.parametrize("kept", [0, 5, 200])
def test_a_json_file_that_is_cut_short_is_named_with_a_remedy(file, kept, capsys):
    folder = shutil.copytree(RUN, Path("run"))
    (folder / file).write_bytes(cut := (folder / file).read_bytes()[:kept])
    assert cli.main(["run", "--repeat", str(RUN), "--out", "run"]) == 2
    assert f"{file} is cut short or damaged" in (line := one_line(capsys)) and "remove" in line
    assert (folder / file).read_bytes() == cut


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["cut", "removed"])
def test_each_damaged_file_of_a_checkpoint_is_named_or_not_needed(damage, capsys):
    config = read(RUN / "results.json")["config"]
    stream = recipes.make_stream(config)
    method = recipes.make_method(config, stream.num_classes)
    expected = training.Checkpoints(RUN / "checkpoint").restore(method, stream.spec)
    files, refused = [f for f in sorted(RUN.glob("checkpoint/1/**/*")) if f.is_file()], []
    for i, file in enumerate(files):
        copy = shutil.copytree(RUN, Path(str(i))) / file.relative_to(RUN)
        if damage == "cut":
            copy.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
        else:
            copy.unlink()
        try:
            found = training.Checkpoints(f"{i}/checkpoint").restore(method, stream.spec)
        except cli.InputError as error:
            assert f"{i}/checkpoint is cut short or damaged" in str(error), file
            refused.append(i)
        else:
            close(found, expected, 0)
    for i in (refused[0], refused[-1]):
        before = sorted(Path(str(i)).rglob("*"))
        assert cli.main(["run", "--repeat", str(RUN), "--out", str(i)]) == 2
        assert "remove the checkpoint's folder" in (line := one_line(capsys))
        assert "while reading array" not in line  # Orbax's other reads would then print tracebacks
        assert sorted(Path(str(i)).rglob("*")) == before


@pytest.mark.parametrize(
    ("content", "cause"),
    [("a,b\n1,2\n", "is not cljax's"), ('{"format": 1, "config": {}}', "has no 'finished'")],
)
def test_repeat_names_why_a_file_is_no_result(content, cause, capsys):
    Path("file").write_text(content)
    assert cli.main(["run", "--repeat", "file"]) == 2
    assert "--repeat takes a run's results.json" in (line := one_line(capsys)) and cause in line
