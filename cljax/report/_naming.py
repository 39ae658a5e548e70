"""Gives a report's runs the names and the order that its user asks for."""

import os
from collections.abc import Sequence

from cljax._errors import InputError
from cljax._files import locate
from cljax.checks import unknown
from cljax.report._compare import Group


def renamed(groups: Sequence[Group], names: Sequence[Sequence[str]]) -> list[Group]:
    """`names` are pairs of a run and its new name."""
    new: dict[str, str] = {}
    for word, name in names:
        if not name.strip():
            raise InputError(f"--name gives {word!r} an empty name.")
        new |= dict.fromkeys(_find(groups, word), name)
    result = []
    for group in groups:
        labels = list(map(new.get, group.sources, group.runs))
        if twice := [label for label in labels if labels.count(label) > 1]:
            known = ", ".join(map(repr, group.runs))
            raise InputError(f"Two runs would be named {twice[0]!r}. Name each of {known} apart.")
        result.append(group._replace(runs=dict(zip(labels, group.runs.values(), strict=True))))
    return result


def ordered(groups: Sequence[Group], order: Sequence[str], before: Sequence[Group]) -> list[Group]:
    """The runs that `order` names come first. It may use the labels that they had `before`."""
    both, first = [*groups, *before], []
    for word in order:
        whole = "," not in word or _matches(both, word)  # a name may have a comma of its own
        first += [s for part in ([word] if whole else word.split(",")) for s in _find(both, part)]
    result = []
    for group in groups:
        labels = dict(zip(group.sources, group.runs, strict=True))
        sources = [source for source in dict.fromkeys([*first, *labels]) if source in labels]
        runs = {labels[source]: group.runs[labels[source]] for source in sources}
        result.append(Group(group.heading, runs, sources))
    return result


def _find(groups: Sequence[Group], word: str) -> list[str]:
    if found := _matches(groups, word.strip()):
        return found
    raise unknown("run", word, list(dict.fromkeys(k for group in groups for k in group.runs)))


def _matches(groups: Sequence[Group], word: str) -> list[str]:
    """The files of the runs with that label, or else of that method, or else in that folder."""
    runs = [row for g in groups for row in zip(g.sources, g.runs, g.runs.values(), strict=True)]
    by_label = [source for source, label, _ in runs if label == word]
    by_method = [source for source, _, run in runs if run["config"]["method"] == word]
    if by_label or by_method or not word:
        return by_label or by_method
    place = os.path.join(locate(word).resolve(), "")
    return [s for s, *_ in runs if os.path.join(locate(s).resolve(), "").startswith(place)]
