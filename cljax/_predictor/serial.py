"""Turns a model into plain values and named arrays, and back. docs/reference/files.md has both."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from cljax import data
from cljax._errors import InputError
from cljax._files import plain
from cljax._predictor.history import HeldOut, History
from cljax._predictor.inputs import Form
from cljax._predictor.predictor import Predictor
from cljax._predictor.programs import Programs, programs_for
from cljax._predictor.settings import Settings
from cljax._versions import versions
from cljax.data._names import name_of
from cljax.data._normalize import Scaling
from cljax.recipes._defaults import completed
from cljax.recipes._methods import entries_of
from cljax.training._checkpoint import migration
from cljax.training._checkpoint.fingerprint import digest
from cljax.training._checkpoint.store import arrays_by_path, path_name


def describe(model: Predictor) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    settings, spec = model.settings, model.programs.spec
    described = {
        **{name: getattr(settings, name) for name in ("config", "given", "seed", "holdout")},
        "weights": settings.weights,
        "frozen": _frozen_hash(settings, model.programs),
        "inputs": model.form._asdict(),
        "labels": model.labels,
        "capacity": {"num_classes": spec.num_classes, "num_tasks": spec.num_tasks},
        "scaled_inputs": {"shape": spec.inputs.shape, "dtype": spec.inputs.dtype.name},
        "tasks": model.tasks,
        "steps": model.steps,
        "versions": versions(),
    }
    parts = ("state", "scaling", "targets", "history", "opening")
    arrays = arrays_by_path({name: getattr(model, name) for name in parts})
    return plain(described), jax.device_get(arrays)


def rebuild(
    described: Mapping[str, Any], arrays: Mapping[str, np.ndarray], weights: Any, network: Any
) -> Predictor:
    """`weights` is where the pretrained ones now lie, and `network` the user's own model."""
    settings = _settings(described, weights, network)
    config, one = settings.config, jax.ShapeDtypeStruct(**described["scaled_inputs"])
    about = {"regression": settings.is_regression, "boundaries": config["boundaries"]}
    spec = data.Spec(one, scenario=config["scenario"], **described["capacity"], **about)
    programs = programs_for(settings, spec)
    if _frozen_hash(settings, programs) != described["frozen"]:
        raise InputError("Your model has other frozen weights than the one that was saved.")
    shape, dtype, columns = (described["inputs"][name] for name in Form._fields)
    if columns is not None:
        from cljax._predictor.tables import stored_columns

        columns = stored_columns(columns)

    def group(prefix: str, names: Any) -> Any:
        found = tuple(arrays.get(f"{prefix}:{name}") for name in names)
        return None if found[0] is None else found

    held = group("history:held", HeldOut._fields)
    hashes = {k: arrays[f"history:{k}"] for k in ("learnt", "updates") if f"history:{k}" in arrays}
    return Predictor(
        settings,
        Form(tuple(shape), dtype, columns),
        Scaling._make(arrays.get(f"scaling:{name}") for name in Scaling._fields),
        group("targets", range(2)),
        programs,
        _state(programs.shapes, arrays),
        tuple(described["labels"]),
        {name_of(label): output for output, label in enumerate(described["labels"])},
        described["tasks"],
        described["steps"],
        History(**hashes, held=held and HeldOut._make(held)),
        group("opening", range(2)),
    )


def with_own_model(settings: Settings, network: Any) -> Settings:
    """Only a user's own words import code, and never a file's."""
    named = settings.config["model"]
    if not settings.has_own_model and network is not None:
        raise InputError(f"The saved model is cljax's own {named}. Leave model out.")
    if settings.has_own_model and network is None:
        hint = "" if named == "your:model" else f" If you trust the folder, that is {named}."
        raise InputError(f"The saved model has a network of your own. Give it as model.{hint}")
    if isinstance(network, str):
        return dataclasses.replace(settings, config=settings.config | {"model": network})
    return dataclasses.replace(settings, network=network)


def _settings(described: Mapping[str, Any], weights: Any, network: Any) -> Settings:
    try:
        entries_of(described["config"]["method"])
    except InputError:
        method = described["config"]["method"]
        raise InputError(f"The method {method!r} is not registered. Import its plug-in.") from None
    config = completed(described["config"]) | ({"weights": str(weights)} if weights else {})
    own = {name: described[name] for name in ("given", "seed", "holdout", "weights")}
    return with_own_model(Settings(config, **own), network)


def _frozen_hash(settings: Settings, programs: Programs) -> str | None:
    """Those of a user's own model come with it, and are not saved."""
    return digest(programs.frozen) if settings.has_own_model and programs.frozen else None


def _state(shapes: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    stored = {k.removeprefix("state:"): x for k, x in arrays.items() if k.startswith("state:")}
    wanted = {name: np.empty(x.shape, x.dtype) for name, x in arrays_by_path(shapes).items()}
    stored |= migration.added(wanted, stored)
    for name in sorted({*stored, *wanted}):
        forms = [own[name].shape if name in own else "nothing" for own in (stored, wanted)]
        if forms[0] != forms[1]:
            raise InputError(
                f"At {name}, the saved model has {forms[0]} and today's {forms[1]}. Give it the "
                "model and the plug-in that it learnt with."
            )

    def leaf(path: Any, like: Any) -> np.ndarray:
        x = stored[path_name(path)] if like.size else np.zeros(like.shape)
        return x.view(like.dtype) if x.dtype.kind == "V" else x.astype(like.dtype, copy=False)

    return jax.device_put(jax.tree.map_with_path(leaf, shapes))
