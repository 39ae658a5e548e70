"""Reads the command's NAME=VALUE words."""

import ast
from collections.abc import Iterable
from typing import Any

from cljax._errors import InputError
from cljax.cli._config_file import NAMES, setting_name

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def assignments(words: Iterable[str]) -> dict[str, Any]:
    """Reads those of `--set`."""
    return {name: value_of(text) for name, text in (assignment("--set", word) for word in words)}


def assignment(flag: str, text: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals and value):
        raise InputError(f"{flag} takes NAME=VALUE, got {text!r}.")
    name = setting_name(name)
    if name in NAMES:
        raise InputError(f"Use --{name} {value}, not {flag}.")
    return name, value


def value_of(text: str) -> Any:
    try:
        parsed = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _WORDS.get(text.lower(), text)
    return parsed if isinstance(parsed, int | float | str | list | tuple | None) else text
