"""A ResNet's checkpoint of random weights. It needs JAX, which `sample_weights` must not."""

import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util

from cljax import models
from cljax.models._pretrained_resnet import _torch_name


def write_resnet(folder, filters=64):
    """A ResNet-18, as timm saves one."""
    module, images = models.resnet18(1000, filters, stem="imagenet"), np.zeros((1, 8, 8, 3), "f")
    shapes = traverse_util.flatten_dict(jax.eval_shape(module.init, jax.random.key(0), images))
    tensors = {"fc.bias": np.zeros(1000, "f"), "bn1.num_batches_tracked": np.array(7)}
    rng = np.random.default_rng(0)
    for (_, *path), x in shapes.items():
        if path[0] != "layers_10":
            values = rng.standard_normal(x.shape[::-1], "f") * (x.shape[-1] / x.size) ** 0.5
            tensors[_torch_name(*path)] = abs(values) if x.ndim == 1 else values
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder
