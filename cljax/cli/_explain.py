"""What `cljax list NAME` says of one method, preset, benchmark or setting."""

import inspect
import re
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from cljax import methods
from cljax.data._sources import BUILT_IN as DATA_SETS
from cljax.methods._core.boundaries import why_boundaries
from cljax.methods._families import BUILT_IN
from cljax.recipes._benchmarks import benchmark_of
from cljax.recipes._benchmarks.benchmark import CUSTOM
from cljax.recipes._config import resolve_names
from cljax.recipes._methods import make_mechanisms
from cljax.recipes._presets import PRESETS
from cljax.recipes._setting import Setting, spell
from cljax.recipes._validation import has_effect
from cljax.report._table import title

_SCREEN = 80  # columns


def explain_method(entry: methods.Entry, plugins: Sequence[str]) -> str:
    config = resolve_names(entry.name, "split-digits", None, None)
    mechanisms = make_mechanisms(config)
    needs = {
        "task boundaries": why_boundaries(mechanisms),
        "class labels": any(mechanism.needs_classes for mechanism in mechanisms),
        "a pretrained transformer, which is slow on a CPU": entry.needs_transformer,
    }
    source = _prose(BUILT_IN[entry.name]).partition("\n\n")[0] if entry.name in BUILT_IN else ""
    source = source.replace("arXiv:", "https://arxiv.org/abs/").replace("doi:", "https://doi.org/")
    shown = {name: config[name] for name in [*entry.settings, *entry.defaults] if name in config}
    if has_effect("learning_rate", config):
        shown["learning_rate"] = config["learning_rate"]
    flags = [f"--plugin {shlex.quote(name)}" for name in plugins if entry.name not in BUILT_IN]
    if entry.needs_transformer:
        flags.append("--set image_size=28 --epochs 1")
    facts = {
        "source": source if "https" in source else "",
        "scenarios": ", ".join(entry.scenarios),
        "needs": ", ".join(need for need, holds in needs.items() if holds),
        "settings": f"{_values(shown)} (the defaults on {title(config)})",
        "try": " ".join([f"cljax run --method {entry.name}", *flags]),
    }
    parts = _filled(f"Method {entry.name}: {entry.summary}"), _prose(entry.factory), glossary(facts)
    return "\n\n".join(filter(None, parts))


def explain_preset(name: str) -> str:
    preset = PRESETS[name]
    parts = [_filled(f"Preset {name}: {preset.source}. Seeds: {preset.seeds}.")]
    for (benchmark, scenario), settings in preset.protocol.items():
        cells = preset.cells.get((benchmark, scenario), {})
        published = ", ".join(f"{k} {cell.mean or '(no figure)'}" for k, cell in cells.items())
        facts = {"settings": _values(settings), "published, %": published}
        parts.append(f"--benchmark {benchmark} --scenario {scenario}\n{glossary(facts)}")
    last = f"A method may have settings of its own there. Try: cljax run --preset {name}"
    return "\n\n".join([*parts, _filled(last)])


def explain_benchmark(name: str) -> str:
    config, benchmark = resolve_names("sgd", name, None, None), benchmark_of(name)
    sizes = "tasks", "angles", "context", "model", "width", "depth", "batch_size", "epochs", "steps"
    dataset = benchmark.dataset
    source = dataset if dataset in DATA_SETS else f"{dataset}, if TFDS has it"
    facts = {
        "data": "yours" if dataset == CUSTOM else source,
        "scenario": config["scenario"],
        "defaults": _values({size: config[size] for size in sizes if config.get(size)}),
        "try": f"cljax run --benchmark {name}" + (" --data PATH" if dataset == CUSTOM else ""),
    }
    return f"{_filled(f'Benchmark {name}: {benchmark.summary}')}\n{glossary(facts)}"


def explain_setting(setting: Setting) -> str:
    facts = {
        "default": f"{spell(setting.default)}, unless a benchmark or a method has another",
        "is for": "; ".join(dict.fromkeys(words for words, _ in setting.applies)),
        "others": f"cljax list {setting.group}",
    }
    return f"{_filled(f'Setting {setting.name}: {setting.help}')}\n{glossary(facts)}"


def glossary(rows: Mapping[str, str], indent: int = 2, width: int | None = None) -> str:
    """Lists terms, each with its text wrapped in a second column. One with no text is left out."""
    terms = {" " * indent + term: text for term, text in rows.items() if text}
    margin = " " * (width or min(max(map(len, terms), default=0) + 2, 28))
    lines = []
    for term, text in terms.items():
        lines += [term] if (long := len(term) >= len(margin)) else []
        lines.append(_filled(text, margin if long else term.ljust(len(margin)), margin))
    return "\n".join(lines)


def with_default(name: str, value: Any) -> str:
    return f"{name}={spell(value).strip('[]')}"


def _values(settings: Mapping[str, Any]) -> str:
    return " ".join(with_default(*pair) for pair in settings.items())


def _filled(text: str, first: str = "", later: str = "") -> str:
    whole_words: dict[str, Any] = {"break_on_hyphens": False, "break_long_words": False}
    words = " ".join(text.split())
    return textwrap.fill(
        words, _SCREEN, initial_indent=first, subsequent_indent=later, **whole_words
    )


def _prose(thing: Any) -> str:
    """Wraps a docstring for a screen. Equations and examples keep their lines."""
    parts = []
    for paragraph in (inspect.getdoc(thing) or "").split("\n\n"):
        if paragraph.startswith("Args:"):
            described = re.findall(r"^ +(\w+): (.*?)(?=^ +\w+: |\Z)", paragraph, re.M | re.S)
            parts.append(glossary(dict(described)))
        else:
            parts.append(paragraph if paragraph.startswith((" ", ">>>")) else _filled(paragraph))
    return "\n\n".join(parts)
