"""The value of every setting that a user has not given, for one method on one benchmark."""

from typing import Any

from cljax.recipes._benchmarks import benchmark_of
from cljax.recipes._benchmarks.benchmark import CUSTOM
from cljax.recipes._combination import shared_defaults
from cljax.recipes._methods import entries_of, is_registered, keyed, own_settings
from cljax.recipes._presets import PRESETS
from cljax.recipes._sections import GENERAL
from cljax.recipes._setting import Config, Setting

_REMOVED = ("reader",)  # settings that stored configs may have


def records_of(method: str, benchmark: str) -> dict[str, Setting]:
    """Gives every setting that such a config has."""
    return _general_records(benchmark) | own_settings(method)


def default_config(
    method: str, benchmark: str, scenario: str, preset: str | None
) -> dict[str, Any]:
    """Later sources win. Of the methods in `a+b`, the first decides a general setting."""
    paper, entries = PRESETS.get(preset or ""), entries_of(method)[::-1]
    config: dict[str, Any] = {
        "method": method,
        "benchmark": benchmark,
        "scenario": scenario,
        "preset": preset,
    }
    config |= {"seeds": list(range(paper.seeds if paper else 1))}
    config |= {name: setting.default for name, setting in _general_records(benchmark).items()}
    config |= benchmark_of(benchmark).defaults()
    config |= {name: setting.default for name, setting in own_settings(method).items()}
    config |= paper.protocol.get((benchmark, scenario), {}) if paper else {}
    for entry in entries:
        config |= keyed(method, entry, shared_defaults(entry, entries, entry.defaults))
    for entry in entries:
        if paper is None:
            config |= keyed(method, entry, benchmark_of(benchmark).tuned(entry, scenario))
        elif cell := paper.cells.get((benchmark, scenario), {}).get(entry.name):
            config |= keyed(method, entry, cell.settings)
    return config


def with_implications(config: Config, given: Config) -> dict[str, Any]:
    """Changes the defaults that follow the `given` settings, but does not yet add those."""
    config = {**config, **benchmark_of(config["benchmark"]).implied_by_model(config, given)}
    if "own_validation" in config and "validation" in given:
        config["own_validation"] = False
    if given.get("evaluate_on") == "validation":
        config["validation"] = config["validation"] or 0.1
    for name, other in (("epochs", "steps"), ("steps", "epochs")):
        if given.get(name) is not None:
            config[other] = None
    return config


def completed(config: Config) -> dict[str, Any]:
    """Adds each setting that a stored config predates, at the value that leaves the run as it was.

    A method that is not registered gets only the general ones. Nothing is imported for it.
    """
    method, records = config["method"], _general_records(config["benchmark"])
    records |= own_settings(method) if is_registered(method) else {}
    kept = {k: value for k, value in config.items() if k in records or k not in _REMOVED}
    return kept | {name: s.when_absent for name, s in records.items() if name not in config}


def _general_records(benchmark_name: str) -> dict[str, Setting]:
    benchmark = benchmark_of(benchmark_name)
    return {
        name: setting
        for name, setting in GENERAL.items()
        if setting.kinds is None or benchmark.kind in setting.kinds
        if benchmark.dataset == CUSTOM or not setting.own_data
    }
