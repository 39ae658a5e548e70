"""Copies checkpoints between a bucket and the local folder in which Orbax writes and reads them.

Orbax's own writer knows fewer kinds of bucket than the rest of a run's files can go to.
"""

import shutil

from etils import epath

_LAST = "_CHECKPOINT_METADATA"  # a bucket cannot rename a folder, so this marks one as whole


def download(bucket: epath.Path, local: epath.Path) -> None:
    """Fetches the latest checkpoint, if there is one."""
    if whole := [folder for folder in numbered(bucket) if (folder / _LAST).exists()]:
        _copy(whole[-1], local / whole[-1].name)


def upload(checkpoint: epath.Path, bucket: epath.Path) -> None:
    """The one before is removed only once this one is whole."""
    if (target := bucket / checkpoint.name).exists():  # from an upload that was cut off
        _remove(target)
    _copy(checkpoint, target)
    for folder in numbered(bucket):
        if folder.name != checkpoint.name:
            _remove(folder)


def numbered(folder: epath.Path) -> list[epath.Path]:
    """Lists a folder's checkpoints, the latest last."""
    return sorted((p for p in folder.iterdir() if p.name.isdecimal()), key=lambda p: int(p.name))


def _remove(checkpoint: epath.Path) -> None:
    (checkpoint / _LAST).unlink(missing_ok=True)
    checkpoint.rmtree(missing_ok=True)


def _copy(source: epath.Path, target: epath.Path) -> None:
    if not source.is_dir():
        with source.open("rb") as old, target.open("wb") as new:
            shutil.copyfileobj(old, new, 2**24)
        return
    target.mkdir(parents=True, exist_ok=True)
    # A bucket may list a folder among its own entries.
    for entry in sorted(set(source.iterdir()) - {source}, key=lambda p: p.name == _LAST):
        _copy(entry, target / entry.name)
