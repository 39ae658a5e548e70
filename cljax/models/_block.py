"""A transformer's block: attention and a dense pair, each after a layer normalisation."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from cljax._arrays import with_value
from cljax.models._attention import attend
from cljax.typing import Params, PyTree

_TOKENS_AT_ONCE = 512  # on a CPU, where so few stay in its cache


@functools.partial(jax.jit, static_argnames=("heads", "epsilon", "first_only"))
def block(
    params: Params, x: jax.Array, prefix: Any, *, heads: int, epsilon: float, first_only: bool
) -> jax.Array:
    """The next tokens, from `x` of [example, token, width].

    Args:
      prefix: None, or more keys and values to attend to, each shaped like the tokens.
      first_only: Whether only the first token's output is wanted, which saves most of the work.
    """

    def whole(x: jax.Array, prefix: Any) -> jax.Array:
        normed = layer_norm(params["attention_norm"], x, epsilon)
        keys, values = (dense(params[name], normed) for name in ("key", "value"))
        if prefix is not None:
            keys, values = (
                jnp.concatenate([before.astype(own.dtype), own], 1)
                for before, own in zip(prefix, (keys, values), strict=True)
            )
        x, normed = (x[:, :1], normed[:, :1]) if first_only else (x, normed)
        queries = dense(params["query"], normed)
        mixed = _piecewise(functools.partial(attend, heads, False), keys, values, queries)
        x += _scaled(params.get("attention_scale"), dense(params["output"], mixed))
        hidden = _gelu(dense(params["expand"], layer_norm(params["dense_norm"], x, epsilon)))
        return x + _scaled(params.get("dense_scale"), dense(params["contract"], hidden))

    return _piecewise(whole, x, prefix)


def dense(params: Params, x: jax.Array) -> jax.Array:
    rows = x.reshape(-1, x.shape[-1])
    outputs = rows @ params["kernel"]
    if "bias" in params:
        outputs += params["bias"][None]
    if adapter := params.get("kernel_lora"):
        low = rows @ adapter["down"]
        outputs += low @ adapter["up"]
        if outputs.dtype.itemsize < 4:  # a small change would be lost on a product once rounded
            wide = functools.partial(jnp.matmul, preferred_element_type=jnp.float32)
            exact = wide(rows, params["kernel"]) + wide(low, adapter["up"])
            exact += params["bias"][None] if "bias" in params else 0
            # So a backward pass keeps to 16-bit products.
            outputs = with_value(outputs, jax.lax.stop_gradient(exact).astype(outputs.dtype))
    return outputs.reshape(*x.shape[:-1], -1)


def layer_norm(params: Params, x: jax.Array, epsilon: float) -> jax.Array:
    normed, _ = _standardised(x.astype(jnp.promote_types(x.dtype, jnp.float32)), epsilon)
    return normed.astype(x.dtype) * params["scale"][None, None] + params["bias"][None, None]


# The next two have their derivatives written out, so that a backward pass keeps one array of each.


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _standardised(x: jax.Array, epsilon: float) -> tuple[jax.Array, jax.Array]:
    """Gives the standardised values, and the inverse of the deviation."""
    centred = x - x.mean(-1, keepdims=True)
    inverse = jax.lax.rsqrt(jnp.mean(centred**2, -1, keepdims=True) + epsilon)
    return centred * inverse, inverse


@_standardised.defjvp
def _standardised_jvp(epsilon: float, primals: Any, tangents: Any) -> Any:
    (normed, inverse), (change,) = _standardised(primals[0], epsilon), tangents
    along = jnp.mean(normed * change, -1, keepdims=True)
    across = change - change.mean(-1, keepdims=True) - normed * along
    return (normed, inverse), (inverse * across, -(inverse**2) * along)


@jax.custom_jvp
def _gelu(x: jax.Array) -> jax.Array:
    """The exact one. `jax.nn.gelu` takes it from erfc, which is slower."""
    return x * _normal_below(x)


@_gelu.defjvp
def _gelu_jvp(primals: Any, tangents: Any) -> Any:
    (x,), (change,) = primals, tangents
    below, density = _normal_below(x), jnp.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)
    return x * below, (below + x * density) * change


def _normal_below(x: jax.Array) -> jax.Array:
    return (1 + jax.lax.erf(x / math.sqrt(2))) / 2


def _scaled(scale: jax.Array | None, x: jax.Array) -> jax.Array:
    return x if scale is None else scale[None, None] * x


def _piecewise(fn: Callable[..., jax.Array], tokens: jax.Array, *more: PyTree) -> jax.Array:
    """`fn(tokens, *more)`, which a CPU takes a few examples at a time."""
    most = max(1, _TOKENS_AT_ONCE // tokens.shape[1])
    size = max(n for n in range(1, most + 1) if len(tokens) % n == 0)
    if size == len(tokens):
        return fn(tokens, *more)

    def in_pieces(*whole: PyTree) -> jax.Array:
        pieces = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), whole)
        return jax.lax.collapse(jax.lax.map(lambda piece: fn(*piece), pieces), 0, 2)

    return jax.lax.platform_dependent(tokens, *more, cpu=in_pieces, default=fn)
