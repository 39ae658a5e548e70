"""A study in a sweep's folder, which any number of processes work on at once."""

import contextlib
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock

from cljax._errors import InputError, first_line
from cljax._files import in_bucket
from cljax._store.folders import short_hash
from cljax._store.sweep_file import SweepFile
from cljax.training import Trial
from cljax.training._study import Proposal, Study


def study_lock(folder: Any) -> filelock.BaseFileLock:
    """Makes the folder, and the lock that a worker holds while it reads or changes the study."""
    if in_bucket(folder):
        raise InputError(f"A search appends to a file, which {folder} cannot. Give a local --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (lock := filelock.FileLock(folder / ".cljax-study")):
            return lock
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {first_line(error)}.") from None


class SharedStudy(Study):
    """Optuna's journal holds the trials, and `sweep.json` is written from it.

    A worker holds a lock of its own while `stack` lasts. So the others can tell its trials that
    are under way, which count towards the budget, from those of a worker that was killed.

    Args:
      file: Already claimed.
      lock: From `study_lock`. The journal takes it too.
      describe: Gives a trial as that file has it.
    """

    def __init__(
        self,
        stack: contextlib.ExitStack,
        file: SweepFile,
        lock: Any,
        describe: Callable[[Trial], dict[str, Any]],
        *arguments: Any,
        **options: Any,
    ) -> None:
        from optuna.storages import journal

        self._file, self._lock, self._describe = file, lock, describe
        self._worker = f".cljax-worker-{uuid.uuid4().hex[:8]}"
        self._folder = Path(file.path.parent)
        stack.callback((self._folder / self._worker).unlink, missing_ok=True)
        stack.enter_context(filelock.FileLock(self._folder / self._worker))
        backend = journal.JournalFileBackend(str(self._folder / "study.log"), lock)
        options |= {
            "storage": journal.JournalStorage(backend),
            "study_name": short_hash(file.about),
        }
        with lock:
            super().__init__(*arguments, **options)
            self.write()

    def ask(self) -> Proposal | None:
        with self._lock:
            for trial in self.trials:
                if not trial.state.is_finished() and not self._is_alive(trial):
                    self._study.tell(trial.number, state=self._states.FAIL)
            if proposal := super().ask():
                proposal.trial.set_user_attr("worker", self._worker)
            return proposal

    def finish(self, proposal: Proposal, trial: Trial) -> None:
        described = self._describe(trial)
        with self._lock:
            proposal.trial.set_user_attr("described", described)
            super().finish(proposal, trial)
            self.write()

    def write(self) -> None:
        """Brings `sweep.json` up to date with all workers' trials. It drops none that it has."""
        with self._lock:
            described = [trial.user_attrs.get("described") for trial in self.trials]
            known = [trial["settings"] for trial in self._file.trials]
            self._file.add(*(own for own in described if own and own["settings"] not in known))

    def _is_alive(self, trial: Any) -> bool:
        if (worker := trial.user_attrs.get("worker")) in (None, self._worker):
            return worker is not None
        file = self._folder / Path(worker).name
        try:
            with filelock.FileLock(file, timeout=0):
                file.unlink(missing_ok=True)
        except filelock.Timeout:
            return True
        return False
