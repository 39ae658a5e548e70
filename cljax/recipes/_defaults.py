"""The general settings, and each benchmark's values for them."""

import functools
import json
from importlib import resources
from typing import Any

from cljax import _checks
from cljax.data._sources import BUILT_IN

# name: (default, meaning)
GENERAL: dict[str, tuple[Any, str]] = {
    "tasks": (5, "how many tasks (split and permuted)"),
    "class_order": ("sorted", "sorted, shuffled, or a list of labels (split)"),
    "angles": ([0, 80, 160], "degrees, one a task (rotated)"),
    "schedule": (None, "joint, or the task of each stage, such as 0,1,0"),
    "stream_seed": (0, "decides class order, permutations and the validation split"),
    "validation": (0.0, "share of the training examples to hold out"),
    "evaluate_on": ("test", "test or validation"),
    "normalize": (True, "mean 0 and variance 1, or else pixels in [0, 1]"),
    "image_size": (None, "resize images to this side"),
    "model": ("mlp", "mlp, convnet or identity"),
    "width": (256, "of each dense hidden layer"),
    "depth": (2, "dense hidden layers"),
    "activation": ("relu", "relu, softplus, tanh or gelu"),
    "init": ("he", "he or uniform"),
    "head": ("trained", "trained or frozen"),
    "head_init": ("random", "random or least-squares, for classes after the first task's"),
    "head_scale": (1.0, "multiplies the least-squares rows"),
    "active_classes": ("seen", "the outputs that are trained: seen, all or task"),
    "optimizer": ("adam", "adam, adamw or sgd"),
    "learning_rate": (1e-3, "the optimiser's"),
    "momentum": (0.0, "for sgd"),
    "weight_decay": (0.0, "decoupled for adamw, otherwise added to the gradient"),
    "restart_optimizer": (True, "at each task's start"),
    "batch_size": (128, "new examples in a step"),
    "epochs": (3, "for each task"),
    "steps": (None, "for each task, instead of epochs"),
}

# The settings that only some kinds of benchmark have.
KINDS = {"split": ("tasks", "class_order"), "permuted": ("tasks",), "rotated": ("angles",)}
BENCHMARKS = (*(f"split-{name}" for name in BUILT_IN), "permuted-mnist", "rotated-mnist")

# With ten classes in a task, more examples circle than the quorum allows, and every step would
# take all of max_steps.
_UNTUNED = {"efc": {"learning_rate": 5e-4, "beta": 0.1, "max_steps": 20}}


def parse_benchmark(benchmark: str) -> tuple[str, str]:
    """The kind of stream, and the data set's name."""
    kind, _, dataset = benchmark.partition("-")
    if kind not in KINDS or not dataset:
        raise _checks.unknown("benchmark", benchmark, BENCHMARKS)
    return kind, dataset


def general(benchmark: str) -> dict[str, Any]:
    kind, dataset = parse_benchmark(benchmark)
    foreign = {name for names in KINDS.values() for name in names} - set(KINDS[kind])
    settings = {name: value for name, (value, _) in GENERAL.items() if name not in foreign}
    if dataset == "digits":
        settings |= {"width": 100, "batch_size": 32, "epochs": 10}
    elif kind != "split":
        settings["epochs"] = 1
    if benchmark == "split-cifar100":
        settings["tasks"] = 10
    return settings


def tuned(method: str, benchmark: str, scenario: str) -> dict[str, Any]:
    """What `experiments/tune.py` chose. Other split benchmarks borrow Split-MNIST's values."""

    def chosen(benchmark: str) -> dict[str, Any]:
        return _tuned().get(benchmark, {}).get(scenario, {}).get(method, {})

    borrowed = chosen("split-mnist") if parse_benchmark(benchmark)[0] == "split" else {}
    return chosen(benchmark) or _UNTUNED.get(method, {}) | borrowed


@functools.cache
def _tuned() -> dict[str, Any]:
    return json.loads(resources.files(__package__).joinpath("tuned.json").read_text())
