"""Makes a model of a run that the command has finished."""

import operator
import os
from typing import Any

import jax
import numpy as np

from cljax import data, training
from cljax._errors import InputError
from cljax._files import locate
from cljax._predictor import serial
from cljax._predictor.history import HeldOut, History, input_hashes, update_hash
from cljax._predictor.inputs import Form
from cljax._predictor.labels import with_classes
from cljax._predictor.predictor import Predictor
from cljax._predictor.programs import programs_for
from cljax._predictor.settings import Settings
from cljax._store.dependencies import has_weights
from cljax._store.identity import why_outdated
from cljax._store.loading import identity_of, load_results
from cljax._store.results import is_from_python
from cljax.data._normalize import Scaling, target_moments
from cljax.data._stream import unstack_tasks
from cljax.models._identity import weights_identity
from cljax.recipes._benchmarks import benchmark_of
from cljax.recipes._stream import Streams


def from_run(
    folder: str | os.PathLike[str],
    seed: int | None,
    data_dir: str | os.PathLike[str] | None,
    network: Any,
    holdout: int,
) -> Predictor:
    """Reads the run's data again, for its columns, names and scale. That must not have changed."""
    path, streams = locate(folder), Streams(data_dir)
    results = finished_run(path)
    config, seeds = results["config"], results["config"]["seeds"]
    if (seed := seeds[0] if seed is None else seed) not in seeds:
        raise InputError(f"{path} has the seeds {seeds}, and not {seed}.")
    config = config | {"seeds": [seed]}  # whose own stream it is, if each has one
    weights = weights_identity(config["weights"]) if has_weights(config) else {}
    settings = Settings.of_run(config, seed, holdout, weights.get("checksum"))
    settings = serial.with_own_model(settings, network)

    stream, source, stored = streams.stream(config), streams.source(config), identity_of(results)
    now = stored._replace(checksum=streams.checksum(config))
    now = now._replace(command=stored.command | ({"weights": weights} if weights else {}))
    if why := why_outdated(stored, now, stream, path):
        raise InputError(f"{path} {why}. A model needs what the run had.")
    x, y, columns = _training_rows(source)
    model = Predictor(settings, Form(x.shape[1:], x.dtype.name, columns), tasks=stream.num_tasks)
    model = _with_labels(model, stream, y)
    programs = programs_for(settings, _unnamed(stream.spec, settings))
    states = training.Checkpoints(path / "checkpoint").restore(programs.method, programs.spec)
    state = jax.device_put(jax.tree.map(operator.itemgetter(seeds.index(seed)), states))
    model = model.replace(programs=programs, state=state, scaling=_scaling(settings, stream, x))
    return model.replace(history=_history(model, stream, source))


def finished_run(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Reads the results of a run that can become a model."""
    path = locate(folder)
    if not (file := path / "results.json").exists():
        inside = [f", such as {own.parent}" for own in sorted(path.glob("*/results.json"))]
        raise InputError(f"There is no {file}. Name one method's folder{''.join(inside[:1])}.")
    results = load_results(file)
    if is_from_python(results) or not (path / "checkpoint").exists():
        raise InputError(f"{path} has no checkpoint of cljax run, so its weights are not kept.")
    if not results["finished"]:
        raise InputError(f"{path} has not finished. Run its command again first.")
    kind = benchmark_of(results["config"]["benchmark"]).kind
    if kind in ("permuted", "rotated", "text"):
        raise InputError(
            f"A run on {kind} data cannot become a model, which reads examples as they are."
        )
    return results


def _training_rows(source: Any) -> tuple[Any, np.ndarray, Any]:
    """Gives the inputs and labels that a stream's training rows index, and a table's columns."""
    if hasattr(source, "dataset"):
        return source.dataset.x_train, source.dataset.y_train, source.dataset._columns
    return source.x, source.y, source.columns


def _with_labels(model: Predictor, stream: data.Stream, y: np.ndarray) -> Predictor:
    if model.settings.is_regression:
        moments = target_moments(y[_first_rows(model, stream), None])
        return model.replace(targets=tuple(own.reshape(()) for own in moments))
    if None in stream._names:
        raise InputError("In Domain-IL an output stands for several classes, so it has no name.")
    by_output = dict(zip(sum(stream.outputs, ()), sum(stream.classes, ()), strict=True))
    return with_classes(model, [by_output[output] for output in range(len(by_output))])


def _first_rows(model: Predictor, stream: data.Stream) -> np.ndarray:
    """The first window's training rows, wherever a schedule has put them."""
    _, owners, rows = np.concatenate(unstack_tasks(stream.train), 1)
    if not (owners == 0).any():
        raise InputError("The run's schedule leaves out the first window, which has its scale.")
    return np.unique(rows[owners == 0])


def _unnamed(spec: data.Spec, settings: Settings) -> data.Spec:
    counts = spec.num_classes, spec.num_tasks, spec.scenario
    return data.Spec(
        spec.inputs, *counts, spec.regression, boundaries=settings.config["boundaries"]
    )


def _scaling(settings: Settings, stream: data.Stream, x: Any) -> Scaling:
    """A stream stores its inputs with any centre taken off, so one row gives that back."""
    source, centre = stream.train._source, None
    if source.scale is not None and x.dtype != np.uint8 and x.ndim != 4:
        row = int(np.asarray(stream.train._rows)[0, 0])
        kept = np.asarray(source.inputs[row] if source.host is None else source.host[row])
        centre = None if (x[row].astype(kept.dtype) == kept).all() else x[row] - kept.astype(float)
    return jax.device_get(Scaling(centre, source.scale, source.shift))


def _history(model: Predictor, stream: data.Stream, source: Any) -> History:
    """Notes what was trained on, and holds out a few of the run's test examples."""
    x, y, _ = _training_rows(source)
    x_test = source.dataset.x_test if hasattr(source, "dataset") else x
    outputs, _, rows = np.concatenate(unstack_tasks(stream.train), 1)
    hashes = input_hashes(x)[rows]
    regression = model.settings.is_regression
    update = update_hash(hashes, y[rows, None] if regression else outputs)
    history = History().after(update, hashes, None)
    outputs, tasks, rows = np.concatenate(unstack_tasks(stream.test), 1)
    labels, hashes = y[rows, None] if regression else outputs, input_hashes(x_test)[rows]
    splits, rng = np.full(len(rows), "test"), np.random.default_rng(model.settings.seed)
    held = history.divide(hashes, labels, splits, model.settings.holdout, rng)[1]
    if not len(held):
        return history
    examples = model.features(x_test[rows[held]]), labels[held], tasks[held], hashes[held]
    return history._replace(held=HeldOut(*examples))
