"""`cljax list`: every name on one screen, or a group of them in a table."""

import argparse
from collections.abc import Iterable

from cljax import methods
from cljax._errors import InputError
from cljax.cli._explain import (
    explain_benchmark,
    explain_method,
    explain_preset,
    explain_setting,
    glossary,
    with_default,
)
from cljax.cli._parser import suggestion
from cljax.data._sources import BUILT_IN as DATA_SETS
from cljax.methods._families import BUILT_IN, FAMILIES
from cljax.recipes._benchmarks import EXAMPLES, KINDS
from cljax.recipes._benchmarks.benchmark import CUSTOM
from cljax.recipes._presets import PRESETS
from cljax.recipes._sections import GENERAL

_PLUG_INS = "plug-ins"
_PREFIXES = [name for name, kind in KINDS.items() if kind.takes_dataset]
_WHOLE_NAMES = [name for name in KINDS if name not in _PREFIXES]


def list_command(args: argparse.Namespace) -> int:
    print(_overview() if args.name is None else _about(args.name, args.plugins))
    return 0


def _overview() -> str:
    families = _families()
    users = {entry.name: entry.summary for entry in families.pop(_PLUG_INS, [])}
    rows = {name: " ".join(entry.name for entry in own) for name, own in families.items()}
    rest = {
        "benchmarks": f"{'-, '.join(_PREFIXES)}- and a data set; or {' '.join(_WHOLE_NAMES)}",
        "data sets": f"{' '.join(DATA_SETS)} {CUSTOM}",
        "presets": " ".join(PRESETS),
        "settings": " ".join(_groups()),
    }
    parts = ["methods, by family", glossary(rows)]
    parts += [_PLUG_INS, glossary(users)] if users else []
    advice = "cljax list NAME explains any name here, or a setting. cljax list all shows all."
    return "\n".join([*parts, glossary(rest, indent=0, width=18), "", advice])


def _about(name: str, plugins: list[str]) -> str:
    """Explains all that has this name: `efc` is both a method and a preset."""
    families, groups = _families(), _groups()
    tables = {
        "methods": [_family(*pair) for pair in families.items()],
        "benchmarks": [_benchmarks()],
        "presets": [f"Presets\n{glossary({k: preset.source for k, preset in PRESETS.items()})}"],
        "settings": [*map(_group, groups), _own_settings(methods.registry().values())],
    }
    tables["all"] = [table for own in tables.values() for table in own]
    tables |= {key: [_family(key, entries)] for key, entries in families.items()}
    tables |= {key: [_group(key)] for key in groups}
    tables["seeds"] = ["--seeds N runs seeds 0 to N - 1. --set seeds=[3,4] or [3] names others."]
    tables |= dict.fromkeys([*_PREFIXES, *DATA_SETS, CUSTOM], tables["benchmarks"])
    entries = methods.registry()
    name = name if name in entries else name.lower().removesuffix("-")
    found = [explain_method(entries[name], plugins)] if name in entries else []
    found += [explain_preset(name)] if name in PRESETS else []
    found += tables.get(name, [])
    if name in _WHOLE_NAMES or name.startswith(tuple(f"{kind}-" for kind in _PREFIXES)):
        found.append(explain_benchmark(name))
    owners = [entry for entry in entries.values() if name in entry.settings]
    found += [explain_setting(GENERAL[name])] if name in GENERAL and name not in groups else []
    found += [_own_settings(owners, name)] if owners else []
    if not found:
        known = [*entries, *PRESETS, *tables, *GENERAL, *EXAMPLES]
        raise InputError(f"Unknown name {name!r}. {suggestion(name, known, 'See cljax list.')}")
    return "\n\n".join(found)


def _families() -> dict[str, list[methods.Entry]]:
    families: dict[str, list[methods.Entry]] = {}
    for name, entry in methods.registry().items():
        family = FAMILIES[BUILT_IN[name].__name__.split(".")[2]] if name in BUILT_IN else _PLUG_INS
        families.setdefault(family, []).append(entry)
    return families


def _groups() -> list[str]:
    return list(dict.fromkeys(setting.group for setting in GENERAL.values()))


def _family(name: str, entries: Iterable[methods.Entry]) -> str:
    return f"Methods: {name}\n{glossary({entry.name: entry.summary for entry in entries})}"


def _benchmarks() -> str:
    rows = {name: kind.summary for name, kind in KINDS.items()} | {
        "data sets": f"{', '.join(DATA_SETS)}, any image set of TFDS, or {CUSTOM} with --data",
        "examples": " ".join(EXAMPLES),
    }
    return f"Benchmarks: a kind of stream, a hyphen and a data set\n{glossary(rows)}"


def _group(name: str) -> str:
    rows = {with_default(s.name, s.default): s.help for s in GENERAL.values() if s.group == name}
    return (
        f"Settings of the {name} (a benchmark or a method may have other values)\n{glossary(rows)}"
    )


def _own_settings(entries: Iterable[methods.Entry], only: str | None = None) -> str:
    rows = {
        entry.name: " ".join(
            with_default(k, x) for k, x in entry.settings.items() if only in (k, None)
        )
        for entry in entries
        if entry.settings
    }
    return f"Settings of each method (tuning and presets replace some values)\n{glossary(rows)}"
