"""The numbered folders of a run's checkpoints, on a disk or in a bucket, and their checksums.

Each process has Orbax write its own shards into a folder of its own, and then moves them here with
a list of their checksums. A checkpoint is whole once it has every process's list. So no process
waits for another, and a bucket need not rename anything.
"""

import json
import shutil
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from etils import epath

from cljax._files import in_bucket

METADATA = "_CHECKPOINT_METADATA"  # Orbax's. The first process moves it last.
STAGING = ".saving-"
_FILES_AT_ONCE = 8


def latest(path: epath.Path) -> epath.Path | None:
    """Finds the latest checkpoint that is whole."""
    folders = _numbered(path)
    found = next((folder for folder in reversed(folders) if is_whole(folder)), None)
    if found is None and folders and int(folders[-1].name):  # it followed one that was whole
        raise ValueError(f"{folders[-1].name} lacks its {METADATA} or a list of checksums")
    return found


def is_whole(folder: epath.Path) -> bool:
    if not (metadata := _contents(folder / METADATA)):
        return False
    expected = _read_list(folder, 0).get(METADATA)
    if expected not in (None, f"{zlib.crc32(metadata):08x}"):
        raise ValueError(f"the checksum of {folder.name}/{METADATA} does not match")
    return all(_contents(folder / _list_name(i)) for i in range(1, _processes(folder)))


def custom_metadata(folder: epath.Path) -> dict[str, Any]:
    return json.loads((folder / METADATA).read_bytes())["custom_metadata"]


def checksums(folder: epath.Path) -> dict[str, str | None]:
    """Lists a whole checkpoint's files. Release 0.1 kept no checksums."""
    lists = (_read_list(folder, i) for i in range(_processes(folder)))
    return {name: crc for own in lists for name, crc in own.items()} or dict.fromkeys(
        _files(folder)
    )


def publish(staged: Path, names: Iterable[str], folder: epath.Path, process: int) -> None:
    """Moves these of a process's files into the checkpoint."""
    sums = {name: _crc32(staged / name) for name in sorted(names)}
    (staged / _list_name(process)).write_text(json.dumps(sums, indent=1), "utf-8")

    def move(name: str) -> None:
        if in_bucket(folder):
            return _copy(staged / name, folder / name)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).replace(folder / name)

    _for_each(move, sums.keys() - {METADATA})
    for name in (_list_name(process), *sums.keys() & {METADATA}):
        move(name)


def fetch(folder: epath.Path, sums: dict[str, str | None], local: Path) -> None:
    """Checks these files. Those of a bucket are first copied to `local`, else that is `folder`."""

    def one(name: str) -> None:
        if in_bucket(folder) and (folder / name).exists():
            (local / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                _copy(folder / name, local / name)
            except Exception as error:  # each cloud's client has its own
                raise ConnectionError(
                    f"Cannot fetch {folder / name}: {error}. Try again."
                ) from error
        if sums[name] and (not (local / name).is_file() or _crc32(local / name) != sums[name]):
            raise ValueError(f"the checksum of {folder.name}/{name} does not match")

    _for_each(one, sums)


def remove_earlier(folder: epath.Path, but: epath.Path | None) -> None:
    for other in _numbered(folder.parent):
        if int(other.name) < int(folder.name) and other != but:
            _remove(other)


def remove_unfinished(path: epath.Path, whole: epath.Path | None) -> None:
    """Removes what a kill has left of a save."""
    for entry in list(path.iterdir()):
        later = entry.name.isdecimal() and (whole is None or int(entry.name) > int(whole.name))
        if later or entry.name.startswith(STAGING) or ".orbax-checkpoint-tmp" in entry.name:
            _remove(entry)


def _numbered(path: epath.Path) -> list[epath.Path]:
    found = (entry for entry in path.iterdir() if entry.name.isdecimal() and entry != path)
    return sorted(found, key=lambda entry: int(entry.name))


def _processes(folder: epath.Path) -> int:
    return custom_metadata(folder).get("processes", 1)


def _list_name(process: int) -> str:
    return f"checksums-{process}.json" if process else "checksums.json"


def _read_list(folder: epath.Path, process: int) -> dict[str, str]:
    file = folder / _list_name(process)
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (TypeError, ValueError):
        raise ValueError(f"{folder.name}/{file.name} cannot be read") from None


def _contents(file: epath.Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def _files(folder: epath.Path) -> list[str]:
    """A bucket may list a folder among its own entries."""
    entries = set(folder.iterdir()) - {folder}
    inner = (f"{e.name}/{name}" for e in entries if e.is_dir() for name in _files(e))
    return [*(entry.name for entry in entries if not entry.is_dir()), *inner]


def _remove(folder: epath.Path) -> None:
    (folder / METADATA).unlink(missing_ok=True)
    folder.rmtree(missing_ok=True)


def _copy(source: Path | epath.Path, target: Path | epath.Path) -> None:
    with source.open("rb") as old, target.open("wb") as new:
        shutil.copyfileobj(old, new, 2**22)


def _crc32(file: Path) -> str:
    """Orbax keeps no checksum of an array's bytes."""
    crc = 0
    with file.open("rb") as opened:
        while block := opened.read(2**20):
            crc = zlib.crc32(block, crc)
    return f"{crc:08x}"


def _for_each(fn: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        list(pool.map(fn, names))
