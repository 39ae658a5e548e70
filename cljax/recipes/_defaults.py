"""Today's value of every setting, for one method on one benchmark."""

import functools
import json
from importlib import resources
from typing import Any

from cljax import methods
from cljax.recipes._benchmarks import CUSTOM, TEXT, benchmark_defaults, parse_benchmark
from cljax.recipes._combination import shared_defaults
from cljax.recipes._general import GENERAL
from cljax.recipes._methods import entries_of, keyed, own_settings
from cljax.recipes._presets import PRESETS
from cljax.recipes._setting import Setting

# What `experiments/language` chose for the small decoder, and the sizes that it used.
_TUNED_ON_TEXT: dict[str, dict[str, Any]] = {
    "er": {"strength": 0.3},
    "derpp": {"alpha": 0.095},
    "ewc": {"strength": 10.0, "fisher_examples": 200},
    "oewc": {"strength": 10.0, "fisher_examples": 200},
    "si": {"strength": 3.0},
    "function-memory": {"strength": 3.0, "buffer_size": 200, "replay_size": 8},
    "hcgd": {"hcgd_rate": 0.0095},
}


def records_of(method: str, benchmark: str) -> dict[str, Setting]:
    """Every setting that such a config has."""
    return general_records(benchmark) | own_settings(method)


def general_records(benchmark: str) -> dict[str, Setting]:
    kind, dataset = parse_benchmark(benchmark)
    fit = (s for s in GENERAL.values() if kind in s.kinds and (dataset == CUSTOM or not s.own_data))
    return {setting.name: setting for setting in fit}


def default_config(
    method: str, benchmark: str, scenario: str, preset: str | None
) -> dict[str, Any]:
    """Later sources win. Of the parts of `a+b`, the first decides a general setting."""
    paper, entries = PRESETS.get(preset or ""), entries_of(method)[::-1]
    config: dict[str, Any] = {
        "method": method,
        "benchmark": benchmark,
        "scenario": scenario,
        "preset": preset,
    }
    config |= {"seeds": list(range(paper.seeds if paper else 1))}
    config |= {name: setting.default for name, setting in general_records(benchmark).items()}
    config |= benchmark_defaults(benchmark)
    config |= {name: setting.default for name, setting in own_settings(method).items()}
    config |= paper.protocol.get((benchmark, scenario), {}) if paper else {}
    for entry in entries:
        config |= keyed(method, entry, shared_defaults(entry, entries, entry.defaults))
    for entry in entries:
        if paper is None:
            config |= keyed(method, entry, _tuned(entry, benchmark, scenario))
        elif cell := paper.cells.get((benchmark, scenario), {}).get(entry.name):
            config |= keyed(method, entry, cell.settings)
    return config


def tuned_values(method: str, benchmark: str, scenario: str) -> dict[str, Any]:
    """Empty if the method was not tuned on that very benchmark."""
    return _tuned_table().get(benchmark, {}).get(scenario, {}).get(method, {})


def _tuned(entry: methods.Entry, benchmark: str, scenario: str) -> dict[str, Any]:
    """Own data borrows from the digits, and other benchmarks from MNIST's of their kind.

    A blurry one counts as split. In Domain-IL the digits stand in for Split-MNIST, whose best rates
    barely learn.
    """
    if benchmark == TEXT:
        return _TUNED_ON_TEXT.get(entry.name, {})
    benchmark = benchmark.replace("blurry-", "split-", 1)
    own = tuned_values(entry.name, benchmark.replace(f"-{CUSTOM}", "-digits"), scenario)
    kind = parse_benchmark(benchmark)[0]
    borrowed = tuned_values(entry.name, f"{kind}-mnist", scenario)
    if borrowed and (kind, scenario) == ("split", "domain"):
        borrowed = tuned_values(entry.name, "split-digits", scenario)
    return own or {**entry.untuned, **borrowed}


@functools.cache
def _tuned_table() -> dict[str, Any]:
    """What `experiments/defaults` chose."""
    return json.loads(resources.files(__package__).joinpath("tuned.json").read_text())
