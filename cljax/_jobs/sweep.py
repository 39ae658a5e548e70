"""Carries a command's sweep out, in the file that it has begun or in a new one."""

import contextlib
from typing import Any

from etils import epath

from cljax import data, training
from cljax._files import plain
from cljax._jobs.job import Workplace
from cljax._store.dependencies import Dependencies, has_own_code, has_weights
from cljax._store.folders import Stored, choose_folder, matching_folders, tell_of_kept_values
from cljax._store.identity import Identity, Request, why_outdated
from cljax._store.results import describe_trial
from cljax._store.sweep_file import BY_POINT, SweepFile
from cljax.recipes._build import dry_run
from cljax.recipes._config import override
from cljax.recipes._objective import parse
from cljax.recipes._sections import DataSettings
from cljax.recipes._setting import cache_key
from cljax.recipes._stream import Streams
from cljax.recipes._sweep import Sweep
from cljax.recipes._validation import check_effect
from cljax.training._parallel.hosts import Hosts
from cljax.training._trials import Point

_SHAPING = ["model", "eval_metrics", *(setting.name for setting in DataSettings.records())]


class StoredSweep:
    """Every process makes the same calls, and the leader stores.

    Attributes:
      config: The stored one if the sweep had begun, and else today's.
      file: The leader's. The other processes have None.
    """

    def __init__(
        self, request: Request, points: list[Point], objective: str, place: Workplace
    ) -> None:
        self._request, self._points, self._objective = request, points, objective
        self._place, self._streams = place, Streams(place.data_dir)
        self._plan: dict[str, Any] = {"swept": sorted(points[0]), "objective": parse(objective)}
        self._plan["search"] = None
        self._identities: dict[str, Identity] = {}
        self.file: SweepFile | None = None

    def prepare(self, locks: contextlib.ExitStack) -> None:
        """Checks every point, and locks the file for as long as `locks` lasts if any is pending."""
        hosts, work = Hosts.of_all_devices(), None
        with hosts.failing_together():
            if hosts.is_leader:
                work = plain(self._pending())
        self.config, pending = hosts.from_leader(work)
        with hosts.failing_together():
            arguments = self.config, pending, self._objective, self._streams
            self._sweep = Sweep(*arguments) if pending else None
            if self._sweep and self.file:
                locks.enter_context(self.file.lock())

    def describe_data(self) -> str | None:
        return self._streams.describe(self._streams.fitted(override(self.config, self._points[0])))

    def train(self) -> None:
        def keep(trial: training.Trial) -> None:
            if self.file:
                self.file.add(self._described(trial))

        if self.file:
            tell_of_kept_values(self.file.path, self._request, self.config)
        if self._sweep:
            self._sweep.run(keep, progress=self.config["method"], **self._place.machine)

    # The next three are the `Contents` that a folder is searched for.

    def stored_in(self, folder: epath.Path) -> Stored:
        return [SweepFile(folder, self._plan).stored()]

    def why_outdated(self, request: Request, stored: Identity, folder: epath.Path) -> str | None:
        now, stream = self._identity(stored.config), self._stream(stored.config)
        return why_outdated(stored, now, stream, folder / "sweep.json")

    def fingerprint(self) -> Any:
        today = self._identity(self._request.config)
        return today.config, today.checksum, today.command["code"], self._plan

    def _pending(self) -> tuple[dict[str, Any], list[Point]]:
        """Gives the config, and the points that have no trial yet."""
        folder, config = self._choose()
        done = [trial["settings"] for trial in self._claim(folder, config).trials]
        return config, [point for point in self._points if plain(point) not in done]

    def _choose(self) -> tuple[epath.Path, dict[str, Any]]:
        search = [self._request], self, self._place.out, "sweep"
        if not matching_folders(*search):  # a stored sweep keeps its values, with an effect or not
            check_effect([override(self._request.config, point) for point in self._points])
        folder, (config,) = choose_folder(*search)
        return folder, config

    def _claim(self, folder: epath.Path, config: dict[str, Any]) -> SweepFile:
        self.file = SweepFile(folder, self._plan)
        self.file.claim(self._identity(config), self._stream(config))
        return self.file

    def _described(self, trial: training.Trial) -> dict[str, Any]:
        own = override(self.config, trial.settings)
        return describe_trial(own, self._streams.stream(own), trial)

    def _stream(self, config: dict[str, Any]) -> data.Stream:
        return self._streams.stream(override(config, self._points[0]))

    def _identity(self, config: dict[str, Any]) -> Identity:
        if (key := cache_key(config)) not in self._identities:
            checksum = None if config["data"] is None else self._streams.checksum(config)
            dependencies = self._dependencies(config)
            self._identities[key] = Identity.of(self._request, config, checksum, dependencies)
        return self._identities[key]

    def _dependencies(self, config: dict[str, Any]) -> dict[str, Any]:
        """Records them for each model and stream in the grid, by the settings that make it."""
        shapes = [
            {k: value for k, value in point.items() if k in _SHAPING} for point in self._points
        ]
        found: dict[str, Any] = {key: {} for key in BY_POINT}
        dependencies = Dependencies()
        for name, shape in {repr(shape): shape for shape in shapes}.items():
            own = self._streams.fitted(override(config, shape))
            found["data"][name] = self._streams.checksum(own)
            if has_weights(own) or has_own_code(own):
                stream = self._streams.stream(own)
                record = dependencies.of(own, stream, dry_run(own, stream))
                if "code" in record:
                    found["code"][name] = "".join(record["code"].values())
                    found["source"] = record["source"]
                if "weights" in record:
                    found["weights"][name] = record["weights"]
        return found
