"""Makes the optimiser, with its schedule and correction, that a config describes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cljax import checks, methods, optim
from cljax._arrays import is_traced
from cljax._errors import InputError
from cljax.methods.parts._backbone import BACKBONE, PROMPTS
from cljax.models import Model
from cljax.optim._clip import clip_by_norm
from cljax.recipes._sections import OptimizerSettings
from cljax.recipes._sections.optimizer import DECAYS
from cljax.recipes._setting import Config, same_value


def make_optimizer(config: Config, model: Model) -> optax.GradientTransformation:
    _check(s := OptimizerSettings.of(config))
    if same_value(s.backbone_scale, 1):
        return _clipped(s)
    body = {BACKBONE, PROMPTS, *(layer.name for layer in (model.layers or ())[:-1])}

    def mask(params: Any) -> dict[Any, bool]:
        if not jax.tree.leaves([params[name] for name in body if name in params]):
            raise InputError(f"backbone_scale must be 1: {config['method']} has no backbone here.")
        return {name: name in body for name in params}

    return optax.chain(_clipped(s), optax.masked(optax.scale(s.backbone_scale), mask))


def make_decay(config: Config) -> methods.Mechanism:
    """Makes the mechanism of a schedule that is one of `DECAYS`."""
    s, unit = OptimizerSettings.of(config), "epochs" if config["steps"] is None else "steps"
    length, given = config[unit] or 1, s.milestones
    if s.lr_schedule == "cosine" and (rise := s.warmup * length):
        return methods.rate_decay(optax.warmup_cosine_decay_schedule(0, 1, rise, length), unit=unit)
    if s.lr_schedule == "cosine":
        return methods.rate_decay(optax.cosine_decay_schedule(1.0, length), unit=unit)
    milestones = [length / 2, 3 * length / 4] if given is None else np.ravel(given).tolist()
    for milestone in milestones:
        checks.number(f"In a task of {length} {unit}, a milestone", milestone, most=length)

    def factor(time: jax.Array) -> jax.Array:
        return jnp.where(time >= jnp.array(milestones), s.step_factor, 1.0).prod()

    return methods.rate_decay(factor, unit=unit)


def _clipped(s: OptimizerSettings) -> optax.GradientTransformation:
    if s.clip_norm is None:
        return _corrected(s)
    clip = optax.stateless(lambda gradient, params: clip_by_norm(gradient, s.clip_norm))
    return optax.chain(clip, _corrected(s))


def _corrected(s: OptimizerSettings) -> optax.GradientTransformation:
    optimizer = _scheduled(s)
    if s.correction is None:
        return optimizer
    if s.correction == "natural":
        natural = optim.natural_gradient(s.natural_damping, s.natural_steps)
        return optax.chain(natural, optimizer)
    numbers = s.hcgd_strength, s.hcgd_rate, s.hcgd_corrections
    options: dict[str, Any] = {"measure": s.hcgd_measure, "distance": s.hcgd_distance}
    if s.hcgd_feedback and s.optimizer != "sgd":
        return optim.hcadam(optimizer, *numbers, **options)
    if s.hcgd_feedback and not same_value(s.momentum, 0):
        options["momentum"] = s.momentum
    return optax.chain(optimizer, optim.hcgd(*numbers, **options))


def _scheduled(s: OptimizerSettings) -> optax.GradientTransformation:
    schedule, rate, peak = s.lr_schedule, s.learning_rate, s.peak_rate
    peak = 10 * rate if peak is None else peak
    if schedule == "plateau":
        options = s.plateau_factor, s.plateau_patience
        plateau = optim.increase_on_plateau(*options, max_scale=peak / rate)
        return optax.chain(_optimizer(s, rate), plateau)
    if schedule in ("constant", *DECAYS):
        return _optimizer(s, rate)
    shape: dict[str, Any] = {"steps_up": s.steps_up, "steps_down": s.steps_down}
    shape |= {"mode": schedule, "gamma": s.cycle_decay}
    rates = optim.cyclic(rate, peak, **shape)
    if not s.cycle_momentum:
        return _optimizer(s, rates)
    cycled = optax.inject_hyperparams(lambda momentum: _optimizer(s, rates, momentum))
    return cycled(optim.cyclic_momentum(**shape))


def _optimizer(s: OptimizerSettings, rate: Any, cycled: Any = None) -> optax.GradientTransformation:
    """A `cycled` momentum is Adam's β₁, as in PyTorch."""
    name, momentum, decay = s.optimizer, s.momentum, s.weight_decay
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


def _check(s: OptimizerSettings) -> None:
    """Refuses settings that do not go together."""
    rate, peak = s.learning_rate, s.peak_rate
    checks.number("learning_rate", rate, positive=s.lr_schedule == "plateau")
    if s.cycle_momentum and not same_value(s.momentum, 0):
        raise InputError("Give momentum or cycle_momentum, not both.")
    if s.correction == "hcgd" and s.hcgd_feedback and s.cycle_momentum:
        raise InputError("HCGD cannot feed a momentum that cycles. Set hcgd_feedback=false.")
    if peak is not None:
        checks.number("peak_rate", peak, least=0 if is_traced(rate) else float(rate))
