"""Carries a command's search out, as one of any number of workers on its folder."""

import contextlib

from etils import epath

from cljax._errors import InputError
from cljax._jobs.job import Workplace
from cljax._jobs.sweep import StoredSweep
from cljax._store.folders import tell_of_kept_values
from cljax._store.identity import Request
from cljax._store.shared_study import SharedStudy, study_lock
from cljax.recipes._search import Search, Space, can_prune


class StoredSearch(StoredSweep):
    """It is known by its settings' names and scales, and not by their ranges or its budget."""

    def __init__(
        self, request: Request, space: Space, trials: int, objective: str, place: Workplace
    ) -> None:
        if place.distributed:
            raise InputError(
                "A search needs no --distributed. Give each process the same command and folder."
            )
        super().__init__(request, space.corners, objective, place)
        self._space, self._trials = space, trials
        scales = {name: [own.is_logarithmic, own.whole] for name, own in space.ranges.items()}
        self._plan["search"] = {"scales": scales, "choices": space.choices}

    def prepare(self, locks: contextlib.ExitStack) -> None:
        folder, self.config = self._choose()
        self._search = Search(self.config, self._space, self._objective, self._streams)
        self._identity(self.config)  # which may read data, while the other workers need not wait
        self._join(locks, folder)

    def train(self) -> None:
        assert self.file is not None
        tell_of_kept_values(self.file.path, self._request, self.config)
        self._search.run(self.study, None, self.config["method"], **self._place.machine)
        self.study.write()

    def _join(self, locks: contextlib.ExitStack, folder: epath.Path) -> None:
        with (lock := study_lock(folder)):
            file, (ranges, choices) = self._claim(folder, self.config), self._space
            study = ranges, self._trials, choices
            self.study = SharedStudy(
                locks, file, lock, self._described, *study, prunes=can_prune(self._objective)
            )
