"""Holds out a share of each task's text, so that no task trains on what another is tested on."""

from typing import NamedTuple

import numpy as np

from cljax._errors import InputError
from cljax.data._holdout import TRAINING, hold_out, numbered
from cljax.data._passages import SHORTEST_CUT, SPLITS, TEST, TRAIN, VALIDATION, Passages

_UNUSED = -1
_TOLERANCE = 1.4  # the factor by which documents that are weighed may miss a share of the text


class _Groups(NamedTuple):
    """The different passages that a task can hold out, in the order in which it would."""

    hashes: np.ndarray
    sizes: np.ndarray  # with all their copies
    can_cut: np.ndarray


def split_text(
    tasks: list[Passages], shares: dict[int, float], seed: int | None
) -> tuple[list[Passages], list[np.ndarray]]:
    """The tasks, cut where they must be, and the number of each passage's split, or −1 for none.

    A split that the user has given a task is kept. `shares` are by the splits' numbers. An earlier
    one does not depend on a later. With no `seed`, the end of each task is held out.
    """
    drawn: dict[int, dict[int, np.ndarray]] = {}  # hashes, by split and task
    for split in shares:
        while True:
            found, too_long = _draw_split(tasks, split, shares, drawn, seed)
            cut = [task.cutting(too_long) for task in tasks] if len(too_long) else tasks
            if cut == tasks:
                break
            tasks = cut
        drawn[split] = found
    return tasks, _splits(tasks, drawn, seed is None)


def _draw_split(
    tasks: list[Passages],
    split: int,
    shares: dict[int, float],
    drawn: dict[int, dict[int, np.ndarray]],
    seed: int | None,
) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """The hashes that each task holds out, and those of the documents that should be cut first.

    What one task holds out, the others do too, unless each must hold out its end. Small tasks draw
    first, and a later one draws from what they lack, so that every share stays as it is.
    """
    known = np.unique(np.concatenate([task.index["hash"] for task in tasks]))
    splits, settled = np.full(len(known), TRAIN), np.zeros(len(known), bool)
    for other in (VALIDATION, TEST):
        held = [task.given(other) for task in tasks] + [*drawn.get(other, {}).values()]
        splits[np.searchsorted(known, np.concatenate(held))] = other
    for task in (task for task in tasks if task.has(TEST)):
        settled[np.searchsorted(known, task.index["hash"])] = True

    found, too_long = {}, [known[:0]]
    for t in sorted(range(len(tasks)), key=lambda t: tasks[t].index["size"].sum()):
        if (task := tasks[t]).has(split) or not task.has(TRAIN):
            continue
        groups = _in_order(task, seed)
        places = np.searchsorted(known, groups.hashes)
        free, joined = splits[places] == TRAIN, splits[places] == split
        own = [share for p, share in shares.items() if p <= split and not task.has(p)]
        if seed is None:
            chosen, fits = _choose(groups, own, free | joined, np.zeros_like(free), True)
        else:
            chosen, fits = _choose(groups, own, free & ~settled[places], joined, False)
            if not fits and (free & settled[places]).any():
                chosen, fits = _choose(groups, own, free & ~chosen, chosen, False)
            splits[places[chosen]], settled[places] = split, True
        if not fits:
            large = groups.sizes > own[-1] * groups.sizes.sum() / 4
            too_long.append(groups.hashes[free & large & groups.can_cut])
        found[t] = groups.hashes[chosen]
    return found, np.concatenate(too_long)


def _in_order(task: Passages, seed: int | None) -> _Groups:
    """A cut document gives its end first, so that each side keeps running text."""
    index = task.index[task.index["split"] == TRAIN]
    hashes, first, groups = np.unique(index["hash"], return_index=True, return_inverse=True)
    each = index[first]
    whole = (each["from"] == 0) & each["is_last"]
    if seed is None:
        keys = -numbered(index["hash"])[first]
    else:
        ranks = np.random.default_rng(seed).permutation(len(hashes))
        keys = np.where(whole, ranks / len(hashes), 1 - each["from"])
    order = np.argsort(keys, stable=True)
    can_cut = whole & (each["size"] >= SHORTEST_CUT)
    return _Groups(hashes[order], np.bincount(groups, index["size"])[order], can_cut[order])


