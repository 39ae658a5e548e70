"""A tiny transformer of random weights, for the methods that need one."""

import math

import jax
import jax.numpy as jnp

from cljax.data import Spec
from cljax.models import Model
from cljax.models._transformer import block_name, encoder
from cljax.typing import Params

_WIDTH, _DEPTH = 4, 2


def tiny_transformer(num_classes: int) -> Model:
    """Each entry of a vector makes a token."""

    def init_body(key: jax.Array, spec: Spec) -> Params:
        def matrix(rows: int) -> jax.Array:
            nonlocal key
            key, own = jax.random.split(key)
            return jax.random.normal(own, (rows, _WIDTH), jnp.float32) / math.sqrt(_WIDTH)

        def block() -> Params:
            names = "query", "key", "value", "output", "expand", "contract"
            layers = {name: {"kernel": matrix(_WIDTH), "bias": norm["bias"]} for name in names}
            return layers | {"attention_norm": norm, "dense_norm": norm}

        norm = {"scale": jnp.ones(_WIDTH), "bias": jnp.zeros(_WIDTH)}
        embedding = {name: matrix(*spec.inputs.shape) for name in ("directions", "positions")}
        params = {"embedding": embedding, "norm": norm}
        params |= {block_name(i): block() for i in range(_DEPTH)}
        return jax.tree.map(lambda x: x.astype(spec.inputs.dtype), params)

    def embed(params: Params, x: jax.Array) -> jax.Array:
        return x[..., None] * params["directions"][None] + params["positions"][None]

    return encoder(num_classes, init_body, embed, depth=_DEPTH, heads=2, epsilon=1e-6)
