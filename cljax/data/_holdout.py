"""The one way in which examples are held out, for tests and for validation."""

from collections.abc import Sequence

import numpy as np

TRAINING = -1


def hold_out(
    groups: np.ndarray,
    shares: Sequence[float],
    rng: np.random.Generator | None,
    labels: np.ndarray | None = None,
) -> np.ndarray:
    """Gives each example the index of the share that holds it out, or `TRAINING`.

    A share counts groups, and takes at least one as long as another is left to train on. So it is
    empty if there are too few.

    >>> hold_out(np.array([0, 1, 2, 3, 3, 4]), [0.2, 0.2], None).tolist()
    [-1, -1, -1, 1, 1, 0]

    Args:
      groups: For each example a number, counted from 0, that its copies share. They stay together.
      shares: For example the test's and the validation's. A later one leaves the earlier as it is.
      rng: Draws the groups. With None they are in order of time, and the first share has the last.
      labels: Each class then gives its own share, and keeps an example for training. In order of
        time, one cut serves all classes if it leaves each of them on both sides.
    """
    whole = [np.arange(groups.max() + 1)]
    if labels is None:
        return _dealt(whole, shares, rng)[groups]
    classes = np.unique(labels, return_inverse=True)[1]
    # Copies may disagree on their label. They then count for the rarest.
    ranks = np.argsort(np.argsort(np.bincount(classes), stable=True))
    rarest = np.full(len(whole[0]), len(ranks))
    np.minimum.at(rarest, groups, ranks[classes])
    splits = _dealt(rows_by_value(np.argsort(ranks)[rarest], len(ranks)), shares, rng)
    for lost in np.setdiff1d(np.arange(len(ranks)), classes[splits[groups] == TRAINING]):
        splits[groups[np.argmax(classes == lost)]] = TRAINING
    if rng is None:
        cut = _dealt(whole, shares, None)
        wanted, found = (classes * (len(shares) + 1) + own[groups] for own in (splits, cut))
        splits = cut if np.isin(wanted, found).all() else splits
    return splits[groups]


def numbered(keys: np.ndarray) -> np.ndarray:
    """Numbers the different keys, such as hashes, in the order in which they first appear."""
    _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    is_first = np.zeros(len(keys), bool)
    is_first[first] = True
    return (np.cumsum(is_first) - 1)[first][places]


def rows_by_value(values: np.ndarray, count: int) -> list[np.ndarray]:
    """Lists, for each number below `count`, the indices that hold it, in order."""
    ends = np.cumsum(np.bincount(values, minlength=count))
    return np.split(np.argsort(values, stable=True), ends[:-1])


def _dealt(
    strata: list[np.ndarray], shares: Sequence[float], rng: np.random.Generator | None
) -> np.ndarray:
    """Each group's split, where every stratum of groups gives each share."""
    splits = np.full(sum(map(len, strata)), TRAINING, np.int8)
    for own in strata:
        left = (own[::-1] if rng is None else rng.permutation(own))[:-1]
        for split, share in enumerate(shares):
            count = max(1, round(share * len(own)))
            splits[left[:count]], left = split, left[count:]
    return splits
