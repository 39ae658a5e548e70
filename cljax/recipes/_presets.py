"""Papers' protocols, and the figures that they published."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Cell(NamedTuple):
    """One entry of a paper's table."""

    mean: float  # the final average accuracy, in percent
    std: float
    settings: dict[str, Any]
    gap: tuple[float, float] | None = None  # the mean height and its deviation, in points


class Preset(NamedTuple):
    source: str
    seeds: int
    protocol: dict[tuple[str, str], dict[str, Any]]  # by benchmark and scenario
    cells: dict[tuple[str, str], dict[str, Cell]]  # and then by method


_EFC_PROTOCOL = {
    "width": 100,
    "activation": "softplus",
    "head_init": "least-squares",
    "batch_size": 256,
    "epochs": 20,
}
_SGD = {"optimizer": "sgd", "learning_rate": 3e-3}
_EFC = {"activation": "relu", "learning_rate": 3e-5, "target_rate": 0.01}
# The authors' EWC penalties have no factor ½, so each strength here is twice their λ.
_OEWC = {"learning_rate": 1e-3, "strength": 20.0, "decay": 0.95, "unit_fisher": True}
# The authors' replay terms cover all outputs, those of classes not yet seen too.
_DERPP = {"buffer_size": 200, "alpha": 0.5, "beta": 0.5}

# Incremental joint training, from van de Ven's example of the gap, on which the thesis builds.
_GAP_PROTOCOL = {
    "schedule": "cumulative",
    "normalize": False,
    "width": 400,
    "init": "uniform",
    "optimizer": "sgd",
    "learning_rate": 0.2,
    "grow_batch": True,
    "epochs": None,
    "steps": 500,
    "eval_every": 1,
    "eval_examples": 2048,
    "gap_smoothing": 5,
}

# The configuration behind PAH's table is not public. This is the released one, on a ResNet-18.
_PAH_PROTOCOL = {
    "model": "pretrained",
    "statistics": "batch",
    "normalize": [0.5, 0.5],
    "validation": 0.1,
    "optimizer": "adamw",
    "weight_decay": 0.01,
    "learning_rate": 1e-3,
    "backbone_scale": 0.1,
    "restart_optimizer": False,
    "batch_size": 64,
    "epochs": 15,
}
_PAH = {
    "prototype_init": "crop",
    "hypernetwork_width": 16,
    "hypernetwork_depth": 1,
    "divergence": "reverse",
    "over_tasks": "sum",
    "carry_gradient": True,
    "enlarge": False,
}

PRESETS = {
    "efc": Preset(
        source="de Haan et al., Continual Learning through Control Minimization, Table 1",
        seeds=5,
        protocol={
            ("split-mnist", "class"): _EFC_PROTOCOL,
            ("split-mnist", "task"): _EFC_PROTOCOL | {"head_scale": 0.5},
        },
        cells={
            ("split-mnist", "class"): {
                "joint": Cell(98.2, 0.1, {"learning_rate": 1e-3}),
                "sgd": Cell(19.3, 0.0, _SGD),
                "ewc": Cell(19.8, 0.0, {"learning_rate": 1e-3, "strength": 8.0}),
                "oewc": Cell(20.2, 0.8, _OEWC),
                "si": Cell(19.7, 0.0, {"learning_rate": 3e-3, "strength": 0.1, "damping": 0.01}),
                "efc": Cell(51.4, 4.8, _EFC | {"width": 1000, "beta": 1.0}),
                "derpp": Cell(71.1, 2.2, _DERPP | {"learning_rate": 1e-3, "active_classes": "all"}),
            },
            ("split-mnist", "task"): {
                "joint": Cell(99.7, 0.0, {"learning_rate": 1e-3}),
                "sgd": Cell(98.1, 0.1, _SGD),
                "ewc": Cell(97.2, 0.6, {"learning_rate": 1e-4, "strength": 20.0}),
                "oewc": Cell(99.2, 0.4, _OEWC),
                "si": Cell(97.5, 0.9, {"learning_rate": 1e-3, "strength": 0.1, "damping": 1.0}),
                "efc": Cell(98.3, 0.7, _EFC | {"beta": 0.01}),
                "derpp": Cell(98.6, 0.2, _DERPP | {"learning_rate": 1e-4}),
            },
        },
    ),
    "pah": Preset(
        source="De La Fuente et al., Prototype Augmented Hypernetworks, the poster's table",
        seeds=3,
        protocol={("split-cifar100", "task"): _PAH_PROTOCOL},
        cells={("split-cifar100", "task"): {"pah": Cell(74.46, 0.08, _PAH)}},
    ),
    "stability-gap": Preset(
        source="Sobocińska, Stability Gap in Continual Learning, Table 1, the constant rate 0.2",
        seeds=20,
        protocol={("rotated-mnist", "domain"): _GAP_PROTOCOL},
        cells={("rotated-mnist", "domain"): {"sgd": Cell(94.61, 0.72, {}, (7.75, 1.40))}},
    ),
}


def published(config: Mapping[str, Any]) -> tuple[str, Cell] | None:
    """A paper's figure for this run, with its preset: the run's own, or one of the same stream."""
    where = config["benchmark"], config["scenario"]
    for name in [config["preset"]] if config["preset"] else PRESETS:
        if cell := PRESETS[name].cells.get(where, {}).get(config["method"]):
            schedule = PRESETS[name].protocol[where].get("schedule", config["schedule"])
            if config["preset"] or schedule == config["schedule"]:
                return name, cell
    return None
