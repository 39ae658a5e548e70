"""Whether EFC's dynamics settle with the exp gain, and whether they reach the target."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax import methods, models, recipes, training
from experiments.common.records import Output

ROWS = ("bounded", "proportional"), ("exp", "proportional"), ("exp", "newton")
LEAKS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
SOLVER = {"quorum": 1.0, "max_steps": 50}


def cell(dynamics: dict[str, Any], width: int, epochs: int, data_dir: str | None) -> dict[str, Any]:
    config = recipes.configure(
        "efc", "split-mnist", preset="efc", width=width, epochs=epochs, **dynamics
    )
    stream = recipes.make_stream(config, data_dir)
    method = recipes.make_method(config, stream.num_classes)
    # The last task is not ended, so that its anchor is the one it was trained with.
    last = len(stream.train) - 1

    def end_task(state: Any, task: Any, key: jax.Array) -> Any:
        ended = method.end_task(state, task, key)
        return jax.lax.cond(task.index == last, lambda: state, lambda: ended)

    options = recipes.training_options(config, stream)
    train = functools.partial(training.train, method._replace(end_task=end_task), **options)
    result = jax.jit(train)(stream, jax.random.key(0))
    batch = stream.test[last].batch(jnp.arange(1000))

    @jax.jit
    def miss(leak: float, state: Any) -> dict[str, jax.Array]:
        found = methods.efc_equilibrium(
            models.mlp(10, (width, width)),
            state.params,
            batch[0],
            batch[1],
            **state.mechanisms["efc"]._asdict() | dynamics,
            **{name: config[name] for name in ("beta", "target_rate")},
            leak=leak,
        )
        errors = jnp.linalg.norm(found.target - jax.nn.softmax(found.activities[-1]), axis=1)
        return {"mean": errors.mean(), "most": errors.max(), "converged": found.converged.mean()}

    leaks = LEAKS if dynamics["controller"] == "newton" else (config["leak"],)
    errors = {f"{leak:g}": miss(leak, result.state) for leak in leaks}
    return {"accuracy": result.metrics["average_accuracy"], "errors": errors, **result.info}


def main(
    out: Output, *, data_dir: str | None = None, width: int | None = None, epochs: int = 1
) -> None:
    """How often the dynamics settle, at widths 100 and 400 unless one is given.

    Class-IL Split-MNIST with the paper's settings, which have 20 epochs. No batch stops at a
    quorum.
    """
    records = out.records("convergence")
    records.require("epochs", epochs)
    widths = [width] if width else [100, 400]
    for width, (gain, controller) in itertools.product(widths, ROWS):
        name = f"width {width}, {gain}, {controller}"
        dynamics = {"gain": gain, "controller": controller, **SOLVER}
        found = records.cell(name, functools.partial(cell, dynamics, width, epochs, data_dir))
        print(
            f"{name}: {min(found['converged']):.2%} converge in the worst task, in "
            f"{np.mean(found['sweeps']):.1f} sweeps; accuracy {found['accuracy']:.1%}"
        )
        for leak, error in found["errors"].items():
            print(f"  leak {leak}: {error}", flush=True)
