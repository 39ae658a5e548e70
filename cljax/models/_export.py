"""Writes a trained model as another library reads it."""

import os
import warnings
from pathlib import Path

import jax

from cljax._errors import InputError
from cljax._files import in_bucket, staged
from cljax.models._frozen import whole_params
from cljax.models._hub import CONFIG, TOKENIZER, Weights
from cljax.models._model import Model
from cljax.models._tokenizer import copy_tokenizer
from cljax.typing import Params


def export(
    model: Model,
    params: Params,
    folder: str | os.PathLike[str],
    *,
    tokenizer: Weights | None = None,
) -> None:
    """Writes a decoder for `transformers.AutoModelForCausalLM.from_pretrained(folder)`.

    Adapters are merged into the weights, which are float32. The tokenizer goes with them, for
    `AutoTokenizer`: a pretrained model's own, or that of bytes. `pretrained_decoder` and
    `pretrained_tokenizer` read the folder too.

    Args:
      model: The learner's: a `decoder` or a `pretrained_decoder`, with or without `with_lora`.
      params: One seed's, such as `jax.tree.map(lambda x: x[0], result.state.params)`.
      folder: On a disk. It must be new or empty, and appears only once it is whole.
      tokenizer: For a model that learnt other tokens than its own, such as a `decoder` that did
        not read bytes: the weights that `pretrained_tokenizer` was given.
    """
    check_export(model, folder)
    target = Path(folder).expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Choose another to export to.")
    with staged(target) as partial, jax.default_matmul_precision("highest"):
        partial.mkdir()
        model.save(whole_params(model, params), partial)  # type: ignore[misc]
        if tokenizer is not None:
            copy_tokenizer(tokenizer, partial)
    if (target / CONFIG).exists() and not (target / TOKENIZER).exists():
        warnings.warn(
            f"{folder} has no tokenizer, since the model knows none. Name one as tokenizer=.",
            stacklevel=2,
        )


def check_export(model: Model, folder: str | os.PathLike[str]) -> None:
    """What can be known before training."""
    if getattr(model, "save", None) is None:
        raise InputError("Only a decoder or a pretrained_decoder can be exported.")
    if in_bucket(folder):
        raise InputError(f"A model is exported to a disk, not to {folder}.")
