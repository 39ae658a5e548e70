"""Keeps compiled programs between processes."""

import contextlib
import os
import time
import warnings
from pathlib import Path

import jax
from jax._src import compilation_cache  # which has no public way to take another store

from cljax._files import cache_folder, in_bucket, locate, staged

_MOST_BYTES = 2**30
_LEAST_BYTES = 2**14  # that an entry counts as, so that tiny ones are bounded in number too
_ENTRY, _USED = "-cache", "-atime"  # JAX's own endings, so that its cache can share the folder
_jax_store = compilation_cache.get_file_cache


def cache_compilations(folder: str | os.PathLike[str] | None = None) -> None:
    """Keeps up to 1 GiB of compiled programs on disk, so that a later process only traces.

    Call it before anything is compiled. With several processes, all must share the folder. A
    damaged entry is compiled again, and a folder that cannot be written gives one warning.

    Args:
      folder: By default JAX's own, with JAX's limit, if `JAX_COMPILATION_CACHE_DIR` names one, and
        else `cljax/compiled` in the user's cache, as for the command. A bucket has no limit.
    """
    compilation_cache.get_file_cache = _store
    if folder is None and jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    path = cache_folder(None, "compiled") if folder is None else locate(folder)
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_compilation_cache_max_size", -1 if in_bucket(path) else _MOST_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def _store(path: str) -> tuple[compilation_cache.CacheInterface, str] | None:
    if in_bucket(path):  # where an object is whole or absent
        return _jax_store(path)
    return DiskCache(Path(path), jax.config.values["jax_compilation_cache_max_size"]), path


class DiskCache(compilation_cache.CacheInterface):
    """Entries by key. Beyond `limit` bytes the least recently used go, unless it is −1.

    JAX's own store reads every entry's time at each write, fails for good if one is missing, and
    never replaces an entry that was cut short.
    """

    def __init__(self, path: Path, limit: int) -> None:
        self._path, self._limit = path, limit
        self._room = 0  # in bytes, until the folder is listed again
        self._warned: dict[str, object] = {}

    def get(self, key: str) -> bytes | None:
        entry = self._path / f"{key}{_ENTRY}"
        try:
            compilation_cache.decompress_executable(value := entry.read_bytes())
        except Exception:  # it is absent or damaged. Each compressor has errors of its own.
            return None
        with contextlib.suppress(OSError):
            os.utime(entry)
        return value

    def put(self, key: str, value: bytes) -> None:
        size = max(len(value), _LEAST_BYTES)
        if 0 <= self._limit < size:
            return
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            if self._limit >= 0 and self._room < size:
                self._make_room(size)
            self._room -= size
            with staged(self._path / f"{key}{_ENTRY}") as partial:
                partial.write_bytes(value)
                (self._path / f"{key}{_USED}").write_bytes(time.time_ns().to_bytes(8, "little"))
        except OSError as error:
            if self._warned.setdefault("by", error) is error:  # once, whatever the threads
                warnings.warn(
                    f"Compiled programs cannot be kept in {self._path}: {error.strerror}. The next "
                    "run will compile them again.",
                    stacklevel=1,
                )

    def _make_room(self, size: int) -> None:
        """Frees a tenth of the limit at least, so that the folder is seldom listed."""
        entries = []
        for file in os.scandir(self._path):
            if file.name.endswith(_ENTRY) and file.is_file():
                with contextlib.suppress(FileNotFoundError):  # another process has removed it
                    about = file.stat()
                    entries.append((about.st_mtime, max(about.st_size, _LEAST_BYTES), file.path))
        self._room = max(size, self._limit // 10)
        excess = sum(own for _, own, _ in entries) + self._room - self._limit
        for _, own, entry in sorted(entries):
            if excess <= 0:
                break
            Path(entry).unlink(missing_ok=True)
            Path(entry.removesuffix(_ENTRY) + _USED).unlink(missing_ok=True)
            excess -= own
