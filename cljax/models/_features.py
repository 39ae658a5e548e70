"""A data set as a frozen network sees it."""

import contextlib
import functools
import hashlib
import itertools
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from cljax import checks
from cljax._errors import InputError
from cljax._files import cache_folder, staged
from cljax.data import Dataset, Spec, prefetch
from cljax.data._dataset import inputs_of, pieces, replaced
from cljax.data._normalize import IMAGENET, scale_and_shift
from cljax.data._resize import resize
from cljax.data._task import Source
from cljax.models._checkpoint import is_transformer, tensor_files
from cljax.models._frozen import trained_part
from cljax.models._hub import CONFIG, Weights, locate
from cljax.models._preprocessing import pretrained_preprocessing
from cljax.models._pretrained_resnet import WEIGHTS, pretrained_resnet18
from cljax.models._pretrained_vit import pretrained_vit

_PIXELS_A_BATCH = 2**19


def pretrained_features(
    dataset: Dataset,
    weights: Weights = WEIGHTS,
    *,
    image_size: int | None = 224,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Dataset:
    """The same examples as the features of a pretrained network, extracted only once.

    Args:
      dataset: Grey or RGB images.
      weights: As in `pretrained_resnet18`, or in `pretrained_vit`.
      image_size: The side at which the network sees an image. None is a transformer's own. The
        ResNet's images are resized bicubically.
      cache_dir: By default `cljax/features` in the user's cache. A file there is named by a hash
        of the images, the weights' content and the preprocessing, so it never serves for others.
      progress: Whether extraction shows a bar.
    """
    x, parts = dataset.x_train, inputs_of(dataset)
    check_images(x)
    extractor, digest = FeatureExtractor(weights, image_size), hashlib.sha256()
    wanted = extractor.wanted
    for file in tensor_files(weights):
        digest.update(file.read_bytes())
    if extractor.is_transformer:
        steps = wanted[:-1] if wanted.fit == "resize" else tuple(wanted)
        digest.update(repr(steps).encode() + locate(weights, CONFIG).read_bytes())
    else:
        digest.update(b"" if wanted.normalization == IMAGENET else repr(wanted).encode())
    digest.update(f"{(sum(map(len, parts.values())), *x.shape[1:])} {wanted.size}".encode())
    for piece in (piece for part in parts.values() for piece in pieces(part)):
        digest.update(piece.tobytes())
    folder = cache_folder(cache_dir, "features")
    cached = folder / f"{digest.hexdigest()[:32]}.npz"
    if (features := _stored(cached, sum(map(len, parts.values())))) is None:
        with contextlib.ExitStack() as stack:
            try:
                partial = stack.enter_context(staged(cached))
            except OSError as error:
                raise InputError(f"Features cannot be kept in {folder}: {error}") from None
            features = extractor(list(parts.values()), progress)
            np.savez(partial, features=features)
    cut = np.split(features, np.cumsum([len(part) for part in parts.values()])[:-1])
    return replaced(dataset, on_host=False, **dict(zip(parts, cut, strict=True)))


def _stored(file: Path, examples: int) -> np.ndarray | None:
    """None if it is absent or damaged."""
    # A damaged archive fails in many ways. NumPy checks its sum only if it reads to the end.
    with contextlib.suppress(Exception), zipfile.ZipFile(file) as archive:
        if archive.testzip() is None:
            features = np.lib.format.read_array(archive.open("features.npy"))
            return features if features.shape[:-1] == (examples,) else None
    return None


def check_images(x: Any) -> None:
    if x.dtype != np.uint8 or x.ndim != 4 or x.shape[-1] not in (1, 3):
        raise InputError(f"Features need grey or RGB images, got {x.dtype} {x.shape[1:]}.")


class FeatureExtractor:
    """A pretrained network, with its preprocessing. It compiles once for each shape of batch."""

    def __init__(self, weights: Weights, image_size: int | None) -> None:
        self.wanted = wanted = pretrained_preprocessing(weights, image_size)
        checks.fits(2**11 * wanted.size**2, f"A batch at {wanted.size} pixels", "Lower image_size")
        self.is_transformer = is_transformer(weights)  # which resizes images itself
        if self.is_transformer:
            self._model = pretrained_vit(1, weights, image_size=image_size, frozen=True)
        else:
            self._model = pretrained_resnet18(1, weights, frozen=True)
        self._forward = jax.jit(self._features)

    def __call__(self, parts: list[Any], progress: bool) -> np.ndarray:
        """Gives the features of all these arrays of images, one after another."""
        total, side = sum(map(len, parts)), self.wanted.size
        size = min(max(32, _PIXELS_A_BATCH // side**2), total)
        normalization = scale_and_shift(parts[0], self.wanted.normalization, jnp.float32)

        def batches() -> Iterator[np.ndarray]:
            images = (image for part in parts for piece in pieces(part) for image in piece)
            while batch := list(itertools.islice(images, size)):
                batch = batch if self.is_transformer else [resize(image, side) for image in batch]
                yield np.resize(batch, (size, *batch[0].shape))

        found: list[np.ndarray] = []
        with tqdm(total=total, desc="features", unit="image", disable=not progress) as bar:
            for batch in prefetch(batches()):
                features = self._forward(*self._weights, Source(batch, *normalization))
                found.append(np.asarray(features)[: total - size * len(found)])
                bar.update(len(found[-1]))
        return np.concatenate(found)

    @functools.cached_property
    def _weights(self) -> tuple[Any, Any]:
        """The frozen ones, and the others."""
        spec = Spec(np.zeros((self.wanted.size, self.wanted.size, 3), np.float32), 1, 1)
        variables = jax.jit(trained_part(self._model).init)(jax.random.key(0), spec)
        return jax.device_put(self._model.frozen), variables

    def _features(self, frozen: Any, variables: tuple[dict, dict], images: Source) -> jax.Array:
        task = jnp.zeros(len(images.inputs), jnp.int32)
        inputs, network = images.prepare(images.inputs, task), trained_part(self._model, frozen)
        with jax.default_matmul_precision("highest"):  # the cache serves every kind of device
            return network.apply(*variables, inputs, task, None)[0].features
