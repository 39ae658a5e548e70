"""The user's files and programs from which a release's stored runs were made."""

import json
from pathlib import Path

import numpy as np
import optax

from cljax import data, methods, models, training

LOOPS = {"every stage": {}, "limited": {"eval_stages": 2}}
IDLE = "run --method sgd --tasks 2 --epochs 1 --set depth=0 --set activation=tanh"

PLUGIN = """
import jax.numpy as jnp
from cljax import methods


def pull(strength=0.1):
    def loss(state, step):
        return strength * jnp.mean(step.output.logits**2)

    return methods.Mechanism("pull", loss=loss)


methods.register(methods.Entry("pull", "Keeps the logits small", pull))
"""


def write():
    """Into the working folder. No random generator is used, since another NumPy's may differ."""
    y = np.arange(80) % 4
    x = (np.sin(np.arange(240.0) ** 2).reshape(80, 3) + 2 * np.eye(4)[y, :3]).round(3)
    options = {"fmt": "%g", "delimiter": ",", "header": "a,b,c,label", "comments": ""}
    np.savetxt("table.csv", np.c_[x, y], **options)
    np.savetxt("copies.csv", np.tile(np.c_[x, y][:20], (4, 1)), **options)
    Path("mine.py").write_text(PLUGIN)
    for task in ("plain/one", "plain/two", "parts/one", "parts/two"):
        Path(task).mkdir(parents=True)
        texts = [f"{task} says {number**3} and {number**2}." for number in range(100, 140)]
        files = {"train": texts[:30], "test": texts[30:]} if "parts" in task else {"all": texts}
        for name, own in files.items():
            lines = (json.dumps({"text": text}) + "\n" for text in own)
            Path(task, f"{name}.jsonl").write_text("".join(lines))


def run_with_losses(name, **options):
    """One of `LOOPS`, on four tasks of a problem whose results hold a loss."""
    x = np.sin(np.arange(192, dtype="f") ** 2).reshape(4, 16, 3)
    tasks = [(own, (own[:, :2] > 0.1 * i).astype("f")) for i, own in enumerate(x)]
    problem = data.Problem.multi_label()
    stream = data.from_tasks(tasks, tasks, scenario="domain", problem=problem)
    method = methods.learner(models.mlp(2, ()), optax.sgd(0.5), problem=problem)
    return training.run(method, stream, 2, batch_size=4, progress=False, **LOOPS[name], **options)
