"""The settings that every method has, one record each."""

import dataclasses
from typing import Any

from cljax import _checks
from cljax._checks import flag
from cljax.data._blurry import BLURS
from cljax.function_space._distance import KINDS as DISTANCES
from cljax.function_space._distance import MEASURES
from cljax.methods._core.conditions import nonzero, one_of, stages
from cljax.models._networks import ACTIVATIONS
from cljax.models._pretrained_resnet import WEIGHTS
from cljax.models._resnet import STATISTICS
from cljax.optim._cyclic import MODES
from cljax.recipes import _when
from cljax.recipes._benchmarks import KINDS, TEXT
from cljax.recipes._optimizer import DECAYS
from cljax.recipes._setting import Config, Setting, choice, count, number, optional, or_auto

RESNETS = ("resnet18", "pretrained")
_PRETRAINED_ONLY = ("normalize", "pretrained"), ("backbone", "shared")
MODELS = ("mlp", "convnet", *RESNETS, "identity", "decoder")


def _flag_or_nothing(name: str, value: Any) -> None:
    flag(name, value or False)


def _check_tasks(name: str, value: Any) -> None:
    for part in value if isinstance(value, list | tuple) and value else [value]:
        _checks.count(name, part)


def _check_model(name: str, value: Any) -> None:
    if ":" not in str(value):
        _checks.choice(name, value, (*MODELS, "MODULE:FUNCTION"))


def _model_implies(config: Config, given: Config) -> Config:
    model, implied = given.get("model", config["model"]), {}
    if config.get("benchmark") == TEXT:  # a rate for random weights would ruin trained ones
        rate = 1e-3 if given.get("lora_rank", config["lora_rank"]) else 5e-5
        return {"learning_rate": rate} if given.get("model") == "pretrained" else {}
    if model != config["model"]:  # the old one's settings go
        implied = {name: GENERAL[name].default for name in ("filters", "stem", "statistics")}
        implied |= {k: GENERAL[k].default for k, v in _PRETRAINED_ONLY if str(config[k]) == v}
    if model == "identity":  # there is no head to fit
        implied["head_init"] = "random"
    if given.get("model") == "pretrained" and config["normalize"] in (True, "always"):
        known = given.get("weights", config["weights"]) == WEIGHTS or config.get("format") == 1
        implied["normalize"] = "imagenet" if known else "pretrained"
    return implied


def _backbone_implies(config: Config, given: Config) -> Config:
    if config.get("benchmark") == TEXT:
        return {}
    still = given.get("backbone") in ("frozen", "shared") or bool(given.get("lora_rank"))
    # The first release let them run under slda, and its stored configs say so.
    still |= "slda" in str(config.get("method")).split("+") and config.get("format") != 1
    return (
        {"statistics": "frozen"} if still and given.get("model", config["model"]) in RESNETS else {}
    )


def _evaluate_on_implies(config: Config, given: Config) -> Config:
    held_out = given.get("evaluate_on") == "validation"
    return {"validation": config["validation"] or 0.1} if held_out else {}


def _validation_implies(config: Config, given: Config) -> Config:
    return {"own_validation": False} if "own_validation" in config and "validation" in given else {}


def _replaces(name: str, other: str) -> Any:
    return lambda config, given: {} if given.get(name) is None else {other: None}


