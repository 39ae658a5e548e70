"""The benchmark `text`: what it refuses, and its stream."""

import math
from typing import Any

from cljax import data, models
from cljax._errors import InputError
from cljax.data._dataset import check_fits
from cljax.models._pretrained_decoder import architecture_of
from cljax.recipes._benchmarks import TEXT
from cljax.recipes._general import GENERAL
from cljax.recipes._methods import mechanisms_by_entry
from cljax.recipes._setting import Config, same_value, spell, split_names
from cljax.recipes._validation import check_values

_NOT_FOR_TEXT = ["per_class", "normalize", "image_size", "features", "augment", "active_classes"]
_NOT_FOR_TEXT += ["activation", "init", "dropout", "statistics", "backbone", "backbone_scale"]
_NOT_FOR_TEXT += ["head", "head_init", "confusion", "trajectory", "eval_plasticity"]
MOST_STEPS = 500
_PASSES, _PRETRAINED_PASSES = 10, 3


def check_text(config: Config) -> None:
    """Raises what is wrong with a config of text, before a corpus is tokenised for it."""
    if config["benchmark"] != TEXT:
        return
    for name, own in mechanisms_by_entry(config).items():
        if any(m.needs_classes and not m.takes_sequences for m in own):
            raise InputError(f"{name} needs one class for each example, so it cannot learn text.")
    for name in _NOT_FOR_TEXT:
        if not same_value(config[name], GENERAL[name].default):
            raise InputError(
                f"{config['method']} cannot learn text with {name}={spell(config[name])}, which is "
                "for images and tables."
            )
    if config["model"] == "pretrained":
        architecture_of(config["weights"]).check_length(config["context"])
    if config["model"] in ("decoder", "pretrained"):
        what = f"The attention of one head over a context of {config['context']:,}"
        check_fits(4 * config["context"] ** 2, what, "Choose a shorter context")


def text_stream(config: Config) -> data.Stream:
    check_values(config, "data")
    if config["data"] is None:
        raise InputError("text needs --data FOLDER, with a folder or a file in it for each task.")
    options: dict[str, Any] = {k: split_names(config[k]) for k in ("eval_only", "anchored")}
    if config["model"] == "pretrained":
        options["tokenizer"] = models.pretrained_tokenizer(config["weights"])
    return data.text(
        config["data"],
        config["context"],
        test=config["test_share"],
        validation=config["validation"],
        field=str(config["text_field"]),
        seed=config["stream_seed"],
        on_host=bool(config["on_host"]),
        shuffle=config.get("shuffle", True),
        **options,
    )


def default_steps(config: Config, stream: data.Stream) -> int:
    """The benchmark's steps for each stage, or fewer where a small one would overfit."""
    check_values(config, "training")
    passes = _PRETRAINED_PASSES if config["model"] == "pretrained" else _PASSES
    batches = min(
        size / (config["batch_size"] * (len(tasks) if config["grow_batch"] else 1))
        for size, tasks in zip(stream.train.sizes, stream.schedule, strict=True)
    )
    steps = math.ceil(passes * max(batches, 1) / config["updates"])
    return min(steps, MOST_STEPS)
