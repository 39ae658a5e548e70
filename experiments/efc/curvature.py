"""The EFC poster's four curvature figures, and its claim that the update is −F̃⁻¹∇L."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from cljax import curvature, data, losses, methods, models
from experiments.common.records import Output, Records
from experiments.common.runs import SEARCH_SEED, Settings
from experiments.common.search import around, search
from experiments.efc.contenders import CONTENDERS
from experiments.efc.curvature_report import report

STEPS, EVERY, BATCH, EXAMPLES = 1000, 10, 128, 1000
DAMPINGS = (0.01, 1.0, 100.0)  # times the curvature's mean eigenvalue
TURN_THE_GRADIENT = ("EFC", "EFC as stated", "NCL", "OWM")
LAST_GRADIENT = methods.Mechanism(
    "gradient",
    init=lambda spec, context: optax.tree.zeros_like(context.params),
    observe=lambda state, step: step.whole_gradient,
)


class Study:
    """Trains task B from a network that knows task A, and measures the curvature on the way."""

    def __init__(self, data_dir: str | None, side: int, width: int) -> None:
        self.stream = data.split(data.load("mnist", data_dir, image_size=side), 2, validation=0.1)
        self.model = models.mlp(10, (width, width))
        self.network: Any = models.from_linen(self.model)
        self.a, self.b = (self.stream.train[t] for t in (0, 1))
        order = functools.partial(data.Task.shuffle, key=jax.random.key(0))
        self.some_a, self.some_b = (
            t.batch(jnp.arange(EXAMPLES), order(t)) for t in (self.a, self.b)
        )
        self.after_a = functools.cache(jax.jit(self._after_a))

    def _after_a(self, seed: int) -> Any:
        method, key = methods.learner(self.model, optax.adam(3e-3)), jax.random.key(seed)
        state = method.begin_task(method.init(key, self.stream.spec), self.a, key)
        return _steps(method, state, self.a, jax.random.split(key, 3000)).params

    def logits(self, params: Any, x: jax.Array, classes: int = 10) -> jax.Array:
        return self.network.apply(params, {}, x, jnp.zeros(len(x), int), None)[0].logits[
            :, :classes
        ]

    def fisher(self, params: Any) -> jax.Array:
        """Task A's, as it is now."""
        return curvature.full_fisher(
            functools.partial(self.logits, classes=5), params, *self.some_a[:2]
        )

    def accuracy(self, params: Any, tasks: Any) -> jax.Array:
        batches = [tasks[t].batch(jnp.arange(tasks.sizes[t])) for t in (0, 1)]
        return jnp.stack(
            [jnp.mean(self.logits(params, b.inputs).argmax(1) == b.labels) for b in batches]
        )

    def path(self, name: str, head: str, settings: Settings, params: Any, seed: Any) -> Any:
        """The parameters every few steps of task B, and the update there for `some_b`."""
        optimizer, own = CONTENDERS[name].parts(settings)
        mechanisms = [methods.least_squares_head(), *own]
        mechanisms += [methods.freeze_head()] * (head == "frozen") + [LAST_GRADIENT]
        method = methods.learner(self.model, optimizer, *mechanisms)
        key = jax.random.fold_in(jax.random.key(seed), 1)
        state = method.init(key, self.stream.spec)._replace(params=params)
        state = method.end_task(method.begin_task(state, self.a, key), self.a, key)
        state = method.begin_task(state, self.b, key)

        def stretch(state: Any, keys: jax.Array) -> tuple[Any, Any]:
            return _steps(method, state, self.b, keys), state.params

        def update(params: Any) -> Any:
            return method.step(state._replace(params=params), self.some_b, key)[0].mechanisms[
                "gradient"
            ]

        keys = jax.random.split(key, (STEPS // EVERY + 1, EVERY))
        path = jax.lax.scan(stretch, state, keys)[1]
        return path, jax.lax.map(update, _at(path, slice(None, None, 10))), state.mechanisms

    def implicit(
        self, params: Any, memory: Any, options: Any, batch: data.Batch, classes: int
    ) -> jax.Array:
        def logits(params: Any, x: jax.Array) -> jax.Array:
            return methods.efc_logits(self.model, params, x, **memory._asdict(), **options)[
                :, :classes
            ]

        return curvature.full_fisher(logits, params, *batch[:2])

    def measure(self, name: str, settings: Settings, params: Any, seed: Any) -> dict[str, Any]:
        path, updates, states = self.path(name, "frozen", settings, params, seed)
        stored, start = self.fisher(params), ravel_pytree(_at(path, 0))[0]
        gain = "exp" if name == "EFC as stated" else "bounded"
        options = {"beta": settings.get("strength"), "gain": gain}
        implicit = functools.partial(self.implicit, memory=states.get("efc"), options=options)

        def figures(params: Any) -> dict[str, jax.Array]:
            now, away = self.fisher(params), ravel_pytree(params)[0] - start
            others = {"identity": jnp.ones(len(now)), "diagonal": jnp.diag(stored), "full": stored}
            if "efc" in states:
                others["implicit, A's images"] = implicit(params, batch=self.some_a, classes=5)
                others["implicit, B's images"] = implicit(params, batch=self.some_b, classes=10)
            found = {key: curvature.alignment(other, now) for key, other in others.items()}
            found["curvature"] = away @ stored @ away / (away @ away) / jnp.diag(stored).mean()
            return found | {"accuracy": 100 * self.accuracy(params, self.stream.test).mean()}

        def cosines(point: Any) -> dict[str, jax.Array]:
            """Over the hidden layers, since the head is frozen."""
            params, update = point
            x, y = self.some_b[:2]
            slope = jax.grad(lambda p: losses.cross_entropy(self.logits(p, x), y).mean())(params)
            hidden = len(start) - len(ravel_pytree(params[self.network.layers[-1].name])[0])
            slope, update, now = (ravel_pytree(t)[0][:hidden] for t in (slope, update, params))
            directions = {"update": update, "gradient": slope, "path": start[:hidden] - now}
            found = {"update, none": curvature.alignment(update, slope)}
            matrices = {"stored": stored}
            if "efc" in states:
                matrices["implicit"] = implicit(params, batch=self.some_a, classes=5)
            for kind, matrix in matrices.items():
                matrix = matrix[:hidden, :hidden] / jnp.diag(matrix)[:hidden].mean()
                for damping in DAMPINGS:
                    natural = jnp.linalg.solve(matrix + damping * jnp.eye(hidden), slope)
                    for which, direction in directions.items():
                        found[f"{which}, {kind}, {damping:g}"] = curvature.alignment(
                            direction, natural
                        )
            return found

        found = jax.lax.map(figures, path)
        if name in TURN_THE_GRADIENT:
            found["cosines"] = jax.lax.map(cosines, (_at(path, slice(None, None, 10)), updates))
        return found


def _at(path: Any, index: Any) -> Any:
    return jax.tree.map(lambda x: x[index], path)


def _steps(method: methods.Method, state: Any, task: data.Task, keys: jax.Array) -> Any:
    def step(state: Any, key: jax.Array) -> tuple[Any, None]:
        batch = task.batch(jax.random.randint(key, (BATCH,), 0, task.size))
        return method.step(state, batch, key)[0], None

    return jax.lax.scan(step, state, keys)[0]


def cell(study: Study, records: Records, name: str, head: str, seeds: int, budget: int) -> Any:
    @jax.jit
    def final(settings: Settings, params: Any, seed: int) -> tuple[jax.Array, jax.Array]:
        last = _at(study.path(name, head, settings, params, seed)[0], -1)
        return study.accuracy(last, study.stream.validation), study.accuracy(
            last, study.stream.test
        )

    def score(settings: Settings) -> jax.Array:
        return final(settings, study.after_a(SEARCH_SEED), SEARCH_SEED)[0].mean()

    chosen = search(
        records, f"search {name}, {head}", score, around(CONTENDERS[name].start, budget)
    )
    runs = [(chosen, study.after_a(seed), seed) for seed in range(seeds)]
    found = {"settings": chosen, "final": [100 * final(*run)[1] for run in runs]}
    if head == "frozen":
        measure = jax.jit(functools.partial(study.measure, name))
        found["curves"] = jax.tree.map(lambda *xs: np.mean(xs, 0), *(measure(*run) for run in runs))
    return found


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    image_size: int = 8,
    width: int = 16,
    seeds: int = 3,
    budget: int = 10,
) -> None:
    """The curvature figures, on two tasks of five digits, shrunk so that the whole Fisher fits.

    Every method starts task B from the same network, and has its rate and strength searched on
    validation images.
    """
    records = out.records("curvature")
    records.require("size", {"side": image_size, "width": width, "seeds": seeds, "budget": budget})
    study = functools.cache(lambda: Study(data_dir, image_size, width))
    for head in ("frozen", "trained"):
        for name in CONTENDERS:
            if (key := f"{name}, {head}") not in records:
                records.save(key, cell(study(), records, name, head, seeds, budget))
    report(out, records, list(CONTENDERS), DAMPINGS, EVERY)
