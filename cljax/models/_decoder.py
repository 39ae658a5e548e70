"""A causal transformer of the Llama family, which gives the next token's logits at each place."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from cljax import checks
from cljax._arrays import describe_examples, floats_as
from cljax._devices import shard_features, shard_tokens
from cljax._errors import InputError
from cljax._factored_logits import CHUNK, FactoredLogits
from cljax._rematerialise import rematerialised_scan
from cljax.data import Spec
from cljax.data._tokens import BYTES
from cljax.models._attention import attend
from cljax.models._block import dense
from cljax.models._llama_config import Architecture
from cljax.models._llama_files import parameter_shapes, write_checkpoint
from cljax.models._model import Model, Output, with_factors
from cljax.models._tokenizer import write_byte_tokenizer
from cljax.typing import Params, PyTree


def decoder(
    vocabulary: int = BYTES.vocabulary,
    width: int = 64,
    depth: int = 2,
    heads: int = 4,
    *,
    key_heads: int | None = None,
    hidden: int | None = None,
    tied: bool = False,
    remat: bool = False,
) -> Model:
    """A Llama with random weights. By default it is small, and reads the bytes of `data.text`.

    It takes whole numbers of [example, position], and gives logits of [example, position, token].

    Args:
      vocabulary: How many tokens there are.
      width: Of a token's vector.
      depth: The number of blocks.
      heads: Of attention. Each must have an even share of the width.
      key_heads: Those of the keys and values, if groups of heads share them.
      hidden: The width of a block's gated layer. By default three times `width`.
      tied: Whether the embedding serves as the head too.
      remat: Whether a backward pass computes each block again, and keeps only its input.
    """
    sizes = {"vocabulary": vocabulary, "width": width, "depth": depth, "heads": heads}
    sizes |= {"key_heads": heads if key_heads is None else key_heads}
    sizes |= {"hidden": 3 * width if hidden is None else hidden}
    for name, size in sizes.items():
        checks.count(name, size)
    checks.flag("tied", tied)
    if width % (2 * heads) or heads % sizes["key_heads"]:
        raise InputError(
            f"width must be a multiple of twice the heads, and heads of key_heads: got {width}, "
            f"{heads} and {sizes['key_heads']}."
        )
    config = Architecture.llama_config(**sizes, tied=tied)
    architecture = Architecture.of(config, "the decoder")

    def init(key: jax.Array) -> Params:
        shapes, structure = jax.tree.flatten_with_path(parameter_shapes(architecture))
        keys = jax.random.split(key, len(shapes))
        return jax.tree.unflatten(
            structure,
            [_drawn(k, path, like, depth) for k, (path, like) in zip(keys, shapes, strict=True)],
        )

    def save(params: Params, folder: Path) -> None:
        write_checkpoint(config, params, folder)
        if vocabulary == BYTES.vocabulary:
            write_byte_tokenizer(folder)

    return network(architecture, init, save, remat)


def network(
    architecture: Architecture,
    init_params: Callable[[jax.Array], Params],
    save: Callable[[Params, Path], None],
    remat: bool,
) -> Model:
    """Makes a model of an "embedding", the stacked "blocks", a "norm", and any "head"."""
    checks.flag("remat", remat)
    scan: Any = rematerialised_scan if remat else jax.lax.scan

    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        _check_tokens(architecture, jax.eval_shape(lambda: spec.zeros(1)))
        return init_params(key), {}

    def apply(
        params: Params, state: PyTree, tokens: jax.Array, task: jax.Array, keys: jax.Array | None
    ) -> tuple[Output, PyTree]:
        _check_tokens(architecture, tokens)
        table = params["embedding"]["table"]
        # Frozen matrices may be narrower than the rest, and are widened only where they are used.
        x = shard_features(jnp.take(table, tokens, 0).astype(jnp.result_type(*_types(params))))
        x, _ = scan(lambda x, own: (_block(architecture, own, x), None), x, params["blocks"])
        x = _rms_norm(params["norm"], x, architecture.epsilon)
        head = params.get("head") or {"kernel": table.T}
        logits = shard_tokens(_dense(head, x))
        lean = FactoredLogits(logits, x, head["kernel"].T) if len(table) > 2 * CHUNK else logits
        return with_factors(Output(logits, x), lean), state

    return Model(init, apply, stacked=("blocks",), save=save)


def _block(architecture: Architecture, params: Params, x: jax.Array) -> jax.Array:
    x = shard_tokens(x)  # so that divided weights come to the examples, and not the reverse
    normed = _rms_norm(params["attention_norm"], x, architecture.epsilon)
    queries, keys = (_rotated(architecture, _dense(params[k], normed)) for k in ("query", "key"))
    values = _dense(params["value"], normed)
    x += _dense(params["output"], attend(architecture.heads, True, keys, values, queries))
    normed = _rms_norm(params["dense_norm"], x, architecture.epsilon)
    gated = _gated(_dense(params["gate"], normed), _dense(params["expand"], normed))
    return shard_tokens(x + _dense(params["contract"], gated))


def _types(params: Params) -> set[Any]:
    return {x.dtype for x in jax.tree.leaves(params)}


def _dense(params: Params, x: jax.Array) -> jax.Array:
    return dense(params, x) if _types(params) == {x.dtype} else _widened_dense(params, x)


# These are cheap to compute again, so a backward pass keeps only their arguments.


@functools.partial(jax.checkpoint, prevent_cse=False)
def _widened_dense(params: Params, x: jax.Array) -> jax.Array:
    return dense(floats_as(x.dtype, params), x)


@functools.partial(jax.checkpoint, static_argnums=2, prevent_cse=False)
def _rms_norm(params: Params, x: jax.Array, epsilon: float) -> jax.Array:
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    normed = wide * jax.lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + epsilon)
    return normed.astype(x.dtype) * params["scale"][None, None]


@functools.partial(jax.checkpoint, prevent_cse=False)
def _gated(gate: jax.Array, values: jax.Array) -> jax.Array:
    return jax.nn.silu(gate) * values


def _rotated(architecture: Architecture, x: jax.Array) -> jax.Array:
    """Turns each pair of a head's two halves by an angle that grows with the position."""
    wide = jnp.promote_types(x.dtype, jnp.float32)
    angles = jnp.outer(
        jnp.arange(x.shape[1], dtype=wide), jnp.array(architecture.frequencies, wide)
    )
    cos, sin = (f(angles).astype(x.dtype)[None, :, None] for f in (jnp.cos, jnp.sin))
    first, second = jnp.split(x.reshape(*x.shape[:2], -1, architecture.head_width), 2, -1)
    turned = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)
    return turned.reshape(x.shape)


def _drawn(key: jax.Array, path: tuple, like: jax.ShapeDtypeStruct, depth: int) -> jax.Array:
    """What the blocks add to a token starts small, however many they are."""
    unit, kind = (part.key for part in path[-2:])
    if kind == "scale":
        return jnp.ones(like.shape, like.dtype)
    inputs = like.shape[-1 if kind == "table" else -2]
    inputs *= 2 * depth if unit in ("output", "contract") else 1
    return jax.random.normal(key, like.shape, like.dtype) / math.sqrt(inputs)


def _check_tokens(architecture: Architecture, tokens: PyTree) -> None:
    if getattr(tokens, "ndim", 0) != 2 or not jnp.issubdtype(tokens.dtype, jnp.integer):
        found = describe_examples(tokens)
        raise InputError(f"A decoder's example is a row of tokens, as whole numbers, not {found}.")
    architecture.check_length(tokens.shape[1])
