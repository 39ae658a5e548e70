"""Saves a job's trained decoders for transformers."""

import logging
import operator
import shutil
import tempfile
from pathlib import Path

import jax
from etils import epath

from cljax import models
from cljax._jobs.job import Job
from cljax.models._hub import TOKENIZER_CONFIG
from cljax.typing import Params


def export_seeds(job: Job, params: Params, beside: epath.Path, replace: bool) -> None:
    """Gives each seed's model a folder. One that is there stays, unless it is outdated.

    One that lacks its tokenizer is completed.
    """
    for i, seed in enumerate(job.config["seeds"]):
        folder = Path(beside, f"model-seed-{seed}")
        if replace and folder.exists():
            shutil.rmtree(folder)
        own = jax.tree.map(operator.itemgetter(i), params)
        if not folder.exists():
            models.export(job.plan.model, own, folder)
        elif not (folder / TOKENIZER_CONFIG).exists():
            with tempfile.TemporaryDirectory(prefix=".", dir=beside) as scratch:
                models.export(job.plan.model, own, whole := Path(scratch, folder.name))
                for file in sorted(whole.iterdir(), key=lambda x: x.name == TOKENIZER_CONFIG):
                    file.replace(folder / file.name)
        logging.getLogger("cljax").info("%s's model is in %s", job.config["method"], folder)
