"""Benchmarks' names, and the general settings in which they differ."""

from typing import Any

from cljax import _checks
from cljax.data._sources import BUILT_IN
from cljax.models._pretrained_decoder import SMOLLM2

KINDS = ("split", "permuted", "rotated", "blurry")
TEXT = "text"  # a benchmark, and a kind of its own
CUSTOM = "custom"  # the data set of --data
BENCHMARKS = (
    *(f"split-{name}" for name in BUILT_IN),
    "permuted-mnist",
    "rotated-mnist",
    "blurry-mnist",
    TEXT,
)
_TEXT_DEFAULTS = {
    "model": "decoder",
    "width": 64,
    "weights": SMOLLM2,
    "learning_rate": 3e-3,
    "lr_schedule": "cosine",
    "warmup": 0.05,
    "clip_norm": 1.0,
    "batch_size": 8,
    "epochs": None,
    "steps": "auto",
}


def parse_benchmark(benchmark: str) -> tuple[str, str]:
    """The kind of stream, and the data set's name."""
    if benchmark == TEXT:
        return TEXT, CUSTOM
    kind, _, dataset = str(benchmark).partition("-")
    if kind not in KINDS or not dataset:
        raise _checks.unknown("benchmark", benchmark, BENCHMARKS)
    return kind, dataset


def benchmark_defaults(benchmark: str) -> dict[str, Any]:
    kind, dataset = parse_benchmark(benchmark)
    if kind == TEXT:
        return dict(_TEXT_DEFAULTS)
    settings: dict[str, Any] = {"normalize": "always"} if dataset == CUSTOM else {}
    if dataset in ("digits", CUSTOM):
        settings |= {"width": 100, "batch_size": 32, "epochs": 10}
    elif kind != "split":
        settings["epochs"] = 1
    if kind == "blurry":
        settings |= {"boundaries": False, "epochs": 1, "batch_size": 10}
    if kind in ("split", "blurry") and dataset not in BUILT_IN:
        settings["tasks"] = "auto"
    if benchmark in ("split-cifar100", "split-tiny-imagenet"):
        settings["tasks"] = 10
    return settings
