"""`sweep.json`, to which a sweep adds each trial as it finishes."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from etils import epath

from cljax import data
from cljax._errors import InputError
from cljax._files import plain, write_json
from cljax._locks import locked
from cljax._store.identity import Identity, check_same
from cljax._store.loading import identity_of, load_sweep
from cljax._store.results import FORMAT, provenance
from cljax.training._trials import rank

BY_POINT = ("data", "weights", "code")  # a command has these for each model and stream in its grid


class SweepFile:
    """A sweep is known by its identity and its `plan`, and not by the values in its grid.

    Attributes:
      plan: The names that are "swept", the "objective", and the space of any "search".
      trials: Those that are finished, the best first.
    """

    def __init__(self, folder: epath.Path, plan: Mapping[str, Any]) -> None:
        self.path, self.plan = folder / "sweep.json", plain(plan)
        self._found = self._read()
        self.trials: list[dict[str, Any]] = self._found.get("trials", [])

    def stored(self) -> Identity | None:
        """Gives the identity of the file's sweep, if it has one with this plan."""
        return identity_of(self._found) if self._found and not self._other_plan() else None

    def claim(self, identity: Identity, stream: data.Stream) -> None:
        """Fails if the file is another sweep's."""
        self._identity = identity
        if not self._found:
            return
        check_same(self.path, "sweep", stored := identity_of(self._found), identity, stream)
        if other := self._other_plan():
            what = {"swept": "grid over other settings", "search": "kind of search"}.get(
                other, other
            )
            raise InputError(
                f"{self.path} holds a sweep with another {what}. Choose another --out."
            )
        hashes = {key: stored.command.get(key, {}) | identity.command[key] for key in BY_POINT}
        self._identity = identity._replace(command=stored.command and stored.command | hashes)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        with locked(self.path.parent, "sweep"):
            if self._read() != self._found:
                raise InputError(f"Another sweep has just written {self.path}. Run this one again.")
            yield

    @property
    def about(self) -> dict[str, Any]:
        """What tells it from other sweeps."""
        config, checksum, *_ = self._identity
        return {"config": config, **self.plan} | ({"data_checksum": checksum} if checksum else {})

    def add(self, *trials: Mapping[str, Any]) -> None:
        self.trials = sorted([*self.trials, *map(dict, trials)], key=_place)
        own = {"command": self._identity.command, "trials": self.trials}
        write_json({"format": FORMAT} | self.about | own | provenance(), self.path)

    def _other_plan(self) -> str | None:
        return next((key for key in self.plan if self._found.get(key) != self.plan[key]), None)

    def _read(self) -> dict[str, Any]:
        return load_sweep(self.path) if self.path.exists() else {}


def _place(trial: Mapping[str, Any]) -> tuple[float, int]:
    """Of those with no score, the ones that a search followed furthest come first."""
    return rank(trial["score"]), -trial.get("pruned_after", 0)
