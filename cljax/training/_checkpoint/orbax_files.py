"""Has Orbax write and read one process's shards of named arrays, in a folder on a disk.

One process writes a few large files (OCDBT). Several write a Zarr file for each chunk of an array,
so that their folders can be merged, and each can later read only the chunks that it needs.
"""

import contextlib
import itertools
import json
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath

_CHUNK_BYTES = 2**25


def start_writing(
    folder: Path, items: Mapping[str, Mapping[str, Any]], metadata: dict[str, int]
) -> Callable[[], None]:
    """Returns once the arrays may be overwritten, with a function that waits for the files."""
    import orbax.checkpoint as ocp  # it takes a second

    chunked = metadata["processes"] > 1
    shares = [_share_bytes(x) for arrays in items.values() for x in arrays.values()]
    form = {"use_ocdbt": not chunked, "use_zarr3": chunked, "save_concurrent_gb": _room(shares)}
    handlers = {name: _handler(**form) for name in items}
    waiting = ocp.options.AsyncOptions(timeout_secs=10**6, create_directories_asynchronously=False)
    options = ocp.CheckpointManagerOptions(
        create=False, async_options=waiting, multiprocessing_options=_alone()
    )
    folder.parent.mkdir(parents=True, exist_ok=True)
    manager = ocp.CheckpointManager(folder.parent, options=options, item_handlers=handlers)
    how = ocp.SaveArgs(chunk_byte_size=_CHUNK_BYTES)
    args = {k: ocp.args.PyTreeSave(dict(x), dict.fromkeys(x, how)) for k, x in items.items()}
    manager.save(int(folder.name), args=ocp.args.Composite(**args), custom_metadata=metadata)

    def wait() -> None:
        with manager:
            manager.wait_until_finished()

    return wait


def stored_shapes(item: Path) -> dict[str, Any]:
    return dict(_handler().metadata(epath.Path(item)).tree)


def read(item: Path, wanted: dict[str, Any], partial: bool) -> dict[str, Any]:
    """Gives arrays like those `wanted`: NumPy's, or else with their shardings."""
    import orbax.checkpoint as ocp

    how = ocp.checkpoint_utils.construct_restore_args(wanted)
    args = ocp.args.PyTreeRestore(wanted, restore_args=how, partial_restore=partial)
    # A share may span chunks that come to nearly the whole array.
    room = _room([x.size * x.dtype.itemsize for x in wanted.values()])
    return _handler(restore_concurrent_gb=room).restore(epath.Path(item), args=args)


def is_chunk(name: str) -> bool:
    """Whether a file, by its path within a checkpoint, is one chunk of one array."""
    return re.fullmatch(r".+/c(/\d+)+", name) is not None


def chunks_of(item: Path, name: str, like: Any) -> list[str]:
    """Names the chunks of an array that this process needs for one like this, if it has chunks."""
    if not (described := item / name / "zarr.json").exists():
        return []
    sizes = json.loads(described.read_bytes())["chunk_grid"]["configuration"]["chunk_shape"]
    shares: Any = [(slice(None),) * len(like.shape)]
    if not isinstance(like, np.ndarray):
        shares = like.sharding.addressable_devices_indices_map(like.shape).values()
    places = set()
    for share in shares:
        bounds = (own.indices(length)[:2] for own, length in zip(share, like.shape, strict=True))
        spans = (range(a // n, -(-b // n)) for (a, b), n in zip(bounds, sizes, strict=True))
        places |= {*itertools.product(*spans)}
    return ["/".join([item.name, name, "c", *map(str, place)]) for place in places]


def read_every_key(item: Path) -> None:
    """Raises if a file that holds an item's arrays is cut short or gone, without its checksum.

    Orbax would notice too, but it abandons its other reads, and each then prints a traceback.
    """
    import tensorstore

    files = {"driver": "file", "path": f"{item}/"}
    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": files}).result()
    for key in store.list().result():
        if not store.read(key).result().value:  # as it is where the file is gone
            raise ValueError(f"the bytes of {key.decode()} are missing")


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Orbax logs each error that it raises several times over, with tracebacks."""

    def is_of_others(record: logging.LogRecord) -> bool:
        return "orbax" not in Path(record.pathname).parts

    (log := logging.getLogger("absl")).addFilter(is_of_others)
    try:
        yield
    finally:
        log.removeFilter(is_of_others)


def _share_bytes(x: Any) -> int:
    return x.addressable_shards[0].data.nbytes if isinstance(x, jax.Array) else x.nbytes


def _room(sizes: list[int]) -> float:
    """Gives the GB that may be in flight. Orbax refuses a shard that does not fit in them."""
    return (max(sizes, default=0) + 2**20) / 1e9


def _handler(**options: Any) -> Any:
    """Weights do not compress, so no time is spent on trying."""
    import orbax.checkpoint as ocp

    arrays = ocp.type_handlers.ArrayHandler(primary_host=None, use_replica_parallel=False)
    kinds = (jax.Array, arrays), (np.ndarray, ocp.type_handlers.NumpyHandler())
    return ocp.PyTreeCheckpointHandler(
        use_compression=False,
        multiprocessing_options=_alone(),
        type_handler_registry=ocp.type_handlers.create_type_handler_registry(*kinds),
        **options,
    )


def _alone() -> Any:
    """Tells Orbax to wait for no other process."""
    import orbax.checkpoint as ocp

    index = jax.process_index()
    return ocp.options.MultiprocessingOptions(index, {index}, f"cljax{index}")
