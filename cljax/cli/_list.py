"""`cljax list`."""

import argparse
from typing import Any

from cljax import methods
from cljax.recipes._benchmarks import BENCHMARKS, TEXT
from cljax.recipes._general import GENERAL
from cljax.recipes._presets import PRESETS
from cljax.recipes._setting import spell
from cljax.report._table import aligned


def list_command(args: argparse.Namespace) -> int:
    entries = methods.registry().values()
    sections = {
        "Methods, with their scenarios (a+b is one learner with both)": [
            [entry.name, ",".join(entry.scenarios), entry.summary] for entry in entries
        ],
        "Benchmarks": [
            *([f"{name} (with --data)" if name == TEXT else name] for name in BENCHMARKS),
            ["split-, permuted-, rotated- or blurry-NAME, for any of these or a TFDS data set"],
            ["split-, permuted-, rotated- or blurry-custom, with --data"],
        ],
        "Presets": [[name, preset.source] for name, preset in PRESETS.items()],
        "Settings of each method (tuning and presets replace some of these values)": [
            [entry.name, " ".join(_setting(*pair) for pair in entry.settings.items())]
            for entry in entries
            if entry.settings
        ],
    }
    for setting in GENERAL.values():
        heading = f"Settings of the {setting.group} (a benchmark or a method may have other values)"
        sections.setdefault(heading, []).append(
            [_setting(setting.name, setting.default), setting.help]
        )
    for heading, rows in sections.items():
        print(heading, aligned([["", *row] for row in rows], text_columns=4), "", sep="\n")
    return 0


def _setting(name: str, value: Any) -> str:
    return f"{name}={spell(value).strip('[]')}"
