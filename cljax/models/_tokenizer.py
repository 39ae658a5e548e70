"""Reads and writes tokenizers, as transformers saves them."""

import hashlib
import json
import shutil
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cljax._errors import InputError, first_line
from cljax.data import Tokenizer
from cljax.data._tokens import BYTES
from cljax.models._checkpoint import read_settings
from cljax.models._hub import (
    CONFIG,
    TOKENIZER,
    TOKENIZER_CONFIG,
    Weights,
    find,
    first_cached,
    locate,
)
from cljax.models._llama_config import Architecture

_COMPANIONS = (
    TOKENIZER_CONFIG,
    "generation_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
_END_OF_TEXT = "<|endoftext|>"


def read_tokenizer(weights: Weights) -> Tokenizer:
    import tokenizers

    config, file = read_settings(weights, CONFIG), locate(weights, TOKENIZER)
    vocabulary, own = Architecture.of(config, str(weights)).vocabulary, _load(file)
    own.no_padding()
    own.no_truncation()
    own.encode_special_tokens = True
    if config.get("eos_token_id") in (None, []):
        raise InputError(f"The {CONFIG} of {weights} has no eos_token_id to end documents with.")

    def encode(documents: Sequence[str]) -> list[list[int]]:
        return [x.ids for x in own.encode_batch_fast(list(documents), add_special_tokens=False)]

    separator = int(np.ravel(config["eos_token_id"])[0])
    name = hashlib.sha256(file.read_bytes() + tokenizers.__version__.encode()).hexdigest()
    return Tokenizer(encode, vocabulary, separator, name, _start(own))


def copy_tokenizer(weights: Weights, folder: Path) -> None:
    """Gives the decoder in `folder` a checkpoint's tokenizer, and its settings for generating."""
    config = read_settings(weights, CONFIG)
    for name in _COMPANIONS:  # of a tokenizer that this one replaces
        (folder / name).unlink(missing_ok=True)
    shutil.copyfile(locate(weights, TOKENIZER), folder / TOKENIZER)
    for file in _companions(weights):
        shutil.copyfile(file, folder / file.name)
    _name_special_tokens(folder, config)


def write_byte_tokenizer(folder: Path) -> None:
    """Gives the decoder in `folder` the default tokens of `data.text`."""
    import tokenizers

    # A byte-level vocabulary spells a printable byte as itself, and the others in order from 256.
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    others = (letter for letter in alphabet if ord(letter) > 255)
    vocabulary = {chr(i) if chr(i) in alphabet else next(others): i for i in range(256)}
    own = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    own.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    own.decoder = tokenizers.decoders.ByteLevel()
    own.add_special_tokens([_END_OF_TEXT])
    own.save(str(folder / TOKENIZER))
    _name_special_tokens(folder, dict.fromkeys(("bos_token_id", "eos_token_id"), BYTES.separator))


def _load(file: Path) -> Any:
    import tokenizers

    try:
        return tokenizers.Tokenizer.from_file(str(file))
    except Exception as error:  # the only kind that it raises
        raise InputError(f"Cannot read the tokenizer at {file}: {first_line(error)}.") from None


def _start(own: Any) -> tuple[int, ...]:
    """The tokens that its template puts before a text. As in transformers, nothing else does."""
    text, mark = own.encode("", add_special_tokens=False), 2**32 - 1
    text.pad(1, pad_id=mark)
    tokens = own.post_process(text).ids
    return tuple(tokens[: tokens.index(mark)])


def _companions(weights: Weights) -> list[Path]:
    """The files that a tokenizer can do without. Training needs none, so few are in the cache."""
    try:
        return [file for name in _COMPANIONS if (file := find(weights, name))]
    except InputError as error:
        cached = {name: first_cached(weights, name) for name in _COMPANIONS}
        unknown = ", ".join(name for name, file in cached.items() if not file)
        warnings.warn(
            f"The export tokenises and generates, but lacks any {unknown} of {weights}. {error}",
            stacklevel=2,
        )
        return [file for file in cached.values() if file]


def _name_special_tokens(folder: Path, source: Mapping[str, Any]) -> None:
    """Writes the ends of a text into the config, and the tokenizer's settings if it has none.

    Without those, transformers would rebuild the tokenizer as the first of the model's family.
    """
    ends = {key: source[key] for key in ("bos_token_id", "eos_token_id") if key in source}
    _write(folder / CONFIG, read_settings(folder, CONFIG) | ends)
    if (folder / TOKENIZER_CONFIG).exists():
        return
    own = _load(folder / TOKENIZER)
    ids = {key: int(np.ravel(x)[0]) for key, x in ends.items() if x not in (None, [])}
    settings = {key.removesuffix("_id"): own.id_to_token(x) for key, x in ids.items()}
    settings |= {"pad_token": settings.get("eos_token"), "padding_side": "left"}
    settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "split_special_tokens": True}
    settings |= {"model_input_names": ["input_ids", "attention_mask"]}
    _write(folder / TOKENIZER_CONFIG, settings | {"clean_up_tokenization_spaces": False})


def _write(file: Path, settings: Mapping[str, Any]) -> None:
    file.write_text(json.dumps(settings, indent=2) + "\n")
