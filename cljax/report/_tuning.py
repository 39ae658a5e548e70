"""Says which of a table's rows have settings that were not tuned for its benchmark."""

from collections.abc import Mapping

from cljax._files import plain
from cljax._store.results import is_from_python
from cljax.recipes._benchmarks.benchmark import tuned_values
from cljax.recipes._defaults import default_config, with_implications
from cljax.recipes._methods import is_registered, own_settings
from cljax.recipes._presets import PRESETS
from cljax.recipes._rate_search import BY_DEFAULT, has_rate
from cljax.recipes._sections import GENERAL
from cljax.recipes._setting import Config
from cljax.report._results import Run

# Tuning holds whatever these are.
_BESIDE_THE_POINT = {name for name, setting in GENERAL.items() if setting.group == "evaluation"}
_BESIDE_THE_POINT |= {"seeds", "validation", "stream_seed", "on_host"}


def tuning_notes(runs: Mapping[str, Run]) -> list[str]:
    """Takes runs by label. A paper's settings have a note of their own."""
    searched, untuned, departing = (dict[str, list[str]]() for _ in range(3))
    for label, run in runs.items():
        config = run["config"]
        if search := run.get("rate_search"):
            tasks = "task" if search.get("tasks") == BY_DEFAULT else "two tasks"
            rate = f"{label} {config['learning_rate']:g} (× {search['multiplier']:g})"
            searched.setdefault(tasks, []).append(rate)
        elif is_from_python(run) or _has_a_presets_cell(config) or _has_nothing_to_tune(config):
            continue
        elif config.get("preset") or not tuned_values(*_names(config)):
            can_search = is_registered(config["method"]) and has_rate(config)
            remedy = "--tune-rate and cljax sweep" if can_search else "cljax sweep"
            untuned.setdefault(remedy, []).append(label)
        elif changed := _departures(config):
            departing.setdefault(", ".join(changed), []).append(label)
    notes = [f"Rates searched on the first {k}: {', '.join(own)}." for k, own in searched.items()]
    for see, labels in untuned.items():
        rows = ", ".join(labels)
        notes.append(f"The defaults are not tuned for this benchmark: {rows}. See {see}.")
    return notes + [
        f"The defaults were tuned with other values of {changed}: {', '.join(labels)}."
        for changed, labels in departing.items()
    ]


def _names(config: Config) -> tuple[str, str, str]:
    return config["method"], config["benchmark"], config["scenario"]


def _has_a_presets_cell(config: Config) -> bool:
    preset = PRESETS.get(config.get("preset") or "")
    return bool(preset and config["method"] in preset.cells.get(_names(config)[1:], {}))


def _has_nothing_to_tune(config: Config) -> bool:
    """Whether it has no rate and no strength, as the nearest class mean has not."""
    if not is_registered(config["method"]):
        return False
    own = own_settings(config["method"]).values()
    return not has_rate(config) and not any(setting.traced for setting in own)


def _departures(config: Config) -> list[str]:
    """The settings in which a run differs from the one that was tuned."""
    tuned = plain(with_implications(default_config(*_names(config), None), {}))
    return [k for k in tuned if k not in _BESIDE_THE_POINT and config.get(k) != tuned[k]]
