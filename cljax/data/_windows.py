"""A table in order of time, and the stream whose tasks are its windows."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from cljax import checks
from cljax._errors import InputError
from cljax.data._holdout import TRAINING, hold_out
from cljax.data._labels import of_one_kind, one_each
from cljax.data._normalize import Normalization, Scaling, target_moments
from cljax.data._problem import Problem
from cljax.data._sheet import read_sheet
from cljax.data._stream import Stream, stack_tasks
from cljax.data._table_inputs import Columns, choose_inputs, encode
from cljax.data._table_numbers import numbers_of
from cljax.data._tables import class_labels, labelled_rows, tell_of
from cljax.data._task import Source
from cljax.data._time_order import in_time_order


class Series(NamedTuple):
    """A table's rows, the earliest first."""

    x: np.ndarray
    y: np.ndarray  # a class, or a real target
    times: np.ndarray
    splits: np.ndarray  # as the files or a column state them
    columns: Columns

    def checksum(self) -> str:
        digest = hashlib.sha256(f"{self.x.shape} {self.y.tolist()!a}".encode())
        for part in (self.x, np.diff(self.times) > 0, self.splits == "train"):
            digest.update(part.tobytes())
        return digest.hexdigest()


def read_series(
    files: Mapping[Path, str],
    label: str | None,
    time: str | None,
    keep_columns: Sequence[str],
    regression: bool,
) -> Series:
    sheets = [read_sheet(path, label, [] if time is None else [str(time)]) for path in files]
    rows = labelled_rows(sheets, files, label, keep_columns, not regression)
    (sheet, label, splits, names, notes), times = in_time_order(rows, time, keep_columns)
    if regression:
        y = numbers_of(sheet, label)
    else:
        y = of_one_kind(one_each(class_labels(sheet, label), len(times), f"The column {label!r}"))
    columns = choose_inputs(sheet, label, names, keep_columns, splits == "train", notes)
    x = encode(sheet, columns.inputs)
    unused = ["The validation rows are not used: each window gives its own."]
    tell_of(notes + unused * ("validation" in splits), label)
    return Series(x, y, times, splits, columns)


def windows(
    series: Series,
    count: int,
    *,
    regression: bool,
    scenario: str,
    test_share: float,
    validation: float,
    normalize: Normalization,
) -> Stream:
    """Cuts the training rows into tasks of about one size, each tested on its own last rows.

    Rows that the table marks for testing are one more task, which is only evaluated. Inputs and
    targets are scaled by the first window's training rows.
    """
    shares = {"test": test_share} | ({"validation": validation} if validation else {})
    rows: dict[str, list[np.ndarray]] = {name: [] for name in ("train", *shares)}
    for number, window in enumerate(cut := _cut(series, count)):
        moments = np.unique(series.times[window], return_inverse=True)[1]
        groups = moments if moments.max() >= len(shares) else np.arange(len(window))
        held = hold_out(groups, list(shares.values()), None)
        for split, name in enumerate(rows, TRAINING):
            if not (own := window[held == split]).size:
                raise InputError(f"Window {number} has no {name} row. Choose fewer tasks.")
            rows[name].append(own)
    if (marked := np.flatnonzero(series.splits == "test")).size:
        rows["test"].append(marked)
        if validation:  # every task needs some, and this one is never trained on
            rows["validation"].append(rows["validation"][-1])

    first = rows["train"][0]
    scaling = Scaling.of(series.x, "always" if normalize is True else normalize, jnp.float32, first)
    inputs = jnp.asarray(np.asarray(scaling.centred(series.x)))
    source = Source(inputs, scaling.scale, scaling.shift)
    classes: Any = [(0,)] * len(rows["test"])
    labels, outputs = np.zeros(len(series.y), int), classes
    if regression:
        mean, deviation = target_moments(series.y[first, None])
        targets = jnp.asarray((series.y[:, None] - mean) / deviation, jnp.float32)
        scaled: Any = {"targets": targets, "target_scale": jnp.asarray(deviation, jnp.float32)}
        source = dataclasses.replace(source, problem=Problem.regression(), **scaled)
    else:
        names, labels = np.unique(series.y, return_inverse=True)
        outputs = [tuple(np.unique(labels[own]).tolist()) for own in (*cut, marked) if own.size]
        classes = [tuple(names[list(own)].tolist()) for own in outputs]

    def stacked(tasks: list[np.ndarray]) -> Any:
        columns = (
            np.stack([labels[own], np.full_like(own, i), own]) for i, own in enumerate(tasks)
        )
        return stack_tasks(list(columns), source)

    made = {name: stacked(own) for name, own in rows.items()}
    described = scenario, tuple(classes), tuple(outputs), tuple((i,) for i in range(count))
    return Stream(
        made["train"], made["test"], made.get("validation"), *described, _is_named=not regression
    )


def _cut(series: Series, count: int) -> list[np.ndarray]:
    """Rows of one time stay in one window."""
    checks.count("tasks", count)
    rows = np.flatnonzero(series.splits == "train")
    times = series.times[rows]
    if count > len(rows) or len(starts := _starts(times, count)) < count:
        raise InputError(
            f"{len(rows):,} rows at {len(np.unique(times)):,} different times do not fill {count} "
            "windows. Choose fewer tasks."
        )
    return np.split(rows, starts[1:])


def _starts(times: np.ndarray, count: int) -> np.ndarray:
    """Each window begins at the first row of a time: the one nearest to an even cut."""
    firsts, even = np.flatnonzero(np.r_[True, np.diff(times) > 0]), np.arange(count) / count
    nearest = np.interp(even * len(times), firsts, range(len(firsts))).round().astype(int)
    return firsts[np.unique(nearest)]
