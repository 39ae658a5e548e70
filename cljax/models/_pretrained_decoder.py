"""Language models of the Llama family and their tokenizers, as transformers saves them."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cljax import _checks
from cljax._errors import InputError, first_line
from cljax._types import Params
from cljax.data import Tokenizer
from cljax.models._checkpoint import read_settings
from cljax.models._decoder import network
from cljax.models._frozen import initial_params, with_frozen
from cljax.models._hub import CONFIG, Weights, find, locate
from cljax.models._llama_config import Architecture
from cljax.models._llama_files import read_checkpoint, write_checkpoint
from cljax.models._model import Model

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"

_TOKENIZER = "tokenizer.json"
_COMPANIONS = _TOKENIZER, "tokenizer_config.json", "generation_config.json", "chat_template.jinja"


def pretrained_decoder(
    weights: Weights = SMOLLM2, *, frozen: bool = False, remat: bool = False
) -> Model:
    """A Llama, Mistral or Qwen2 whose `init` gives trained weights, in float32. See `decoder`.

    Args:
      weights: A folder with `config.json` and `model.safetensors`, whole or in parts, or else the
        name of a repository on Hugging Face, which is downloaded once.
      frozen: Whether all of it is frozen and held once, ready for `with_lora`.
      remat: As in `decoder`.
    """
    _checks.flag("frozen", frozen)
    config = read_settings(weights, CONFIG)
    architecture = Architecture.of(config, str(weights))
    stored = read_checkpoint(weights, architecture)

    def save(params: Params, folder: Path) -> None:
        write_checkpoint(config, params, folder)
        for name in _COMPANIONS:
            if file := find(weights, name):
                shutil.copyfile(file, folder / name)

    model = network(architecture, lambda key: initial_params(stored, frozen), save, remat)
    return with_frozen(model, stored) if frozen else model


def pretrained_tokenizer(weights: Weights = SMOLLM2) -> Tokenizer:
    """A checkpoint's `tokenizer.json`, for `data.text`. Its end-of-text token parts the documents.

    Text that spells a special token stays text.
    """
    import tokenizers

    config, file = read_settings(weights, CONFIG), locate(weights, _TOKENIZER)
    vocabulary = Architecture.of(config, str(weights)).vocabulary
    try:
        own = tokenizers.Tokenizer.from_file(str(file))
    except Exception as error:  # the only kind that it raises
        raise InputError(f"Cannot read the tokenizer at {file}: {first_line(error)}.") from None
    own.no_padding()
    own.no_truncation()
    own.encode_special_tokens = True
    if config.get("eos_token_id") is None:
        raise InputError(f"The {CONFIG} of {weights} has no eos_token_id to part documents with.")

    def encode(documents: Sequence[str]) -> list[list[int]]:
        return [encoded.ids for encoded in own.encode_batch_fast(list(documents))]

    separator = int(np.ravel(config["eos_token_id"])[0])
    return Tokenizer(encode, vocabulary, separator, hashlib.sha256(file.read_bytes()).hexdigest())


def architecture_of(weights: Weights) -> Architecture:
    """It needs none of the tensors, so it is quick."""
    return Architecture.of(read_settings(weights, CONFIG), str(weights))
