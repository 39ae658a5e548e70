"""`cljax run --export`."""

import logging
import operator
import shutil
from pathlib import Path

import jax
from etils import epath

from cljax import models
from cljax._types import Params
from cljax.cli._jobs import Job


def export_seeds(job: Job, params: Params, beside: epath.Path, replace: bool) -> None:
    """Each seed's model, in a folder of its own. One that is there stays, unless it is outdated."""
    for i, seed in enumerate(job.config["seeds"]):
        folder = Path(beside, f"model-seed-{seed}")
        if replace and folder.exists():
            shutil.rmtree(folder)
        if not folder.exists():
            models.export(job.plan.model, jax.tree.map(operator.itemgetter(i), params), folder)
        logging.getLogger("cljax").info("%s's model is in %s", job.config["method"], folder)
