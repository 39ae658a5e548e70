"""The benchmark of a table in order of time. Its tasks are windows, and it is scored online."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from cljax import data, methods, models
from cljax._errors import InputError
from cljax._files import on_disk
from cljax.data._read import kind_of
from cljax.data._stream import unstack_tasks
from cljax.recipes._benchmarks.benchmark import Benchmark
from cljax.recipes._benchmarks.schedule import scheduled
from cljax.recipes._methods import mechanisms_by_entry
from cljax.recipes._sections import DataSettings
from cljax.recipes._setting import Config, split_names

_ONLINE = {"epochs": 1, "steps": None, "batch_size": 1}
_NOT_FOR_TABLES = ("features", "image_size", "augment", "per_class", "on_host")


class Windows(Benchmark):
    kind, summary = "windows", "a table in order of time, scored before it is learnt"
    takes_dataset, default_methods = False, ("sgd", "er")

    def defaults(self) -> dict[str, Any]:
        order = {"shuffle": False, "eval_online": True, "restart_optimizer": False}
        return _ONLINE | order | {"normalize": "always", "width": 100}

    def tuned(self, entry: methods.Entry, scenario: str) -> dict[str, Any]:
        """Every row is scored, also for a method that would take one step a task."""
        return {**entry.untuned, **_ONLINE}

    def borrows_rate(self, config: Config) -> bool:
        """A search would choose by rows that are yet to be scored."""
        return False

    def implied_by_model(self, config: Config, given: Config) -> dict[str, Any]:
        return {"head_init": "random"} if given.get("model") == "identity" else {}

    def check(self, config: Config) -> None:
        if config["model"] not in ("mlp", "identity") and ":" not in config["model"]:
            raise InputError(f"For a table, model is mlp or your own, not {config['model']}.")
        if given := [name for name in _NOT_FOR_TABLES if config[name]]:
            raise InputError(f"{given[0]} does not apply to a table in order of time.")
        if config["shuffle"] or config["steps"] is not None:
            raise InputError("Windows are learnt whole and in order. Leave out shuffle and steps.")
        if config["problem"] != "regression":
            return
        for name, own in mechanisms_by_entry(config).items():
            if any(mechanism.needs_classes for mechanism in own):
                raise InputError(f"{name} needs classes, and this is a regression.")
        if config["scenario"] == "class" or config["confusion"] or config["eval_metrics"]:
            raise InputError("A regression has no Class-IL, confusion matrix or eval_metrics.")

    def pretrained_model(self, config: Config, num_classes: int, frozen: bool) -> models.Model:
        raise InputError("No pretrained model reads a table.")

    def read(self, config: Config, data_dir: str | os.PathLike[str] | None) -> Any:
        from cljax.data._windows import read_series  # pyarrow is slow to import

        s = DataSettings.of(config)
        if s.data is None or not (tables := kind_of(on_disk(s.data), None, None)[1]):
            raise InputError("time and problem=regression need a table: give --data FILE.csv.")
        label, regression = None if s.label is None else str(s.label), s.problem == "regression"
        return read_series(tables, label, s.time, split_names(s.keep_columns), regression)

    def streams(self, config: Config, source: Any) -> list[data.Stream]:
        from cljax.data._windows import windows

        s = DataSettings.of(config)
        options = {name: getattr(s, name) for name in ("test_share", "validation", "normalize")}
        options |= {"regression": s.problem == "regression", "scenario": config["scenario"]}
        return [scheduled(windows(source, s.tasks, **options), s.schedule)]

    def checksum(self, config: Config, source: Any, stream: Callable[[], data.Stream]) -> str:
        return source.checksum()

    def describe(self, config: Config, source: Any, stream: data.Stream) -> str:
        order = "as in the file" if config["time"] in (None, "rows") else f"by {config['time']!r}"
        target = f"{stream.num_classes} classes" if stream.problem.has_classes else "a number"
        more = ", and the table's own test rows" * (stream.num_tasks > config["tasks"])
        return (
            f"Found in {config['data']}:\n  rows       {len(source.y):,}, in order of time {order}"
            f"\n  predicted  {source.columns.label!r}, {target}, from {source.x.shape[1]} inputs"
            f"\n  tasks      {config['tasks']} windows, each tested on its last "
            f"{config['test_share']:.0%}{more}"
        )

    def baseline(self, config: Config, source: Any, stream: data.Stream) -> dict[str, float]:
        """Predicts each row that is scored online by the label of the table's row before it."""
        rows = np.concatenate([own[2] for own in unstack_tasks(stream.train)])
        now, before = source.y[rows[rows > 0]], source.y[rows[rows > 0] - 1]
        if not config["eval_online"] or not len(now):
            return {}
        if stream.problem.has_classes:  # the first row has none before it, and counts as wrong
            return {"online_accuracy": float((now == before).sum() / len(rows))}
        errors = abs(now - before)
        return {"online_mae": float(errors.mean()), "online_rmse": float((errors**2).mean() ** 0.5)}
