"""Benchmarks by name. A kind of benchmark is a class, which owns all that differs for it."""

from cljax import checks
from cljax.data._sources import BUILT_IN
from cljax.recipes._benchmarks.benchmark import CUSTOM, Benchmark
from cljax.recipes._benchmarks.labelled import Blurry, Permuted, Rotated, Split
from cljax.recipes._benchmarks.text import Text
from cljax.recipes._benchmarks.windows import Windows

KINDS: dict[str, type[Benchmark]] = {
    x.kind: x for x in (Split, Permuted, Rotated, Blurry, Windows, Text)
}
EXAMPLES = (
    *(f"split-{name}" for name in BUILT_IN),
    *(f"{kind}-mnist" for kind in ("permuted", "rotated", "blurry")),
    Windows.kind,
    Text.kind,
)


def benchmark_of(name: str) -> Benchmark:
    """A name is a kind, a hyphen and a data set, or a kind alone if that is always of a user's."""
    kind, hyphen, dataset = str(name).partition("-")
    if kind not in KINDS or (not dataset if KINDS[kind].takes_dataset else hyphen):
        raise checks.unknown("benchmark", name, EXAMPLES)
    return KINDS[kind](name, dataset or CUSTOM)
