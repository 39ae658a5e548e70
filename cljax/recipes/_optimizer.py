"""Makes the optimiser, with its schedule, that a config describes."""

from collections.abc import Mapping
from typing import Any

import jax
import optax

from cljax import _checks, optim
from cljax._checks import InputError
from cljax.optim._cyclic import MODES
from cljax.recipes._defaults import GENERAL

# The schedules to which each setting applies.
_APPLIES = {
    "peak_rate": (*MODES, "plateau"),
    "steps_up": MODES,
    "steps_down": MODES,
    "cycle_momentum": MODES,
    "cycle_decay": ("exp_range",),
    "plateau_factor": ("plateau",),
    "plateau_patience": ("plateau",),
}


def make_optimizer(config: Mapping[str, Any]) -> optax.GradientTransformation:
    _check(config)
    schedule, rate, peak = config["lr_schedule"], config["learning_rate"], config["peak_rate"]
    peak = 10 * rate if peak is None else peak
    if schedule == "plateau":
        options = config["plateau_factor"], config["plateau_patience"]
        plateau = optim.increase_on_plateau(*options, max_scale=peak / rate)
        return optax.chain(_optimizer(config, rate), plateau)
    if schedule == "constant":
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
        optimizer = optax.sgd(rate, cycled if _is(momentum, 0) else momentum)
    return optimizer if _is(decay, 0) else optax.chain(optax.add_decayed_weights(decay), optimizer)


def _check(config: Mapping[str, Any]) -> None:
    name, schedule = config["optimizer"], config["lr_schedule"]
    rate, peak = config["learning_rate"], config["peak_rate"]
    _checks.choice("optimizer", name, ("adam", "adamw", "sgd"))
    _checks.choice("lr_schedule", schedule, ("constant", *MODES, "plateau"))
    _checks.number("learning_rate", rate, positive=schedule == "plateau")
    _checks.number("momentum", config["momentum"], most=1)
    _checks.number("weight_decay", config["weight_decay"])
    _checks.flag("cycle_momentum", config["cycle_momentum"])
    if not _is(config["momentum"], 0):
        if name != "sgd":
            raise InputError(f"momentum is for optimizer=sgd, not {name}.")
        if config["cycle_momentum"]:
            raise InputError("Give momentum or cycle_momentum, not both.")
    for setting, schedules in _APPLIES.items():
        if schedule not in schedules and not _is(config[setting], GENERAL[setting][0]):
            raise InputError(
                f"{setting} has no effect with lr_schedule={schedule}. "
                f"It is for {', '.join(schedules)}."
            )
    if peak is not None:
        _checks.number("peak_rate", peak, least=0 if isinstance(rate, jax.core.Tracer) else rate)


def _is(value: Any, expected: Any) -> bool:
    """False for a tracer, whose value is unknown."""
    return not isinstance(value, jax.core.Tracer) and value == expected
