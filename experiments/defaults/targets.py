"""The benchmarks on which the defaults are tuned and tested."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from cljax import methods, recipes
from cljax.recipes._stream import Streams
from cljax.training import Result
from experiments.common.runs import runner

# These have not been tuned on MNIST. To tune one there, take it out.
DIGITS_ONLY = (
    "er-ace",
    "mir",
    "gdumb",
    "gem",
    "mas",
    "gpm",
    "cbp",
    "redo",
    "shrink-perturb",
    "l2-init",
)


class Target(NamedTuple):
    benchmark: str
    scenario: str
    screening_seeds: int  # of every point that a search tries
    whole_grid: bool  # or a walk over it, which tries about half as many
    test_seeds: int
    slow_peak: float | None = None  # a rate far below the grids at which the score peaks again

    @property
    def name(self) -> str:
        return f"{self.benchmark}-{self.scenario}"

    def runner(self, method: str, streams: Streams, **settings: Any) -> Callable[..., Result]:
        """Methods share a stream only where theirs are alike: `joint` has its own."""
        config = recipes.configure(method, self.benchmark, self.scenario, **settings)
        return runner(config, None, lambda: streams.stream(config))

    def supported(self, names: Collection[str]) -> list[str]:
        names = [name for name in names if "digits" in self.benchmark or name not in DIGITS_ONLY]
        return [name for name in names if self.scenario in methods.registry()[name].scenarios]


TARGETS = [
    Target("split-mnist", "task", 1, True, 5),
    Target("split-mnist", "class", 1, True, 5),
    Target("split-mnist", "domain", 1, False, 3, slow_peak=4e-6),
    Target("permuted-mnist", "domain", 1, False, 3),
    Target("rotated-mnist", "domain", 1, False, 3),
    *(Target("split-digits", scenario, 3, True, 5) for scenario in ("task", "class", "domain")),
]


def chosen_targets(benchmark: str | None, scenario: str | None) -> list[Target]:
    """None stands for any."""
    fit = [
        t for t in TARGETS if benchmark in (None, t.benchmark) and scenario in (None, t.scenario)
    ]
    if not fit:
        raise SystemExit(f"The defaults are tuned on {', '.join(t.name for t in TARGETS)}.")
    return fit
