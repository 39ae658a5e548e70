import json
import os
import signal
import threading

import pytest

from cljax import cli, training
from cljax.training import _runner
from cljax.training._checkpoint import sigterm
from cljax.training._checkpoint.checkpointer import Checkpointer
from cljax.training._parallel import executor

pytestmark = pytest.mark.slow
NAMES = "sgd", "si"


def run(out, *more):
    flags = ["--method", ",".join(NAMES), "--seeds", "1", "--tasks", "2", "--epochs", "1"]
    return cli.main(["run", *flags, "--set", "width=8", "--out", str(out), *more])


def figures(out):
    results = [json.loads((out / name / "results.json").read_text()) for name in NAMES]
    return [(own["accuracy"], own["info"]) for own in results]


@pytest.fixture
def interruptible():
    """A shell's background job ignores SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_methods_on_threads_stop_on_a_signal_and_end_as_in_turn(
    sent, status, tmp_path, monkeypatch
):
    monkeypatch.setattr(executor, "cores", lambda: 1)
    assert run(tmp_path / "in turn") == 0

    def send():
        os.kill(os.getpid(), sent)
        threading.Event().wait(1)  # for the main thread to handle it

    def save_once_both_have_begun(self, position, contents):
        if position == (0, 1):
            meeting.wait()
        save(self, position, contents)

    monkeypatch.setattr(executor, "cores", lambda: 2)
    meeting, save = threading.Barrier(2, send, timeout=120), Checkpointer.maybe_save
    with monkeypatch.context() as patch:
        patch.setattr(_runner, "_SECONDS_A_CALL", 0)
        patch.setattr(Checkpointer, "maybe_save", save_once_both_have_begun)
        assert run(tmp_path / "out") == status
    saved = [(tmp_path / "out" / name / "checkpoint" / "0").exists() for name in NAMES]
    assert saved == [sent == signal.SIGTERM] * 2
    assert not sigterm._received and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert run(tmp_path / "out") == 0
    assert figures(tmp_path / "out") == figures(tmp_path / "in turn")


def test_a_method_that_diverges_is_the_last_to_be_reported(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(executor, "cores", lambda: 2)
    assert run(tmp_path, "--set", "learning_rate=1e30") == 1
    assert "cljax: sgd diverged" in capsys.readouterr().err


def test_memory_asks_for_the_accelerators_path(tmp_path, monkeypatch):
    given = []
    monkeypatch.setattr(training, "run", lambda *_, **o: given.append(o["memory"]) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(tmp_path, "--memory", "0.5")
    assert given == [2**29] and run(tmp_path, "--memory", "0") == 2
