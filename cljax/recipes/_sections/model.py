"""The settings that make a network, and say which of its weights train."""

import dataclasses
from typing import Any

from cljax import checks
from cljax.methods._core import Condition
from cljax.methods.conditions import nonzero, one_of, stages
from cljax.models._networks import ACTIVATIONS
from cljax.models._resnet import STATISTICS
from cljax.recipes._methods import make_mechanisms
from cljax.recipes._sections.section import Section, Traced, setting
from cljax.recipes._setting import Config

RESNETS = ("resnet18", "pretrained")
_MODELS = ("mlp", "convnet", *RESNETS, "identity", "decoder", "MODULE:FUNCTION")


def _check_model(name: str, value: Any) -> None:
    if ":" not in str(value):
        checks.choice(name, value, _MODELS)


def _has_own_network(config: Config) -> bool:
    return any(mechanism.model for mechanism in make_mechanisms(dict(config)))


def _has_weights(config: Config) -> bool:
    return config["model"] != "identity" or _has_own_network(config)


def _has_backbone(config: Config) -> bool:
    return config["model"] != "mlp" or config["depth"] != 0 or _has_own_network(config)


def _has_weights_to_train(config: Config) -> bool:
    return _has_weights(config) and (config["head"] != "frozen" or config["backbone"] == "trained")


def _meets_new_classes(config: Config) -> bool:
    later = config["scenario"] != "domain" or isinstance(config["schedule"], list | tuple)
    return config["head_init"] == "cumulative" or (later and stages(2)[1](config))


HAS_WEIGHTS: Condition = "a model with weights", _has_weights
TRAINS: Condition = "a model with weights to train", _has_weights_to_train
_DENSE, _SIZED = one_of("model", "mlp", "convnet"), one_of("model", "mlp", "convnet", "decoder")
_BACKBONE = HAS_WEIGHTS, ("a hidden layer", _has_backbone)
_NEW_CLASSES = "a stream whose later stages bring new classes", _meets_new_classes
_FITS_HEAD = one_of("head_init", "least-squares", "cumulative"), _NEW_CLASSES


@dataclasses.dataclass(frozen=True)
class ModelSettings(Section):
    group = "model"

    model: str = setting(
        "mlp",
        "mlp, convnet, resnet18, pretrained (see weights), identity, decoder, or MODULE:FUNCTION",
        check=_check_model,
        imports=True,
    )
    width: int = setting(
        256, "units in each dense hidden layer, or a decoder's width", _SIZED, nonzero("depth")
    )
    depth: int = setting(
        2, "how many dense hidden layers, or blocks of a decoder", _SIZED, least=0, most=10_000
    )
    heads: int = setting(
        4,
        "attention heads in each block of a decoder (text)",
        one_of("model", "decoder"),
        kinds=("text",),
    )
    remat: bool = setting(
        False,
        "compute each block again in the backward pass, to save memory (text)",
        one_of("model", "decoder", "pretrained"),
        kinds=("text",),
    )
    activation: str = setting(
        "relu",
        "the hidden layers' nonlinearity: relu, softplus, tanh or gelu",
        _DENSE,
        ("a hidden layer", lambda c: c["model"] == "convnet" or c["depth"] != 0),
        choices=ACTIVATIONS,
    )
    init: str = setting(
        "he",
        "how weights are first drawn: he, or uniform as in PyTorch",
        _DENSE,
        choices=("he", "uniform"),
    )
    dropout: float = setting(
        0.0,
        "the share of each dense hidden layer's units that a step leaves out",
        _DENSE,
        nonzero("depth"),
        most=0.99,
    )
    filters: int = setting(
        64,
        "channels in resnet18's first stage; 20 for the reduced one",
        one_of("model", "resnet18"),
    )
    stem: str = setting(
        "cifar",
        "resnet18's first layers: cifar, or imagenet, which shrinks the image four times",
        one_of("model", "resnet18"),
        choices=("cifar", "imagenet"),
    )
    statistics: str = setting(
        "running",
        "what a ResNet's batch normalisation uses: running, batch or frozen",
        one_of("model", *RESNETS),
        choices=STATISTICS,
    )
    bfloat16: bool = setting(False, "run a step's forward and backward pass in 16-bit floats")
    backbone: str = setting(
        "trained",
        "all but the head: trained, frozen, or shared (frozen, and held once)",
        *_BACKBONE,
        choices=("trained", "frozen", "shared"),
    )
    lora_rank: int = setting(
        0,
        "above 0, the backbone is frozen and held once, and adapters of this rank train",
        *_BACKBONE,
        one_of("backbone", "trained", "shared"),
        least=0,
    )
    lora_targets: str | list[str] | None = setting(
        None,
        "the matrices that get an adapter, joined by commas; by default query,value, or all",
        nonzero("lora_rank"),
    )
    lora_scale: float = setting(
        1.0, "multiplies the adapters' output; LoRA's α / rank", nonzero("lora_rank")
    )
    head: str = setting(
        "trained",
        "the last layer: trained, frozen, or current (earlier tasks' rows are held still)",
        HAS_WEIGHTS,
        choices=("trained", "frozen", "current"),
    )
    head_init: str = setting(
        "random",
        "how the head's rows begin: random, least-squares for later classes, cumulative for all",
        _NEW_CLASSES,
        choices=("random", "least-squares", "cumulative"),
    )
    head_scale: Traced = setting(1.0, "multiplies the head's rows that head_init fits", *_FITS_HEAD)
    head_ridge: Traced = setting(
        1e-4, "the ridge penalty of head_init's fit, for each example", *_FITS_HEAD, positive=True
    )
