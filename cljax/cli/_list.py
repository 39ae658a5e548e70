"""`cljax list`."""

from typing import Any

from cljax import methods
from cljax.cli._settings import spell
from cljax.recipes._defaults import BENCHMARKS, GENERAL
from cljax.recipes._presets import PRESETS
from cljax.report._table import aligned


def list_command() -> int:
    entries = methods.registry().values()
    sections = {
        "Methods, with their scenarios": [
            [entry.name, ",".join(entry.scenarios), entry.summary] for entry in entries
        ],
        "Benchmarks": [
            *([name] for name in BENCHMARKS),
            ["split-NAME, permuted-NAME or rotated-NAME, for any of these or a TFDS data set"],
            ["split-custom, permuted-custom or rotated-custom, with --data"],
        ],
        "Presets": [[name, preset.source] for name, preset in PRESETS.items()],
        "Settings of each method (tuning and presets replace some of these values)": [
            [entry.name, " ".join(_setting(*pair) for pair in entry.settings.items())]
            for entry in entries
            if entry.settings
        ],
        "Settings of every method (some values depend on the benchmark and the method)": [
            [_setting(name, value), meaning] for name, (value, meaning) in GENERAL.items()
        ],
    }
    for heading, rows in sections.items():
        print(heading, aligned([["", *row] for row in rows], text_columns=4), "", sep="\n")
    return 0


def _setting(name: str, value: Any) -> str:
    return f"{name}={spell(value).strip('[]')}"
