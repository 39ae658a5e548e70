"""Sorts runs into those that can be compared, and gives each a label of its own."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cljax._store.results import is_from_python
from cljax.recipes._setting import spell
from cljax.report._results import Run, config_for_title
from cljax.report._streams import by_stream, stream_settings
from cljax.report._table import part_trained, title

_MOST_SETTINGS = 4  # in a label. Runs that differ in more are told apart by their folders.


class Group(NamedTuple):
    heading: str
    runs: dict[str, Mapping[str, Any]]  # by label
    sources: list[str]


def compare(runs: Mapping[str, Run]) -> list[Group]:
    """`runs` are results by their files' names."""
    groups = []
    for sources in by_stream(runs):
        alike = [runs[source] for source in sources]
        config = config_for_title(alike)
        tasks = f"{len(alike[0]['classes'])} tasks{part_trained(alike[0])}"
        if "classes_by_seed" in alike[0]:
            tasks += ", a class order for each seed"
        heading = f"{title(config)}, {tasks}, {config['evaluate_on']} set"
        labels = [_label(run, alike) for run in alike]
        labelled = dict(zip(_different(labels, sources), alike, strict=True))
        groups.append(Group(heading, labelled, sources))
    headings = [_heading(group, groups) for group in groups]
    headings = _different(headings, [group.sources[0] for group in groups])
    return [g._replace(heading=heading) for g, heading in zip(groups, headings, strict=True)]


def _heading(group: Group, groups: Sequence[Group]) -> str:
    """Titles a group, with the settings in which other streams of that heading differ."""

    def settings(group: Group) -> dict[str, Any]:
        return {k: x for run in group.runs.values() for k, x in stream_settings(run).items()}

    own, others = settings(group), [settings(g) for g in groups if g.heading == group.heading]
    names = [k for k in own if any(other.get(k, own[k]) != own[k] for other in others)]
    return ", ".join([group.heading, *(f"{name}={spell(own[name])}" for name in names)])


def _label(run: Run, others: Sequence[Run]) -> str:
    """The method, and the settings, weights and code in which other runs of it differ."""
    own = run["config"]
    same = [other for other in others if other["config"]["method"] == own["method"]]

    def differs(other: Run, name: str) -> bool:
        """A run from Python records only some settings, and may have made up these two."""
        recorded = name in other["config"] and name not in ("benchmark", "seeds")
        comparable = recorded or is_from_python(other) == is_from_python(run)
        return comparable and other["config"].get(name) != own[name]

    names = [name for name in own if any(differs(other, name) for other in same)]
    if "preset" in names and len({other["config"]["preset"] for other in same}) == len(same):
        names = ["preset"]  # it stands for dozens of the others
    shown = [f"{name}={own[name]}" for name in names] if len(names) <= _MOST_SETTINGS else []
    twins = [_hashes(x) for x in same if not any(differs(x, k) for k in names if k != "seeds")]
    hashes = [f"{k}:{x}" for k, x in _hashes(run).items() if any(t.get(k, x) != x for t in twins)]
    return " ".join([own["method"], *shown, *hashes])


def _hashes(run: Run) -> dict[str, str]:
    """Short ones, of what a run depends on beside its settings and its data."""
    hashes = {"weights": run["weights"]["checksum"]} if "weights" in run else {}
    if "code" in run:
        hashes["code"] = hashlib.sha256(repr(run["code"]).encode()).hexdigest()
    return {name: value[:8] for name, value in hashes.items()}


def _different(names: list[str], sources: list[str]) -> list[str]:
    pairs = zip(names, (source.removesuffix("/results.json") for source in sources), strict=True)
    return [f"{name} ({folder})" if names.count(name) > 1 else name for name, folder in pairs]
