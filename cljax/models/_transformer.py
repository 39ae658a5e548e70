"""A transformer that classifies by its first token, as a sequence of layers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from cljax.data import Spec
from cljax.models._block import block, dense, layer_norm
from cljax.models._model import Layer, Model, Output
from cljax.typing import Params, PyTree


def encoder(
    num_classes: int,
    init_body: Callable[[jax.Array, Spec], Params],
    embed: Callable[[Params, PyTree], jax.Array],
    *,
    depth: int,
    heads: int,
    epsilon: float,
) -> Model:
    """Stacks an "embedding", the blocks, a "norm", which keeps the first token, and a "head".

    `init_body` gives the parameters of all but the head, and `embed` makes tokens of the inputs.
    """
    blocks = [block_name(i) for i in range(depth)]

    def attend(params: Params, x: Any, first_only: bool = False) -> jax.Array:
        x, prefix = (x[0], x[1:]) if isinstance(x, tuple) else (x, None)
        return block(params, x, prefix, heads=heads, epsilon=epsilon, first_only=first_only)

    def pool(params: Params, x: jax.Array) -> jax.Array:
        return layer_norm(params, x[:, :1], epsilon)[:, 0]

    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        for_body, for_head = jax.random.split(key)
        params = init_body(for_body, spec)
        scale = params["norm"]["scale"]
        # Small, so that what the head knows at first is no noise for it to unlearn.
        kernel = jax.random.normal(for_head, (len(scale), num_classes), jnp.float32)
        kernel = (0.02 / math.sqrt(len(scale)) * kernel).astype(scale.dtype)
        return params | {"head": {"kernel": kernel, "bias": jnp.zeros_like(kernel[0])}}, {}

    def apply(
        params: Params, state: PyTree, x: PyTree, task: jax.Array, keys: jax.Array | None
    ) -> tuple[Output, PyTree]:
        x = embed(params["embedding"], x)
        for name in blocks:
            x = attend(params[name], x, first_only=name == blocks[-1])
        features = pool(params["norm"], x)
        return Output(dense(params["head"], features), features), state

    def one_layer(name: str, params: Params, state: PyTree, x: Any, keys: Any) -> tuple[Any, Any]:
        if name in blocks:
            return attend(params[name], x), state
        return {"embedding": embed, "norm": pool, "head": dense}[name](params[name], x), state

    names = "embedding", *blocks, "norm", "head"
    layers = (Layer(n, functools.partial(one_layer, n), n in blocks, n in blocks) for n in names)
    return Model(init, apply, tuple(layers))


def block_name(place: int) -> str:
    return f"block_{place}"
