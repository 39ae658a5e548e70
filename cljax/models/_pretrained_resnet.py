"""The ImageNet ResNet-18, with weights in timm's and torchvision's naming."""

import re

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from cljax import checks
from cljax._errors import InputError
from cljax.data import Spec
from cljax.models._checkpoint import (
    check_all_read,
    check_plain,
    check_supported,
    pop_tensor,
    read_tensors,
    resnet_settings,
)
from cljax.models._frozen import with_frozen
from cljax.models._hub import Weights
from cljax.models._linen import from_linen
from cljax.models._model import Model
from cljax.models._preprocessing import pretrained_preprocessing
from cljax.models._resnet import resnet18
from cljax.typing import Params, PyTree

WEIGHTS = "timm/resnet18.a1_in1k"
_HEAD = "layers_10"
_NORM = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
_SUPPORTED = {"global_pool": "avg", "in_chans": 3, "output_stride": 32, "act_layer": "relu"}
_FOR_TRAINING = "num_classes", "zero_init_last", "drop_rate", "drop_path_rate", "drop_block_rate"


def pretrained_resnet18(
    num_classes: int,
    weights: Weights = WEIGHTS,
    *,
    statistics: str = "running",
    frozen: bool = False,
) -> Model:
    """`resnet18(stem="imagenet")` whose `init` gives trained weights under a new, random head.

    Its stream needs `normalize="imagenet"`, or for other weights what `pretrained_preprocessing`
    says. `init` refuses a stream that was made without `normalize=`.

    Args:
      num_classes: The number of outputs.
      weights: A `.safetensors` file, a folder that holds `model.safetensors`, or else the name of
        a repository on Hugging Face, which is downloaded once. `NAME@REVISION` pins one.
      statistics: As in `resnet18`.
      frozen: Whether all but the head is frozen and held once, as by `with_frozen`. The stored
        statistics are among that, so "running" then means "frozen".
    """
    checks.flag("frozen", frozen)
    statistics = "frozen" if frozen and statistics == "running" else statistics
    model = from_linen(resnet18(num_classes, stem="imagenet", statistics=statistics))
    _check_config(weights)
    image = Spec(np.zeros((32, 32, 3), np.float32), num_classes, 1)
    params, state = jax.eval_shape(model.init, jax.random.key(0), image)
    del params[_HEAD]
    stored = _read(weights, {"params": params, **state})
    preprocessing = pretrained_preprocessing(weights)

    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        preprocessing.check(spec)
        params, state = model.init(key, spec)
        if frozen:
            return params, state
        drawn = traverse_util.flatten_dict({"params": params, **state})
        both = {path: jnp.asarray(stored.get(path, x), x.dtype) for path, x in drawn.items()}
        state = traverse_util.unflatten_dict(both)
        return state.pop("params"), state

    if not frozen:
        return model._replace(init=init)
    variables = traverse_util.unflatten_dict(stored)
    return with_frozen(model._replace(init=init), variables.pop("params"), variables)


def _check_config(weights: Weights) -> None:
    """Other networks of timm have the same tensors, such as that with blurred pooling."""
    config, _ = resnet_settings(weights)
    architecture, arguments = config.get("architecture", "resnet18"), config.get("model_args") or {}
    if not re.fullmatch(r"([a-z]+_)?resnet18(_v1b)?(\..*)?", str(architecture)):
        raise InputError(f"{weights} is not a ResNet-18: its architecture is {architecture!r}.")
    others = dict.fromkeys(arguments.keys() - set(_FOR_TRAINING))
    check_supported(config | arguments, others | _SUPPORTED, str(weights))
    check_plain(arguments, weights)


def _read(weights: Weights, shapes: PyTree) -> dict[tuple[str, ...], np.ndarray]:
    """The tensor for each path of `shapes`."""
    tensors, found, misfit = read_tensors(weights), {}, f"{weights} is not a ResNet-18"
    for path, wanted in traverse_util.flatten_dict(shapes).items():
        x = pop_tensor(tensors, name := _torch_name(*path[1:]), misfit)
        found[path] = x.transpose(2, 3, 1, 0) if x.ndim == 4 else x
        if found[path].shape != wanted.shape:
            raise InputError(f"{misfit}: its {name} has the shape {x.shape}.")
    check_all_read(tensors, r"^fc\.|\.num_batches_tracked$", misfit)
    return found


def _torch_name(layer: str, unit: str, *leaf: str) -> str:
    stage = (int(layer.removeprefix("layers_")) + 1) // 2
    if stage == 0:
        conv, norm = "conv1", "bn1"
    elif unit == "shortcut":
        conv, norm = (f"layer{stage}.0.downsample.{i}" for i in (0, 1))
    else:
        block, place = divmod(int(unit.removeprefix("conv_")), 2)
        conv, norm = (f"layer{stage}.{block}.{kind}{place + 1}" for kind in ("conv", "bn"))
    return f"{conv}.weight" if leaf == ("kernel",) else f"{norm}.{_NORM[leaf[1]]}"
