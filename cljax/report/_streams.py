"""Decides which runs met the same stream, and so may share a table."""

from collections.abc import Mapping
from typing import Any

from cljax._files import plain
from cljax._store.results import is_from_python
from cljax.recipes._methods import entries_of, is_registered
from cljax.recipes._sections import GENERAL
from cljax.report._results import Run
from cljax.report._table import part_trained

# All settings of the data but those that say where it lies, and the order in which it comes.
SETTINGS = [k for k, s in GENERAL.items() if s.group == "data" and k not in ("data", "on_host")]
SETTINGS += ["shuffle"]

Facts = dict[str, Any]


def by_stream(runs: Mapping[str, Run]) -> list[list[str]]:
    """Groups the runs' names, in the order in which they come.

    A run that records less of its stream, as one from Python or from an earlier release does, joins
    the group with which it agrees. If several agree with it, it joins none.
    """
    facts = {name: _facts(run) for name, run in runs.items()}
    kinds: list[Facts] = []
    for own in facts.values():
        kinds += [] if own in kinds else [own]
    groups: list[list[Facts]] = []
    for kind in sorted(kinds, key=len, reverse=True):
        fitting = [group for group in groups if all(_agree(kind, other) for other in group)]
        if len(fitting) == 1:
            fitting[0].append(kind)
        else:
            groups.append([kind])
    groups.sort(key=lambda group: min(map(kinds.index, group)))
    return [[name for name in runs if facts[name] in group] for group in groups]


def stream_settings(run: Run) -> dict[str, Any]:
    """The run's `SETTINGS`, apart from what is its method's or its model's own."""
    config = run["config"]
    own = {name: config[name] for name in SETTINGS if name in config}
    for entry in entries_of(config["method"]) if is_registered(config["method"]) else ():
        own |= {name: GENERAL[name].default for name in entry.fixed if name in own}
    if not config.get("features"):  # the weights are the model's
        own.pop("weights", None)
    elif "weights" in run:
        own["weights"] = run["weights"]["checksum"][:12]
    if config.get("model") == "pretrained" and own.get("normalize") in ("imagenet", "pretrained"):
        del own["normalize"]
    return plain(own)


def _facts(run: Run) -> Facts:
    config = run["config"]
    facts = stream_settings(run) | {name: config[name] for name in ("scenario", "evaluate_on")}
    facts |= {"classes": run.get("classes_by_seed", [run["classes"]]), "part": part_trained(run)}
    facts["has errors"] = "mae" in run  # a regression of an earlier release has only its R²
    facts |= {name: run[name] for name in ("scored_checksum", "trained_checksum") if name in run}
    if is_from_python(run):  # whose data's checksum is that of the scored examples
        return {"scored_checksum": run["data_checksum"]} | facts
    return facts | {"source": [config["benchmark"], run["data_checksum"]]}


def _agree(one: Facts, other: Facts) -> bool:
    """Whether both name their data in one way, and nothing that both record differs."""
    shared = one.keys() & other.keys()
    if "source" in shared and one.get("features"):  # they round differently on each machine
        shared.discard("scored_checksum")
    return bool(shared & {"source", "scored_checksum"}) and all(one[k] == other[k] for k in shared)
