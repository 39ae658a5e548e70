"""Language models of the Llama family and their tokenizers, as transformers saves them."""

from pathlib import Path
from typing import Any

import jax.numpy as jnp
from flax import traverse_util

from cljax import checks
from cljax._errors import InputError
from cljax.data import Tokenizer
from cljax.models._checkpoint import check_plain, read_settings
from cljax.models._decoder import network
from cljax.models._frozen import initial_params, with_frozen
from cljax.models._hub import CONFIG, TOKENIZER, Weights, find
from cljax.models._llama_config import Architecture
from cljax.models._llama_files import held_as, open_checkpoint, parameter_shapes, write_checkpoint
from cljax.models._model import Model
from cljax.models._stored import StoredArray
from cljax.models._tokenizer import copy_tokenizer, read_tokenizer
from cljax.typing import Params

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"


def pretrained_decoder(
    weights: Weights = SMOLLM2, *, frozen: bool = False, remat: bool = False
) -> Model:
    """A Llama, Mistral or Qwen2 whose `init` gives trained weights. See `decoder`.

    The files are read only when a state is made, and on a mesh each device's share on its own.
    Weights that are trained become float32. Frozen matrices keep the checkpoint's 16 bits, and
    are widened as they are used.

    Args:
      weights: A folder with `config.json` and `model.safetensors`, whole or in shards, or else the
        name of a repository on Hugging Face, which is downloaded once. `NAME@REVISION` pins one.
      frozen: Whether all of it is frozen and held once, ready for `with_lora`.
      remat: As in `decoder`.
    """
    checks.flag("frozen", frozen)
    config = read_settings(weights, CONFIG)
    architecture = Architecture.of(config, str(weights))
    check_plain(config, weights)
    stored = open_checkpoint(weights, architecture)
    config["tie_word_embeddings"] = "head" not in stored

    def save(params: Params, folder: Path) -> None:
        write_checkpoint(config, params, folder)
        if find(weights, TOKENIZER):
            copy_tokenizer(weights, folder)

    return _of_stored(architecture, stored, save, frozen, remat)


def decoder_outline(weights: Weights, *, frozen: bool, remat: bool) -> Model:
    """Has the shapes and types of `pretrained_decoder`, by the config alone. It cannot be run."""
    config, architecture = read_settings(weights, CONFIG), architecture_of(weights)
    dtype = jnp.dtype(config.get("dtype") or config.get("torch_dtype") or "float32")

    def refuse(*_: Any) -> Any:
        raise InputError(f"Only the shapes of {weights} were read.")

    def unread(path: tuple[Any, ...], like: Any) -> StoredArray:
        return StoredArray(like.shape, held_as(path, {dtype}), refuse, path)

    stored = traverse_util.path_aware_map(unread, parameter_shapes(architecture))
    return _of_stored(architecture, stored, refuse, frozen, remat)


def _of_stored(
    architecture: Architecture, stored: Params, save: Any, frozen: bool, remat: bool
) -> Model:
    model = network(architecture, lambda key: initial_params(stored, frozen), save, remat)
    return with_frozen(model, stored) if frozen else model


def pretrained_tokenizer(weights: Weights = SMOLLM2) -> Tokenizer:
    """A checkpoint's `tokenizer.json`, for `data.text`. Its end-of-text token ends each document.

    What its template puts before a text is the `start`. Text that spells a special token stays
    text.
    """
    return read_tokenizer(weights)


def architecture_of(weights: Weights) -> Architecture:
    """It needs none of the tensors, so it is quick."""
    return Architecture.of(read_settings(weights, CONFIG), str(weights))
