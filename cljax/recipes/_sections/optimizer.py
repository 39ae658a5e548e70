"""The settings that make an optimiser, with its schedule and its correction."""

import dataclasses

from cljax import function_space
from cljax.methods.conditions import nonzero, one_of, stages
from cljax.optim._cyclic import MODES
from cljax.recipes._methods import entries_of
from cljax.recipes._sections.model import TRAINS
from cljax.recipes._sections.section import Section, Traced, setting
from cljax.recipes._setting import Config

DECAYS = "cosine", "step"  # schedules that span a task, and so are a mechanism's


def _trains_more_than_a_head(config: Config) -> bool:
    prompts = any(entry.needs_transformer for entry in entries_of(config.get("method", "")))
    return config["backbone"] == "trained" or prompts or bool(config.get("lora_rank"))


def _has_moments(config: Config) -> bool:
    return config["optimizer"] != "sgd" or config["momentum"] != 0 or config["cycle_momentum"]


def _has_state(config: Config) -> bool:
    plain = config["optimizer"] == "sgd" and config["lr_schedule"] in ("constant", *DECAYS)
    return not plain or config["momentum"] != 0


_HAS_RATE = "a rate above 0", lambda c: c["learning_rate"] != 0 or c["peak_rate"] is not None
_MOVES = TRAINS, _HAS_RATE
_STEPS = one_of("lr_schedule", "step"), *_MOVES
_CYCLES = one_of("lr_schedule", *MODES), *_MOVES
_PLATEAU = one_of("lr_schedule", "plateau"), *_MOVES
_NATURAL = one_of("correction", "natural"), *_MOVES
_HCGD = one_of("correction", "hcgd"), *_MOVES
_CORRECTS = *_HCGD, nonzero("hcgd_rate"), nonzero("hcgd_corrections")


@dataclasses.dataclass(frozen=True)
class OptimizerSettings(Section):
    group = "optimiser"

    optimizer: str = setting(
        "adam", "adam, adamw or sgd", *_MOVES, choices=("adam", "adamw", "sgd")
    )
    learning_rate: Traced = setting(
        1e-3, "the optimiser's step size, and where a schedule starts", TRAINS
    )
    backbone_scale: Traced = setting(
        1.0,
        "multiplies the learning rate of all but the head",
        *_MOVES,
        ("trained, or adapters or prompts", _trains_more_than_a_head),
    )
    lr_schedule: str = setting(
        "constant",
        "constant, cosine or step (over each task), triangular, triangular2, exp_range or plateau",
        *_MOVES,
        choices=("constant", *DECAYS, *MODES, "plateau"),
    )
    warmup: float = setting(
        0.0,
        "the share of each task in which the rate rises from 0, before the cosine",
        one_of("lr_schedule", "cosine"),
        *_MOVES,
        most=0.9,
    )
    milestones: list[float] | None = setting(
        None,
        "the epochs, or steps, after which the rate drops; by default ½ and ¾ of a task",
        *_STEPS,
    )
    step_factor: Traced = setting(0.1, "multiplies the rate at each milestone", *_STEPS)
    peak_rate: Traced | None = setting(
        None,
        "the highest rate of a cycle, or under plateau; by default 10 × learning_rate",
        one_of("lr_schedule", *MODES, "plateau"),
        TRAINS,
    )
    steps_up: Traced = setting(
        100, "steps in which a cyclic rate rises to its peak", *_CYCLES, positive=True
    )
    steps_down: Traced | None = setting(
        None, "steps in which a cyclic rate falls back; by default steps_up", *_CYCLES
    )
    cycle_decay: Traced = setting(
        1.0,
        "multiplies the height of exp_range's cycles at each step",
        one_of("lr_schedule", "exp_range"),
        *_MOVES,
        positive=True,
        most=1,
    )
    cycle_momentum: bool = setting(
        False, "take the momentum from 0.9 to 0.8 and back in each cycle, as in PyTorch", *_CYCLES
    )
    plateau_factor: Traced = setting(
        1.5, "multiplies the rate when the training loss stops falling", *_PLATEAU, least=1
    )
    plateau_patience: Traced = setting(
        10, "steps without a new lowest loss before plateau raises the rate", *_PLATEAU
    )
    momentum: Traced = setting(
        0.0,
        "the share of its last step that sgd adds to the next",
        ("optimizer=sgd", lambda c: c["optimizer"] == "sgd"),
        *_MOVES,
        most=1,
    )
    weight_decay: Traced = setting(
        0.0,
        "pulls the weights toward 0: decoupled for adamw, otherwise added to the gradient",
        *_MOVES,
    )
    clip_norm: Traced | None = setting(
        None, "the largest length of the whole gradient", *_MOVES, positive=True
    )
    correction: str | None = setting(
        None,
        "hcgd or natural: measure each step by how far the outputs move",
        *_MOVES,
        choices=("hcgd", "natural"),
    )
    second_batch: int | None = setting(
        None,
        "examples on which a correction measures a step; by default a batch; 0 for its own",
        one_of("correction", "hcgd", "natural"),
        *_MOVES,
        least=0,
    )
    hcgd_strength: Traced = setting(
        0.5, "how much HCGD penalises a change in the outputs (λ)", *_CORRECTS
    )
    hcgd_rate: Traced = setting(
        0.01,
        "the step size of HCGD's correction (η)",
        *_HCGD,
        nonzero("hcgd_corrections"),
        check=None,
    )
    hcgd_corrections: int = setting(
        1, "how many corrections HCGD makes to each step", *_HCGD, nonzero("hcgd_rate"), least=0
    )
    hcgd_measure: str = setting(
        "jvp",
        "how HCGD finds the outputs after a step: jvp (linearised) or exact",
        *_CORRECTS,
        choices=function_space.MEASURES,
    )
    hcgd_distance: str = setting(
        "mean",
        "the distance between outputs that HCGD penalises: mean, l2 or squared",
        *_CORRECTS,
        choices=function_space.KINDS,
    )
    hcgd_feedback: bool = setting(
        True,
        "feed HCGD's corrections into the momentum, or into Adam's moments",
        *_CORRECTS,
        ("Adam, or a momentum", _has_moments),
    )
    natural_damping: Traced = setting(
        0.1, "added to the Fisher's diagonal in the natural gradient", *_NATURAL, positive=True
    )
    natural_steps: int = setting(
        10, "conjugate-gradient iterations for each natural gradient", *_NATURAL
    )
    restart_optimizer: bool = setting(
        True,
        "begin each task with a fresh optimiser state and schedule",
        *_MOVES,
        stages(2),
        ("boundaries=true", lambda c: c["boundaries"]),
        ("an optimiser with moments or a schedule", _has_state),
    )
