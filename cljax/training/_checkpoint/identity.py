"""Decides whether a folder is this run's."""

import warnings
from typing import Any

from cljax import _files
from cljax._errors import InputError
from cljax._types import PyTree
from cljax._versions import build, versions
from cljax.data import Stream
from cljax.methods import Method
from cljax.training._checkpoint.fingerprint import digest, traced_method
from cljax.training._checkpoint.store import FORMAT, Checkpoints, about
from cljax.training._parallel.placement import Placement
from cljax.training._stage import Stages


def describe(
    checkpoints: Checkpoints,
    method: Method,
    stages: Stages,
    stream: Stream,
    seeds: list[int],
    state: PyTree,
    frozen: PyTree,
) -> dict[str, Any]:
    """`run.json`."""
    run: dict[str, Any] = {"seeds": seeds, "steps": stages.totals, "schedule": stream.schedule}
    run |= {"batch_size": stages.batch_sizes, "evaluate_on": stages.evaluate_on}
    if stages.recorder:
        monitor = stages.recorder.monitor
        run["monitor"] = monitor.every, monitor.around, monitor.examples, monitor.future
    run["initial_state"] = None if state is None else digest(state)
    if frozen is not None:
        run["frozen"] = digest(frozen)
    if checkpoints.config is None:
        run |= {"data": digest(stream, stream.train._source.host, stream.test._source.host)}
        run |= {"scenario": stream.scenario, "method": traced_method(method, stream.spec)}
    made_by = {"versions": versions(), "build": build()}
    return _files.plain({"format": FORMAT, "run": run, "config": checkpoints.config, **made_by})


def claim(checkpoints: Checkpoints, description: dict[str, Any], placement: Placement) -> bool:
    """Makes the folder this run's, or raises. It gives whether another build of cljax began it."""
    with placement.failing_together():
        if not placement.is_worker:
            if old := about(checkpoints.path):
                _check_same(old, description, checkpoints)
            else:
                checkpoints.path.mkdir(parents=True, exist_ok=True)
                _files.write_json(description, checkpoints.path / "run.json")
    with placement.failing_together():
        if not (old := about(checkpoints.path)):
            raise InputError(f"Checkpoints need one folder for all processes: {checkpoints.path}.")
    return old.get("build") != build()


def _check_same(old: dict[str, Any], new: dict[str, Any], checkpoints: Checkpoints) -> None:
    """An upgrade may add settings to a config, and trace the same method into other text."""
    old_config, config, run, unchecked = old["config"] or {}, new["config"] or {}, new["run"], []
    if old.get("build") != build():
        unchecked = [name for name in config if name not in old_config and config[name] is not None]
        config = {name: value for name, value in config.items() if name not in unchecked}
        if old["run"].get("method") != run.get("method"):
            run, unchecked = run | {"method": old["run"].get("method")}, [*unchecked, "method"]
    if changed := _files.differences(old_config, config) or _files.differences(old["run"], run):
        raise InputError(
            f"{checkpoints.path} holds a run with another {changed}. Choose another folder."
        )
    if unchecked:
        warnings.warn(
            f"{checkpoints.path} is from another version of cljax or JAX, so its "
            f"{', '.join(unchecked)} cannot be checked, and is taken to be this run's.",
            stacklevel=2,
        )
