"""Makes the stream and the method that a config describes."""

import os
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from cljax import _checks, data, methods, models, training
from cljax.recipes._defaults import parse_benchmark
from cljax.recipes._measure import make_monitor, measure
from cljax.recipes._optimizer import make_optimizer
from cljax.training._evaluate import held_out
from cljax.training._stage import Stages

# The settings that `make_stream` reads.
_STREAM = (
    "benchmark",
    "scenario",
    "tasks",
    "class_order",
    "angles",
    "schedule",
    "stream_seed",
    "validation",
    "normalize",
    "image_size",
)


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
    _checks.choice("head", config["head"], ("trained", "frozen"))
    _checks.choice("head_init", config["head_init"], ("random", "least-squares"))
    if config["head_init"] == "least-squares":
        mechanisms.insert(0, methods.least_squares_head(scale=config["head_scale"]))
    if config["head"] == "frozen":
        mechanisms.append(methods.freeze_head())
    if config["correction"] is not None and config["second_batch"] != 0:
        mechanisms.append(methods.second_batch(config["second_batch"]))
    if config["model"] == "identity" and not any(m.readout for m in mechanisms):
        raise _checks.InputError(f"{entry.name} has nothing to train with model=identity.")
    return methods.learner(
        _model(config, num_classes),
        make_optimizer(config),
        *mechanisms,
        active_classes=config["active_classes"],
        restart_optimizer=config["restart_optimizer"],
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
    return training.snapshot(_model(config, stream.num_classes), batch.inputs, given)


def _model(config: Mapping[str, Any], num_classes: int) -> Any:
    _checks.choice("model", config["model"], ("mlp", "convnet", "identity"))
    if config["model"] == "identity":
        return models.identity(num_classes)
    _checks.count("width", config["width"])
    _checks.count("depth", config["depth"], least=0)
    network: Any = models.mlp if config["model"] == "mlp" else models.convnet
    hidden = (config["width"],) * config["depth"]
    return network(num_classes, hidden, activation=config["activation"], init=config["init"])
