"""The EFC poster's claim that forgetting grows with neither size nor the new task's curvature.

Any method forgets less by learning less, so each stops when it has learnt task B equally well.
B's rows of the head are random and frozen. To scale them changes B's curvature, but neither A's
loss nor B's accuracy at any weights.
"""

import functools
from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cljax import curvature, data, losses, methods, models
from experiments.common.records import Output, Records, mean_and_deviation, print_table
from experiments.common.runs import Settings
from experiments.common.search import around, search
from experiments.efc.contenders import CONTENDERS
from experiments.meta_learning.learner import HEAD

ROWS = ("backprop", "diagonal penalty", "EFC", "NCL", "OWM")
WIDTHS, SCALES = (0.25, 1.0, 4.0), (0.25, 1.0, 4.0)  # times `--width`, and of B's rows
SIDE, BATCH, MOST_STEPS = 14, 128, 500
LEARNT, EXAMPLES = 0.85, 500  # B's accuracy, on so many of its training images
_STARTS = {"EFC": {"strength": 0.01}}  # a random head gives a weak learning signal
A, B = slice(0, 5), slice(5, 10)


class Case(NamedTuple):
    name: str
    width: int
    scale: float


class Study:
    """A network of one width, which has learnt task A."""

    def __init__(self, stream: data.Stream, width: int) -> None:
        self.stream, self.model = stream, models.from_linen(models.mlp(10, (width, width)))
        self.a, self.b = stream.train[0], stream.train[1]
        self.some_b = self.b.batch(jnp.arange(EXAMPLES), self.b.shuffle(jax.random.key(0)))
        self.after_a = functools.cache(jax.jit(self._after_a))
        self.forgetting = jax.jit(self._forgetting, static_argnums=0)

    def logits(self, params: Any, inputs: jax.Array, own: slice) -> jax.Array:
        output = self.model.apply(params, {}, inputs, jnp.zeros(len(inputs), int), None)[0]
        return output.logits[:, own]

    def _after_a(self, seed: int) -> Any:
        method, key = methods.learner(self.model, optax.adam(1e-3)), jax.random.key(seed)
        state = method.begin_task(method.init(key, self.stream.spec), self.a, key)
        step = functools.partial(_step, method, self.a, key)
        return jax.lax.fori_loop(0, 2 * MOST_STEPS, step, state).params

    def start(self, seed: int, scale: float) -> Any:
        params = self.after_a(seed)
        return params | {HEAD: jax.tree.map(lambda x: x.at[..., B].multiply(scale), params[HEAD])}

    def curvature_of_b(self, params: Any) -> jax.Array:
        """The trace of its Fisher over the hidden layers."""
        logits = functools.partial(self.logits, own=B)
        fisher = curvature.diagonal_fisher(logits, params, self.some_b.inputs, kind="exact")
        return optax.tree.sum(fisher | {HEAD: {}})

    def _forgetting(self, name: str, settings: Settings, params: Any, seed: int) -> Settings:
        """The rise in A's loss, on validation and on test images, and how far B was learnt."""
        optimizer, own = CONTENDERS[name].parts(settings)
        parts = *own, methods.freeze_head()
        method = methods.learner(self.model, optimizer, *parts, active_classes="task")
        key = jax.random.fold_in(jax.random.key(seed), 1)
        state = method.init(key, self.stream.spec)._replace(params=params)
        state = method.end_task(method.begin_task(state, self.a, key), self.a, key)

        def accuracy(params: Any) -> jax.Array:
            answers = B.start + self.logits(params, self.some_b.inputs, B).argmax(1)
            return jnp.mean(answers == self.some_b.labels)

        steps, state = jax.lax.while_loop(
            lambda carry: (carry[0] < MOST_STEPS) & (accuracy(carry[1].params) < LEARNT),
            lambda carry: (carry[0] + 1, _step(method, self.b, key, *carry)),
            (0, method.begin_task(state, self.b, key)),
        )

        def rise(tasks: Any) -> jax.Array:
            x, y = tasks[0].batch(jnp.arange(tasks.sizes[0]))[:2]
            old, new = (
                losses.cross_entropy(self.logits(p, x, A), y) for p in (params, state.params)
            )
            return jnp.mean(new - old)

        found = {"validation": rise(self.stream.validation), "test": rise(self.stream.test)}
        return found | {"steps": steps, "learnt": accuracy(state.params)}

    def cell(self, records: Records, key: str, case: Case, seed: int, budget: int) -> Settings:
        """The least forgetting is where B is only just learnt, so each seed has its own search."""
        start = self.start(seed, case.scale)

        def run(settings: Settings) -> Settings:
            return self.forgetting(case.name, settings, start, seed)

        def score(settings: Settings) -> jax.Array:
            found = run(settings)  # one that did not learn B is last, the less it learnt
            return jnp.where(found["learnt"] < LEARNT, found["learnt"] - 100, -found["validation"])

        propose = around(CONTENDERS[case.name].start | _STARTS.get(case.name, {}), budget)
        chosen = search(records, f"search {key}", score, propose)
        return run(chosen) | {"settings": chosen, "curvature": self.curvature_of_b(start)}


def _step(method: methods.Method, task: data.Task, key: jax.Array, number: Any, state: Any) -> Any:
    key = jax.random.fold_in(key, number)
    return method.step(state, task.batch(jax.random.randint(key, (BATCH,), 0, task.size)), key)[0]


def _rise(runs: list[Settings]) -> str:
    if missed := sum(run["learnt"] < LEARNT for run in runs):
        return f"B not learnt in {missed} of {len(runs)}"
    return mean_and_deviation([1000 * run["test"] for run in runs], 0)


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    width: int = 128,
    seeds: int = 3,
    budget: int = 12,
    rows: Collection[str] = ROWS,
) -> None:
    """Forgetting at equal learning, at three widths and three curvatures of the new task.

    Each run has its rate and strength searched for the least forgetting on validation images.
    """
    records = out.records("forgetting_bound")
    records.require("size", {"width": width, "budget": budget})
    stream = functools.cache(
        lambda: data.split(data.load("mnist", data_dir, image_size=SIDE), 2, validation=0.1)
    )
    study = functools.cache(lambda width: Study(stream(), width))

    def cell(case: Case, seed: int) -> Settings:
        key = "{}, width {}, scale {}, seed {}".format(*case, seed)
        return records.cell(key, lambda: study(case.width).cell(records, key, case, seed, budget))

    columns = [(round(by * width), 1.0) for by in WIDTHS] + [(width, by) for by in SCALES]
    found = [[[cell(Case(x, *at), s) for s in range(seeds)] for at in columns] for x in rows]
    curvatures = (f"{np.mean([run['curvature'] for run in runs]):.3g}" for runs in found[0])
    table = [[name, *map(_rise, cells)] for name, cells in zip(rows, found, strict=True)]
    titles = ["rise in A's loss, × 1000", *(f"width {w}, scale {s:g}" for w, s in columns)]
    print_table(titles, [["B's curvature", *curvatures], *table])