_DATA = [
    Setting("data", None, "your own table, .npz or folder, which is the data set named custom"),
    Setting(
        "label",
        None,
        "the column or array of your data that has the labels",
        kinds=KINDS,
        own_data=True,
    ),
    Setting(
        "keep_columns",
        None,
        "columns of your table that are inputs, although they look like identifiers",
        kinds=KINDS,
        own_data=True,
    ),
    Setting(
        "tasks",
        5,
        "how many tasks, or auto (all but rotated); or the classes in each, such as 6,2,2 (split)",
        or_auto(_check_tasks),
        kinds=("split", "permuted", "blurry"),
    ),
    Setting(
        "first_task",
        None,
        "the classes in the first task; the others share the rest (split)",
        optional(count()),
        kinds=("split",),
    ),
    Setting(
        "class_order",
        "sorted",
        "sorted, shuffled, pycil, by-seed (each seed has its own), or a list of labels (split)",
        kinds=("split",),
    ),
    Setting(
        "angles",
        [0, 80, 160],
        "by how many degrees each task's images are turned (rotated)",
        kinds=("rotated",),
    ),
    Setting(
        "blur",
        "si",
        "how tasks mix: si (Si-Blurry), or gaussian, where classes fade in and out (blurry)",
        choice(*BLURS),
        kinds=("blurry",),
    ),
    Setting(
        "disjoint_share",
        0.5,
        "the share of the classes that stay in one task (blurry)",
        number(most=1),
        applies=[one_of("blur", "si")],
        kinds=("blurry",),
    ),
    Setting(
        "blurred_share",
        0.1,
        "the share of the other classes' examples that any task may get (blurry)",
        number(most=1),
        applies=[one_of("blur", "si")],
        kinds=("blurry",),
    ),
    Setting(
        "blur_width",
        0.05,
        "how long a class lasts: its standard deviation, as a share of the stream (blurry)",
        number(positive=True),
        applies=[one_of("blur", "gaussian")],
        kinds=("blurry",),
    ),
    Setting("context", 128, "tokens in a sequence (text)", count(), kinds=(TEXT,)),
    Setting(
        "text_field",
        "text",
        "the field of a .jsonl's records that holds the text (text)",
        kinds=(TEXT,),
    ),
    Setting(
        "test_share",
        0.1,
        "the share of each task's text to test on, unless it has its own test split (text)",
        number(positive=True, most=0.9),
        kinds=(TEXT,),
    ),
    Setting(
        "eval_only",
        None,
        "names of tasks that are evaluated and never trained on (text)",
        kinds=(TEXT,),
    ),
    Setting(
        "anchored",
        None,
        "names of tasks that are never trained on, but that the method guards (text)",
        kinds=(TEXT,),
    ),
    Setting(
        "schedule",
        None,
        "what each stage trains on: joint (all), cumulative (all so far), or tasks such as 0,1,0",
    ),
    Setting(
        "stream_seed",
        0,
        "decides class order, permutations and the validation split",
        _checks.seed,
        applies=[
            ("a stream that is shuffled, permuted, or has validation or per_class", _when.draws)
        ],
    ),
    Setting(
        "validation",
        0.0,
        "share of the training examples to hold out",
        number(most=0.9),
        implies=_validation_implies,
    ),
    Setting(
        "own_validation",
        True,
        "use your data's own validation split if it has one; giving validation turns this off",
        flag,
        kinds=KINDS,
        own_data=True,
    ),
    Setting(
        "per_class", None, "train on at most so many examples of each class", optional(count())
    ),
    Setting(
        "normalize",
        True,
        "input scaling: true, false for [0, 1], always, imagenet, pretrained, or MEAN,DEVIATION",
        applies=[("images, and always for any input", _when.normalizes)],
    ),
    Setting(
        "image_size",
        None,
        "resize images to this side; by default a transformer's own, and 224 for other features",
        optional(count()),
    ),
    Setting("features", False, "learn from the frozen features of the pretrained weights", flag),
    Setting(
        "weights",
        WEIGHTS,
        "a pretrained ResNet-18, ViT, DINOv2 or Llama: a path, or Hugging Face's NAME[@REVISION]",
        requires=(
            "pretrained, or features=true",
            lambda c: c["model"] == "pretrained" or c["features"],
        ),
    ),
    Setting(
        "on_host",
        False,
        "keep the inputs off the device, and read them as they are needed",
        _flag_or_nothing,
    ),
]
_MODEL = [
    Setting(
        "model",
        "mlp",
        "mlp, convnet, resnet18, pretrained (see weights), identity, decoder, or MODULE:FUNCTION",
        _check_model,
        implies=_model_implies,
        imports=True,
    ),
    Setting(
        "width",
        256,
        "units in each dense hidden layer, or a decoder's width",
        count(),
        applies=[_when.SIZED, nonzero("depth")],
    ),
    Setting(
        "depth",
        2,
        "how many dense hidden layers, or blocks of a decoder",
        count(0, most=10_000),
        applies=[_when.SIZED],
    ),
    Setting(
        "heads",
        4,
        "attention heads in each block of a decoder (text)",
        count(),
        requires=one_of("model", "decoder"),
        kinds=(TEXT,),
    ),
    Setting(
        "remat",
        False,
        "compute each block again in the backward pass, to save memory (text)",
        flag,
        requires=one_of("model", "decoder", "pretrained"),
        kinds=(TEXT,),
    ),
    Setting(
        "activation",
        "relu",
        "the hidden layers' nonlinearity: relu, softplus, tanh or gelu",
        choice(*ACTIVATIONS),
        applies=[_when.DENSE, _when.HIDDEN],
    ),
    Setting(
        "init",
        "he",
        "how weights are first drawn: he, or uniform as in PyTorch",
        choice("he", "uniform"),
        applies=[_when.DENSE],
    ),
    Setting(
        "dropout",
        0.0,
        "the share of each dense hidden layer's units that a step leaves out",
        number(most=0.99),
        applies=[_when.DENSE, nonzero("depth")],
    ),
    Setting(
        "filters",
        64,
        "channels in resnet18's first stage; 20 for the reduced one",
        count(),
        requires=one_of("model", "resnet18"),
    ),
    Setting(
        "stem",
        "cifar",
        "resnet18's first layers: cifar, or imagenet, which shrinks the image four times",
        choice("cifar", "imagenet"),
        requires=one_of("model", "resnet18"),
    ),
    Setting(
        "statistics",
        "running",
        "what a ResNet's batch normalisation uses: running, batch or frozen",
        choice(*STATISTICS),
        requires=one_of("model", *RESNETS),
    ),
    Setting("bfloat16", False, "run a step's forward and backward pass in 16-bit floats", flag),
    Setting(
        "backbone",
        "trained",
        "all but the head: trained, frozen, or shared (frozen, and held once)",
        choice("trained", "frozen", "shared"),
        applies=[_when.WEIGHTS, ("a hidden layer", _when.has_backbone)],
        implies=_backbone_implies,
    ),
    Setting(
        "lora_rank",
        0,
        "above 0, the backbone is frozen and held once, and adapters of this rank train",
        count(0),
        applies=[
            _when.WEIGHTS,
            ("a hidden layer", _when.has_backbone),
            one_of("backbone", "trained", "shared"),
        ],
    ),
    Setting(
        "lora_targets",
        None,
        "the matrices that get an adapter, joined by commas; by default query,value, or all",
        applies=[nonzero("lora_rank")],
    ),
    Setting(
        "lora_scale",
        1.0,
        "multiplies the adapters' output; LoRA's α / rank",
        number(),
        applies=[nonzero("lora_rank")],
    ),
    Setting(
        "head",
        "trained",
        "the last layer: trained, frozen, or current (earlier tasks' rows are held still)",
        choice("trained", "frozen", "current"),
        applies=[_when.WEIGHTS],
    ),
    Setting(
        "head_init",
        "random",
        "how the head's rows begin: random, least-squares for later classes, cumulative for all",
        choice("random", "least-squares", "cumulative"),
        applies=_when.FITS[1:],
    ),
    Setting(
        "head_scale",
        1.0,
        "multiplies the head's rows that head_init fits",
        number(),
        traced=True,
        applies=_when.FITS,
    ),
    Setting(
        "head_ridge",
        1e-4,
        "the ridge penalty of head_init's fit, for each example",
        number(positive=True),
        traced=True,
        applies=_when.FITS,
    ),
]
_OPTIMISER = [
    Setting(
        "optimizer",
        "adam",
        "adam, adamw or sgd",
        choice("adam", "adamw", "sgd"),
        applies=_when.MOVES,
    ),
    Setting(
        "learning_rate",
        1e-3,
        "the optimiser's step size, and where a schedule starts",
        number(),
        traced=True,
        applies=[_when.TRAINS],
    ),
    Setting(
        "backbone_scale",
        1.0,
        "multiplies the learning rate of all but the head",
        number(),
        traced=True,
        applies=[*_when.MOVES, ("trained, or adapters or prompts", _when.trains_more_than_a_head)],
    ),
    Setting(
        "lr_schedule",
        "constant",
        "constant, cosine or step (over each task), triangular, triangular2, exp_range or plateau",
        choice("constant", *DECAYS, *MODES, "plateau"),
        applies=_when.MOVES,
    ),
    Setting(
        "warmup",
        0.0,
        "the share of each task in which the rate rises from 0, before the cosine",
        number(most=0.9),
        applies=_when.MOVES,
        requires=one_of("lr_schedule", "cosine"),
    ),
    Setting(
        "milestones",
        None,
        "the epochs, or steps, after which the rate drops; by default ½ and ¾ of a task",
        applies=_when.MOVES,
        requires=one_of("lr_schedule", "step"),
    ),
    Setting(
        "step_factor",
        0.1,
        "multiplies the rate at each milestone",
        number(),
        traced=True,
        applies=_when.MOVES,
        requires=one_of("lr_schedule", "step"),
    ),
    Setting(
        "peak_rate",
        None,
        "the highest rate of a cycle, or under plateau; by default 10 × learning_rate",
        optional(number()),
        traced=True,
        applies=[_when.TRAINS],
        requires=one_of("lr_schedule", *MODES, "plateau"),
    ),
    Setting(
        "steps_up",
        100,
        "steps in which a cyclic rate rises to its peak",
        number(positive=True),
        traced=True,
        applies=_when.MOVES,
        requires=_when.CYCLES,
    ),
    Setting(
        "steps_down",
        None,
        "steps in which a cyclic rate falls back; by default steps_up",
        optional(number()),
        traced=True,
        applies=_when.MOVES,
        requires=_when.CYCLES,
    ),
    Setting(
        "cycle_decay",
        1.0,
        "multiplies the height of exp_range's cycles at each step",
        number(positive=True, most=1),
        traced=True,
        applies=_when.MOVES,
        requires=one_of("lr_schedule", "exp_range"),
    ),
    Setting(
        "cycle_momentum",
        False,
        "take the momentum from 0.9 to 0.8 and back in each cycle, as in PyTorch",
        flag,
        applies=_when.MOVES,
        requires=_when.CYCLES,
    ),
    Setting(
        "plateau_factor",
        1.5,
        "multiplies the rate when the training loss stops falling",
        number(least=1),
        traced=True,
        applies=_when.MOVES,
        requires=_when.PLATEAU,
    ),
    Setting(
        "plateau_patience",
        10,
        "steps without a new lowest loss before plateau raises the rate",
        number(),
        traced=True,
        applies=_when.MOVES,
        requires=_when.PLATEAU,
    ),
    Setting(
        "momentum",
        0.0,
        "the share of its last step that sgd adds to the next",
        number(most=1),
        traced=True,
        applies=_when.MOVES,
        requires=("optimizer=sgd", lambda c: c["optimizer"] == "sgd"),
    ),
    Setting(
        "weight_decay",
        0.0,
        "pulls the weights toward 0: decoupled for adamw, otherwise added to the gradient",
        number(),
        traced=True,
        applies=_when.MOVES,
    ),
    Setting(
        "clip_norm",
        None,
        "the largest length of the whole gradient",
        optional(number(positive=True)),
        traced=True,
        applies=_when.MOVES,
    ),
    Setting(
        "correction",
        None,
        "hcgd or natural: measure each step by how far the outputs move",
        optional(choice("hcgd", "natural")),
        applies=_when.MOVES,
    ),
    Setting(
        "second_batch",
        None,
        "examples on which a correction measures a step; by default a batch; 0 for its own",
        optional(count(0)),
        applies=_when.MOVES,
        requires=one_of("correction", "hcgd", "natural"),
    ),
    Setting(
        "hcgd_strength",
        0.5,
        "how much HCGD penalises a change in the outputs (λ)",
        number(),
        traced=True,
        applies=_when.CORRECTS,
        requires=_when.HCGD,
    ),
    Setting(
        "hcgd_rate",
        0.01,
        "the step size of HCGD's correction (η)",
        traced=True,
        applies=[*_when.MOVES, nonzero("hcgd_corrections")],
        requires=_when.HCGD,
    ),
    Setting(
        "hcgd_corrections",
        1,
        "how many corrections HCGD makes to each step",
        count(0),
        applies=[*_when.MOVES, nonzero("hcgd_rate")],
        requires=_when.HCGD,
    ),
    Setting(
        "hcgd_measure",
        "jvp",
        "how HCGD finds the outputs after a step: jvp (linearised) or exact",
        choice(*MEASURES),
        applies=_when.CORRECTS,
        requires=_when.HCGD,
    ),
    Setting(
        "hcgd_distance",
        "mean",
        "the distance between outputs that HCGD penalises: mean, l2 or squared",
        choice(*DISTANCES),
        applies=_when.CORRECTS,
        requires=_when.HCGD,
    ),
    Setting(
        "hcgd_feedback",
        True,
        "feed HCGD's corrections into the momentum, or into Adam's moments",
        flag,
        applies=[
            *_when.CORRECTS,
            (
                "Adam, or a momentum",
                lambda c: c["optimizer"] != "sgd" or c["momentum"] != 0 or c["cycle_momentum"],
            ),
        ],
        requires=_when.HCGD,
    ),
    Setting(
        "natural_damping",
        0.1,
        "added to the Fisher's diagonal in the natural gradient",
        number(positive=True),
        traced=True,
        applies=_when.MOVES,
        requires=_when.NATURAL,
    ),
    Setting(
        "natural_steps",
        10,
        "conjugate-gradient iterations for each natural gradient",
        count(),
        applies=_when.MOVES,
        requires=_when.NATURAL,
    ),
    Setting(
        "restart_optimizer",
        True,
        "begin each task with a fresh optimiser state and schedule",
        flag,
        applies=[
            *_when.MOVES,
            stages(2),
            ("boundaries=true", lambda c: c.get("boundaries", True)),
            ("an optimiser with moments or a schedule", _when.has_state),
        ],
    ),
]
_TRAINING = [
    Setting(
        "boundaries",
        True,
        "tell the learner when tasks begin and end; false gives it only batches",
        flag,
    ),
    Setting(
        "shuffle",
        True,
        "false keeps the order of each task's examples, and holds the last ones out",
        flag,
        applies=[
            (
                "a stream with no order of its own",
                lambda c: "blur" not in c or c["blur"] != "gaussian",
            )
        ],
    ),
    Setting(
        "updates",
        1,
        "how many times a step moves the weights on its batch",
        count(),
        applies=[_when.TRAINS],
    ),
    Setting("accumulate", 1, "parts in which a step takes its batch, to save memory", count()),
    Setting(
        "augment",
        None,
        "random changes to the training images: crop-flip or simclr",
        optional(choice("crop-flip", "simclr")),
    ),
    Setting(
        "active_classes",
        "seen",
        "the outputs that are trained: seen, all or task",
        choice("seen", "all", "task"),
        applies=[
            _when.WEIGHTS,
            (
                "tasks with different classes, outside Task-IL",
                lambda c: c["scenario"] != "task" and not c.get("same_outputs"),
            ),
        ],
    ),
    Setting("batch_size", 128, "new examples in a step, or one number a stage"),
    Setting(
        "grow_batch",
        False,
        "multiply batch_size by the number of tasks in the stage",
        flag,
        applies=[("a stage of several tasks", _when.groups_tasks)],
    ),
    Setting(
        "epochs",
        3,
        "passes over each task's training examples",
        optional(count()),
        implies=_replaces("epochs", "steps"),
    ),
    Setting(
        "steps",
        None,
        "training steps for each task, instead of epochs; auto follows the size of a text",
        or_auto(optional(count())),
        implies=_replaces("steps", "epochs"),
    ),
]
_EVALUATION = [
    Setting(
        "evaluate_on",
        "test",
        "the examples that accuracy is measured on: test or validation",
        choice("test", "validation"),
        implies=_evaluate_on_implies,
    ),
    Setting(
        "eval_tasks",
        "all",
        "what is evaluated after a stage: all tasks, or current, with all only at the end",
        choice("all", "current"),
    ),
    Setting(
        "eval_stages",
        1,
        "evaluate all tasks only after every so many stages, and after the last",
        count(),
    ),
    Setting(
        "eval_online",
        None,
        "score each batch before it is learnt; by default if there are no boundaries",
        optional(flag),
    ),
    Setting(
        "eval_plasticity",
        None,
        "measure dead units, effective rank and weight size on so many examples of a task",
        optional(count()),
        applies=[_when.WEIGHTS],
    ),
    Setting("eval_every", None, "evaluate after every so many steps", optional(count())),
    Setting(
        "eval_around",
        None,
        "evaluate after each step this near a change of task: N, or BEFORE,AFTER",
        applies=[("an eval_every above 1", lambda c: c["eval_every"] != 1)],
    ),
    Setting(
        "eval_examples",
        None,
        "measure the curves on a fixed subset of so many examples of each task",
        optional(count()),
    ),
    Setting(
        "eval_future",
        False,
        "measure the curves on the tasks that have not begun too",
        _flag_or_nothing,
        applies=[_when.is_given("eval_every", "eval_around")],
        requires=_when.MONITORED,
    ),
    Setting(
        "eval_metrics",
        None,
        "more curves beside accuracy: loss, top5 or MODULE:FUNCTION, joined by commas",
        imports=True,
    ),
    Setting("confusion", False, "count the final predictions for each label", flag),
    Setting(
        "trajectory",
        None,
        "keep the weights at each evaluation, and the outputs on so many examples of each task",
        optional(count()),
    ),
    Setting(
        "gap_window",
        None,
        "steps after a change of task in which the stability gap is measured",
        optional(count()),
        requires=_when.MONITORED,
    ),
    Setting(
        "gap_smoothing",
        1,
        "an odd number of steps over which a curve is averaged to measure its gap",
        count(),
        applies=[_when.is_given("eval_every", "eval_around")],
    ),
]

GENERAL: dict[str, Setting] = {
    setting.name: dataclasses.replace(setting, group=group)
    for group, settings in {
        "data": _DATA,
        "model": _MODEL,
        "optimiser": _OPTIMISER,
        "training": _TRAINING,
        "evaluation": _EVALUATION,
    }.items()
    for setting in settings
}


def with_implications(config: Config, given: Config) -> dict[str, Any]:
    """`config`, with what the `given` settings imply for others, but not yet with those."""
    config = dict(config)
    for setting in GENERAL.values():
        config |= setting.implies(config, given) if setting.implies else {}
    return config