def _choose(
    groups: _Groups, shares: list[float], free: np.ndarray, held: np.ndarray, in_time: bool
) -> tuple[np.ndarray, bool]:
    """Adds free groups to those `held`, for the last share. It also says whether they fit that.

    A share of the documents serves if it is about that share of the text. Otherwise they are
    weighed, and those that are too large are passed over, unless they are `in_time`.
    """
    sizes = groups.sizes
    counted = hold_out(np.arange(len(sizes))[::-1], shares, None) != TRAINING
    chosen = held | (counted & free)
    if _is_about(sizes[chosen].sum() / sizes.sum(), shares[-1]):
        return chosen, True

    target = shares[-1] * sizes.sum()
    least, most = target / _TOLERANCE, target * _TOLERANCE
    chosen, total = held.copy(), sizes[held].sum()
    for group in np.flatnonzero(free):
        if total >= least and total + sizes[group] / 2 > target:
            break
        if total + sizes[group] <= most:
            chosen[group], total = True, total + sizes[group]
        elif in_time:
            break
    if total < least and len(left := np.flatnonzero(free & ~chosen)) > 1:
        group = left[0 if in_time else np.argmax(sizes[left] <= 2 * sizes[left].min())]
        chosen[group] = total * (total + sizes[group]) < target**2  # if it is nearer, by ratio
    return chosen, total >= least


def _is_about(found: float, share: float) -> bool:
    """A tenth may be 6% to 14%. A smaller share has fewer documents, and varies more."""
    return abs(found - share) <= max(0.04, share / 4) and share / 4 <= found <= 4 * share


def _splits(
    tasks: list[Passages], drawn: dict[int, dict[int, np.ndarray]], in_time: bool
) -> list[np.ndarray]:
    """A copy of what is held out joins that split if it can, and is otherwise not used.

    Only the user can put a document on both sides of one task.
    """
    none = np.zeros(0, np.uint64)
    hashes = np.concatenate([task.index["hash"] for task in tasks])
    ends = np.cumsum([len(task.index) for task in tasks])[:-1]
    result = [task.index["split"].copy() for task in tasks]
    for split in (TEST, VALIDATION):
        own = drawn.get(split, {})
        ours, theirs = (
            np.split(np.isin(hashes, np.concatenate([none, *held])), ends)
            for held in (own.values(), [task.given(split) for task in tasks])
        )
        for t, (task, splits) in enumerate(zip(tasks, result, strict=True)):
            twice = np.isin(task.index["hash"], task.given(split))
            held = (splits == TRAIN) & (ours[t] | (theirs[t] & ~twice))
            splits[held] = _UNUSED
            if t in own:
                splits[held & np.isin(task.index["hash"], own[t]) if in_time else held] = split
    return result


def check_splits(task: Passages, splits: np.ndarray, wanted: list[int]) -> None:
    """Raises if a task is left with no text for one of the `wanted` splits."""
    if not (lacking := [split for split in wanted if split not in splits]):
        return
    path, count = task.task.path, len(np.unique(task.given(TRAIN)))
    if not count:
        remedy = ", or name the task in eval_only" if lacking == [TRAIN] else ""
        raise InputError(
            f"All the text of {path} is named for a test or validation, and none for training. Add "
            f"some, or change those names{remedy}."
        )
    drawn = [SPLITS[split] for split in wanted if split != TRAIN and not task.has(split)]
    if count <= len(drawn):
        raise InputError(
            f"The task {path} has too few documents, {count}, to train on some and keep others "
            f"for {' and '.join(drawn)}. Copies count as one. Give it more text."
        )
    raise InputError(
        f"The task {path} has no text left for {SPLITS[lacking[0]]}, once all that is held out "
        "here or in other tasks is taken away. Give it more of its own, or lower the shares."
    )
