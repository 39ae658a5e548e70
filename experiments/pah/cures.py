"""Why PAH learns a task worse than stored heads do, and what helps, on validation images."""

from collections.abc import Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax import data, recipes, training
from experiments.common.records import Output, print_table
from experiments.common.runs import SEARCH_SEED
from experiments.pah.study import TITLES, cells, configure, first_tasks, head_at

# name: the study's row, and what is changed in it
ROWS: dict[str, tuple[str, dict[str, Any]]] = {
    "stored": ("lwf", {}),
    "stored-brisk": ("lwf", head_at(3e-3)),
    "stored-fast": ("lwf", head_at(2e-2)),
    "pah-fast": ("pah-fast", {}),
    "pah": ("pah", {}),
    "pah-shallow": ("pah", {"hypernetwork_depth": 1, "hypernetwork_width": 256}),
}


def trial(config: dict[str, Any], data_dir: str | None) -> dict[str, Any]:
    """Trains all tasks of the config but the last, which is only begun."""
    stream = recipes.make_stream(config, data_dir)
    method, last = recipes.make_method(config, stream.num_classes), stream.num_tasks - 1
    trained = stream.reschedule(range(last))
    options = recipes.training_options(config, trained)
    result = training.run(method, trained, [SEARCH_SEED], progress=False, **options)

    @jax.jit
    def spreads(state: Any, stream: data.Stream) -> jax.Array:
        """The standard deviation of an image's logits: on the last task learnt, and on the next."""
        assert stream.validation is not None
        state = jax.tree.map(lambda x: x[0], state)
        state, found = method.begin_task(state, stream.train[last], jax.random.key(0)), []
        for task in (last - 1, last):
            batch = stream.validation[task].batch(jnp.arange(stream.validation.sizes[task]))
            logits = method.predict(state, batch.inputs, batch.task)
            found.append(logits[:, np.array(stream.outputs[task])].std(1).mean())
        return jnp.stack(found)

    found = {"accuracy": result.accuracy[0, :, :last], "loss": result.info["loss"][0]}
    return found | {"logits": spreads(result.state, stream)}


def main(
    out: Output,
    *,
    data_dir: str | None = None,
    tasks: int = 3,
    epochs: int = 4,
    rows: Collection[str] = ROWS,
) -> None:
    """Varies the study's PAH and LwF on its first tasks, scored on a fifth of the training set."""
    records, table = out.records("cures"), []
    records.require("size", {"tasks": tasks, "epochs": epochs})
    shared = first_tasks(tasks + 1) | {"epochs": epochs, "evaluate_on": "validation"}
    for name in rows:
        row, changes = ROWS[name]
        config = configure(row, validation=0.2, **shared | changes)
        found = records.cell(name, partial(trial, config, data_dir))
        table.append([name, *cells([found["accuracy"]]), *(f"{x:.2f}" for x in found["logits"])])
    print_table(["", *TITLES, "logits' spread, when learnt", "and as a task begins"], table)
