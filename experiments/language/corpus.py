"""Three domains from Debian 12's packages."""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from experiments.common.records import Output

FORTUNES = "usr/share/games/fortunes"
_PACKAGES = "fortunes", "fortunes-de", "libpython3.11-stdlib"
_PICTURES = "ascii-art", "asciiart"  # fortune files that are not prose


def fortunes(folder: Path) -> Iterator[str]:
    """Quotations, jokes and short stories. Their files part them by a line of "%"."""
    for link in sorted(folder.glob("*.u8")):
        if link.stem not in _PICTURES:
            yield from re.split(r"^%\n", link.read_text("utf-8"), flags=re.M)


def modules(folder: Path) -> Iterator[str]:
    """Python's own, but for tables that a program wrote."""
    for file in sorted(folder.rglob("*.py")):
        if not file.is_symlink() and not {"encodings", "pydoc_data"} & set(file.parts):
            yield file.read_text("utf-8")


def main(out: Output, *, corpus: str) -> None:
    """Downloads three packages with apt-get, installs none, and writes a .jsonl for each task.

    `english` and `german` are the fortunes of `fortunes` and `fortunes-de`, and `python` the
    modules of `libpython3.11-stdlib`. They keep their packages' licences.
    """
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["apt-get", "download", *_PACKAGES], cwd=scratch, check=True)
        for package in _PACKAGES:
            (archive,) = Path(scratch).glob(f"{package}_*.deb")
            subprocess.run(["dpkg", "-x", archive, package], cwd=scratch, check=True)
        tasks = {
            "english": fortunes(Path(scratch, "fortunes", FORTUNES)),
            "german": fortunes(Path(scratch, "fortunes-de", FORTUNES, "de")),
            "python": modules(Path(scratch, "libpython3.11-stdlib")),
        }
        Path(corpus).mkdir(parents=True, exist_ok=True)
        for name, documents in tasks.items():
            lines = (json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in documents)
            Path(corpus, f"{name}.jsonl").write_text("".join(lines), "utf-8")
