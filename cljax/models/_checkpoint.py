"""Reads a checkpoint's tensors and settings."""

import contextlib
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np

from cljax._errors import InputError
from cljax.models._hub import (
    CONFIG,
    INDEX,
    PREPROCESSOR,
    Weights,
    find,
    is_on_hub,
    locate,
    tensors_or_index,
)

T = TypeVar("T", np.ndarray, "Tensor")
_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}


def tensor_files(weights: Weights) -> list[Path]:
    """The one file, or all shards."""
    if (file := tensors_or_index(weights)).name != INDEX:
        return [file]
    shards = _read_json(file).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise InputError(f"{file} has no weight_map. Copy the checkpoint again.")
    return [locate(weights, name) for name in sorted(set(map(str, shards.values())))]


class Tensor(NamedTuple):
    """One that has not been read."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    file: Path
    version: tuple[int, int]  # of the file, when its header was read

    def read(self, *slices: slice) -> np.ndarray:
        """Reads a part, or all. An open file's pages would stay in this process's memory."""
        if not self.file.exists() or _version(self.file) != self.version:
            raise InputError(f"{self.file} has changed since the model was made. Make it again.")
        with _opened(self.file) as tensors:
            return tensors.get_slice(self.name)[slices] if slices else tensors.get_tensor(self.name)


def list_tensors(weights: Weights) -> dict[str, Tensor]:
    """Reads only the files' headers."""
    found: dict[str, Tensor] = {}
    for file in tensor_files(weights):
        with _opened(file) as tensors:
            if twice := found.keys() & (names := tensors.keys()):
                raise InputError(f"{weights} has {min(twice)} in two shards. Save it again.")
            for name in names:
                own = tensors.get_slice(name)
                form = tuple(own.get_shape()), _dtype(own.get_dtype())
                found[name] = Tensor(name, *form, file.absolute(), _version(file))
    return found


def read_tensors(weights: Weights) -> dict[str, np.ndarray]:
    return {name: tensor.read() for name, tensor in list_tensors(weights).items()}


def read_settings(weights: Weights, name: str) -> dict[str, Any]:
    """Reads one of a checkpoint's JSON files."""
    return _read_json(locate(weights, name))


def resnet_settings(weights: Weights) -> tuple[dict[str, Any], dict[str, Any]]:
    """timm's config beside a ResNet, and any preprocessor's. What is absent is empty."""
    if _is_plain_resnet(weights):
        return {}, {}
    files = find(weights, CONFIG), find(weights, PREPROCESSOR)
    config, preprocessor = (_read_json(file) if file else {} for file in files)
    timms = config.keys() & {"architecture", "pretrained_cfg", "model_args"}
    return config if timms else {}, preprocessor


def _is_plain_resnet(weights: Weights) -> bool:
    """Whether it names one of timm's own ResNet-18s, which all take ImageNet's normalisation."""
    return str(weights).startswith("timm/resnet18.") and not os.path.exists(weights)


def check_supported(config: Mapping[str, Any], supported: Mapping[str, Any], name: str) -> None:
    """Refuses a config that gives one of these keys another value. It may leave them out."""
    for key, value in supported.items():
        if config.get(key) not in (value, None):
            raise InputError(f"{name} has {key}={config[key]!r}. cljax supports only {value!r}.")


def check_plain(config: Mapping[str, Any], weights: Weights) -> None:
    """Refuses quantisation, custom code and unmerged adapters, and warns of dropout."""
    check_supported(config, {"quantization_config": None}, name := str(weights))
    check_supported(config, {"transformers_weights": tensors_or_index(weights).name}, name)
    if not is_on_hub(weights) and find(weights, "adapter_config.json"):
        raise InputError(
            f"{name} has an adapter of PEFT beside its weights. Save the model after its "
            "merge_and_unload, or move adapter_config.json away to do without it."
        )
    if any(key.startswith("AutoModel") for key in config.get("auto_map") or ()):
        raise InputError(
            f"{name} runs code of its own, which cljax cannot. If that changes nothing, remove "
            f"auto_map from a copy's {CONFIG}."
        )
    for key, rate in config.items():
        if "drop" in key and isinstance(rate, float) and rate > 0:
            warnings.warn(f"{name} has {key}={rate}, but cljax trains it with none.", stacklevel=3)


def check_all_read(left: Iterable[str], harmless: str, misfit: str) -> None:
    """Refuses tensors that the network has no place for, unless they match `harmless`."""
    if more := [name for name in left if not re.search(harmless, name)]:
        raise InputError(f"{misfit}: it also has {min(more)}, which would go unused.")


def pop_tensor(tensors: dict[str, T], name: str, misfit: str) -> T:
    """Takes it out, so that what is left has not been read."""
    if name not in tensors:
        raise InputError(f"{misfit}: it has no {name}.")
    if not jnp.issubdtype(dtype := tensors[name].dtype, jnp.floating):
        raise InputError(f"{misfit}: {name} is {dtype}. cljax reads no quantised weights.")
    return tensors.pop(name)


def is_transformer(weights: Weights) -> bool:
    """Whether to read it as a ViT, which has embeddings, and not as a ResNet-18."""
    names = list_tensors(weights)
    if "cls_token" in names:
        raise InputError(f"{weights} is a ViT in timm's naming. cljax reads that of transformers.")
    return any("embeddings." in name for name in names)


def _dtype(code: str) -> np.dtype:
    """A type that NumPy lacks, such as F8_E4M3, is a TypeError."""
    kind = code.rstrip("0123456789")
    return jnp.dtype(_KINDS.get(kind, kind.lower()) + code.removeprefix(kind))


def _version(file: Path) -> tuple[int, int]:
    return (found := file.stat()).st_size, found.st_mtime_ns


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Any]:
    import safetensors

    try:
        with safetensors.safe_open(file, "numpy") as tensors:
            yield tensors
    except (OSError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        raise InputError(f"{file} is not a readable .safetensors file ({error}).") from None


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read the checkpoint's {file.name} at {file}: {error}.") from None
