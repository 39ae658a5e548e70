import dataclasses
import io
import shutil
import zipfile

import pytest
from PIL import Image

from cljax import data, recipes
from cljax.data._official import OFFICIAL

ROOT = "tiny-imagenet-200"
IDS = ["n09193705", "n01443537", "n02124075"]  # as in the official list, not sorted
VALIDATION = [IDS[0], IDS[2], IDS[1]]


def jpeg(level, mode="RGB", side=64):
    file = io.BytesIO()
    Image.new("L", (side, side), level).convert(mode).save(file, "JPEG")
    return file.getvalue()


def level(name):
    return 50 * (1 + sorted(IDS).index(name))


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """The official layout, with two training images and one validation image of three classes."""
    small = dataclasses.replace(OFFICIAL["tiny-imagenet"], counts=(3, 2, 1))
    monkeypatch.setitem(OFFICIAL, "tiny-imagenet", small)
    files = {"wnids.txt": "\n".join(IDS), "words.txt": "", "test/images/test_0.JPEG": jpeg(0)}
    for name in IDS:
        files[f"train/{name}/{name}_boxes.txt"] = ""
        for i, mode in enumerate(("RGB", "L")):
            files[f"train/{name}/images/{name}_{i}.JPEG"] = jpeg(level(name), mode)
    files |= {f"val/images/val_{i}.JPEG": jpeg(level(name)) for i, name in enumerate(VALIDATION)}
    lines = (f"val_{i}.JPEG\t{name}\t0\t0\t63\t63\n" for i, name in enumerate(VALIDATION))
    files["val/val_annotations.txt"] = "".join(lines)
    (tmp_path / "tiny-imagenet").mkdir()
    with zipfile.ZipFile(path := tmp_path / "tiny-imagenet" / f"{ROOT}.zip", "w") as zipped:
        for name, content in files.items():
            zipped.writestr(f"{ROOT}/{name}", content)
    return path


def unpack(archive, into):
    shutil.unpack_archive(archive, into)
    archive.unlink()
    return into / ROOT


def assert_right(folder):
    dataset = data.load("tiny-imagenet", folder)
    assert dataset.x_train.shape == (6, 64, 64, 3)
    assert dataset.y_train.tolist() == [0, 0, 1, 1, 2, 2] and dataset.y_test.tolist() == [2, 1, 0]
    for x, y in ((dataset.x_train, dataset.y_train), (dataset.x_test, dataset.y_test)):
        assert abs(x.mean((1, 2, 3)) - 50 * (1 + y)).max() < 2


def test_the_archive_is_a_benchmark(archive, tmp_path):
    assert_right(tmp_path)
    assert recipes.configure("pah", "split-tiny-imagenet")["tasks"] == 10
    stream = recipes.make_stream(recipes.configure("er", "split-tiny-imagenet", tasks=3), tmp_path)
    assert stream.train.sizes == (2, 2, 2)


@pytest.mark.parametrize("place", [".", "tiny-imagenet"])
def test_unpacked_and_then_sorted_for_pytorch(archive, tmp_path, place):
    root = unpack(archive, tmp_path / place)
    (root / "train" / ".DS_Store").write_text("")
    (root / "val/images/._val_0.JPEG").write_text("")
    assert_right(tmp_path)
    for i, name in enumerate(VALIDATION):
        (root / "val" / name / "images").mkdir(parents=True)
        (root / f"val/images/val_{i}.JPEG").rename(root / f"val/{name}/images/val_{i}.JPEG")
    (root / "val/val_annotations.txt").unlink()
    assert_right(tmp_path if place != "." else root)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (f"train/{IDS[0]}/images/{IDS[0]}_1.JPEG", None, f"1 images of {IDS[0]} in train/, not 2"),
        ("val/val_annotations.txt", None, "lacks val/val_annotations.txt"),
        ("val/images/val_1.JPEG", jpeg(9)[:200], "val_1.JPEG is cut off"),
        ("val/images/val_1.JPEG", jpeg(9, side=32), "32 × 32 pixels"),
    ],
)
def test_damage_is_named(archive, tmp_path, file, content, message):
    path = unpack(archive, archive.parent) / file
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(ValueError, match=f"{message}.*cs231n.stanford.edu"):
        data.load("tiny-imagenet", tmp_path)


def test_a_cut_off_archive_is_named(archive, tmp_path):
    archive.write_bytes(archive.read_bytes()[:-500])
    with pytest.raises(ValueError, match=r"zip is cut off"):
        data.load("tiny-imagenet", tmp_path)
