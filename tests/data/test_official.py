import dataclasses
import functools
import gzip
import hashlib
import http.server
import io
import struct
import sys
import tarfile
import threading

import numpy as np
import pytest

from cljax import data
from cljax.data._official import OFFICIAL

NAMES = ["mnist", "fashion-mnist", "cifar10", "cifar100"]
RNG = np.random.default_rng(0)
X, Y = RNG.integers(256, size=(12, 32, 32, 3), dtype=np.uint8), np.uint8(np.arange(12) % 2)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def official_files(name):
    """Small files in the official layout, by their names."""
    source = OFFICIAL[name]
    if "mnist" in name:
        arrays = X[:10, ..., 0], Y[:10], X[10:, ..., 0], Y[10:]
        return {
            f: gzip.compress(idx(a), mtime=0) for f, a in zip(source.sha256, arrays, strict=True)
        }
    labels = [Y] if name == "cifar10" else [Y + 7, Y]
    table = np.column_stack([*labels, *(X[..., c].reshape(12, -1) for c in range(3))])
    parts = [*np.split(table[:10], len(source.records) - 1), table[10:]]
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for file, part in zip(source.records, parts, strict=True):
            member = tarfile.TarInfo(f"{source.unpacked}/{file}")
            member.size = part.size
            archive.addfile(member, io.BytesIO(part.tobytes()))
    return {next(iter(source.sha256)): packed.getvalue()}


def assert_right(dataset, name):
    x = X[..., :1] if "mnist" in name else X
    assert np.array_equal(dataset.x_train, x[:10]) and np.array_equal(dataset.x_test, x[10:])
    assert np.array_equal(dataset.y_train, Y[:10]) and np.array_equal(dataset.y_test, Y[10:])


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stands in for all four hosts, on loopback."""
    root, requests = tmp_path / "web", []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *args):
            requests.append(self.path)

    httpd = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=root))
    for name in NAMES:
        source = OFFICIAL[name]
        (root / name).mkdir(parents=True)
        files = official_files(name)
        for file, content in files.items():
            (root / name / file).write_bytes(content)
        changes = {
            "url": f"http://127.0.0.1:{httpd.server_port}/{name}/",
            "sha256": {
                file: hashlib.sha256(content).hexdigest() for file, content in files.items()
            },
        }
        if "cifar" in name:
            *train, test = source.records
            changes["records"] = dict.fromkeys(train, 10 // len(train)) | {test: 2}
        monkeypatch.setitem(OFFICIAL, name, dataclasses.replace(source, **changes))
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    yield root, requests
    httpd.shutdown()
    httpd.server_close()


def unpack(folder):
    for file in list(folder.iterdir()):
        if file.name.endswith(".tar.gz"):
            with tarfile.open(file) as archive:
                archive.extractall(folder, filter="data")
        else:
            file.with_suffix("").write_bytes(gzip.decompress(file.read_bytes()))
        file.unlink()


@pytest.mark.parametrize("name", NAMES)
def test_a_data_set_is_downloaded_once(server, tmp_path, monkeypatch, name):
    _, requests = server
    assert_right(data.load(name, tmp_path / "data"), name)
    monkeypatch.setenv("CLJAX_DATA_DIR", str(tmp_path / "data"))
    assert_right(data.load(name), name)
    assert requests == [f"/{name}/{file}" for file in OFFICIAL[name].sha256]


@pytest.mark.parametrize("name", NAMES)
def test_files_at_hand_are_read_packed_or_unpacked(server, name):
    root, requests = server
    assert_right(data.load(name, root / name), name)  # the data set's own folder
    unpack(root / name)
    assert_right(data.load(name, root), name)
    for file in (root / name).glob("*-idx*"):
        file.rename(file.with_name(file.name.replace("-idx", ".idx")))
    assert_right(data.load(name, root), name)
    assert not requests


@pytest.mark.parametrize("fault", ["changed", "absent"])
def test_a_bad_download_is_refused_and_leaves_nothing(server, tmp_path, fault):
    file = server[0] / "mnist" / "t10k-images-idx3-ubyte.gz"
    file.write_bytes(file.read_bytes()[:-1]) if fault == "changed" else file.unlink()
    cause = "checksum was wrong" if fault == "changed" else "404"
    with pytest.raises(ValueError, match=f"{file.name} is missing.*{cause}.*http://127.0.0.1"):
        data.load("mnist", tmp_path / "data")
    assert not list((tmp_path / "data").iterdir())


@pytest.mark.parametrize("keep", [None, 0, 3, 3073, -1])
@pytest.mark.parametrize(
    ("name", "file", "origin"),
    [
        ("mnist", "train-images-idx3-ubyte.gz", "train-images-idx3-ubyte.gz"),
        ("mnist", "train-images-idx3-ubyte", "train-images-idx3-ubyte.gz"),
        ("cifar10", "cifar-10-batches-bin/data_batch_3.bin", "cifar-10-binary.tar.gz"),
    ],
)
def test_a_missing_or_cut_off_file_is_named_with_its_address(server, name, file, origin, keep):
    root, requests = server
    if not file.endswith(".gz"):
        unpack(root / name)
    path = root / name / file
    path.unlink() if keep is None else path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(ValueError, match=f"{file}.*http://127.0.0.1.*/{origin}"):
        data.load(name, root)
    assert not requests


def test_a_cut_off_archive_is_named(server):
    path = server[0] / "cifar100" / "cifar-100-binary.tar.gz"
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(ValueError, match="cifar-100-binary.tar.gz is cut off"):
        data.load("cifar100", server[0])


def test_labels_from_the_other_split_are_noticed(server):
    folder = server[0] / "mnist"
    (folder / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(Y[:10])))
    with pytest.raises(ValueError, match="10 labels, but t10k-images.* has 2 images"):
        data.load("mnist", server[0])


@pytest.mark.parametrize("name", NAMES)
def test_addresses_and_checksums_are_those_that_tfds_lists(offline_tfds, name):
    listed = offline_tfds.builder_cls(name.replace("-", "_")).url_infos
    ours = {OFFICIAL[name].url + file: sha256 for file, sha256 in OFFICIAL[name].sha256.items()}
    assert ours == {url: info.checksum for url, info in listed.items()}


def test_real_mnist_has_its_known_counts_and_moments(reference_data):
    dataset = data.load("mnist", reference_data)
    stream = data.split(dataset)
    assert stream.train.sizes == (12665, 12089, 11263, 12183, 11800)
    assert stream.test.sizes == (2115, 2042, 1874, 1986, 1983)
    black = stream.test[0].batch(np.arange(1)).inputs.min()
    assert black == pytest.approx(-0.1307 / 0.3081, abs=5e-4)


def test_without_tfds_another_name_says_what_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(ValueError, match="Did you mean 'mnist'.* Python 3.14 or earlier"):
        data.load("mnits")
