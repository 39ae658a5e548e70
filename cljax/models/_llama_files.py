"""Reads and writes a decoder's tensors under the names that transformers gives them."""

import functools
import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from cljax._arrays import describe_shapes, same_shapes
from cljax._errors import InputError
from cljax.models._checkpoint import Tensor, check_all_read, list_tensors, pop_tensor
from cljax.models._hub import CONFIG, TENSORS, Weights
from cljax.models._llama_config import Architecture
from cljax.models._stored import StoredArray
from cljax.typing import Params

_TABLE, _HEAD = "model.embed_tokens.weight", "lm_head.weight"
_ROWS = 4096  # that are compared at a time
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


def open_checkpoint(weights: Weights, architecture: Architecture) -> Params:
    """Checks the files' headers, and gives a `StoredArray` for each parameter.

    As in transformers, a stored head that differs from the embedding is not tied to it, whatever
    the config says. The parameters then have a "head".
    """
    tensors, misfit = list_tensors(weights), f"{weights} does not fit its {CONFIG}"
    if architecture.tied and _HEAD in tensors:
        if _are_equal(tensors[_HEAD], tensors.setdefault(_TABLE, tensors[_HEAD])):
            del tensors[_HEAD]
        else:
            architecture = architecture._replace(tied=False)

    def stored(path: tuple[Any, ...], like: Any) -> StoredArray:
        own = [pop_tensor(tensors, name, misfit) for name in _names(path, like.shape[0])]
        shape = like.shape[len(path) - 2 :][:: -1 if path[-1] == "kernel" else 1]
        for x in own:
            if x.shape != shape:
                raise InputError(f"{misfit}: {x.name} is {x.shape}, not {shape}.")
        dtype = held_as(path, {x.dtype for x in own})
        return StoredArray(like.shape, dtype, functools.partial(_read, own, path, dtype), path)

    params = traverse_util.path_aware_map(stored, parameter_shapes(architecture))
    check_all_read(tensors, r"rotary_emb\.(inv_freq|cos_cached|sin_cached)$", misfit)
    return params


def held_as(path: tuple[str, ...], types: set[np.dtype]) -> np.dtype:
    """A matrix keeps the 16 bits of its tensors. Vectors are float32, and so the pass is."""
    narrow = len(types) == 1 and min(types).itemsize == 2 and path[-1] in ("kernel", "table")
    return min(types) if narrow else np.dtype(np.float32)


def write_checkpoint(config: Mapping[str, Any], params: Params, folder: Path) -> None:
    """Writes float32, since a coarser type would round a small change away."""
    import safetensors.numpy

    if not same_shapes(params, expected := parameter_shapes(Architecture.of(config, "it"))):
        raise InputError(f"The parameters are not this decoder's: {describe_shapes(expected)}.")
    tensors: dict[str, np.ndarray] = {}
    for path, x in traverse_util.flatten_dict(params).items():
        x = np.asarray(x, np.float32)
        x = x.swapaxes(-1, -2) if path[-1] == "kernel" else x
        layers = map(np.ascontiguousarray, x if len(path) > 2 else [x])
        tensors |= dict(zip(_names(path, len(x)), layers, strict=True))
    safetensors.numpy.save_file(tensors, folder / TENSORS, {"format": "pt"})
    types = dict.fromkeys(("dtype", "torch_dtype"), "float32")
    (folder / CONFIG).write_text(json.dumps({**config, **types}, indent=2) + "\n")


def _names(path: tuple[str, ...], depth: int) -> list[str]:
    """Names a parameter's tensor, or if it is stacked each layer's."""
    *stack, unit, kind = path
    name = f"{_UNITS[unit]}.{'bias' if kind == 'bias' else 'weight'}"
    return [f"model.layers.{i}.{name}" for i in range(depth)] if stack else [name]


def _read(
    tensors: list[Tensor], path: tuple[str, ...], dtype: np.dtype, slices: tuple[slice, ...]
) -> np.ndarray:
    """A file has each kernel transposed."""
    stacked, turned = len(path) > 2, path[-1] == "kernel"
    tensors, slices = (tensors[slices[0]], slices[1:]) if stacked else (tensors, slices)
    parts = (x.read(*slices[::-1]).T if turned else x.read(*slices) for x in tensors)
    first = next(parts)
    stack = np.empty((len(tensors), *first.shape), dtype)
    for place, part in zip(stack, itertools.chain([first], parts), strict=True):
        place[...] = part
    return stack if stacked else stack[0]


def _are_equal(first: Tensor, second: Tensor) -> bool:
    size = first.shape[0]
    pieces = (slice(start, min(start + _ROWS, size)) for start in range(0, size, _ROWS))
    same = (np.array_equal(first.read(rows), second.read(rows)) for rows in pieces)
    return first.shape == second.shape and all(same)
