"""La-MAML beside experience replay, on 20 short tasks of permuted MNIST."""

import dataclasses
import functools
from collections.abc import Collection
from typing import Any

import jax
import optax

from cljax import data, methods, models, training
from experiments.common.records import Output, mean_and_deviation, print_table
from experiments.common.runs import SEARCH_SEED, Settings
from experiments.common.search import around, percent_by_seed, tune_then_test

# name: (the updates on each batch, and La-MAML's order or None for replay)
ROWS = {
    "er-1": (1, None),
    "first-1": (1, 1),
    "er-5": (5, None),
    "first-5": (5, 1),
    "second-5": (5, 2),
}
# Where the searches start.
REPLAY = {"rate": 0.1, "strength": 1.0}
PAPER = {"initial_rate": 0.15, "meta_rate": 0.3}  # second order keeps these, and is not searched


def make(row: str, settings: Settings) -> methods.Method:
    model, (repeats, order) = models.mlp(10, init="uniform"), ROWS[row]
    if order is not None:
        own = methods.la_maml(**settings, inner_steps=10, repeats=repeats, second_order=order == 2)
        return methods.learner(model, optax.identity(), own)
    replay = methods.learner(
        model, optax.sgd(settings["rate"]), methods.er(200, settings["strength"])
    )

    def step(state: Any, batch: data.Batch, key: jax.Array) -> tuple[Any, Any]:
        """Each update draws other stored examples, and the batch is offered to the buffer once."""

        def update(now: Any, key: jax.Array) -> tuple[Any, Any]:
            return replay.step(now._replace(mechanisms=state.mechanisms), batch, key)

        last, info = jax.lax.scan(update, state, jax.random.split(key, repeats))
        return last, {"loss": info["loss"][0]}

    return replay._replace(step=step)


@functools.partial(jax.jit, static_argnums=(0, 1))
def accuracy(row: str, on: str, settings: Settings, stream: data.Stream, seed: int) -> jax.Array:
    """Only the last state is evaluated on all the examples."""
    method, brief = make(row, settings), dataclasses.replace(stream, test=stream.test.subset(1))
    state = training.train(method, brief, jax.random.key(seed), batch_size=10).state
    return training.evaluate(method, state, stream, on).mean()


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    rows: Collection[str] = ROWS,
    seeds: int = 5,
) -> None:
    """Both get 200 stored examples, batches of 10 + 10, as many updates and the same search.

    A task has 1,000 images, as in La-MAML's paper. Each seed has its own images and permutations.
    """
    mnist = functools.cache(lambda: data.load("mnist", data_dir))

    def run(row: str, on: str, settings: Settings, seed: int = SEARCH_SEED) -> jax.Array:
        options: dict[str, Any] = {"validation": 0.03, "per_class": 100, "normalize": False}
        return accuracy(row, on, settings, data.permuted(mnist(), 20, seed=seed, **options), seed)

    table = []
    for row in rows:
        records = out.records(f"la_maml/{row}")
        validate, test = (functools.partial(run, row, on) for on in ("validation", "test"))
        choose: Any = {None: around(REPLAY), 1: around(PAPER), 2: PAPER}[ROWS[row][1]]
        tune_then_test(records, validate, choose, test, seeds)
        table.append(
            [row, mean_and_deviation(percent_by_seed(records), 1), str(records["settings"])]
        )
    print_table(["", "test accuracy", "settings"], table)
