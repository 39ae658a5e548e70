"""Runs the manual's code, page by page, as docs/guides/contributing.md describes."""

import argparse
import functools
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
from manual import PAGES, blocks, commands
from PIL import Image
from sample_resnet import write_resnet
from sample_weights import downloaded, write_llama

from cljax import cli, data, models, testing
from cljax._jobs import rates
from cljax.cli import _requests
from cljax.cli._parser import parse
from cljax.data import _sources
from cljax.models import _pretrained_resnet
from cljax.recipes._config import override

pytestmark = pytest.mark.slow
WITH_CODE = [page for page in PAGES if {"python", "sh"} & dict(blocks(page)).keys()]
TUTORIAL = "docs/tutorial/first-steps.md"
FILTERS = 4  # of every ResNet
LIMITS = {"tasks": 20, "batch_size": 16, "random_features": 64, "eval_plasticity": 16}


def small_data_set(name, *_):
    classes = {"cifar100": 100, "tiny-imagenet": 200}.get(name, 10)
    shape, each = (10, 10, 1 if "mnist" in name else 3), 15 if classes == 10 else 7
    pixels = np.random.default_rng(0).integers(256, size=(classes * each, *shape), dtype=np.uint8)
    return data.Dataset(pixels, np.arange(len(pixels)) % classes)


@pytest.fixture
def users_folder(scratch, own_code, monkeypatch):
    """The working folder, with the files that the manual's commands name."""
    monkeypatch.syspath_prepend(scratch)
    images = small_data_set("cifar10")
    x, y = images.x_train, images.y_train
    for i, (image, label) in enumerate(zip(x, y, strict=True)):
        (folder := Path("photos", str(label))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{i}.png")
    for month, classes in {"january": "012", "february": "234", "unlabelled": "4"}.items():
        for label in classes:
            shutil.copytree(Path("photos", label), Path(month, label))
    sales = np.c_[np.arange(len(y)), x[:, 0, 0], y % 2]
    np.savetxt("sales.csv", sales, "%d", ",", header="day,price,heat,sold,busy", comments="")
    np.savez("features.npz", x=x[:, 0, :, 0] / 255, y=y)
    rows = np.c_[x[:, 0, 0], y, y]
    np.savetxt("table.csv", rows, "%d", ",", header="a,b,c,species,label", comments="")
    Path("corpus").mkdir()
    for seed, name in enumerate(["general", "letters"]):
        lines = np.random.default_rng(seed).choice([*"abcdefghi"], (60, 100))
        Path("corpus", f"{name}.txt").write_text("\n\n".join(map(" ".join, lines)))


@pytest.fixture(scope="module")
def small_weights(tiny_vit, tmp_path_factory):
    """Stands for Hugging Face's cache, whatever model is asked for."""
    llama = write_llama(tmp_path_factory.mktemp("llama"), max_position_embeddings=2048)
    resnet = write_resnet(tmp_path_factory.mktemp("resnet"), FILTERS)
    folders = {"SmolLM": llama, "resnet": resnet}

    def cached(repository, file):
        folder = next((own for word, own in folders.items() if word in repository), tiny_vit)
        return str(Path(folder, file))

    return cached


def shrunk(requests):
    def small(*args):
        made = []
        for config, *rest in requests(*args):
            sizes = {} if "time" in config else {"steps": 2, "epochs": None}
            for name, most in LIMITS.items():
                if isinstance(config.get(name), int):
                    sizes[name] = min(config[name], most)
            if config["model"] == "resnet18":
                sizes["filters"] = FILTERS
            if config.get("features") or "prompt" in config["method"]:
                sizes["image_size"] = 8
            made.append(_requests.Request(override(config, sizes) | {"seeds": [0]}, *rest))
        return made

    return small


def run_command(words, small_weights):
    if words[:2] == ["python", "-m"]:
        return check_experiment(*words[2:])
    if words[-1].startswith("--command="):  # what gcloud runs on each host
        words = shlex.split(words[-1].removeprefix("--command="))
    programs = [Path(word).name for word in words]
    if "cljax" not in programs:
        assert {"pip", "pytest", "venv", "source"} & set(programs), f"nothing checks {words}"
        return None
    argv = words[programs.index("cljax") + 1 :]
    if "--distributed" in argv:  # which needs a cluster
        return parse(argv)
    thin = functools.partial(models.resnet18, filters=FILTERS)
    with (
        mock.patch.object(_pretrained_resnet, "resnet18", thin),
        mock.patch.object(_requests, "requests", shrunk(_requests.requests)),
        mock.patch.object(rates, "is_cheap", lambda *_: False),  # as at the commands' true sizes
        mock.patch.object(_sources, "load_official", small_data_set),
        mock.patch.object(huggingface_hub, "try_to_load_from_cache", small_weights),
    ):
        assert cli.main(argv) == 0, shlex.join(words)


def check_experiment(module, *argv):
    """They take up to hours, so each stops once its flags are read."""
    read = argparse.ArgumentParser.parse_args

    def stop(parser):
        read(parser, argv)
        sys.exit(0)

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", stop),
        pytest.raises(SystemExit, match="0"),
    ):
        runpy.run_module(module, run_name="__main__")


def numbers(text):
    return re.findall(r"-?\d+\.?\d*", text)


def tolerance(shown, block):
    """A point for a percentage, which is four test images, and else one in the last digit."""
    if f"{{'strength': 10.0}} {shown}%" in block:  # unstable: 34 to 38, by XLA's instructions
        return 6.0
    return 0.0101 if re.search(r"\.\d\d", shown) else 1.0


@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=pytest.mark.xdist_group(page)) for page in WITH_CODE]
)
def test_a_pages_code_runs_and_prints_what_the_page_shows(
    page, users_folder, small_weights, capsys
):
    names, printed, from_python = {}, "", []
    for language, block in blocks(page):
        if file := re.match(r"# (\w+\.\w+)\n", block):
            Path(file[1]).write_text(block, encoding="utf-8")
        elif language == "python":
            if "facebook/dinov2-small" in block:
                downloaded("facebook/dinov2-small")
            exec(block, names)
            printed = capsys.readouterr().out
            from_python.append(printed)
            assert "nan" not in printed and ("print(" not in block or printed)
        elif language == "sh":
            for words in commands(block):
                run_command(words, small_weights)
            printed = capsys.readouterr().out
        elif language == "py":  # an excerpt of code that runs
            lines = (line for line in block.splitlines() if not line.startswith("..."))
            assert all(line in PAGES["docs/guides/own-loop.md"] for line in lines)
        elif page == TUTORIAL:
            for found, shown in zip(numbers(printed), numbers(block), strict=False):
                assert abs(float(found) - float(shown)) <= tolerance(shown, block), block
            assert len(numbers(printed)) >= len(numbers(block))
        else:
            pytest.fail(f"nothing checks a block of {language}")
    assert not from_python or re.search(r"\d", "".join(from_python))
    if page == TUTORIAL:  # as its reader is sent to do next
        testing.check_method(names["mean_replay"])
