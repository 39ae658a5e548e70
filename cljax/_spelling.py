"""Spells text for places that cannot take every character."""

import re
import unicodedata
from typing import Any

GREEK = {  # the letters that do not look Latin, by which TeX names them
    letter: name.capitalize() if letter.isupper() else name
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
}
_SIGNS = {"±": "+/-", "×": "x", "·": "*", "−": "-", "–": "-", "…": "...", "≤": "<=", "≥": ">="}
_SIGNS |= {"½": "1/2", "¾": "3/4", "²": "^2", "ᵀ": "^T", "√": "sqrt", "‖": "||", "’": "'"}


def one_line(text: str) -> str:
    """Escapes control characters, and the bytes of a file's name that are no text."""
    unprintable = r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]"
    return re.sub(unprintable, lambda found: in_ascii(found[0]), " ".join(text.split()))


def in_ascii(letter: str) -> str:
    """Gives its name, the signs that stand for it, or its escape."""
    return GREEK.get(letter) or _SIGNS.get(letter) or ascii(letter)[1:-1]


def spreadsheet_cell(value: Any) -> Any:
    """Quotes what a spreadsheet would take for a formula, even one that splits cells at ";"."""
    if not isinstance(value, str):
        return value
    return re.sub(r'(^|;)(?=[\s"]*[-=+@＝＋－＠])', r"\1'", value)
