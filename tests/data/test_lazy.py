"""Images that are decoded when they are read."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import optax
import pytest
import sample_files
from helpers import close
from PIL import Image

from cljax import data, methods, models, recipes, training
from cljax.recipes._benchmarks import examples


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    sample_files.write(folder := tmp_path_factory.mktemp("files"))
    return folder


@pytest.mark.parametrize("name", ["classes", "parts", "images.npz"])
def test_they_are_the_images_that_memory_would_hold(files, name):
    held, lazy = (data.read(files / name, image_size=6, on_host=on) for on in (False, True))
    assert lazy.on_host and not isinstance(lazy.x_train, np.ndarray)
    assert lazy.checksum() == held.checksum() and np.array_equal(lazy.x_test, held.x_test)
    first, second = (data.split(x, 1).train[0].batch(jnp.arange(5)) for x in (held, lazy))
    close(first, second, 0)


@pytest.mark.slow
def test_a_run_on_them_is_the_same_and_resumes(files, tmp_path):
    method = methods.learner(models.mlp(2, (3,)), optax.sgd(0.1))

    def run(on_host, **options):
        stream = data.split(data.read(files / "parts", image_size=6, on_host=on_host), 1)
        return training.run(method, stream, batch_size=4, **options).state.params

    saved = {"checkpoints": training.Checkpoints(tmp_path)}
    close([run(True, **saved), run(True, **saved)], [run(False)] * 2, 1e-6)


@pytest.mark.slow
def test_the_command_reads_a_large_folder_without_holding_it(tmp_path, monkeypatch):
    for i in range(200):
        (folder := tmp_path / str(i % 2)).mkdir(exist_ok=True)
        Image.new("RGB", (9, 9), (i, 0, 0)).save(folder / f"{i}.png")
    monkeypatch.setattr(examples, "MOST_BYTES", 2**20)
    config = recipes.configure("sgd", "split-custom", data=str(tmp_path), tasks=1, image_size=448)
    recipes.make_stream(config | {"image_size": 8})  # for the imports
    tracemalloc.start()
    stream = recipes.make_stream(config)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert stream.spec.inputs.shape == (448, 448, 3) and peak < 200 * 448**2 * 3 / 3


def test_a_damaged_file_is_found_before_training(tmp_path):
    sample_files.write(tmp_path)
    file = tmp_path / "classes/1/11.png"
    file.write_bytes(file.read_bytes()[:60])
    with pytest.raises(ValueError, match="11.png"):
        data.read(tmp_path / "classes", image_size=6, on_host=True)


def test_a_transformer_gets_its_own_crop_of_a_folders_pictures(tiny_vit, tmp_path):
    picture = Image.fromarray(sample_files.smooth_picture(70, 140))
    for i in range(4):
        (folder := tmp_path / str(i % 2)).mkdir(exist_ok=True)
        picture.save(folder / f"{i}.png")
    settings = {"model": "pretrained", "weights": tiny_vit, "normalize": False, "tasks": 1}
    stream = recipes.make_stream(
        recipes.configure("sgd", "split-custom", data=tmp_path, **settings)
    )
    expected = np.asarray(picture.resize((20, 10), Image.BICUBIC))[1:9, 6:14]
    close(stream.test[0].batch(jnp.arange(1)).inputs[0], expected / 255, 1e-6)
