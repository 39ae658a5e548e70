"""The general settings, and each benchmark's values for them."""

import functools
import json
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jax

from cljax import _checks
from cljax._errors import InputError
from cljax.data._sources import BUILT_IN
from cljax.models._pretrained import WEIGHTS

# name: (default, meaning)
GENERAL: dict[str, tuple[Any, str]] = {
    "data": (None, "your own .npz or folder, which is the data set named custom"),
    "tasks": (5, "how many tasks (split and permuted)"),
    "class_order": ("sorted", "sorted, shuffled, or a list of labels (split)"),
    "angles": ([0, 80, 160], "degrees, one a task (rotated)"),
    "schedule": (None, "joint, cumulative, or the task of each stage, such as 0,1,0"),
    "stream_seed": (0, "decides class order, permutations and the validation split"),
    "validation": (0.0, "share of the training examples to hold out"),
    "evaluate_on": ("test", "test or validation"),
    "per_class": (None, "train on at most so many examples of each class"),
    "normalize": (True, "true, false for pixels in [0, 1], always, imagenet, or MEAN,DEVIATION"),
    "image_size": (None, "resize images to this side; 224 by default for features"),
    "features": (False, "learn from the frozen features of the pretrained ResNet-18"),
    "on_host": (False, "keep the inputs off the device, and read them as they are needed"),
    "augment": (None, "crop-flip or simclr"),
    "model": ("mlp", "mlp, convnet, resnet18, pretrained (ImageNet's ResNet-18) or identity"),
    "width": (256, "of each dense hidden layer"),
    "depth": (2, "dense hidden layers"),
    "activation": ("relu", "relu, softplus, tanh or gelu"),
    "init": ("he", "he or uniform"),
    "filters": (64, "of resnet18's first stage; 20 for the reduced one"),
    "stem": ("cifar", "resnet18's: cifar, or imagenet, which shrinks the image four times"),
    "weights": (WEIGHTS, "the pretrained ones: a folder, a file or a name on Hugging Face"),
    "statistics": ("running", "of a ResNet's batch normalisation: running, batch or frozen"),
    "bfloat16": (False, "for a step's forward and backward pass"),
    "backbone": ("trained", "trained or frozen: all but the head"),
    "backbone_scale": (1.0, "multiplies the learning rate of all but the head"),
    "head": ("trained", "trained or frozen"),
    "head_init": ("random", "random, least-squares for later classes, or cumulative for all"),
    "head_scale": (1.0, "multiplies the least-squares rows"),
    "head_ridge": (1e-4, "of their fit, for each example"),
    "active_classes": ("seen", "the outputs that are trained: seen, all or task"),
    "optimizer": ("adam", "adam, adamw or sgd"),
    "learning_rate": (1e-3, "the optimiser's, and where a schedule starts"),
    "lr_schedule": ("constant", "constant, triangular, triangular2, exp_range or plateau"),
    "peak_rate": (None, "a cycle's peak or plateau's ceiling; by default 10 × learning_rate"),
    "steps_up": (100, "a cycle's rise"),
    "steps_down": (None, "a cycle's fall; by default as long as the rise"),
    "cycle_decay": (1.0, "exp_range's factor for each step"),
    "cycle_momentum": (False, "from 0.9 to 0.8 and back, as in PyTorch"),
    "plateau_factor": (1.5, "multiplies the rate when the training loss stops falling"),
    "plateau_patience": (10, "steps without a new lowest loss"),
    "momentum": (0.0, "for sgd"),
    "weight_decay": (0.0, "decoupled for adamw, otherwise added to the gradient"),
    "correction": (None, "hcgd or natural: measure each step by how far the outputs move"),
    "second_batch": (None, "examples to measure on; by default a batch; 0 for the step's own"),
    "hcgd_strength": (0.5, "λ"),
    "hcgd_rate": (0.01, "η, the size of a correction"),
    "hcgd_corrections": (1, "corrections in a step"),
    "hcgd_measure": ("jvp", "jvp or exact"),
    "hcgd_distance": ("mean", "mean, l2 or squared"),
    "hcgd_feedback": (True, "into the momentum, or Adam's moments"),
    "natural_damping": (0.1, "added to the Fisher's diagonal"),
    "natural_steps": (10, "of conjugate gradients"),
    "restart_optimizer": (True, "at each task's start, with its schedule"),
    "batch_size": (128, "new examples in a step, or one number a stage"),
    "grow_batch": (False, "multiply batch_size by the number of tasks in the stage"),
    "epochs": (3, "for each task"),
    "steps": (None, "for each task, instead of epochs"),
    "eval_every": (None, "evaluate after every so many steps"),
    "eval_around": (None, "and after each step this near a switch: N, or BEFORE,AFTER"),
    "eval_examples": (None, "on a fixed subset of so many examples of each task"),
    "eval_future": (False, "on the tasks that have not begun too"),
    "eval_metrics": (None, "beside accuracy: loss or MODULE:FUNCTION, joined by commas"),
    "trajectory": (None, "keep the weights, and the outputs on so many examples of each task"),
    "gap_window": (None, "steps after a switch that the gap's metrics look at"),
    "gap_smoothing": (1, "an odd number of steps to average over"),
}

# The general settings that may be tracers. A method's own may be where their default is a float.
TRACED = {"learning_rate", "momentum", "weight_decay", "head_scale", "peak_rate", "cycle_decay"}
TRACED |= {"steps_up", "steps_down", "plateau_factor", "plateau_patience"}
TRACED |= {"hcgd_strength", "hcgd_rate", "natural_damping", "backbone_scale", "head_ridge"}

# The settings that only some kinds of benchmark have.
KINDS = {"split": ("tasks", "class_order"), "permuted": ("tasks",), "rotated": ("angles",)}
CUSTOM = "custom"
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
    settings |= {"normalize": "always"} if dataset == CUSTOM else {}
    if dataset in ("digits", CUSTOM):
        settings |= {"width": 100, "batch_size": 32, "epochs": 10}
    elif kind != "split":
        settings["epochs"] = 1
    if benchmark in ("split-cifar100", "split-tiny-imagenet"):
        settings["tasks"] = 10
    return settings


def refuse_idle(config: Mapping[str, Any], needs: Mapping[str, tuple[str, tuple]]) -> None:
    """`needs` names settings that count only where another has one of some values."""
    for setting, (other, values) in needs.items():
        if config[other] not in values and not equals(config[setting], GENERAL[setting][0]):
            raise InputError(
                f"{setting} has no effect with {other}={str(config[other]).lower()}. "
                f"It is for {', '.join(values)}."
            )


def equals(value: Any, expected: Any) -> bool:
    """False for a tracer, whose value is unknown."""
    return not isinstance(value, jax.core.Tracer) and value == expected


def tuned(method: str, benchmark: str, scenario: str) -> dict[str, Any]:
    """What `experiments/tune.py` chose. Own data borrows from the digits, others from MNIST."""

    def chosen(benchmark: str) -> dict[str, Any]:
        return _tuned().get(benchmark, {}).get(scenario, {}).get(method, {})

    borrowed = chosen("split-mnist") if parse_benchmark(benchmark)[0] == "split" else {}
    return chosen(benchmark.replace(f"-{CUSTOM}", "-digits")) or _UNTUNED.get(method, {}) | borrowed


@functools.cache
def _tuned() -> dict[str, Any]:
    return json.loads(resources.files(__package__).joinpath("tuned.json").read_text())
