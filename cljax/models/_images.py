"""Convolution and pooling that are fast on every platform, inside a loop too."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from cljax._errors import InputError


def convolve(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    """[example, height, width, channel] with an odd [side, side, in, out], padded as in PyTorch."""
    if x.ndim != 4:
        raise InputError(f"A convolution needs images, got inputs of shape {x.shape[1:]}.")
    x, kernel = (a.astype(jnp.result_type(x, kernel)) for a in (x, kernel))
    # Inside a loop, XLA's CPU convolution is many times slower than a matrix product.
    cpu, default = (functools.partial(f, stride=stride) for f in (by_slices, native))
    return jax.lax.platform_dependent(x, kernel, cpu=cpu, default=default)


def native(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, dimension_numbers=layout)


def by_slices(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """One matrix product, without the taps that see only padding: 8 of 9 on a 1 × 1 map."""
    side = len(kernel)
    for axis in (2, 1):
        taps = _taps(x.shape[axis], side, stride)
        x = jnp.concatenate(_shifts(x, axis, side, stride, taps, 0), -1)
        kernel = jax.lax.slice_in_dim(kernel, taps[0], taps[-1] + 1, axis=axis - 1)
    product = x.reshape(-1, x.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return product.reshape(*x.shape[:3], -1)


def max_pool(x: jax.Array) -> jax.Array:
    """Over 3 × 3 windows at a stride of 2."""
    for axis in (1, 2):
        x = functools.reduce(jnp.maximum, _shifts(x, axis, 3, 2, range(3), -jnp.inf))
    return x


def _taps(size: int, side: int, stride: int) -> list[int]:
    centres = range(0, size, stride)
    return [t for t in range(side) if any(0 <= c + t - side // 2 < size for c in centres)]


def _shifts(
    x: jax.Array, axis: int, side: int, stride: int, taps: Sequence[int], fill: float
) -> list[jax.Array]:
    widths = [(side // 2 * (i == axis),) * 2 for i in range(x.ndim)]
    padded = jnp.pad(x, widths, constant_values=fill)
    return [jax.lax.slice_in_dim(padded, t, t + x.shape[axis], stride, axis) for t in taps]
