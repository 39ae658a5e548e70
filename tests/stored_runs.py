"""What earlier releases stored. Nothing in `tests/stored` may be rewritten."""

import json
import tarfile
from pathlib import Path

STORED = Path(__file__).parent / "stored"


def read(path):
    return json.loads(Path(path).read_text())


def unpack(archive, folder):
    """Its JSON has "$HERE" in place of the folder."""
    with tarfile.open(STORED / archive) as opened:
        opened.extractall(folder, filter="data")
    for file in folder.rglob("*.json"):
        file.write_text(file.read_text().replace("$HERE", str(folder)))
