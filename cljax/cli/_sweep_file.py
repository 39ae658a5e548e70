"""`sweep.json`: finding the one that a command goes on with, and adding trials to it."""

import contextlib
from collections.abc import Mapping
from typing import Any

from etils import epath

from cljax._errors import InputError
from cljax._files import damaged, locate, plain, read_json, write_json
from cljax.cli._earlier import OTHER, Earlier, command_record, earlier, likeness, tell_of_other
from cljax.cli._folder import check_same, default_folder, default_folders
from cljax.cli._own_code import code_hash, has_own_code, same_code
from cljax.cli._requests import Request
from cljax.recipes._build import build_method
from cljax.recipes._config import override
from cljax.recipes._general import GENERAL
from cljax.recipes._network import make_model
from cljax.recipes._objective import parse
from cljax.recipes._stored import without_later_settings
from cljax.recipes._stream import Streams
from cljax.report._results import FORMAT, provenance
from cljax.training._sweep import rank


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
            check_same(self.path, "sweep", stored := _earlier(old), self._run)
            if changed := [name for name in self._plan if old.get(name) != self._plan[name]]:
                what = {"swept": "grid over other settings"}.get(changed[0], changed[0])
                raise InputError(
                    f"{self.path} holds a sweep with another {what}. Choose another --out."
                )
            code = (stored.command.get("code") or {}) | self._run.command["code"]
            command = stored.command and stored.command | {"code": code}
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
        today, candidates = self._request.config, []
        for folder in default_folders([today], "sweep") if out is None else [locate(out)]:
            with contextlib.suppress(InputError, OSError):
                old = read_json(file := folder / "sweep.json", "config", FORMAT)
                if all(old.get(name) == value for name, value in self._plan.items()):
                    candidates.append((likeness(self._request, _earlier(old)), file, _earlier(old)))
        changed = None
        for alike, file, stored in sorted(candidates, key=lambda candidate: candidate[0]):
            if alike == OTHER:
                break
            now = self._describe(stored.config)
            same = stored.checksum == now.checksum
            if out is not None or (same and same_code(stored.command, now.command["code"], file)):
                return file, stored.config
            changed = file, "code of your own" if same else "data"
        if out is not None:
            return locate(out) / "sweep.json", today
        if changed:
            tell_of_other(*changed)
        run = self._describe(today)
        named = self._identity(run._replace(config=without_later_settings(run.config)))
        named |= {"code": run.command["code"]} if run.command["code"] else {}
        return default_folder([today], "sweep", named) / "sweep.json", today

    def _identity(self, run: Earlier) -> dict[str, Any]:
        checksum = {"data_checksum": run.checksum} if run.checksum else {}
        return {"config": run.config, **self._plan, **checksum}

    def _describe(self, config: dict[str, Any]) -> Earlier:
        if (key := repr(sorted(plain(config).items()))) not in self._described:
            own_file = config["data"] is not None  # which may change
            checksum = self._streams.checksum(config) if own_file else None
            command = command_record(self._request, self._code(config))
            self._described[key] = earlier(config, checksum, command)
        return self._described[key]

    def _code(self, config: dict[str, Any]) -> dict[str, str]:
        """A hash of the user's own, for each model and stream in the grid."""
        shaping = ["model", *(name for name, setting in GENERAL.items() if setting.group == "data")]
        hashes: dict[str, str] = {}
        for point in self._points:
            part = {name: value for name, value in point.items() if name in shaping}
            if repr(part) not in hashes and has_own_code(base := override(config, part)):
                stream = self._streams.stream(base)
                model = make_model(base, stream.num_classes, stream.spec)
                hashes[repr(part)] = code_hash(
                    build_method(base, stream.num_classes, model), stream.spec
                )
        return hashes


def _earlier(stored: Mapping[str, Any]) -> Earlier:
    return earlier(stored["config"], stored.get("data_checksum"), stored.get("command"))
