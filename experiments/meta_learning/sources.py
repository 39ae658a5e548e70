"""The images that EFC is meta-trained on. None is a digit."""

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image, ImageDraw

from cljax import data

SIDE, EACH = 28, 160  # pixels, and generated images of each class
_CLASSES, _ZOOM = 800, 3  # shapes are drawn larger, and reduced
_T = np.linspace(0, 1, 14)
_BERNSTEIN = np.stack([(1 - _T) ** 3, 3 * _T * (1 - _T) ** 2, 3 * _T**2 * (1 - _T), _T**3], 1)


def images(source: str, data_dir: str | None) -> jax.Array:
    """[class, example, pixel], in grey, with mean 0 and variance 1 over the whole source."""
    if source == "shapes":
        rng = np.random.default_rng(0)
        x = np.stack([_shape_class(rng) for _ in range(_CLASSES)])
    else:
        dataset = data.load(source, data_dir)
        x = np.stack([dataset.x_train[dataset.y_train == c][:500] for c in dataset.classes])
        margin = (x.shape[2] - SIDE) // 2
        x = x[:, :, margin : margin + SIDE, margin : margin + SIDE].mean(-1)
    pixels = jnp.asarray(x, jnp.float32).reshape(*x.shape[:2], -1)
    return (pixels - pixels.mean()) / pixels.std()


def _shape_class(rng: np.random.Generator) -> np.ndarray:
    """A scribble of one or two random cubic curves, in `EACH` versions."""
    points = rng.uniform(-1, 1, (2, 4, 2)) * [[1], [2], [2], [1]]  # far handles make loops
    if rng.random() < 0.6:
        points[1, 0] = points[0, -1]
    points = points[:1] if rng.random() < 0.3 else points
    return np.stack([_version(rng, points) for _ in range(EACH)])


def _version(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    """With its own jitter, slant and pen, scaled to about 20 pixels and centred by its mass."""
    path = _BERNSTEIN @ rng.normal(points, 0.25) @ rng.normal(np.eye(2), 0.17)
    path *= 17.5 / np.ptp(path, (0, 1)).max()
    lengths = np.linalg.norm(np.diff(path, axis=1), axis=-1)
    centre = np.average((path[:, 1:] + path[:, :-1]).reshape(-1, 2) / 2, 0, lengths.ravel())
    image, pen = Image.new("L", (_ZOOM * SIDE,) * 2), int(rng.integers(5, 11))
    for stroke in _ZOOM * (path - centre + SIDE / 2):
        ImageDraw.Draw(image).line(stroke.ravel().tolist(), 255, pen)
    return np.asarray(image.reduce(_ZOOM))
