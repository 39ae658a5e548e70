"""Transformers' checkpoints: real ones if they are at hand, and a tiny one of random weights."""

import json

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

WIDTH, PATCH, SIZE = 8, 4, 8
MEAN, DEVIATION = [0.4, 0.5, 0.6], [0.2, 0.25, 0.5]


def downloaded(name):
    for file in ("model.safetensors", "config.json", "preprocessor_config.json"):
        if not isinstance(huggingface_hub.try_to_load_from_cache(name, file), str):
            pytest.skip("the pretrained weights have not been downloaded")
    return name


def write_dinov2(folder, blocks=2, **config):
    """As Hugging Face's transformers saves one."""
    rng, tensors = np.random.default_rng(0), {}

    def unit(name, *shape):
        weight = rng.normal(size=shape) / np.prod(shape[1:]) ** 0.5 if shape[1:] else np.ones(shape)
        tensors.update({f"{name}.weight": weight, f"{name}.bias": 0.1 * rng.normal(size=shape[0])})

    unit("embeddings.patch_embeddings.projection", WIDTH, 3, PATCH, PATCH)
    tensors["embeddings.cls_token"] = rng.normal(size=(1, 1, WIDTH))
    tensors["embeddings.position_embeddings"] = rng.normal(size=(1, 10, WIDTH))
    for block in (f"encoder.layer.{i}" for i in range(blocks)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            unit(f"{block}.attention.{name}", WIDTH, WIDTH)
        for i in (1, 2):
            unit(f"{block}.norm{i}", WIDTH)
            unit(f"{block}.mlp.fc{i}", WIDTH, WIDTH)
            tensors[f"{block}.layer_scale{i}.lambda1"] = rng.uniform(0.5, 1, WIDTH)
    unit("layernorm", WIDTH)

    folder.mkdir(exist_ok=True)
    tensors = {name: x.astype(np.float32) for name, x in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    sizes = {"model_type": "dinov2", "num_hidden_layers": blocks, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(sizes | config))
    wanted = {"size": {"shortest_edge": 10}, "do_center_crop": True, "crop_size": SIZE}
    wanted |= {"image_mean": MEAN, "image_std": DEVIATION, "resample": 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(wanted))
    return folder
