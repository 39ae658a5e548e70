import io
import re
import sys

import numpy as np
import pytest
from PIL import Image

from cljax import cli, data

IMAGES = np.random.default_rng(0).integers(256, size=(30, 6, 6, 3), dtype=np.uint8)


@pytest.fixture
def make(offline_tfds, request):
    """Defines a real TFDS builder, which `load` then has to prepare."""
    tfds = offline_tfds

    def define(splits, ragged=False, image=True, files=None):
        class Builder(tfds.core.GeneratorBasedBuilder):
            name = re.sub(r"\W", "_", request.node.name).strip("_").lower()
            VERSION = tfds.core.Version("1.0.0")

            def _info(self):
                picture = (
                    tfds.features.Image(shape=(None, None, 3)) if image else tfds.features.Text()
                )
                features = {"picture": picture, "kind": tfds.features.ClassLabel(num_classes=2)}
                return tfds.core.DatasetInfo(
                    builder=self,
                    features=tfds.features.FeaturesDict(features),
                    supervised_keys=("picture", "kind"),
                    disable_shuffling=True,
                )

            def _split_generators(self, manager):
                return {name: self._generate_examples(*how) for name, how in splits.items()}

            def _generate_examples(self, rows, labelled=True):
                for i in rows:
                    picture = io.BytesIO()  # TFDS would need TensorFlow to encode an array
                    plain = Image.fromarray(IMAGES[i, : 6 - ragged * (i % 2)])
                    drawn = files[i % len(files)] if files else plain
                    drawn.save(picture, "jpeg" if drawn.mode == "CMYK" else "png")
                    picture.seek(0)
                    yield i, {"picture": picture, "kind": i % 2 if labelled else -1}

        return Builder.name

    return define


def test_prepared_read_and_trained_on(make, tmp_path):
    name = make({"train": [range(20)], "test": [range(20, 30)]})
    dataset = data.load(name, tmp_path)
    assert np.array_equal(dataset.x_train, IMAGES[:20]) and np.array_equal(
        dataset.x_test, IMAGES[20:]
    )
    assert dataset.y_train.tolist() == [0, 1] * 10
    flags = ["--data-dir", str(tmp_path), "--out", str(tmp_path / "out"), "--tasks", "2"]
    assert cli.main(["run", "--method", "slda", "--benchmark", f"split-{name}", *flags]) == 0


def test_secret_test_labels_give_way_to_validation(make, tmp_path):
    name = make(
        {"train": [range(20)], "test": [range(20, 24), False], "validation": [range(24, 30)]}
    )
    assert np.array_equal(data.load(name, tmp_path).x_test, IMAGES[24:])


def test_mixed_sizes_and_no_test_split(make, tmp_path):
    name = make({"train": [range(30)]}, ragged=True)
    with pytest.raises(ValueError, match="image_size"):
        data.load(name, tmp_path)
    dataset = data.load(name, tmp_path, image_size=4)
    assert (dataset.x_train.shape, dataset.x_test.shape) == ((24, 4, 4, 3), (6, 4, 4, 3))


@pytest.mark.parametrize("size", [None, 4])
def test_images_of_every_mode_keep_their_colour(make, tmp_path, size):
    red = Image.new("RGB", (6, 6), (200, 30, 30))
    files = [red.quantize(), red.convert("RGBA"), red.convert("CMYK"), red.convert("L")]
    name = make({"train": [range(4)], "test": [range(4)]}, files=files)
    found = data.load(name, tmp_path, image_size=size).x_train.mean((1, 2))
    assert abs(found - [*[(200, 30, 30)] * 3, (81, 81, 81)]).max() <= 1


def test_a_set_needs_no_array_record_and_one_prepared_with_it_reads_the_same(
    make, offline_tfds, tmp_path, monkeypatch
):
    name = make({"train": [range(30)]})
    with monkeypatch.context() as patch:
        for module in ["array_record", *(m for m in sys.modules if m.startswith("array_record"))]:
            patch.setitem(sys.modules, module, None)
        without = data.load(name, tmp_path / "a")
    pytest.importorskip("array_record")
    builder = offline_tfds.builder(name, data_dir=tmp_path / "b")
    builder.download_and_prepare(file_format="array_record")
    assert data.load(name, tmp_path / "b").checksum() == without.checksum()


def test_text_is_refused_before_it_is_prepared(make, tmp_path):
    with pytest.raises(ValueError, match="not an image classification set"):
        data.load(make({"train": [range(4)]}, image=False), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "nearest"), [("mnst", "mnist"), ("eurosta", "eurosat")])
def test_an_unknown_name_suggests_the_nearest(offline_tfds, tmp_path, name, nearest):
    with pytest.raises(ValueError, match=f"Did you mean '{nearest}'"):
        data.load(name, tmp_path)
