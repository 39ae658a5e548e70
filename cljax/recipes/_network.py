"""Makes the model that a config describes."""

import inspect
from typing import Any

from cljax import models
from cljax._errors import InputError
from cljax.data import Spec
from cljax.models._adapters import as_model
from cljax.recipes._benchmarks import benchmark_of
from cljax.recipes._plugins import load_function
from cljax.recipes._sections import ModelSettings
from cljax.recipes._setting import Config, split_names


def check_model(config: Config) -> None:
    """Refuses a model that cannot be found, or that does not suit the benchmark."""
    benchmark_of(config["benchmark"]).check(config)
    if ":" in config["model"]:
        load_function("model", config["model"])


def make_model(
    config: Config, num_classes: int, spec: Spec | None = None, shapes_only: bool = False
) -> models.Model:
    check_model(config)
    network = _network(config, ModelSettings.of(config), num_classes, shapes_only)
    return with_adapters(config, network, spec)


def with_adapters(config: Config, network: Any, spec: Spec | None) -> models.Model:
    """Gives a network the LoRA that a config asks for, if any."""
    settings, model = ModelSettings.of(config), as_model(network)
    if not settings.lora_rank or settings.model == "identity":
        return model
    targets = settings.lora_targets
    targets = split_names(targets) if isinstance(targets, str) else targets
    return models.with_lora(
        model, settings.lora_rank, targets=targets, scale=settings.lora_scale, spec=spec
    )


def _network(config: Config, s: ModelSettings, num_classes: int, shapes_only: bool) -> Any:
    match s.model:
        case "mlp" | "convnet":
            dense: Any = models.mlp if s.model == "mlp" else models.convnet
            hidden = (s.width,) * s.depth
            return dense(
                num_classes, hidden, activation=s.activation, init=s.init, dropout=s.dropout
            )
        case "resnet18":
            return models.resnet18(num_classes, s.filters, stem=s.stem, statistics=s.statistics)
        case "pretrained":
            frozen = s.backbone == "shared" or bool(s.lora_rank)
            benchmark = benchmark_of(config["benchmark"])
            make = benchmark.pretrained_outline if shapes_only else benchmark.pretrained_model
            return make(config, num_classes, frozen)
        case "decoder":
            return models.decoder(
                num_classes, width=s.width, depth=s.depth, heads=s.heads, remat=s.remat
            )
        case "identity":
            return models.identity(num_classes)
    return _users_network(s.model, num_classes)


def _users_network(name: str, num_classes: int) -> Any:
    function = load_function("model", name)
    try:
        inspect.signature(function).bind(num_classes)
    except TypeError as error:
        raise InputError(
            f"The model {name!r} must take the number of classes alone: {error}."
        ) from None
    return function(num_classes)
