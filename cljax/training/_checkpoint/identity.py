"""Decides whether a folder is this run's."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any

import jax

from cljax import _files
from cljax._errors import InputError
from cljax._locks import locked
from cljax._versions import build, versions
from cljax.data import Stream
from cljax.data._stack import StreamStack
from cljax.methods import Method, State
from cljax.training._checkpoint.fingerprint import (
    checksum,
    digest,
    hash_of_weights,
    traced_measures,
    traced_method,
)
from cljax.training._checkpoint.store import FORMAT, Checkpoints, about
from cljax.training._parallel.hosts import Hosts
from cljax.training._programs import Programs, RunInputs
from cljax.typing import PyTree


def weights_of(programs: Programs, inputs: RunInputs) -> dict[str, PyTree]:
    """Gives the arrays by which a run is known, as formats 1 and 2 had them: without names."""
    state = inputs.state._replace(names=None) if isinstance(inputs.state, State) else inputs.state
    return {"initial_state": state, "frozen": programs.given_frozen}


def describe(
    checkpoints: Checkpoints,
    method: Method,
    programs: Programs,
    streams: StreamStack,
    inputs: RunInputs,
) -> dict[str, Any]:
    """Gives the contents of `run.json`, which only the leader gets whole.

    A choice that is at its default has no key.
    """
    stages, placement = programs.stages, programs.executor.placement
    stream, options = streams.first, stages.options
    run: dict[str, Any] = {"seeds": inputs.seed, "steps": stages.totals}
    run |= {"schedule": stream.schedule, "batch_size": stages.batch_sizes}
    run |= {"evaluate_on": options.evaluate_on}
    if monitor := options.monitor:
        run["monitor"] = monitor.every, monitor.around, monitor.examples, monitor.future
    choices = {"no_boundaries": not options.boundaries, "no_shuffle": not stages.batches.shuffles}
    choices |= {"eval_online": options.scores_online, "diagnose": options.diagnose is not None}
    run |= {name: True for name, holds in choices.items() if holds}
    run |= {"evaluated": stages.plan.full_stages} if stages.plan.is_limited else {}
    run["initial_state"] = None if inputs.state is None else checksum(inputs.state)
    if programs.shared.frozen is not None:
        run["frozen"] = checksum(programs.shared.frozen)
    if checkpoints.config is None and placement.hosts.is_leader:
        run |= {"data": _data_digest(stream), "scenario": stream.scenario}
        run |= {"method": traced_method(method, stream.spec)}
        run |= {"metric": traced_measures(method, stream.spec, options)}
        run |= {"data_by_seed": digest(inputs.seed, streams.differing)} if streams.differing else {}
    made_by = {"versions": versions(), "build": build()}
    return _files.plain({"format": FORMAT, "run": run, "config": checkpoints.config, **made_by})


@contextlib.contextmanager
def claimed(
    checkpoints: Checkpoints,
    description: dict[str, Any],
    stream: Stream,
    weights: dict[str, PyTree],
    hosts: Hosts,
) -> Iterator[bool]:
    """Makes the folder this run's, or raises. It gives whether another build of cljax began it."""
    path = checkpoints.path
    with contextlib.ExitStack() as stack:
        with hosts.failing_together():
            if hosts.is_leader:
                stack.enter_context(locked(path))
                if old := about(path):
                    _check_same(old, _in_format(old, description, weights), checkpoints, stream)
                else:
                    _files.write_json(description, path / "run.json")
        with hosts.failing_together():
            if not (old := about(path)):
                raise InputError(
                    f"Only the first process sees {path}. Checkpoints need a shared folder or a "
                    "bucket."
                )
        yield old.get("build") != build()


def _in_format(
    old: dict[str, Any], new: dict[str, Any], weights: dict[str, PyTree]
) -> dict[str, Any]:
    """Hashes the weights again if the folder's format did so otherwise, and one host can."""
    run = dict(new["run"])
    for name, tree in weights.items() if old["format"] < FORMAT else ():
        if tree is not None:
            is_here = all(getattr(x, "is_fully_addressable", True) for x in jax.tree.leaves(tree))
            run[name] = hash_of_weights(tree, old["format"]) if is_here else old["run"].get(name)
    return new | {"run": run}


def _data_digest(stream: Stream) -> str:
    return digest(stream, stream.train._source.host, stream.test._source.host)


def _check_same(
    old: dict[str, Any], new: dict[str, Any], checkpoints: Checkpoints, stream: Stream
) -> None:
    """An upgrade may add settings to a config, and trace the same method into other text."""
    old_config, config, run, unchecked = old["config"] or {}, new["config"] or {}, new["run"], []
    if old.get("build") != build():
        unchecked = [name for name in config if name not in old_config and config[name] is not None]
        config = {name: value for name, value in config.items() if name not in unchecked}
        traced = {name: old["run"].get(name) for name in ("method", "metric")}
        unchecked += [name for name, value in traced.items() if value and value != run.get(name)]
        run = run | traced
        if "data" in run and stream.validation is not None:  # a file's own was once left unread
            without = _data_digest(dataclasses.replace(stream, validation=None))
            run = run | {"data": without} if old["run"].get("data") == without else run
    if changed := _files.differences(old_config, config) or _files.differences(old["run"], run):
        raise InputError(
            f"{checkpoints.path} holds a run with another {changed}. Choose another folder."
        )
    if unchecked:
        warnings.warn(
            f"{checkpoints.path} is from another version of cljax or JAX, so its "
            f"{', '.join(unchecked)} cannot be checked, and is taken to be this run's.",
            stacklevel=2,
        )
