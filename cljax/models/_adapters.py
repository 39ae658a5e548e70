"""Makes a `Model` of whatever network a user holds."""

from collections.abc import Callable
from typing import Any

import jax
from flax import linen as nn

from cljax._errors import InputError
from cljax.models._equinox import from_equinox, is_equinox
from cljax.models._linen import from_linen
from cljax.models._model import Model
from cljax.models._nnx import from_nnx, is_nnx
from cljax.models._wrapping import as_output
from cljax.typing import Params, PyTree


def as_model(model: Any) -> Model:
    if isinstance(model, Model):
        return model
    if isinstance(model, nn.Module):
        return from_linen(model)
    if is_nnx(model):
        return from_nnx(model)
    if is_equinox(model):
        return from_equinox(model)
    raise InputError(
        f"Expected a linen, NNX or Equinox module, or a Model, got {type(model).__name__}. "
        "models.from_nnx, from_equinox and from_function make a Model of functions."
    )


def from_function(
    init: Callable[[jax.Array], Params], apply: Callable[[Params, PyTree], Any]
) -> Model:
    """Makes a `Model` of two plain functions.

    `init(key)` gives the parameters, and `apply(params, inputs)` logits or (logits, features).
    """
    return Model(
        lambda key, spec: (init(key), {}),
        lambda params, state, inputs, task, keys: (as_output(apply(params, inputs)), state),
    )
