"""Makes the optimiser, with its schedule and correction, that a config describes."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cljax import _checks, methods, optim
from cljax._errors import InputError
from cljax.methods.parts._backbone import BACKBONE, PROMPTS
from cljax.models import Model
from cljax.optim._clip import clipped
from cljax.recipes._setting import same_value

DECAYS = "cosine", "step"  # schedules that span a task, and so are a mechanism's


def make_optimizer(config: Mapping[str, Any], model: Model) -> optax.GradientTransformation:
    _check(config)
    if same_value(config["backbone_scale"], 1):
        return _clipped(config)
    body = {BACKBONE, PROMPTS, *(layer.name for layer in (model.layers or ())[:-1])}

    def mask(params: Any) -> dict[Any, bool]:
        if not jax.tree.leaves([params[name] for name in body if name in params]):
            raise InputError(f"backbone_scale must be 1: {config['method']} has no backbone here.")
        return {name: name in body for name in params}

    return optax.chain(_clipped(config), optax.masked(optax.scale(config["backbone_scale"]), mask))


def make_decay(config: Mapping[str, Any]) -> methods.Mechanism:
    """For one of `DECAYS`."""
    unit = "epochs" if config["steps"] is None else "steps"
    length, given = config[unit] or 1, config["milestones"]
    if config["lr_schedule"] == "cosine" and (rise := config["warmup"] * length):
        return methods.rate_decay(optax.warmup_cosine_decay_schedule(0, 1, rise, length), unit=unit)
    if config["lr_schedule"] == "cosine":
        return methods.rate_decay(optax.cosine_decay_schedule(1.0, length), unit=unit)
    milestones = [length / 2, 3 * length / 4] if given is None else np.ravel(given).tolist()
    for milestone in milestones:
        _checks.number(f"In a task of {length} {unit}, a milestone", milestone, most=length)

    def factor(time: jax.Array) -> jax.Array:
        return jnp.where(time >= jnp.array(milestones), config["step_factor"], 1.0).prod()

    return methods.rate_decay(factor, unit=unit)


def _clipped(config: Mapping[str, Any]) -> optax.GradientTransformation:
    if config["clip_norm"] is None:
        return _corrected(config)
    clip = optax.stateless(lambda gradient, params: clipped(gradient, config["clip_norm"]))
    return optax.chain(clip, _corrected(config))


def _corrected(config: Mapping[str, Any]) -> optax.GradientTransformation:
    optimizer = _scheduled(config)
    if config["correction"] is None:
        return optimizer
    if config["correction"] == "natural":
        natural = optim.natural_gradient(config["natural_damping"], config["natural_steps"])
        return optax.chain(natural, optimizer)
    numbers = config["hcgd_strength"], config["hcgd_rate"], config["hcgd_corrections"]
    options = {"measure": config["hcgd_measure"], "distance": config["hcgd_distance"]}
    if config["hcgd_feedback"] and config["optimizer"] != "sgd":
        return optim.hcadam(optimizer, *numbers, **options)
    if config["hcgd_feedback"] and not same_value(config["momentum"], 0):
        options["momentum"] = config["momentum"]
    return optax.chain(optimizer, optim.hcgd(*numbers, **options))


def _scheduled(config: Mapping[str, Any]) -> optax.GradientTransformation:
    schedule, rate, peak = config["lr_schedule"], config["learning_rate"], config["peak_rate"]
    peak = 10 * rate if peak is None else peak
    if schedule == "plateau":
        options = config["plateau_factor"], config["plateau_patience"]
        plateau = optim.increase_on_plateau(*options, max_scale=peak / rate)
        return optax.chain(_optimizer(config, rate), plateau)
    if schedule in ("constant", *DECAYS):
        return _optimizer(config, rate)
    shape = {name: config[name] for name in ("steps_up", "steps_down")}
    shape |= {"mode": schedule, "gamma": config["cycle_decay"]}
    rates = optim.cyclic(rate, peak, **shape)
    if not config["cycle_momentum"]:
        return _optimizer(config, rates)
    cycled = optax.inject_hyperparams(lambda momentum: _optimizer(config, rates, momentum))
    return cycled(optim.cyclic_momentum(**shape))


def _optimizer(
    config: Mapping[str, Any], rate: Any, cycled: Any = None
) -> optax.GradientTransformation:
    """As in PyTorch, a `cycled` momentum is Adam's β₁."""
    name, momentum, decay = config["optimizer"], config["momentum"], config["weight_decay"]
    # Without eps_root, Adam's hypergradient is NaN wherever a gradient is 0.
    adam = {"b1": 0.9 if cycled is None else cycled, "eps_root": 1e-16}
    if name == "adamw":
        return optax.adamw(rate, weight_decay=decay, **adam)
    if name == "adam":
        optimizer = optax.adam(rate, **adam)
    else:
        optimizer = optax.sgd(rate, cycled if same_value(momentum, 0) else momentum)
    return (
        optimizer
        if same_value(decay, 0)
        else optax.chain(optax.add_decayed_weights(decay), optimizer)
    )


def _check(config: Mapping[str, Any]) -> None:
    """Refuses settings that do not go together."""
    rate, peak = config["learning_rate"], config["peak_rate"]
    _checks.number("learning_rate", rate, positive=config["lr_schedule"] == "plateau")
    if config["cycle_momentum"] and not same_value(config["momentum"], 0):
        raise InputError("Give momentum or cycle_momentum, not both.")
    if config["correction"] == "hcgd" and config["hcgd_feedback"] and config["cycle_momentum"]:
        raise InputError("HCGD cannot feed a momentum that cycles. Set hcgd_feedback=false.")
    if peak is not None:
        _checks.number("peak_rate", peak, least=0 if isinstance(rate, jax.core.Tracer) else rate)
