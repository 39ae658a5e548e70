"""The data sets that cljax fetches itself: where their files are, on disk and on the web."""

import abc
import dataclasses
import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np

from cljax._errors import InputError
from cljax.data._dataset import Dataset
from cljax.data._formats import DamagedFileError, parse_cifar, read_archive, read_idx
from cljax.data._tiny_imagenet import read_tiny_imagenet

_log = logging.getLogger("cljax")


@dataclasses.dataclass(frozen=True)
class Official(abc.ABC):
    """A data set's official files."""

    url: str  # of the folder that holds them
    sha256: dict[str, str]  # by file name

    @abc.abstractmethod
    def locate(self, folder: Path) -> dict[Path, Path | None]:
        """Maps each path that is needed to the file that serves for it."""

    @abc.abstractmethod
    def read(self, paths: list[Path]) -> Dataset:
        """Reads what `locate` found."""

    def origin(self, path: Path) -> str:
        """The address of the download that `path` comes from."""
        stem = path.name.replace(".idx", "-idx").removesuffix(".gz")
        names = [name for name in self.sha256 if name.startswith(stem)] or list(self.sha256)
        return self.url + names[0]


class Idx(Official):
    def locate(self, folder: Path) -> dict[Path, Path | None]:
        def find(name: str) -> Path | None:
            # Unpacking drops ".gz", and the name stored in the gzip header has ".idx" for "-idx".
            plain = name.removesuffix(".gz")
            forms = (name, plain, plain.replace("-idx", ".idx"))
            return next((folder / form for form in forms if (folder / form).is_file()), None)

        return {folder / name: find(name) for name in self.sha256}

    def read(self, paths: list[Path]) -> Dataset:
        arrays = []
        for images, labels in (paths[:2], paths[2:]):
            x, y = read_idx(images, 3), read_idx(labels, 1)
            if len(x) != len(y):
                problem = f"has {len(y):,} labels, but {images.name} has {len(x):,} images"
                raise DamagedFileError(labels, problem)
            arrays += [x, y]
        return Dataset(*arrays)


@dataclasses.dataclass(frozen=True)
class Cifar(Official):
    unpacked: str  # the folder inside the archive
    records: dict[str, int]  # by file name, the test file last
    label_bytes: int

    def locate(self, folder: Path) -> dict[Path, Path | None]:
        archive = folder / next(iter(self.sha256))
        inner = folder / self.unpacked if (folder / self.unpacked).is_dir() else folder
        files = {p: p if p.is_file() else None for p in (inner / name for name in self.records)}
        return {archive: archive} if archive.is_file() and not all(files.values()) else files

    def read(self, paths: list[Path]) -> Dataset:
        if len(paths) == 1:
            contents = read_archive(paths[0], list(self.records))
            paths = [paths[0] / name for name in self.records]
        else:
            contents = {path.name: path.read_bytes() for path in paths}
        *train, test = (
            parse_cifar(contents[path.name], path, self.records[path.name], self.label_bytes)
            for path in paths
        )
        images, labels = zip(*train, strict=True)
        return Dataset(np.concatenate(images), np.concatenate(labels), *test)


@dataclasses.dataclass(frozen=True)
class TinyImageNet(Official):
    counts: tuple[int, int, int]  # of classes, and of each one's training and validation images

    def locate(self, folder: Path) -> dict[Path, Path | None]:
        archive = folder / next(iter(self.sha256))
        for root in (folder / archive.stem, folder):
            if (root / "train").is_dir():
                return {root: root}
        return {archive: archive if archive.is_file() else None}

    def read(self, paths: list[Path]) -> Dataset:
        return read_tiny_imagenet(paths[0], *self.counts)


_IDX_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
_MNIST = (
    "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
)
_FASHION = (
    "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
)
_CIFAR10 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
_CIFAR100 = "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"
_TINY_IMAGENET = "6198c8ae015e2b3e007c7841da39ec069199b9aa3bfa943a462022fe5e43c821"

OFFICIAL: dict[str, Official] = {
    "mnist": Idx(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        dict(zip(_IDX_FILES, _MNIST, strict=True)),
    ),
    "fashion-mnist": Idx(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        dict(zip(_IDX_FILES, _FASHION, strict=True)),
    ),
    "cifar10": Cifar(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-binary.tar.gz": _CIFAR10},
        "cifar-10-batches-bin",
        {f"data_batch_{i}.bin": 10_000 for i in range(1, 6)} | {"test_batch.bin": 10_000},
        label_bytes=1,
    ),
    "cifar100": Cifar(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-100-binary.tar.gz": _CIFAR100},
        "cifar-100-binary",
        {"train.bin": 50_000, "test.bin": 10_000},
        label_bytes=2,
    ),
    "tiny-imagenet": TinyImageNet(
        "https://cs231n.stanford.edu/", {"tiny-imagenet-200.zip": _TINY_IMAGENET}, (200, 500, 50)
    ),
}


def load_official(name: str, data_dir: Path) -> Dataset:
    """Reads `data_dir/name`, and downloads into it if it holds none of the files."""
    official = OFFICIAL[name]
    # Also where TFDS's or the archive's spelling, or the data set's own folder was given.
    folders = [data_dir / name, data_dir / name.replace("-", "_")]
    folders += [data_dir / f"{name}-200"] if name == "tiny-imagenet" else []
    folders += [data_dir] if data_dir.name in [f.name for f in folders] else []
    folder = next((f for f in folders if any(official.locate(f).values())), None)
    if folder is None:
        folder = folders[0]
        _download(name, official, folder)
    # Files from two sources may order their examples differently, so a gap is never filled.
    located = official.locate(folder)
    if missing := [path for path, found in located.items() if found is None]:
        raise InputError(
            f"{missing[0]} is missing. Get it from {official.origin(missing[0])}, "
            f"or move {folder} away to have all of {name} downloaded."
        )
    try:
        return official.read([path for path in located.values() if path])
    except DamagedFileError as error:
        raise InputError(
            f"{error} Get it again from {official.origin(error.path)}, "
            f"or move {folder} away to have all of {name} downloaded."
        ) from None


def _download(name: str, official: Official, folder: Path) -> None:
    """Fetches and checks every file before any appears in `folder`."""
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    file = next(iter(official.sha256))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{name}-") as scratch:
            for file, sha256 in official.sha256.items():
                _log.info("Downloading %s", official.url + file)
                pooch.retrieve(official.url + file, f"sha256:{sha256}", file, scratch)
            folder.mkdir(exist_ok=True)
            for file in official.sha256:
                shutil.move(Path(scratch, file), folder / file)
    except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
        cause = "its checksum was wrong" if isinstance(error, ValueError) else error
        raise InputError(
            f"{folder / file} is missing, and could not be downloaded ({cause}). "
            f"Get {', '.join(official.sha256)} from {official.url} into {folder}, "
            f"or point --data-dir at a folder that holds {name}/."
        ) from None
