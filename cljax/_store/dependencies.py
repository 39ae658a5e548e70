"""What a result depends on beside its config and its data: pretrained weights and a user's code.

A record of them has these keys, each only where it applies:

    weights  their checksum, and a hub's revision
    code     hashes of the traced method and metrics, which ignore comments and unused functions
    source   a hash of the files that define those
    build    a hash of cljax and JAX, under another of which the same code may trace differently
"""

import functools
import hashlib
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from cljax import data, methods
from cljax._versions import build
from cljax.models._identity import weights_identity
from cljax.recipes._build import Plan
from cljax.recipes._methods import users_entries
from cljax.recipes._plugins import load_function
from cljax.recipes._setting import Config, split_names
from cljax.training._checkpoint.fingerprint import digest, traced_method
from cljax.training._frozen import frozen_weights, state_shapes

KEYS = ("weights", "code", "source", "build")


class Dependencies:
    """Makes those records, and reads each pretrained model once."""

    def __init__(self) -> None:
        self._weights = functools.cache(weights_identity)

    def of(self, config: Config, stream: data.Stream, plan: Plan) -> dict[str, Any]:
        found = {"weights": self._weights(str(config["weights"]))} if has_weights(config) else {}
        code = {}
        if users_entries(config["method"]) or ":" in config["model"]:
            code["run"] = _method_hash(plan.method, stream.spec)
        if _own_metrics(config):
            code["metrics"] = _metrics_hash(plan, stream)
        own = {"code": code, "source": _source_hash(config), "build": build()}
        return found | (own if code else {})


def has_weights(config: Config) -> bool:
    return config["model"] == "pretrained" or bool(config["features"])


def has_own_code(config: Config) -> bool:
    return bool(users_entries(config["method"]) or ":" in config["model"] or _own_metrics(config))


def changed_dependency(stored: Mapping[str, Any], now: Mapping[str, Any], where: Any) -> str | None:
    """Names what differs between two records. What cannot be compared gets a warning."""

    def warn(why: str, what: str) -> None:
        message = f"{where} {why}, so a change in {what} cannot be noticed. If there was one, give "
        warnings.warn(f"{message}another --out.", stacklevel=1)

    if differ(stored.get("weights", {}), now.get("weights", {})):
        return "content of the weights"
    if now.get("weights") and "weights" not in stored:
        warn("has no checksum of its weights", "them")
    if differ(stored.get("code") or {}, now.get("code") or {}):
        edited = "source" in stored and stored["source"] != now["source"]
        if edited or stored.get("build") == build():
            return "version of your own code"
        warn("is from another version of cljax or JAX", "your own code")
    elif "metrics" in now.get("code", {}).keys() - stored.get("code", {}).keys():
        warn("has no hash of your metrics", "them")
    return None


def differ(old: Any, new: Any) -> bool:
    """Compares what both record. A revision that leaves the weights as they were is no change."""
    if not isinstance(old, Mapping):
        return old != new
    return any(differ(old[key], new[key]) for key in old.keys() & new.keys() - {"revision"})


def _method_hash(method: methods.Method, spec: data.Spec) -> str:
    frozen = state_shapes(method, spec)[1]
    weights = digest(frozen_weights(method, spec))[:16] if frozen else ""
    return traced_method(method, spec)[:16] + weights


def _metrics_hash(plan: Plan, stream: data.Stream) -> str:
    def measure(logits: jax.Array, batch: data.Batch) -> list[jax.Array]:
        return [metric(logits, batch) for metric in plan.options["monitor"].metrics.values()]

    def example(key: jax.Array, stream: data.Stream) -> tuple[jax.Array, data.Batch]:
        batch = stream.test[0].batch(jnp.arange(2))
        state = plan.method.init(key, stream.spec)
        return plan.method.predict(state, batch.inputs, batch.task), batch

    traced = jax.jit(measure).lower(*jax.eval_shape(example, jax.random.key(0), stream))
    return hashlib.sha256(traced.as_text().encode()).hexdigest()[:16]


def _own_metrics(config: Config) -> list[str]:
    return [name for name in split_names(config["eval_metrics"]) if ":" in name]


def _own_functions(config: Config) -> Iterator[Callable[..., Any]]:
    yield from (entry.factory for entry in users_entries(config["method"]))
    yield from (load_function("metric", name) for name in _own_metrics(config))
    if ":" in config["model"]:
        yield load_function("model", config["model"])


def _source_hash(config: Config) -> str:
    files = (getattr(inspect.getmodule(f), "__file__", None) for f in _own_functions(config))
    contents = (Path(file).read_bytes() for file in files if file and Path(file).is_file())
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]
