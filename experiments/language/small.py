"""Every mechanism on the small decoder, trained from scratch on English, German and Python."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cljax import recipes
from experiments.common.records import Output, mean_and_deviation, print_table
from experiments.common.runs import Settings, runner
from experiments.common.search import around, middle, search, tune_then_test
from experiments.language.study import HELD_OUT, SEARCHED, beside, losses, score, sizes

STORED, BATCH = 200, 8
# Stated here, so that the study does not move with the defaults that it chose.
PROTOCOL: Settings = {"context": 128, "depth": 2, "batch_size": BATCH, "warmup": 0.05, **HELD_OUT}


def by_seed(out: Output, row: str, size: Settings, seeds: int) -> np.ndarray:
    """[seed, stage, task]. The row "plain" is `sgd` at the `best_rate`, as the others start."""
    records, method = out.records(f"small-{row}"), row.replace("plain", "sgd")
    records.require("size", {name: value for name, value in size.items() if name != "data"})
    rate = best_rate(out, size)
    settings = size | PROTOCOL | sizes(method, STORED, BATCH) | rate
    validate, test = (
        runner(recipes.configure(method, "text", **settings, evaluate_on=on), None)
        for on in ("validation", "test")
    )
    found = tune_then_test(
        records,
        lambda point: losses(validate(point)),
        rate if row == "plain" else around(middle(SEARCHED[method])),
        lambda point, seed: losses(test(point, seed)),
        seeds,
        score,
    )
    return np.array(found, float)


def best_rate(out: Output, size: Settings) -> Settings:
    """The one at which plain training best learns each domain, whatever it then forgets."""

    def learnt(found: Any) -> float | None:
        return score([np.diagonal(np.array(found, float), -1)])

    config = recipes.configure("sgd", "text", **size, **PROTOCOL, evaluate_on="validation")
    run = runner(config, None)
    records = out.records("small-sgd")
    propose = around(middle(SEARCHED["sgd"]))
    return records.cell(
        "plain", lambda: search(records, "search", lambda p: losses(run(p)), propose, learnt)
    )


def main(
    out: Output,
    *,
    corpus: str,
    rows: Sequence[str] = ("plain", *SEARCHED),
    seeds: int = 3,
    width: int = 64,
    steps: int = 500,
) -> None:
    """Searches one setting of each method on validation documents, and then tests it.

    It takes about an hour and a half of one core.
    """
    size: Settings = {"data": corpus, "width": width, "steps": steps}
    of = functools.partial(by_seed, out, size=size, seeds=seeds)
    found = {method: of(method) for method in rows}

    def rise(loss: np.ndarray) -> np.ndarray:
        return loss[:, -1, 0] - loss[:, 1, 0]

    def gain(loss: np.ndarray) -> np.ndarray:
        """From where plain training stood, so that what a method kept before earns it no less."""
        return plain[:, -2, -1] - loss[:, -1, -1]

    def row(method: str, loss: np.ndarray) -> list[str]:
        ((name, value),) = out.records(f"small-{method}")["settings"].items()
        cells = [beside(change(loss), change(plain)) for change in (rise, gain)]
        finals = [f"{x:.2f}" for x in loss[:, -1].mean(0)]
        perplexity = mean_and_deviation(np.exp(loss[:, -1]).mean(1))
        return [
            method if method == "plain" else f"`{method}`",
            f"`{name}={value:g}`",
            *cells,
            *finals,
            perplexity,
        ]

    plain = of("plain")
    titles = ["method", "chosen", "rise in English", "gain on Python", "English", "German"]
    print_table([*titles, "Python", "perplexity"], map(row, found, found.values()))
