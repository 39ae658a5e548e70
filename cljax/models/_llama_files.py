"""Reads and writes a decoder's tensors under the names that transformers gives them."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from cljax._arrays import describe_shapes, same_shapes
from cljax._errors import InputError
from cljax.models._checkpoint import check_all_read, pop_tensor, read_tensors
from cljax.models._hub import CONFIG, TENSORS, Weights
from cljax.models._llama_config import Architecture
from cljax.typing import Params

_TABLE, _HEAD = "model.embed_tokens.weight", "lm_head.weight"
_UNITS = {
    "embedding": "model.embed_tokens",
    "attention_norm": "input_layernorm",
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "output": "self_attn.o_proj",
    "dense_norm": "post_attention_layernorm",
    "gate": "mlp.gate_proj",
    "expand": "mlp.up_proj",
    "contract": "mlp.down_proj",
    "norm": "model.norm",
    "head": "lm_head",
}


def parameter_shapes(architecture: Architecture) -> Params:
    a = architecture
    wide, narrow = a.heads * a.head_width, a.key_heads * a.head_width
    kernels = {"query": (a.width, wide), "key": (a.width, narrow), "value": (a.width, narrow)}
    kernels |= {"output": (wide, a.width), "contract": (a.hidden, a.width)}
    kernels |= dict.fromkeys(("gate", "expand"), (a.width, a.hidden))
    shapes: dict[tuple[str, ...], tuple[int, ...]] = {
        ("embedding", "table"): (a.vocabulary, a.width),
        ("norm", "scale"): (a.width,),
        **{
            ("blocks", f"{unit}_norm", "scale"): (a.depth, a.width)
            for unit in ("attention", "dense")
        },
        **{("blocks", unit, "kernel"): (a.depth, *shape) for unit, shape in kernels.items()},
        **{("blocks", unit, "bias"): (a.depth, kernels[unit][1]) for unit in a.biased},
        **({} if a.tied else {("head", "kernel"): (a.width, a.vocabulary)}),
    }
    arrays = {path: jax.ShapeDtypeStruct(shape, np.float32) for path, shape in shapes.items()}
    return traverse_util.unflatten_dict(arrays)


def read_checkpoint(weights: Weights, architecture: Architecture) -> Params:
    """Reads the weights in float32, whatever the files hold.

    As in transformers, a stored head that differs from the embedding is not tied to it, whatever
    the config says. The parameters then have a "head".
    """
    tensors, misfit = read_tensors(weights), f"{weights} does not fit its {CONFIG}"
    if architecture.tied and _HEAD in tensors:
        if np.array_equal(tensors[_HEAD], tensors.setdefault(_TABLE, tensors[_HEAD])):
            del tensors[_HEAD]
        else:
            architecture = architecture._replace(tied=False)
    params = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), parameter_shapes(architecture))
    for name, place in _views(params):
        if (x := pop_tensor(tensors, name, misfit)).shape != place.shape:
            raise InputError(f"{misfit}: {name} is {x.shape}, not {place.shape}.")
        place[...] = x
    check_all_read(tensors, r"rotary_emb\.(inv_freq|cos_cached|sin_cached)$", misfit)
    return params


def write_checkpoint(config: Mapping[str, Any], params: Params, folder: Path) -> None:
    """Writes float32, since a coarser type would round a small change away."""
    import safetensors.numpy

    if not same_shapes(params, expected := parameter_shapes(Architecture.of(config, "it"))):
        raise InputError(f"The parameters are not this decoder's: {describe_shapes(expected)}.")
    params = jax.tree.map(lambda x: np.asarray(x, np.float32), params)
    tensors = {name: np.ascontiguousarray(x) for name, x in _views(params)}
    safetensors.numpy.save_file(tensors, folder / TENSORS, {"format": "pt"})
    types = dict.fromkeys(("dtype", "torch_dtype"), "float32")
    (folder / CONFIG).write_text(json.dumps({**config, **types}, indent=2) + "\n")


def _views(params: Params) -> Iterator[tuple[str, np.ndarray]]:
    """Each tensor's name, and the memory of `params` that holds it."""
    for path, x in traverse_util.flatten_dict(params).items():
        *stack, unit, kind = path
        name = f"{_UNITS[unit]}.{'bias' if kind == 'bias' else 'weight'}"
        x = x.swapaxes(-1, -2) if kind == "kernel" else x
        if stack:
            yield from ((f"model.layers.{i}.{name}", layer) for i, layer in enumerate(x))
        else:
            yield name, x
