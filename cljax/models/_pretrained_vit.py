"""ViT and DINOv2, with weights as Hugging Face's transformers saves them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax import checks
from cljax._errors import InputError
from cljax.data import Spec
from cljax.models._block import dense
from cljax.models._checkpoint import (
    check_all_read,
    check_plain,
    check_supported,
    pop_tensor,
    read_settings,
    read_tensors,
)
from cljax.models._frozen import initial_params, with_frozen
from cljax.models._hub import CONFIG, Weights
from cljax.models._model import Model
from cljax.models._preprocessing import pretrained_preprocessing
from cljax.models._transformer import block_name, encoder
from cljax.models._wrapping import widened
from cljax.typing import Params

DINOV2 = "facebook/dinov2-small"

_ATTENTION = {name: f"attention.attention.{name}" for name in ("query", "key", "value")}
_ATTENTION["output"] = "attention.output.dense"
_UNITS = {  # a block's, by our names
    "vit": {
        "attention_norm": "layernorm_before",
        "dense_norm": "layernorm_after",
        "expand": "intermediate.dense",
        "contract": "output.dense",
    },
    "dinov2": {
        "attention_norm": "norm1",
        "dense_norm": "norm2",
        "expand": "mlp.fc1",
        "contract": "mlp.fc2",
    },
}
_SUPPORTED = {"hidden_act": "gelu", "qkv_bias": True, "use_swiglu_ffn": False, "num_channels": 3}
_SUPPORTED |= {"apply_layernorm": True}
# Heads that read the features, and the token that hides a patch in pretraining.
_HARMLESS = r"^(pooler|classifier|decoder)\.|^embeddings\.mask_token$"


def pretrained_vit(
    num_classes: int,
    weights: Weights = DINOV2,
    *,
    image_size: int | None = None,
    frozen: bool = False,
) -> Model:
    """A ViT or a DINOv2 whose `init` gives trained weights under a new head.

    It takes grey or RGB images of any size, and resizes each batch itself, so streams and buffers
    keep theirs small. They must be normalised as `pretrained_preprocessing` says, and `init`
    refuses a stream that was made without `normalize=`. The features are the class token's, after
    the last normalisation. There is no dropout.

    Args:
      num_classes: The number of outputs.
      weights: A folder with `model.safetensors`, `config.json` and `preprocessor_config.json`, or
        else the name of a repository on Hugging Face, which is downloaded once. `NAME@REVISION`
        pins one.
      image_size: The side at which the network sees an image. By default the checkpoint's own.
      frozen: Whether all but the head is frozen and held once, as by `with_frozen`.
    """
    checks.count("num_classes", num_classes)
    checks.flag("frozen", frozen)
    config = _read_config(weights)
    preprocessing = pretrained_preprocessing(weights, image_size)
    stored = _read_body(weights, config)
    patch = math.isqrt(len(stored["embedding"]["patches"]["kernel"]) // 3)
    if (side := preprocessing.size // patch) == 0:
        raise InputError(f"image_size must be at least one patch, {patch}, not {image_size}.")

    def embed(params: Params, x: jax.Array) -> jax.Array:
        x = preprocessing.of_batch(x)[:, : side * patch, : side * patch]
        patches = x.reshape(len(x), side, patch, side, patch, 3).swapaxes(2, 3)
        tokens = dense(params["patches"], patches.reshape(len(x), side**2, -1))
        first = jnp.broadcast_to(params["class_token"][None, None], tokens[:, :1].shape)
        return jnp.concatenate([first, tokens], 1) + _resized(params["positions"], side)[None]

    def init_body(key: jax.Array, spec: Spec) -> Params:
        preprocessing.check(spec)
        return widened(initial_params(stored, frozen), spec.inputs)

    sizes = {"depth": config["num_hidden_layers"], "heads": config["num_attention_heads"]}
    model = encoder(num_classes, init_body, embed, **sizes, epsilon=config["layer_norm_eps"])
    return with_frozen(model, stored) if frozen else model


def _resized(positions: jax.Array, side: int) -> jax.Array:
    """The class token's position, and the patches' for a grid of another side."""
    own = math.isqrt(len(positions) - 1)
    grid = positions[1:].reshape(own, own, -1)
    grid = jax.image.resize(grid, (side, side, grid.shape[2]), "cubic-pytorch", antialias=False)
    return jnp.concatenate([positions[:1], grid.reshape(side**2, -1)])


def _read_config(weights: Weights) -> dict[str, Any]:
    config = read_settings(weights, CONFIG)
    if (kind := config.get("model_type")) not in _UNITS:
        raise InputError(
            f"The model_type of {weights} is {kind!r}. cljax reads 'vit' and 'dinov2' in the "
            "format of transformers, and ResNet-18 in timm's."
        )
    check_supported(config, _SUPPORTED, str(weights))
    check_plain(config, weights)
    usual = {"num_hidden_layers": 12, "num_attention_heads": 12}  # a file may leave these out
    return usual | {"layer_norm_eps": 1e-12 if kind == "vit" else 1e-6} | config


def _read_body(weights: Weights, config: dict[str, Any]) -> Params:
    kind, depth = config["model_type"], config["num_hidden_layers"]
    tensors = {name.removeprefix(f"{kind}."): x for name, x in read_tensors(weights).items()}
    misfit, shapes = f"{weights} does not fit its {CONFIG}", jax.tree.map(np.shape, tensors)

    def tensor(name: str) -> np.ndarray:
        return pop_tensor(tensors, name, misfit).astype(np.float32, copy=False)

    def unit(name: str) -> dict[str, np.ndarray]:
        weight, bias = tensor(f"{name}.weight"), tensor(f"{name}.bias")
        if weight.ndim == 1:
            return {"scale": weight, "bias": bias}
        kernel = weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T
        return {"kernel": np.ascontiguousarray(kernel.reshape(-1, len(bias))), "bias": bias}

    def block(path: str) -> Params:
        params: Params = {k: unit(f"{path}.{v}") for k, v in (_ATTENTION | _UNITS[kind]).items()}
        if kind == "dinov2":
            params["attention_scale"] = tensor(f"{path}.layer_scale1.lambda1")
            params["dense_scale"] = tensor(f"{path}.layer_scale2.lambda1")
        return params

    embedding = {
        "patches": unit("embeddings.patch_embeddings.projection"),
        "class_token": tensor("embeddings.cls_token")[0, 0],
        "positions": tensor("embeddings.position_embeddings")[0],
    }
    blocks = {block_name(i): block(f"encoder.layer.{i}") for i in range(depth)}
    body = {"embedding": embedding, **blocks, "norm": unit("layernorm")}
    check_all_read(tensors, _HARMLESS, misfit)
    _check_sizes(config, shapes, misfit)
    return body


def _check_sizes(config: dict[str, Any], shapes: dict[str, Any], misfit: str) -> None:
    """The network takes its sizes from the tensors, so the config must state no others."""
    width, channels, *patch = shapes["embeddings.patch_embeddings.projection.weight"]
    patches, heads = shapes["embeddings.position_embeddings"][1] - 1, config["num_attention_heads"]
    sides = [np.ravel(config.get(key, 0)) for key in ("image_size", "patch_size")]
    if any(map(np.ptp, [patch, *sides])) or math.isqrt(patches) ** 2 != patches or channels != 3:
        raise InputError(f"{misfit}: cljax needs square patches of a square RGB image.")
    units = _ATTENTION["query"], _UNITS[config["model_type"]]["expand"]
    queries, hidden = (shapes[f"encoder.layer.0.{unit}.weight"][0] for unit in units)
    if not isinstance(heads, int) or heads < 1 or queries % heads:
        raise InputError(f"{misfit}: {heads!r} heads cannot share a width of {queries}.")
    found = {"hidden_size": width, "patch_size": patch[0], "head_dim": queries // heads}
    found |= {"intermediate_size": hidden} if config["model_type"] == "vit" else {}
    if config["model_type"] == "dinov2" and int(width * config.get("mlp_ratio", 0)) != hidden:
        found["mlp_ratio"] = hidden / width
    for key, size in found.items():
        if np.any(np.not_equal(config.get(key) or size, size)):
            raise InputError(f"{misfit}: its {key} is {size}, not {config[key]}.")
