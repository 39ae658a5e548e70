"""Low-rank adapters on frozen weights (Hu et al., 2022, arXiv:2106.09685)."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util

from cljax import checks
from cljax._arrays import floats_as
from cljax._errors import InputError
from cljax.data import Spec
from cljax.models._adapters import as_model
from cljax.models._frozen import with_frozen
from cljax.models._model import Layer, Model
from cljax.typing import Params, PyTree, Scalar

_SUFFIX = "_lora"  # a matrix's adapter stands beside it, under its name and this
_KERNELS_UP = f"kernel{_SUFFIX}", "up"
_ATTENTION = "query", "value"

Path = tuple[Any, ...]


def with_lora(
    model: Any,
    rank: int = 8,
    *,
    targets: Sequence[str] | None = None,
    scale: Scalar = 1.0,
    spec: Spec | None = None,
) -> Model:
    """The same network, in which a frozen matrix W acts as W + scale · down @ up.

    A learner's parameters are then the adapters and the head alone, and so are its Fishers, anchors
    and teachers. `up` starts at 0, so the network starts as it was. A kernel with more axes counts
    as a matrix from all the others to its last.

    Sixteen bits cannot hold W plus a small change. So the network runs in float32, even under
    `bfloat16=True`, unless its layers add all adapters themselves, as the transformers' blocks do.

    >>> from cljax import data, models
    >>> spec = data.Spec(jnp.zeros(64), num_classes=10, num_tasks=5)
    >>> model = with_lora(models.mlp(10), rank=4, spec=spec)

    Args:
      model: Any that `methods.learner` takes.
      rank: Of each adapter.
      targets: Which matrices get one, by whole parts of their paths, as in `methods.freeze`. By
        default those under "query" and "value", or all if there are none.
      scale: The paper's α / rank.
      spec: For a model with no frozen weights yet. All but its head are then frozen as its `init`
        gives them, with one fixed key for all seeds. The head is a sequence's last layer, or else
        each layer with one output a class. Running statistics go on running.
    """
    checks.count("rank", rank)
    checks.number("scale", scale)
    model = as_model(model)
    if model.frozen is None:
        model = _frozen_but_for_its_head(model, spec)
    frozen = traverse_util.flatten_dict((model.frozen or ({}, {}))[0])
    paths = _chosen(
        [p for p, x in frozen.items() if np.ndim(x) > 1 + (p[0] in model.stacked)], targets
    )

    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        params, state = model.init(key, spec)
        flat = traverse_util.flatten_dict(params, keep_empty_nodes=True)
        keys = jax.random.split(jax.random.fold_in(key, 1), len(paths))
        for path, own in zip(paths, keys, strict=True):
            make: Any = functools.partial(_adapter, rank=rank)
            if path[0] in model.stacked:
                make, own = jax.vmap(make), jax.random.split(own, len(flat[path]))
            flat[*path[:-1], f"{path[-1]}{_SUFFIX}"] = make(own, flat[path])
        return traverse_util.unflatten_dict(flat), state

    apart = {layer.name for layer in model.layers or () if layer.takes_adapters} | {*model.stacked}

    def adapted(params: Params) -> Params:
        merged = _merged({k: x for k, x in params.items() if k not in apart}, scale)
        return merged | {k: _scaled(x, scale) for k, x in params.items() if k in apart}

    def wide_enough(params: Params, *rest: Any) -> tuple[Any, ...]:
        """The arguments, in float32 if an adapter would be merged into a narrower matrix."""
        flat = traverse_util.flatten_dict(params)
        merged = (flat[path] for path in paths if path[0] not in apart and path in flat)
        narrow = any(x.dtype.itemsize < 4 for x in merged)
        return floats_as(jnp.float32, (params, *rest)) if narrow else (params, *rest)

    def apply(params: Params, state: PyTree, inputs: PyTree, *rest: Any) -> Any:
        params, inputs = wide_enough(params, inputs)
        return _keeping_types(state, *model.apply(adapted(params), state, inputs, *rest))

    def activations(params: Params, state: PyTree, inputs: PyTree, task: jax.Array) -> Any:
        params, inputs = wide_enough(params, inputs)
        return model.activations(adapted(params), state, inputs, task)  # type: ignore[misc]

    def one_layer(layer: Layer, params: Params, state: PyTree, x: Any, keys: Any) -> Any:
        params, x = wide_enough(params, x)
        own = adapted({k: v for k, v in params.items() if k == layer.name})
        return _keeping_types(state, *layer.apply(_merged(params, None) | own, state, x, keys))

    layers = model.layers and tuple(
        layer._replace(apply=functools.partial(one_layer, layer)) for layer in model.layers
    )
    whole = model.save
    save = whole and (lambda params, folder: whole(_merged(params, scale), folder))
    inner = model.activations and activations
    return Model(init, apply, layers, inner, model.frozen, model.stacked, save)


def _keeping_types(before: PyTree, output: Any, state: PyTree) -> tuple[Any, PyTree]:
    """A pass in float32 must not widen running statistics that the model keeps in 16 bits."""
    narrow = any(getattr(x, "itemsize", 4) == 2 for x in jax.tree.leaves(before))
    return output, optax.tree.cast_like(state, before) if narrow else state


def _adapter(key: jax.Array, matrix: jax.Array, rank: int) -> dict[str, jax.Array]:
    inputs, outputs = math.prod(matrix.shape[:-1]), matrix.shape[-1]
    down = jax.random.uniform(key, (inputs, rank), jnp.float32, -1, 1) / math.sqrt(inputs)
    return {"down": down.astype(matrix.dtype), "up": jnp.zeros((rank, outputs), matrix.dtype)}


def _merged(params: Params, scale: Scalar | None) -> Params:
    """The parameters that the network itself knows. Adapters are added, or with None dropped."""
    if not isinstance(params, Mapping):
        return params
    merged = {k: _merged(x, scale) for k, x in params.items() if not str(k).endswith(_SUFFIX)}
    for name, matrix in merged.items():
        if scale is not None and (adapter := params.get(f"{name}{_SUFFIX}")):
            change = (scale * adapter["down"]) @ adapter["up"]
            merged[name] = matrix + change.reshape(matrix.shape).astype(matrix.dtype)
    return merged


def _scaled(params: Params, scale: Scalar) -> Params:
    """Scales the adapters, for a layer that adds them itself."""
    flat = traverse_util.flatten_dict(params)
    ups = {p: (scale * x).astype(x.dtype) for p, x in flat.items() if p[-2:] == _KERNELS_UP}
    return traverse_util.unflatten_dict(flat | ups)


def _chosen(paths: list[Path], targets: Sequence[str] | None) -> list[Path]:
    matrices = {path: f"/{'/'.join(map(str, path))}/" for path in paths}
    if not matrices:
        raise InputError("LoRA needs a matrix outside the head, and this model has none.")

    def named(names: Sequence[str]) -> list[Path]:
        return [path for path, text in matrices.items() if any(f"/{n}/" in text for n in names)]

    if targets is None:
        return named(_ATTENTION) or list(matrices)
    targets = [targets] if isinstance(targets, str) else list(targets)
    for name in targets or [""]:
        if not named([name]):
            parts = {str(part): None for path in matrices for part in path}
            raise checks.unknown("frozen matrix", name, parts)
    return named(targets)


def _frozen_but_for_its_head(model: Model, spec: Spec | None) -> Model:
    if spec is None:
        raise InputError(
            "LoRA adapts frozen weights, and this model has none. Give spec=stream.spec to freeze "
            "all but its head, or choose some with models.with_frozen."
        )
    with jax.ensure_compile_time_eval():
        params, _ = model.init(jax.random.key(0), spec)
    if not isinstance(params, Mapping):
        raise InputError("LoRA needs a model whose parameters are nested dicts.")
    flat = traverse_util.flatten_dict(params)
    if model.layers:
        head = {path for path in flat if path[0] == model.layers[-1].name}
    else:
        head = {path for path, x in flat.items() if jnp.shape(x)[-1:] == (spec.num_classes,)}
    if not head:
        raise InputError("LoRA found no head to train. Freeze the rest with models.with_frozen.")
    body = traverse_util.unflatten_dict({path: x for path, x in flat.items() if path not in head})
    return with_frozen(model, body)
