"""Convolution and pooling that are fast on every platform, inside a loop too."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from cljax._errors import InputError
from cljax.data import Spec

_MOST_COPIED = 2**25  # bytes of patches at once: a larger batch is convolved in pieces


def check_images(spec: Spec) -> None:
    shape: tuple[int, ...] = getattr(spec.inputs, "shape", ())
    if len(shape) != 3 or shape[-1] not in (1, 3):
        raise InputError(f"These weights need grey or RGB images, got inputs of shape {shape}.")


@functools.partial(jax.jit, static_argnames="stride")  # layers of one shape are then traced once
def convolve(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    """[example, height, width, channel] with an odd [side, side, in, out], padded as in PyTorch."""
    if x.ndim != 4:
        raise InputError(f"A convolution needs images, got inputs of shape {x.shape[1:]}.")
    x, kernel = (a.astype(jnp.result_type(x, kernel)) for a in (x, kernel))
    # Inside a loop, XLA's CPU convolution is many times slower than a matrix product.
    cpu, default = (functools.partial(f, stride=stride) for f in (by_products, native))
    return jax.lax.platform_dependent(x, kernel, cpu=cpu, default=default)


def native(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, dimension_numbers=layout)


def by_products(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """A CPU spends more on copying than on multiplying, so this takes the form that copies less."""
    side = len(kernel)
    rows = side == 3 and stride == 1 and x.shape[1] >= 3 and x.shape[3] >= 8

    def piece(x: jax.Array) -> jax.Array:
        return _by_rows(x, kernel) if rows else _by_slices(x, kernel, stride)

    pieces = min(len(x), math.ceil((side / stride) ** 2 * x.size * x.dtype.itemsize / _MOST_COPIED))
    if pieces <= 1:
        return piece(x)
    padded = jnp.pad(x, [(0, -len(x) % pieces)] + [(0, 0)] * 3).reshape(pieces, -1, *x.shape[1:])
    return jax.lax.collapse(jax.lax.map(piece, padded), 0, 2)[: len(x)]


def _by_rows(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Each of a 3 × 3 kernel's rows meets every row of the image, and the results are added.

    That copies the input and the output three times each, and not the input nine times.
    """
    wide = jnp.concatenate([_moved(x, 2, by) for by in (1, 0, -1)], -1)
    rows = jnp.moveaxis(kernel, 0, 2).reshape(wide.shape[-1], -1)
    products = (wide.reshape(-1, len(rows)) @ rows).reshape(*x.shape[:3], -1)
    above, level, below = jnp.split(products, 3, -1)
    return _moved(above, 1, 1) + level + _moved(below, 1, -1)


def _moved(x: jax.Array, axis: int, by: int) -> jax.Array:
    widths = [(by, -by, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return jax.lax.pad(x, np.zeros((), x.dtype), widths)


def _by_slices(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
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


@jax.custom_jvp
def halve(x: jax.Array) -> jax.Array:
    """The maximum of each 2 × 2 window, of images with even sides. Ties share the derivative."""
    return functools.reduce(jnp.maximum, _corners(x))


@halve.defjvp
def _halve_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    # JAX's own rule keeps a float for each input until the backward pass, and this one a bool.
    (x,), (tangent,) = primals, tangents
    largest = halve(x)
    wins = _windows(x) == largest[:, :, None, :, None]
    count = sum((corner == largest).astype(x.dtype) for corner in _corners(x))
    return largest, jnp.where(wins, _windows(tangent), 0).sum((2, 4)) / count


def _windows(x: jax.Array) -> jax.Array:
    size, height, width, channels = x.shape
    return x.reshape(size, height // 2, 2, width // 2, 2, channels)


def _corners(x: jax.Array) -> list[jax.Array]:
    return [_windows(x)[:, :, i, :, j] for i in (0, 1) for j in (0, 1)]


def _taps(size: int, side: int, stride: int) -> list[int]:
    centres = range(0, size, stride)
    return [t for t in range(side) if any(0 <= c + t - side // 2 < size for c in centres)]


def _shifts(
    x: jax.Array, axis: int, side: int, stride: int, taps: Sequence[int], fill: float
) -> list[jax.Array]:
    widths = [(side // 2 * (i == axis),) * 2 for i in range(x.ndim)]
    padded = jnp.pad(x, widths, constant_values=fill)
    return [jax.lax.slice_in_dim(padded, t, t + x.shape[axis], stride, axis) for t in taps]
