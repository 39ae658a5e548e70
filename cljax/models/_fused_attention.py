"""Causal attention by JAX's fused kernels: splash attention on a TPU, and cuDNN's on a GPU.

They have a forward and a backward pass, and no other derivative. So forward mode, and the
derivatives of those two passes, come from the blockwise form. Arrays are as it has them.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec as P

from cljax._devices import data_axis, model_axis, shards_of
from cljax.models import _blockwise_attention

_BLOCK = 512  # tokens, of which a sequence must have a multiple
_HEAD_WIDTHS = {"tpu": (128, 256), "cuda": (64, 128)}


def applies(q: jax.Array, k: jax.Array) -> bool:
    """Whether the devices have a kernel for these, and each can be handed its own share."""
    mesh = jax.sharding.get_abstract_mesh()
    if q.dtype != jnp.bfloat16 or q.shape[1] % _BLOCK:
        return False
    if mesh.manual_axes or mesh.explicit_axes or (mesh.empty and jax.device_count() > 1):
        return False
    if len(q) % shards_of(data_axis()) or k.shape[2] % shards_of(model_axis()):
        return False
    return q.shape[3] in _HEAD_WIDTHS.get(kernel_platform(), ())


def kernel_platform() -> str:
    """Gives "tpu" or "cuda" if the default device has a kernel. cuDNN's needs Ampere or later."""
    device = jax.local_devices()[0]
    if device.platform == "gpu" and "cuda" in device.client.platform_version:
        return "cuda" if float(device.compute_capability) >= 8 else ""
    return device.platform


def splash(q: jax.Array, k: jax.Array, v: jax.Array, interpret: bool = False) -> jax.Array:
    from jax.experimental.pallas.ops.tpu import splash_attention as kernels

    _, tokens, heads, width = q.shape
    mask = kernels.MultiHeadMask([kernels.CausalMask((tokens, tokens))] * heads)
    names = "q", "kv", "q_dkv", "kv_dkv", "q_dq", "kv_dq"
    sizes: dict[str, Any] = {f"block_{name}": _BLOCK for name in names}
    kernel = kernels.make_splash_mha_single_device(
        mask, block_sizes=kernels.BlockSizes(**sizes), interpret=interpret
    )
    q, k, v = (x.swapaxes(1, 2) for x in (q / math.sqrt(width), k, v))
    return jax.vmap(kernel)(q, k, v).swapaxes(1, 2)


_KERNELS: dict[str, Callable[..., jax.Array]] = {
    "tpu": splash,
    "cuda": functools.partial(jax.nn.dot_product_attention, is_causal=True, implementation="cudnn"),
}
_plain = functools.partial(_blockwise_attention.attention, causal=True)


@jax.custom_jvp
def causal_attention(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    return _by_kernel(lambda attention, *arrays: attention(*arrays), q, k, v)


@causal_attention.defjvp
def _causal_attention_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return causal_attention(*primals), _tangent_p.bind(*primals, *tangents)


def _pullback(attention: Callable[..., jax.Array], above: jax.Array, *primals: jax.Array) -> Any:
    return jax.vjp(attention, *primals)[1](above)


@jax.custom_jvp
def _backward(above: jax.Array, *primals: jax.Array) -> Any:
    return _by_kernel(_pullback, above, *primals)


_backward.defjvp(functools.partial(jax.jvp, lambda *arrays: _pullback(_plain, *arrays)))


def _by_kernel(use: Callable[..., Any], *arrays: jax.Array) -> Any:
    """Gives `use(kernel, *arrays)`. No compiler divides a kernel, so each device calls its own."""
    platform, mesh = kernel_platform(), jax.sharding.get_abstract_mesh()
    fused = _with_members_as_examples(functools.partial(use, _KERNELS[platform]))
    if not mesh.empty:
        spec = P(data_axis(), None, model_axis())
        fused = jax.shard_map(fused, in_specs=spec, out_specs=spec, check_vma=False)
    plain = functools.partial(use, _plain)
    return jax.lax.platform_dependent(*arrays, default=plain, **{platform: fused})


def _with_members_as_examples(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Hides `vmap` from a kernel. cuDNN's is wrong if only some of its arguments are mapped."""
    wrapped = custom_vmap(lambda *arrays: fn(*arrays))

    @wrapped.def_vmap
    def joined(size: int, mapped: list[bool], *arrays: jax.Array) -> tuple[Any, Any]:
        whole = (jnp.broadcast_to(x, (size, *x.shape[-4:])) for x in arrays)
        found = wrapped(*(jax.lax.collapse(x, 0, 2) for x in whole))
        found = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), found)
        return found, jax.tree.map(lambda _: True, found)

    return wrapped


# The change of attention's output with its three inputs. It is the blockwise form in all but its
# transpose, which is the kernel's backward pass. `custom_vjp` could say only the latter.


def _tangent(*arrays: jax.Array) -> jax.Array:
    return jax.jvp(_plain, arrays[:3], arrays[3:])[1]


def _tangent_transpose(above: Any, *arrays: Any) -> list[Any]:
    gradients = _backward(ad.instantiate_zeros(above), *arrays[:3])
    pairs = zip(arrays[3:], gradients, strict=True)
    return [None] * 3 + [g if ad.is_undefined_primal(x) else None for x, g in pairs]


_tangent_p = core.Primitive("attention_tangent")
_tangent_p.def_impl(_tangent)
_tangent_p.def_abstract_eval(lambda q, *others: q)
mlir.register_lowering(_tangent_p, mlir.lower_fun(_tangent, multiple_results=False))
ad.primitive_transposes[_tangent_p] = _tangent_transpose
ad.primitive_jvps[_tangent_p] = lambda primals, tangents: jax.jvp(
    _tangent, tuple(primals), tuple(map(ad.instantiate_zeros, tangents))
)
batching.fancy_primitive_batchers[_tangent_p] = lambda axis, arrays, axes: (
    jax.vmap(_tangent, tuple(axes), axis_size=axis.size)(*arrays),
    0,
)
