"""Random changes of one normalised image, [height, width, channel], which compile into the step."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from cljax import checks
from cljax._errors import InputError

# From RGB to luma and two axes of colour (NTSC).
_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


def crop_and_flip(key: jax.Array, image: jax.Array, padding: int = 4) -> jax.Array:
    """Shifts by up to `padding` pixels each way, and mirrors half of the time.

    What comes into view is 0, which after normalisation is the mean colour.
    """
    _check(image)
    checks.count("padding", padding, least=0)
    shift, mirror = jax.random.split(key)
    row, column = jax.random.randint(shift, (2,), 0, 2 * padding + 1, jnp.int32)
    padded = jnp.pad(image, ((padding, padding), (padding, padding), (0, 0)))
    return _flip(mirror, jax.lax.dynamic_slice(padded, (row, column, 0 * row), image.shape))


def simclr(key: jax.Array, image: jax.Array, least_area: float = 0.2) -> jax.Array:
    """A resized crop, a mirror, colour jitter and greying (Chen et al., 2020, arXiv:2002.05709).

    The crop has from `least_area` to all of the area, and sides in a ratio from 3:4 to 4:3. With
    probability 0.8, brightness, contrast and saturation change by up to 40% and the hue by up to a
    tenth of a turn. With probability 0.2 the image is grey. The colour maps are linear, do not
    clip, and take black to be −2, as it nearly is after normalisation.
    """
    _check(image)
    checks.number("least_area", least_area, positive=True, most=1)
    draws, mirror = jax.random.split(key)
    area, ratio, row, column, jitter, grey, *amounts = jax.random.uniform(draws, (10,), jnp.float32)
    stretch = jnp.exp((ratio - 0.5) * math.log(4 / 3) * jnp.array([1, -1]))
    sides = jnp.minimum(jnp.sqrt(least_area + (1 - least_area) * area) * stretch, 1)
    corner = jnp.stack([row, column]) * (1 - sides) * jnp.array(image.shape[:2])
    x = jax.image.scale_and_translate(
        image, image.shape, (0, 1), 1 / sides, -corner / sides, "linear", antialias=False
    )

    brightness, contrast, saturation, hue = jnp.where(jitter < 0.8, 2 * jnp.stack(amounts) - 1, 0)
    x = (x + 2) * (1 + 0.4 * brightness) - 2
    x = x.mean() + (x - x.mean()) * (1 + 0.4 * contrast)
    if x.shape[-1] == 3:
        colour = jnp.where(grey < 0.2, 0, 1 + 0.4 * saturation)
        cos, sin = (colour * f(0.2 * math.pi * hue) for f in (jnp.cos, jnp.sin))
        turn = jnp.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
        x = x @ (np.linalg.inv(_YIQ) @ turn @ _YIQ).T
    return _flip(mirror, x).astype(image.dtype)


def _flip(key: jax.Array, image: jax.Array) -> jax.Array:
    return jnp.where(jax.random.bernoulli(key), image[:, ::-1], image)


def _check(image: jax.Array) -> None:
    if getattr(image, "ndim", None) != 3:
        shape = jax.tree.map(jnp.shape, image)
        raise InputError(f"Only an image can be augmented, got an input of shape {shape}.")
