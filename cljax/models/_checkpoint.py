"""Reads a checkpoint's tensors and settings."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cljax._errors import InputError
from cljax.models._hub import CONFIG, INDEX, Weights, find, locate, tensors_or_index

RESNET18 = "timm/resnet18.a1_in1k"
_PLAIN_RESNETS = RESNET18, "timm/resnet18.tv_in1k"  # their configs hold only timm's defaults


def tensor_files(weights: Weights) -> list[Path]:
    """The one file, or all shards."""
    if (file := tensors_or_index(weights)).name != INDEX:
        return [file]
    shards = _read_json(file).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise InputError(f"{file} has no weight_map. Copy the checkpoint again.")
    return [locate(weights, name) for name in sorted(set(map(str, shards.values())))]


def tensor_names(weights: Weights) -> list[str]:
    """Reads only the files' headers."""
    names: list[str] = []
    for file in tensor_files(weights):
        with _opened(file) as tensors:
            names += tensors.keys()
    return names


def read_tensors(weights: Weights) -> dict[str, np.ndarray]:
    found: dict[str, np.ndarray] = {}
    for file in tensor_files(weights):
        with _opened(file) as tensors:
            names = tensors.keys()
            if twice := found.keys() & names:
                raise InputError(f"{weights} has {min(twice)} in two shards. Save it again.")
            found |= {name: tensors.get_tensor(name) for name in names}
    return found


def read_settings(weights: Weights, name: str) -> dict[str, Any]:
    """One of its JSON files."""
    return _read_json(locate(weights, name))


def timm_config(weights: Weights) -> dict[str, Any]:
    """The config that timm saves beside a ResNet. It is empty if there is none."""
    known = str(weights).partition("@")[0] in _PLAIN_RESNETS
    if known or (file := find(weights, CONFIG)) is None:
        return {}
    config = _read_json(file)
    return config if config.keys() & {"architecture", "pretrained_cfg", "model_args"} else {}


def check_supported(config: Mapping[str, Any], supported: Mapping[str, Any], name: str) -> None:
    """Refuses a config that gives one of these keys another value. It may leave them out."""
    for key, value in supported.items():
        if config.get(key, value) != value:
            raise InputError(f"{name} has {key}={config[key]!r}. It must be {value!r}.")


def is_transformer(weights: Weights) -> bool:
    """Whether to read it as a ViT, which has embeddings, and not as a ResNet-18."""
    names = tensor_names(weights)
    if "cls_token" in names:
        raise InputError(f"{weights} is a ViT in timm's naming. cljax reads that of transformers.")
    return any("embeddings." in name for name in names)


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
