"""A data set as a frozen network sees it."""

import hashlib
import os
import tempfile
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from cljax import _checks
from cljax._errors import InputError
from cljax.data import Dataset, Spec
from cljax.data._dataset import check_fits, inputs_of, replaced, resize
from cljax.data._normalize import scale_and_shift
from cljax.data._task import Source
from cljax.models._pretrained import WEIGHTS, locate, pretrained_resnet18

_PIXELS_A_BATCH = 2**19


def pretrained_features(
    dataset: Dataset,
    weights: str | os.PathLike[str] = WEIGHTS,
    *,
    image_size: int = 224,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Dataset:
    """The same examples as the 512 pooled features of `pretrained_resnet18`, extracted only once.

    Args:
      dataset: Grey or RGB images.
      weights: As in `pretrained_resnet18`.
      image_size: The side of the square to which images are resized, bicubically.
      cache_dir: By default `cljax/features` in the user's cache. A file there is named by a hash
        of the images, the weights and the size, so it never serves for others.
      progress: Whether extraction shows a bar.
    """
    import pooch

    _checks.count("image_size", image_size)
    x = dataset.x_train
    if x.dtype != np.uint8 or x.ndim != 4 or x.shape[-1] not in (1, 3):
        raise InputError(f"Features need grey or RGB images, got {x.dtype} {x.shape[1:]}.")
    check_fits(2**11 * image_size**2, f"A batch at {image_size} pixels", "Lower image_size")
    file = locate(weights)
    pretrained_resnet18(1, file)  # to refuse other weights now
    images = np.concatenate(list((parts := inputs_of(dataset)).values()))
    digest = hashlib.sha256(file.read_bytes())
    digest.update(f"{images.shape} {image_size}".encode() + images.tobytes())
    folder = Path(cache_dir).expanduser() if cache_dir else pooch.os_cache("cljax") / "features"
    cached = folder / f"{digest.hexdigest()[:32]}.npz"
    try:
        with np.load(cached) as stored:
            features = stored["features"]
    except (OSError, EOFError, ValueError, zipfile.BadZipFile):  # absent, or damaged
        try:
            folder.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(dir=folder, prefix=".")
        except OSError as error:
            raise InputError(f"Features cannot be kept in {folder}: {error}") from None
        with scratch:
            features = _extract(images, file, image_size, progress)
            np.savez(partial := Path(scratch.name, cached.name), features=features)
            partial.replace(cached)
    cut = np.split(features, np.cumsum([len(part) for part in parts.values()])[:-1])
    return replaced(dataset, on_host=False, **dict(zip(parts, cut, strict=True)))


def _extract(images: np.ndarray, weights: Path, image_size: int, progress: bool) -> np.ndarray:
    model = pretrained_resnet18(1, weights)
    spec = Spec(np.zeros((image_size, image_size, 3), np.float32), 1, 1)
    variables = jax.jit(model.init)(jax.random.key(0), spec)
    size = min(max(32, _PIXELS_A_BATCH // image_size**2), len(images))
    normalization = scale_and_shift(images, "imagenet", jnp.float32)

    @jax.jit
    def forward(variables: tuple[dict, dict], batch: jax.Array) -> jax.Array:
        task = jnp.zeros(size, jnp.int32)
        inputs = Source(batch, *normalization).prepare(batch, task)
        with jax.default_matmul_precision("highest"):  # the cache serves every kind of device
            return model.apply(*variables, inputs, task, None)[0].features

    parts = []
    with tqdm(total=len(images), desc="features", unit="image", disable=not progress) as bar:
        for start in range(0, len(images), size):
            batch = np.stack([resize(image, image_size) for image in images[start : start + size]])
            padded = np.resize(batch, (size, *batch.shape[1:]))
            parts.append(np.asarray(forward(variables, padded))[: len(batch)])
            bar.update(len(batch))
    return np.concatenate(parts)
