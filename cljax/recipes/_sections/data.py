"""The settings that make a stream of some data."""

import dataclasses
from typing import Any

from cljax import checks
from cljax.data._blurry import BLURS
from cljax.methods.conditions import one_of
from cljax.models._pretrained_resnet import WEIGHTS
from cljax.recipes._sections.section import Section, setting
from cljax.recipes._setting import Config, is_auto

LABELLED = ("split", "permuted", "rotated", "blurry")  # the kinds of benchmark on a data set
_OWN_LABELLED: dict[str, Any] = {"kinds": LABELLED, "own_data": True}
_OWN_TABLE: dict[str, Any] = {"kinds": (*LABELLED, "windows"), "own_data": True}
_SPLIT, _BLURRY, _TEXT, _WINDOWS = ("split",), ("blurry",), ("text",), ("windows",)


def _check_tasks(name: str, value: Any) -> None:
    if is_auto(value):
        return
    for count in value if isinstance(value, list | tuple) and value else [value]:
        checks.count(name, count)


def _draws(config: Config) -> bool:
    if "time" in config:  # windows hold out their last rows
        return False
    order = "class_order" in config and str(config["class_order"]) == "shuffled"
    chooses = bool(config["validation"]) or config["per_class"] is not None
    return order or chooses or not config["benchmark"].startswith(("split", "rotated"))


def _normalizes(config: Config) -> bool:
    """Other inputs are scaled only by "always", which is the default for one's own data."""
    if str(config["normalize"]) == "always" or config["data"] is not None:
        return True
    return not config["features"]


@dataclasses.dataclass(frozen=True)
class DataSettings(Section):
    group = "data"

    data: str | None = setting(
        None, "your own table, .npz or folder, which is the data set named custom"
    )
    label: Any = setting(None, "the column or array of your data that has the labels", **_OWN_TABLE)
    keep_columns: str | list[Any] | None = setting(
        None,
        "columns of your table that are inputs, although they look like identifiers",
        **_OWN_TABLE,
    )
    time: Any = setting(
        None,
        "the column that puts your table in order of time, or rows for its own order (windows)",
        kinds=_WINDOWS,
    )
    problem: str = setting(
        "classification",
        "what your table's labels are for: classification or regression (windows)",
        choices=("classification", "regression"),
        kinds=_WINDOWS,
    )
    tasks: Any = setting(
        5,
        "how many tasks, or auto (all but rotated); or the classes in each, such as 6,2,2 (split)",
        check=_check_tasks,
        kinds=("split", "permuted", "blurry", "windows"),
    )
    first_task: int | None = setting(
        None, "the classes in the first task; the others share the rest (split)", kinds=_SPLIT
    )
    class_order: str | list[Any] = setting(
        "sorted",
        "sorted, shuffled, pycil, by-seed (each seed has its own), or a list of labels (split)",
        kinds=_SPLIT,
    )
    angles: Any = setting(
        [0, 80, 160],
        "by how many degrees each task's images are turned (rotated)",
        kinds=("rotated",),
    )
    blur: str = setting(
        "si",
        "how tasks mix: si (Si-Blurry), or gaussian, where classes fade in and out (blurry)",
        choices=BLURS,
        kinds=_BLURRY,
    )
    disjoint_share: float = setting(
        0.5,
        "the share of the classes that stay in one task (blurry)",
        one_of("blur", "si"),
        most=1,
        kinds=_BLURRY,
    )
    blurred_share: float = setting(
        0.1,
        "the share of the other classes' examples that any task may get (blurry)",
        one_of("blur", "si"),
        most=1,
        kinds=_BLURRY,
    )
    blur_width: float = setting(
        0.05,
        "how long a class lasts: its standard deviation, as a share of the stream (blurry)",
        one_of("blur", "gaussian"),
        positive=True,
        kinds=_BLURRY,
    )
    context: int = setting(128, "tokens in a sequence (text)", kinds=_TEXT)
    text_field: str = setting(
        "text", "the field of a .jsonl's records that holds the text (text)", kinds=_TEXT
    )
    test_share: float = setting(
        0.1,
        "the share of each window to test on, or of a text with no test split (text, windows)",
        positive=True,
        most=0.9,
        kinds=_TEXT + _WINDOWS,
    )
    eval_only: str | list[Any] | None = setting(
        None, "names of tasks that are evaluated and never trained on (text)", kinds=_TEXT
    )
    anchored: str | list[Any] | None = setting(
        None,
        "names of tasks that are never trained on, but that the method guards (text)",
        kinds=_TEXT,
    )
    schedule: str | list[Any] | None = setting(
        None,
        "what each stage trains on: joint (all), cumulative (all so far), or tasks such as 0,1,0",
    )
    stream_seed: int = setting(
        0,
        "decides class order, permutations and the validation split",
        ("a stream that is shuffled, permuted, or has validation or per_class", _draws),
        check=checks.seed,
    )
    validation: float = setting(0.0, "share of the training examples to hold out", most=0.9)
    own_validation: bool = setting(
        True,
        "use your data's own validation split if it has one; giving validation turns this off",
        **_OWN_LABELLED,
    )
    per_class: int | None = setting(None, "train on at most so many examples of each class")
    normalize: Any = setting(
        True,
        "input scaling: true, false for [0, 1], always, imagenet, pretrained, or MEAN,DEVIATION",
        ("images, and always for any input", _normalizes),
    )
    image_size: int | None = setting(
        None,
        "resize images to this side; by default a transformer's own, and 224 for other features",
    )
    features: bool = setting(False, "learn from the frozen features of the pretrained weights")
    weights: str = setting(
        WEIGHTS,
        "a pretrained ResNet-18, ViT, DINOv2 or Llama: a path, or Hugging Face's NAME[@REVISION]",
        ("pretrained, or features=true", lambda c: c["model"] == "pretrained" or c["features"]),
    )
    on_host: bool | None = setting(
        False, "keep the inputs off the device, and read them as they are needed"
    )
