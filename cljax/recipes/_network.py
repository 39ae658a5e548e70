"""Makes the model that a config describes."""

import inspect
from typing import Any

from cljax import models
from cljax._errors import InputError
from cljax.data import Spec
from cljax.models._adapters import as_model
from cljax.models._checkpoint import is_transformer
from cljax.recipes._benchmarks import TEXT
from cljax.recipes._plugins import load_function
from cljax.recipes._setting import Config, split_names


def check_model(config: Config) -> None:
    """Refuses a model that cannot be found, and settings that do not go with it."""
    name, statistics = config["model"], config["statistics"]
    if name not in _BUILT_IN:
        load_function("model", name)
    if config["benchmark"] == TEXT and name in _BUILT_IN.keys() - {"decoder", "pretrained"}:
        raise InputError(f"For text, model is decoder, pretrained or your own, not {name}.")
    if config["benchmark"] == TEXT:
        return
    if name == "decoder":
        raise InputError("model=decoder is for --benchmark text.")
    if config["features"] and name in ("convnet", "resnet18", "pretrained"):
        raise InputError(f"model={name} needs images, and features=true makes vectors of them.")
    if statistics == "batch" and config["scenario"] != "task":
        raise InputError(
            "statistics=batch is for Task-IL: a test batch comes from one task, so its statistics "
            "would give the task away."
        )
    if config["backbone"] == "shared" and name != "pretrained":
        raise InputError(
            f"backbone=shared is for model=pretrained, not {name}. A model of your own says what "
            "is frozen with models.with_frozen."
        )
    adapted = config["lora_rank"] and name == "pretrained"
    if (config["backbone"] == "shared" or adapted) and statistics == "running":
        raise InputError("A shared backbone's statistics cannot run. They are frozen or batch.")


def make_model(config: Config, num_classes: int, spec: Spec | None = None) -> models.Model:
    check_model(config)
    model = as_model(_BUILT_IN.get(config["model"], _own)(config, num_classes))
    if not config["lora_rank"] or config["model"] == "identity":
        return model
    targets = config["lora_targets"]
    targets = split_names(targets) if isinstance(targets, str) else targets
    options = {"targets": targets, "scale": config["lora_scale"], "spec": spec}
    return models.with_lora(model, config["lora_rank"], **options)


def _dense(config: Config, num_classes: int) -> Any:
    network: Any = models.mlp if config["model"] == "mlp" else models.convnet
    hidden = (config["width"],) * config["depth"]
    return network(num_classes, hidden, **{k: config[k] for k in ("activation", "init", "dropout")})


def _resnet(config: Config, num_classes: int) -> Any:
    options = {name: config[name] for name in ("stem", "statistics")}
    return models.resnet18(num_classes, config["filters"], **options)


def _pretrained(config: Config, num_classes: int) -> Any:
    weights, statistics = config["weights"], config["statistics"]
    frozen = config["backbone"] == "shared" or bool(config["lora_rank"])
    if config["benchmark"] == TEXT:
        return models.pretrained_decoder(weights, frozen=frozen, remat=config["remat"])
    if not is_transformer(weights):
        return models.pretrained_resnet18(
            num_classes, weights, statistics=statistics, frozen=frozen
        )
    if statistics == "batch":
        raise InputError(f"statistics=batch is for a ResNet, and {weights} is a transformer.")
    return models.pretrained_vit(
        num_classes, weights, image_size=config["image_size"], frozen=frozen
    )


def _decoder(config: Config, num_classes: int) -> Any:
    return models.decoder(
        num_classes, **{k: config[k] for k in ("width", "depth", "heads", "remat")}
    )


def _own(config: Config, num_classes: int) -> Any:
    function = load_function("model", config["model"])
    try:
        inspect.signature(function).bind(num_classes)
    except TypeError as error:
        raise InputError(
            f"The model {config['model']!r} must take the number of classes alone: {error}."
        ) from None
    return function(num_classes)


_BUILT_IN = {
    "mlp": _dense,
    "convnet": _dense,
    "resnet18": _resnet,
    "pretrained": _pretrained,
    "decoder": _decoder,
    "identity": lambda config, num_classes: models.identity(num_classes),
}
