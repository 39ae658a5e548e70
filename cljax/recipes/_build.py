"""Makes the method and the training options that a config describes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import checks, data, methods, models, training
from cljax._arrays import is_traced
from cljax._errors import InputError
from cljax.methods._core.boundaries import why_boundaries
from cljax.recipes._benchmarks import benchmark_of
from cljax.recipes._combination import beside, check_parts
from cljax.recipes._defaults import completed
from cljax.recipes._measure import make_monitor, measure
from cljax.recipes._methods import entries_of, mechanisms_by_entry
from cljax.recipes._network import check_model, make_model
from cljax.recipes._optimizer import make_decay, make_optimizer
from cljax.recipes._sections import (
    GENERAL,
    SECTIONS,
    ModelSettings,
    OptimizerSettings,
    TrainingSettings,
)
from cljax.recipes._sections.optimizer import DECAYS
from cljax.recipes._setting import Config, is_auto
from cljax.recipes._stream import Streams, with_steps
from cljax.recipes._validation import check_values, warn_of_idle
from cljax.training._evaluate import held_out
from cljax.training._memory import check_arrays, check_size, size_of
from cljax.training._options import Options
from cljax.training._stage import Stages

_AUGMENTATIONS = {"crop-flip": data.crop_and_flip, "simclr": data.simclr}


def make_method(config: Config, num_classes: int, spec: data.Spec | None = None) -> methods.Method:
    """Builds the method that a config describes, with its model and optimiser.

    Args:
      config: From `configure`.
      num_classes: The stream's `num_classes`.
      spec: The stream's `spec`. Only `lora_rank` needs it, on a model with no frozen weights yet.
    """
    config = completed(config)
    check_values(config, ModelSettings, OptimizerSettings)
    check_model(config)
    if is_auto(config["steps"]) and config["data"]:  # a schedule spans them
        config = Streams(None).fitted(config)
    method = build_method(config, num_classes, make_model(config, num_classes, spec))
    warn_of_idle(config)
    return method


def training_options(config: Config, stream: data.Stream) -> dict[str, Any]:
    """Gives the keyword arguments that make `training.train` or `training.run` follow a config.

    They say how long to train, in what batches, and what to evaluate. `stream` is the config's.
    """
    config = with_steps(completed(config), stream if config["data"] else None)
    options = _options(config, stream)
    warn_of_idle(config, stream)
    return options


def check_before_reading(config: Config) -> None:
    """Raises what needs no data, which may take a download."""
    check_values(config, *SECTIONS)
    check_model(config)
    reason = why_boundaries(mechanisms_of(with_steps(config, None)))
    if reason and not config["boundaries"]:
        raise InputError(f"With boundaries=false, {config['method']} cannot run. {reason}")
    make_optimizer(config, models.identity(1))


def build_method(
    config: Config,
    num_classes: int,
    model: Any = None,
    augment: Any = None,
    adapt: Callable[[methods.Mechanism], methods.Mechanism] = lambda mechanism: mechanism,
) -> methods.Method:
    """Does what `make_method` does, without its checks.

    A `model` or `augment` takes the place of the config's, and `adapt` may change each mechanism.
    """
    config, settings = with_steps(config, None), TrainingSettings.of(config)
    mechanisms = list(map(adapt, mechanisms_of(config)))
    model = make_model(config, num_classes) if model is None else model
    return methods.learner(
        model,
        make_optimizer(config, model),
        *mechanisms,
        augment=augment or _augmentation(config),
        active_classes=settings.active_classes,
        restart_optimizer=config["restart_optimizer"],
        bfloat16=config["bfloat16"],
        problem=benchmark_of(config["benchmark"]).problem(config, num_classes),
        updates=settings.updates,
        accumulate=settings.accumulate,
    )


class Plan(NamedTuple):
    """A config, built and ready to train."""

    model: models.Model
    method: methods.Method
    options: dict[str, Any]
    outline: training.Result  # the shapes of its result
    steps: int  # of the whole run
    largest_batch: int


def dry_run(config: Config, stream: data.Stream) -> Plan:
    """Builds a run, and raises now what would go wrong in starting or measuring it."""
    config = with_steps(config, stream)
    model = make_model(config, stream.num_classes, stream.spec)
    method = build_method(config, stream.num_classes, model)
    options = _options(config, stream, model)
    if augment := _augmentation(config):
        jax.eval_shape(augment, jax.random.key(0), stream.spec.inputs)
    stages = Stages(method, stream, Options(**options))
    _check_accumulate(config, stages.batch_sizes)
    traced, outline = jax.make_jaxpr(stages.outline, return_shape=True)(jax.random.key(0), stream)
    check_size(size_of(outline), "A state and its results", jax.device_count())
    check_size(max(stages.batch_sizes) * size_of(stream.spec.inputs), "A batch", jax.device_count())
    check_arrays(traced.jaxpr, "One of the model's arrays")
    jax.eval_shape(lambda result: measure(config, result), outline)
    return Plan(model, method, options, outline, sum(stages.totals), max(stages.batch_sizes))


def outlined(config: Config, stream: data.Stream) -> tuple[methods.Method, dict[str, Any]]:
    """Builds a method and its options, for `training.plan`. Its model may have shapes alone."""
    config = with_steps(config, stream)
    model = make_model(config, stream.num_classes, stream.spec, shapes_only=True)
    return build_method(config, stream.num_classes, model), _options(config, stream, model)


def _check_accumulate(config: Config, batch_sizes: Sequence[int]) -> None:
    replayed = [size for name, size in config.items() if name.endswith("replay_size") and size]
    if config["accumulate"] > (most := max(*batch_sizes, *replayed, 1)):
        raise InputError(
            f"accumulate={config['accumulate']} asks for more microbatches than a batch has "
            f"examples. Choose at most {most}."
        )


def mechanisms_of(config: Config) -> list[methods.Mechanism]:
    check_parts(parts := entries_of(config["method"]))
    by_entry = mechanisms_by_entry(config)
    mechanisms = [beside(parts, mechanism) for own in by_entry.values() for mechanism in own]
    for name, own in by_entry.items():
        for reading in ("trajectory", "eval_plasticity"):
            if config[reading] is not None and any(m.model for m in own):
                raise InputError(f"{name} has a network of its own, with no {reading}.")
        trained = any(m.model for m in mechanisms) and any(m.readout for m in mechanisms)
        if config["model"] == "identity" and not trained and not any(m.readout for m in own):
            raise InputError(f"{name} has nothing to train with model=identity.")
    if config["head_init"] != "random":
        fit = {"ridge": config["head_ridge"], "scale": config["head_scale"]}
        cumulative = config["head_init"] == "cumulative"
        mechanisms.insert(0, methods.least_squares_head(**fit, cumulative=cumulative))
    if config["lr_schedule"] in DECAYS:  # first, so that it scales the optimiser's move alone
        mechanisms.insert(0, make_decay(config))
    if config["head"] == "frozen":
        mechanisms.append(methods.freeze_head())
    if config["head"] == "current":
        mechanisms.append(methods.freeze_finished_heads())
    if config["backbone"] == "frozen":
        mechanisms.append(methods.freeze_backbone())
    if _never_moves(config, parts):
        mechanisms.append(methods.Mechanism("no_rate", trainable=_nothing))
    if config["correction"] is not None and config["second_batch"] != 0:
        mechanisms.append(methods.second_batch(config["second_batch"]))
    return mechanisms


def _never_moves(config: Config, entries: Sequence[methods.Entry]) -> bool:
    """Whether a method that trains no network is left so. Its features are then computed once."""
    rate, trains_none = config["learning_rate"], (e.defaults.get("learning_rate") for e in entries)
    unset = not is_traced(rate) and rate == 0 and config["peak_rate"] is None
    return unset and all(default == 0 for default in trains_none)


def _nothing(state: None, tree: Any, context: methods.Context) -> Any:
    return jax.tree.map(lambda _: False, tree)


def _augmentation(config: Config) -> Any:
    if config["augment"] is not None:
        checks.choice("augment", config["augment"], _AUGMENTATIONS)
    return _AUGMENTATIONS.get(config["augment"])


def _options(config: Config, stream: data.Stream, model: Any = None) -> dict[str, Any]:
    options = {name: config[name] for name in ("epochs", "steps", "batch_size", "evaluate_on")}
    checks.flag("grow_batch", config["grow_batch"])
    if config["grow_batch"]:
        checks.count("With grow_batch, batch_size", config["batch_size"])
        options["batch_size"] = [config["batch_size"] * len(tasks) for tasks in stream.schedule]
    later = "boundaries", "shuffle", "eval_online", "eval_tasks", "eval_stages"
    options |= {name: config[name] for name in later if config[name] != GENERAL[name].default}
    if config["eval_plasticity"] is not None:
        model = model or make_model(config, stream.num_classes, stream.spec)
        options["diagnose"] = training.plasticity(model, config["eval_plasticity"])
    return options | {"monitor": make_monitor(config, _snapshot(config, stream, model))}


def _snapshot(config: Config, stream: data.Stream, model: Any) -> Any:
    if config["trajectory"] is None:
        return None
    checks.count("trajectory", config["trajectory"])
    tasks = held_out(stream, config["evaluate_on"]).subset(config["trajectory"])
    batches = [task.batch(jnp.arange(size)) for task, size in zip(tasks, tasks.sizes, strict=True)]
    batch = jax.tree.map(lambda *xs: jnp.concatenate(xs), *batches)
    given = batch.task * (stream.scenario == "task")
    model = model or make_model(config, stream.num_classes, stream.spec)
    return training.snapshot(model, batch.inputs, given)
