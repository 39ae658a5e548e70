"""Makes the stream and the method that a config describes."""

import os
from collections.abc import Mapping
from typing import Any

import optax

from cljax import _checks, data, methods, models
from cljax.recipes._defaults import parse_benchmark


def make_stream(
    config: Mapping[str, Any], data_dir: str | os.PathLike[str] | None = None
) -> data.Stream:
    """Loads the benchmark's data. `data_dir` is as in `data.load`."""
    kind, name = parse_benchmark(config["benchmark"])
    dataset = data.load(name, data_dir, image_size=config["image_size"])
    options = {key: config[key] for key in ("scenario", "validation", "normalize")}
    options["seed"] = config["stream_seed"]
    if kind == "split":
        stream = data.split(dataset, config["tasks"], class_order=config["class_order"], **options)
    elif kind == "permuted":
        stream = data.permuted(dataset, config["tasks"], **options)
    else:
        stream = data.rotated(dataset, config["angles"], **options)
    if config["schedule"] is None:
        return stream
    return (
        stream.joint() if config["schedule"] == "joint" else stream.reschedule(config["schedule"])
    )


def make_method(config: Mapping[str, Any], num_classes: int) -> methods.Method:
    """The learner, with its model and optimiser. `num_classes` is the stream's."""
    entry = methods.registry()[config["method"]]
    made = entry.factory(**{name: config[name] for name in entry.settings})
    mechanisms = [made] if isinstance(made, methods.Mechanism) else list(made)
    _checks.choice("head", config["head"], ("trained", "frozen"))
    _checks.choice("head_init", config["head_init"], ("random", "least-squares"))
    if config["head_init"] == "least-squares":
        mechanisms.insert(0, methods.least_squares_head(scale=config["head_scale"]))
    if config["head"] == "frozen":
        mechanisms.append(methods.freeze_head())
    if config["model"] == "identity" and not any(m.readout for m in mechanisms):
        raise _checks.InputError(f"{entry.name} has nothing to train with model=identity.")
    return methods.learner(
        _model(config, num_classes),
        _optimizer(config),
        *mechanisms,
        active_classes=config["active_classes"],
        restart_optimizer=config["restart_optimizer"],
    )


def training_options(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments for `training.train` and `training.run`."""
    return {name: config[name] for name in ("epochs", "steps", "batch_size", "evaluate_on")}


def _model(config: Mapping[str, Any], num_classes: int) -> Any:
    _checks.choice("model", config["model"], ("mlp", "convnet", "identity"))
    if config["model"] == "identity":
        return models.identity(num_classes)
    _checks.count("width", config["width"])
    _checks.count("depth", config["depth"], least=0)
    network: Any = models.mlp if config["model"] == "mlp" else models.convnet
    hidden = (config["width"],) * config["depth"]
    return network(num_classes, hidden, activation=config["activation"], init=config["init"])


def _optimizer(config: Mapping[str, Any]) -> optax.GradientTransformation:
    name, rate = config["optimizer"], config["learning_rate"]
    momentum, decay = config["momentum"], config["weight_decay"]
    _checks.choice("optimizer", name, ("adam", "adamw", "sgd"))
    _checks.number("learning_rate", rate)
    _checks.number("momentum", momentum, most=1)
    _checks.number("weight_decay", decay)
    if name != "sgd" and not _is_zero(momentum):
        raise _checks.InputError(f"momentum is for optimizer=sgd, not {name}.")
    # Without eps_root, Adam's hypergradient is NaN wherever a gradient is 0.
    if name == "adamw":
        return optax.adamw(rate, eps_root=1e-16, weight_decay=decay)
    if name == "adam":
        optimizer = optax.adam(rate, eps_root=1e-16)
    else:
        optimizer = optax.sgd(rate, None if _is_zero(momentum) else momentum)
    return (
        optimizer if _is_zero(decay) else optax.chain(optax.add_decayed_weights(decay), optimizer)
    )


def _is_zero(value: Any) -> bool:
    """False for a tracer, whose value is unknown."""
    return isinstance(value, int | float) and value == 0
