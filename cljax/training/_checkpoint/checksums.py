"""The checksums of a saved checkpoint's files. Orbax keeps none of the arrays' bytes."""

import json
import zlib
from pathlib import Path

from etils import epath

from cljax._files import write_json

_FILE = "checksums.json"


def record(checkpoint: epath.Path) -> None:
    """Lists the checksums of all the files in a checkpoint's folder, which is on a disk."""
    files = sorted(file for file in Path(checkpoint).rglob("*") if file.is_file())
    sums = {file.relative_to(checkpoint).as_posix(): _crc32(file) for file in files}
    write_json(sums, checkpoint / _FILE)


def verify(checkpoint: epath.Path) -> None:
    """Raises if a listed file has changed or is gone. Earlier releases saved no list."""
    if not (checkpoint / _FILE).exists():
        return
    try:
        sums = dict(json.loads((checkpoint / _FILE).read_text("utf-8")))
    except (TypeError, ValueError):
        raise ValueError(f"{checkpoint.name}/{_FILE} cannot be read") from None
    for name, expected in sums.items():
        file = Path(checkpoint, name)
        if not file.is_file() or _crc32(file) != expected:
            raise ValueError(f"the checksum of {checkpoint.name}/{name} does not match")


def read_if_unlisted(item: epath.Path) -> None:
    """Raises if a file that holds an item's arrays is cut short or gone, and no list would show it.

    Orbax would notice too, but it abandons its other reads, and each then prints a traceback.
    """
    import tensorstore

    if not (item.parent / _FILE).exists():
        files = {"driver": "file", "path": f"{item}/"}
        store = tensorstore.KvStore.open({"driver": "ocdbt", "base": files}).result()
        for key in store.list().result():
            if not store.read(key).result().value:  # as it is where the file is gone
                raise ValueError(f"the bytes of {key.decode()} are missing")


def _crc32(file: Path) -> str:
    crc = 0
    with file.open("rb") as opened:
        while block := opened.read(2**20):
            crc = zlib.crc32(block, crc)
    return f"{crc:08x}"
