"""Steps over a grid. The defaults are points of one, so that a tie can go by their neighbours."""

from collections.abc import Sequence

import numpy as np

from cljax.training._sweep import grid_points
from experiments.common.runs import Settings
from experiments.common.search import Bounds, Proposer, Values, middle


def neighbours(point: Settings, values: Values, most: Bounds = None) -> list[Settings]:
    """One step up and one down in each setting of a grid, which goes on past its edges.

    No step takes a setting above its bound in `most`.
    """
    found = []
    for name, own in values.items():
        factor, ladder = (own[-1] / own[0]) ** (1 / (len(own) - 1)), list(own)
        while point[name] >= ladder[-1]:
            ladder.append(float(f"{ladder[-1] * factor:.2g}"))
        while point[name] <= ladder[0]:
            ladder.insert(0, float(f"{ladder[0] / factor:.2g}"))
        place = ladder.index(point[name])
        steps = ladder[place + 1], ladder[place - 1]
        found += [point | {name: x} for x in steps if x <= (most or {}).get(name, np.inf)]
    return found


def whole_grid(values: Values, extra: int, most: Bounds = None) -> Proposer:
    """Proposes every combination, then up to `extra` steps past an edge that the best lies on."""
    points = grid_points(values)

    def propose(tried: list[Settings]) -> list[Settings]:
        extends = len(points) <= len(tried) < len(points) + extra
        return neighbours(tried[0], values, most) if extends else points

    return propose


def walk(values: Values, most: Bounds = None, detours: Sequence[Settings] = ()) -> Proposer:
    """Proposes a grid's middle, then the neighbours of the best until it beats them all.

    Then it tries each detour, a change to the middle that may lie on another peak, and goes on.
    """
    others = [middle(values) | detour for detour in detours]
    return lambda tried: neighbours(tried[0], values, most) + others if tried else [middle(values)]
