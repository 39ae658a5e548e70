"""`sweep.json`: finding the one that a command goes on with, and adding trials to it."""

import contextlib
from collections.abc import Mapping
from typing import Any

from etils import epath

from cljax import data
from cljax._errors import InputError
from cljax._files import damaged, locate, plain, read_json, write_json
from cljax.cli._dependencies import Dependencies, has_own_code, has_weights
from cljax.cli._earlier import (
    OTHER,
    Earlier,
    as_described,
    command_record,
    earlier,
    likeness,
    tell_of_outdated,
    why_outdated,
)
from cljax.cli._folder import check_same, default_folder, default_folders
from cljax.cli._requests import Request
from cljax.recipes._build import dry_run
from cljax.recipes._config import override
from cljax.recipes._fitted import fitted
from cljax.recipes._general import GENERAL
from cljax.recipes._objective import parse
from cljax.recipes._stored import without_later_settings
from cljax.recipes._stream import Streams
from cljax.report._results import FORMAT, provenance
from cljax.training._sweep import rank

_BY_POINT = ("data", "weights", "code")  # a record has these for each model and stream in its grid


class SweepFile:
    """A sweep is known by its config, the names in its grid and its objective, not by the values.

    Attributes:
      config: The stored one, if the sweep had begun, and else today's.
      trials: Those that are finished, the best first.
    """

    def __init__(
        self,
        request: Request,
        points: list[dict[str, Any]],
        objective: str,
        streams: Streams,
        out: str | None,
    ) -> None:
        self._request, self._points, self._streams = request, points, streams
        self._plan = plain({"swept": sorted(points[0]), "objective": parse(objective)})
        self._described: dict[str, Earlier] = {}
        self.path, self.config = self._locate(out)
        self._run = self._describe(self.config)
        self.trials: list[dict[str, Any]] = []
        self._found = self._read()
        if old := self._found:
            check_same(
                self.path, "sweep", stored := _earlier(old), self._run, self._stream(self.config)
            )
            if changed := [name for name in self._plan if old.get(name) != self._plan[name]]:
                what = {"swept": "grid over other settings"}.get(changed[0], changed[0])
                raise InputError(
                    f"{self.path} holds a sweep with another {what}. Choose another --out."
                )
            hashes = {k: stored.command.get(k, {}) | self._run.command[k] for k in _BY_POINT}
            command = stored.command and stored.command | hashes
            self._run, self.trials = self._run._replace(command=command), old["trials"]

    def pending(self) -> list[dict[str, Any]]:
        done = [trial["settings"] for trial in self.trials]
        return [point for point in self._points if plain(point) not in done]

    def check_unchanged(self) -> None:
        """For once the folder is locked."""
        if self._read() != self._found:
            raise InputError(f"Another sweep has just written {self.path}. Run this one again.")

    def add(self, trial: Mapping[str, Any]) -> None:
        self.trials = sorted([*self.trials, dict(trial)], key=lambda trial: rank(trial["score"]))
        about = self._identity(self._run) | {"command": self._run.command}
        write_json({"format": FORMAT, **about, "trials": self.trials, **provenance()}, self.path)

    def _read(self) -> dict[str, Any]:
        found = read_json(self.path, "config", FORMAT) if self.path.exists() else {}
        if found and not isinstance(found.get("trials"), list):
            raise damaged(self.path, "it has no trials", "remove it and run again")
        return found

    def _locate(self, out: str | None) -> tuple[epath.Path, dict[str, Any]]:
        today, candidates, outdated = self._request.config, [], {}
        for folder in default_folders([today], "sweep") if out is None else [locate(out)]:
            with contextlib.suppress(InputError, OSError):
                old = read_json(file := folder / "sweep.json", "config", FORMAT)
                if all(old.get(name) == value for name, value in self._plan.items()):
                    candidates.append((likeness(self._request, _earlier(old)), file, _earlier(old)))
        for alike, file, stored in sorted(candidates, key=lambda candidate: candidate[0]):
            if alike == OTHER:
                break
            now, stream = self._describe(stored.config), self._stream(stored.config)
            if out is not None or not (why := why_outdated(stored, now, stream, file)):
                return file, stored.config
            outdated[file.parent] = why
        if out is not None:
            return locate(out) / "sweep.json", today
        for folder, why in list(outdated.items())[-1:]:
            tell_of_outdated(folder, why)
        run = self._describe(today)
        named = self._identity(run._replace(config=without_later_settings(run.config)))
        named |= {"code": run.command["code"]} if run.command["code"] else {}
        return default_folder([today], "sweep", named, outdated) / "sweep.json", today

    def _identity(self, run: Earlier) -> dict[str, Any]:
        checksum = {"data_checksum": run.checksum} if run.checksum else {}
        return {"config": run.config, **self._plan, **checksum}

    def _describe(self, config: dict[str, Any]) -> Earlier:
        if (key := repr(sorted(plain(config).items()))) not in self._described:
            own_file = config["data"] is not None
            checksum = self._streams.checksum(config) if own_file else None
            command = command_record(self._request, self._dependencies(config))
            self._described[key] = earlier(config, checksum, command)
        return self._described[key]

    def _stream(self, config: dict[str, Any]) -> data.Stream:
        return self._streams.stream(override(config, self._points[0]))

    def _dependencies(self, config: dict[str, Any]) -> dict[str, Any]:
        shaping = ["model", "eval_metrics", *(k for k, s in GENERAL.items() if s.group == "data")]
        parts = [{k: value for k, value in point.items() if k in shaping} for point in self._points]
        found: dict[str, Any] = {key: {} for key in _BY_POINT}
        dependencies = Dependencies()
        for name, part in {repr(part): part for part in parts}.items():
            own = fitted(override(config, part), self._streams)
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


def _earlier(stored: Mapping[str, Any]) -> Earlier:
    return as_described(stored, stored.get("data_checksum"))
