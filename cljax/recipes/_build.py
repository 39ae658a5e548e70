"""Makes the stream and the method that a config describes."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from cljax import _checks, data, methods, models, training
from cljax._errors import InputError
from cljax.data._sources import BUILT_IN
from cljax.recipes._defaults import CUSTOM, parse_benchmark
from cljax.recipes._measure import make_monitor, measure
from cljax.recipes._network import make_model
from cljax.recipes._optimizer import make_optimizer
from cljax.training._evaluate import held_out
from cljax.training._stage import Stages

# The settings that `make_stream` reads.
_STREAM = (
    "benchmark",
    "data",
    "scenario",
    "tasks",
    "class_order",
    "angles",
    "schedule",
    "stream_seed",
    "validation",
    "normalize",
    "per_class",
    "image_size",
    "features",
    "weights",
    "on_host",
)
_AUGMENTATIONS = {"crop-flip": data.crop_and_flip, "simclr": data.simclr}


def make_stream(
    config: Mapping[str, Any], data_dir: str | os.PathLike[str] | None = None
) -> data.Stream:
    """Loads the benchmark's data. `data_dir` is as in `data.load`."""
    return stream_of(config, make_dataset(config, data_dir))


def make_dataset(
    config: Mapping[str, Any], data_dir: str | os.PathLike[str] | None
) -> data.Dataset:
    """Before any features are taken, so it is the same on every machine."""
    kind, name = parse_benchmark(config["benchmark"])
    _checks.flag("features", config["features"])
    if config["features"] and kind != "split":
        raise InputError(f"features=true is for split benchmarks, not {kind} ones.")
    if name == CUSTOM and config["data"] is None:
        raise InputError(f"{kind}-{CUSTOM} needs your own data: give --data PATH.")
    if name != CUSTOM and config["data"] is not None:
        raise InputError(f"Your own data needs the benchmark {kind}-{CUSTOM}, not {kind}-{name}.")
    size = config["image_size"]
    if config["features"]:  # images of one size are resized a batch at a time
        size = None if name in BUILT_IN else _feature_size(config)
    if name == CUSTOM:
        return data.read(str(config["data"]), image_size=size)
    return data.load(name, data_dir, image_size=size)


def _feature_size(config: Mapping[str, Any]) -> int:
    return 224 if config["image_size"] is None else config["image_size"]


def stream_of(config: Mapping[str, Any], dataset: data.Dataset) -> data.Stream:
    kind, _ = parse_benchmark(config["benchmark"])
    if config["features"]:
        size = _feature_size(config)
        dataset = models.pretrained_features(dataset, config["weights"], image_size=size)
    dataset = dataclasses.replace(dataset, on_host=config["on_host"] or dataset.on_host)
    options = {key: config[key] for key in ("scenario", "validation", "per_class", "normalize")}
    options["seed"] = config["stream_seed"]
    if kind == "split":
        order = config["class_order"]
        order = order.split(",") if isinstance(order, str) and "," in order else order
        stream = data.split(dataset, config["tasks"], class_order=order, **options)
    elif kind == "permuted":
        stream = data.permuted(dataset, config["tasks"], **options)
    else:
        stream = data.rotated(dataset, config["angles"], **options)
    if isinstance(schedule := config["schedule"], str):
        _checks.choice("schedule", schedule, ("joint", "cumulative"))
        return stream.joint() if schedule == "joint" else stream.cumulative()
    return stream if schedule is None else stream.reschedule(schedule)


def stream_key(config: Mapping[str, Any]) -> str:
    """The same for configs that can share one stream."""
    return repr([config.get(setting) for setting in _STREAM])


def make_method(config: Mapping[str, Any], num_classes: int) -> methods.Method:
    """The learner, with its model and optimiser. `num_classes` is the stream's."""
    entry = methods.registry()[config["method"]]
    made = entry.factory(**{name: config[name] for name in entry.settings})
    mechanisms = [made] if isinstance(made, methods.Mechanism) else list(made)
    for part in ("backbone", "head"):
        _checks.choice(part, config[part], ("trained", "frozen"))
    if config["augment"] is not None:
        _checks.choice("augment", config["augment"], _AUGMENTATIONS)
    if config["trajectory"] is not None and any(m.model for m in mechanisms):
        raise InputError(f"{entry.name} has a network of its own, with no trajectory.")
    _checks.choice("head_init", config["head_init"], ("random", "least-squares", "cumulative"))
    if config["head_init"] != "random":
        fit = {"ridge": config["head_ridge"], "scale": config["head_scale"]}
        cumulative = config["head_init"] == "cumulative"
        mechanisms.insert(0, methods.least_squares_head(**fit, cumulative=cumulative))
    if config["head"] == "frozen":
        mechanisms.append(methods.freeze_head())
    if config["backbone"] == "frozen":
        mechanisms.append(methods.freeze_backbone())
    if config["correction"] is not None and config["second_batch"] != 0:
        mechanisms.append(methods.second_batch(config["second_batch"]))
    if config["model"] == "identity" and not any(m.readout for m in mechanisms):
        raise InputError(f"{entry.name} has nothing to train with model=identity.")
    model = make_model(config, num_classes)
    return methods.learner(
        model,
        make_optimizer(config, model),
        *mechanisms,
        augment=_AUGMENTATIONS.get(config["augment"]),
        active_classes=config["active_classes"],
        restart_optimizer=config["restart_optimizer"],
        bfloat16=config["bfloat16"],
    )


def training_options(config: Mapping[str, Any], stream: data.Stream) -> dict[str, Any]:
    """The keyword arguments for `training.train` and `training.run`."""
    options = {name: config[name] for name in ("epochs", "steps", "batch_size", "evaluate_on")}
    _checks.flag("grow_batch", config["grow_batch"])
    if config["grow_batch"]:
        _checks.count("With grow_batch, batch_size", config["batch_size"])
        options["batch_size"] = [config["batch_size"] * len(tasks) for tasks in stream.schedule]
    return options | {"monitor": make_monitor(config, _snapshot(config, stream))}


def rehearse(config: Mapping[str, Any], stream: data.Stream) -> training.Result:
    """The shapes of a run's result. It raises now what would go wrong in building or measuring."""
    stages = Stages(
        make_method(config, stream.num_classes), stream, **training_options(config, stream)
    )
    if config["augment"] is not None:
        jax.eval_shape(_AUGMENTATIONS[config["augment"]], jax.random.key(0), stream.spec.inputs)
    result = jax.eval_shape(stages.outline, jax.random.key(0), stream)
    jax.eval_shape(lambda result: measure(config, result), result)
    return result


def _snapshot(config: Mapping[str, Any], stream: data.Stream) -> Any:
    if config["trajectory"] is None:
        return None
    _checks.count("trajectory", config["trajectory"])
    tasks = held_out(stream, config["evaluate_on"]).subset(config["trajectory"])
    batches = [task.batch(jnp.arange(size)) for task, size in zip(tasks, tasks.sizes, strict=True)]
    batch = jax.tree.map(lambda *xs: jnp.concatenate(xs), *batches)
    given = batch.task * (stream.scenario == "task")
    return training.snapshot(make_model(config, stream.num_classes), batch.inputs, given)
