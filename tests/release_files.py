"""The user's files on which a release's stored runs were trained."""

import json
from pathlib import Path

import numpy as np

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
