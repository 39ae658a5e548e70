"""The benchmark `text`: a language model on a user's corpus."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cljax import data, methods, models
from cljax._columns import aligned
from cljax._errors import InputError
from cljax.models._pretrained_decoder import SMOLLM2, architecture_of, decoder_outline
from cljax.recipes._benchmarks.benchmark import Benchmark
from cljax.recipes._benchmarks.schedule import scheduled
from cljax.recipes._methods import mechanisms_by_entry
from cljax.recipes._sections import GENERAL, DataSettings
from cljax.recipes._setting import AUTO, Config, same_value, spell, split_names
from cljax.training._checkpoint.fingerprint import digest

_NOT_FOR_TEXT = ["per_class", "normalize", "image_size", "features", "augment", "active_classes"]
_NOT_FOR_TEXT += ["activation", "init", "dropout", "statistics", "backbone", "backbone_scale"]
_NOT_FOR_TEXT += ["head", "head_init", "confusion", "trajectory", "eval_plasticity"]
_MODELS = ("decoder", "pretrained")
# What `experiments/language` chose for the small decoder, and the sizes that it used.
_TUNED: dict[str, dict[str, Any]] = {
    "er": {"strength": 0.3},
    "derpp": {"alpha": 0.095},
    "ewc": {"strength": 10.0, "fisher_examples": 200},
    "oewc": {"strength": 10.0, "fisher_examples": 200},
    "si": {"strength": 3.0},
    "function-memory": {"strength": 3.0, "buffer_size": 200, "replay_size": 8},
    "hcgd": {"hcgd_rate": 0.0095},
}


class Text(Benchmark):
    kind, summary = "text", "a language model learns each file or folder of --data in turn"
    takes_dataset, default_methods = False, ("sgd", "er")

    def defaults(self) -> dict[str, Any]:
        return {
            "model": "decoder",
            "width": 64,
            "weights": SMOLLM2,
            "learning_rate": 3e-3,
            "lr_schedule": "cosine",
            "warmup": 0.05,
            "clip_norm": 1.0,
            "batch_size": 8,
            "epochs": None,
            "steps": AUTO,
        }

    def tuned(self, entry: methods.Entry, scenario: str) -> dict[str, Any]:
        return _TUNED.get(entry.name, {})

    def borrows_rate(self, config: Config) -> bool:
        return False

    def implied_by_model(self, config: Config, given: Config) -> dict[str, Any]:
        """A rate for random weights would ruin trained ones."""
        rate = 1e-3 if given.get("lora_rank", config["lora_rank"]) else 5e-5
        return {"learning_rate": rate} if given.get("model") == "pretrained" else {}

    def check_scenario(self, scenario: str, method: str, supported: Sequence[str]) -> None:
        super().check_scenario(scenario, method, supported)
        if scenario != "domain":
            why = f"not {scenario}" if "domain" in supported else f"which {method} does not support"
            raise InputError(f"The scenario of text is domain, {why}.")

    def check(self, config: Config) -> None:
        for name, own in mechanisms_by_entry(config).items():
            if any(m.needs_classes and not m.takes_sequences for m in own):
                raise InputError(
                    f"{name} needs one class for each example, so it cannot learn text."
                )
        for name in _NOT_FOR_TEXT:
            if not same_value(config[name], GENERAL[name].default):
                raise InputError(
                    f"{config['method']} cannot learn text with {name}={spell(config[name])}, "
                    "which is for images and tables."
                )
        model, context = config["model"], config["context"]
        if model not in _MODELS and ":" not in model:
            raise InputError(f"For text, model is decoder, pretrained or your own, not {model}.")
        if model == "pretrained":
            architecture_of(config["weights"]).check_length(context)

    def pretrained_model(self, config: Config, num_classes: int, frozen: bool) -> models.Model:
        return models.pretrained_decoder(config["weights"], frozen=frozen, remat=config["remat"])

    def pretrained_outline(self, config: Config, num_classes: int, frozen: bool) -> models.Model:
        return decoder_outline(config["weights"], frozen=frozen, remat=config["remat"])

    def problem(self, config: Config, num_classes: int) -> data.Problem:
        return data.Problem.sequence(config["context"], num_classes)

    def read(self, config: Config, data_dir: str | os.PathLike[str] | None) -> None:
        """There is nothing to share, since tokens are cached on the disk."""
        if config["data"] is None:
            raise InputError(
                "text needs --data FOLDER, with a folder or a file in it for each task."
            )

    def streams(self, config: Config, source: None) -> list[data.Stream]:
        settings, pretrained = DataSettings.of(config), config["model"] == "pretrained"
        tokenizer: dict[str, Any] = (
            {"tokenizer": models.pretrained_tokenizer(settings.weights)} if pretrained else {}
        )
        stream = data.text(
            config["data"],
            settings.context,
            test=settings.test_share,
            validation=settings.validation,
            field=str(settings.text_field),
            seed=settings.stream_seed,
            on_host=bool(settings.on_host),
            shuffle=config["shuffle"],
            eval_only=split_names(settings.eval_only),
            anchored=split_names(settings.anchored),
            **tokenizer,
        )
        return [scheduled(stream, settings.schedule)]

    def checksum(self, config: Config, source: None, stream: Callable[[], data.Stream]) -> str:
        """It is of the sequences, so of the tokenizer and the split too."""
        stored = stream().test._source
        return digest(stored.inputs, stored.host)

    def describe(self, config: Config, source: None, stream: data.Stream) -> str:
        sizes: dict[int, int] = {}
        for tasks in filter(None, (stream.train, stream.anchored)):
            for owners, size in zip(np.asarray(tasks._owners), tasks.sizes, strict=True):
                sizes |= dict(zip(*np.unique(owners[:size], return_counts=True), strict=True))
        rows = [["", "task", "", "training", "test", "passes a stage"]]
        met = (config["steps"] or 0) * np.mean(config["batch_size"])
        for task, (name,) in enumerate(stream.classes):
            if stream.trained[:, task].any():
                role, passes = "", f"{met / sizes[task] or config['epochs'] or 1:,.2f}"
            else:
                role, passes = "anchored" if task in sizes else "evaluated", ""
            counts = sizes.get(task, 0), stream.test.sizes[task]
            rows.append(["", name, role, *(f"{n:,}" for n in counts), passes])
        unit = f"{config['context']:,} tokens, from a vocabulary of {stream.num_classes:,}"
        return f"Found in {config['data']}, in sequences of {unit}:\n{aligned(rows, 3)}"
