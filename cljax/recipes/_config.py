"""Resolves names and a few choices into every setting of a run."""

from collections.abc import Mapping, Sequence
from typing import Any

from cljax import _checks, methods
from cljax._errors import InputError
from cljax.data._task import SCENARIOS
from cljax.recipes import _defaults
from cljax.recipes._presets import PRESETS
from cljax.training._run import seed_list

NAMES = ("method", "benchmark", "scenario", "preset", "seeds")


def configure(
    method: str,
    benchmark: str = "split-digits",
    scenario: str | None = None,
    *,
    seeds: int | Sequence[int] | None = None,
    preset: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Every setting of a run, in one flat dict. `cljax list` shows the names.

    Later sources win: the benchmark's defaults, the tuned values or else the preset, `settings`.
    Numbers may be tracers.

    Args:
      method: A name in `methods.registry()`.
      benchmark: "split-", "permuted-" or "rotated-", and a name that `data.load` takes.
      scenario: By default "class" for a split benchmark, and "domain" for the others, or
        else the one that the preset or the method supports.
      seeds: How many, or which. By default one, or as many as the preset's paper used.
      preset: A paper's protocol, such as "efc".
    """
    _checks.choice("method", method, methods.registry())
    entry = methods.registry()[method]
    kind, _ = _defaults.parse_benchmark(benchmark)
    if preset is not None:
        _checks.choice("preset", preset, PRESETS)
    covers = [s for b, s in PRESETS[preset].protocol if b == benchmark] if preset else []
    usual, fit = "class" if kind == "split" else "domain", covers or entry.scenarios
    scenario = scenario or (usual if usual in fit else fit[0])
    _checks.choice("scenario", scenario, SCENARIOS)
    if scenario not in entry.scenarios:
        raise InputError(
            f"{method} needs the scenario {' or '.join(entry.scenarios)}, not {scenario}."
        )

    config = _defaults.general(benchmark) | entry.settings
    if preset is None:
        config |= {**entry.defaults, **_defaults.tuned(method, benchmark, scenario)}
    else:
        paper = PRESETS[preset]
        if (benchmark, scenario) not in paper.protocol:
            covered = ", ".join(f"{b} ({s})" for b, s in paper.protocol)
            raise InputError(f"The preset {preset} covers {covered}, not {benchmark} ({scenario}).")
        cell = paper.cells[benchmark, scenario].get(method)
        config |= {**paper.protocol[benchmark, scenario], **entry.defaults}
        config |= cell.settings if cell else {}
        seeds = paper.seeds if seeds is None else seeds

    names = {"method": method, "benchmark": benchmark, "scenario": scenario, "preset": preset}
    return override(names | {"seeds": seed_list(1 if seeds is None else seeds)} | config, settings)


def override(config: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """`config` with `settings`, and with what they imply for others."""
    config, method = dict(config), config["method"]
    known = [name for name in config if name not in NAMES]
    for name in settings:
        if name in NAMES:
            raise InputError(f"{name} is not a setting, and is the same throughout a sweep.")
        if name not in known:
            raise _unknown_setting(name, method, config["benchmark"], known)
    own = methods.registry()[method].defaults.get("schedule")
    if own is not None and settings.get("schedule", own) != own:
        raise InputError(f"{method} has a schedule of its own, so it cannot follow another.")
    for given, other in (("steps", "epochs"), ("epochs", "steps")):
        if settings.get(given) is not None:
            config[other] = None
    if settings.get("evaluate_on") == "validation":
        config["validation"] = config["validation"] or 0.1
    if settings.get("model", config["model"]) == "identity":  # there is no head to fit
        config["head_init"] = "random"
    if settings.get("model", config["model"]) != config["model"]:  # the old one's settings go
        config |= {name: _defaults.GENERAL[name][0] for name in ("filters", "stem", "statistics")}
    if settings.get("model") == "pretrained" and config["normalize"] in (True, "always"):
        config["normalize"] = "imagenet"
    resnet = settings.get("model", config["model"]) in ("resnet18", "pretrained")
    if resnet and settings.get("backbone") == "frozen":
        config["statistics"] = "frozen"
    return config | dict(settings)


def _unknown_setting(name: str, method: str, benchmark: str, known: list[str]) -> InputError:
    if name in _defaults.GENERAL:
        return InputError(f"The setting {name!r} does not apply to {benchmark}.")
    owners = [entry.name for entry in methods.registry().values() if name in entry.settings]
    if owners:
        return InputError(f"The setting {name!r} belongs to {', '.join(owners)}, not to {method}.")
    if usual := {"lr": "learning_rate", "lambda": "strength"}.get(name):
        return InputError(f"Unknown setting {name!r}. Did you mean {usual!r}?")
    return _checks.unknown("setting", name, known)
