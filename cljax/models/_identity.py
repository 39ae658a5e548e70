"""Tells one checkpoint's content from another's, and copies it."""

import hashlib
import json
import re
import shutil
from pathlib import Path

from cljax.models._checkpoint import is_transformer, list_tensors, resnet_settings, tensor_files
from cljax.models._hub import (
    CONFIG,
    INDEX,
    PREPROCESSOR,
    TENSORS,
    TOKENIZER,
    Weights,
    cached_commit,
    find,
    is_on_hub,
    tensors_or_index,
)


def weights_identity(weights: Weights) -> dict[str, str]:
    """The "checksum" of every file that a result depends on, and a hub model's "revision".

    The checksum is of the content alone, so copies agree, wherever they lie. A model on the hub is
    downloaded if need be. Files on the disk are read whole at each call.
    """
    on_hub = is_on_hub(weights)
    parts = [_sha256(file, on_hub) for file in tensor_files(weights)]
    if any("embed_tokens." in name for name in list_tensors(weights)):
        others = [CONFIG, TOKENIZER]
    elif is_transformer(weights):
        others = [CONFIG, PREPROCESSOR]
    else:
        others = []
        parts.append(json.dumps(resnet_settings(weights), sort_keys=True))
    parts += [_sha256(file, on_hub) for name in others if (file := find(weights, name))]
    checksum = {"checksum": hashlib.sha256(" ".join(parts).encode()).hexdigest()}
    return checksum | {"revision": str(cached_commit(weights))} if on_hub else checksum


def copy_checkpoint(weights: Weights, folder: Path) -> None:
    """Makes a folder of all the files that a network for images is read from."""
    files = {TENSORS: (first := tensors_or_index(weights))}
    if first.name == INDEX:
        files = {file.name: file for file in (first, *tensor_files(weights))}
    if is_transformer(weights) or any(resnet_settings(weights)):
        files |= {name: file for name in (CONFIG, PREPROCESSOR) if (file := find(weights, name))}
    folder.mkdir()
    for name, file in files.items():
        shutil.copyfile(file, folder / name)


def _sha256(file: Path, on_hub: bool) -> str:
    """The hub's cache links each large file to a blob that is named by this hash."""
    if on_hub and file.is_symlink() and re.fullmatch("[0-9a-f]{64}", blob := file.readlink().name):
        return blob
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
