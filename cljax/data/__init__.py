"""Data sets, and the streams of tasks that are made from them."""

from cljax._batch import Batch
from cljax.data._augment import crop_and_flip, simclr
from cljax.data._blurry import blurry
from cljax.data._builders import permuted, rotated, split
from cljax.data._dataset import Dataset
from cljax.data._given import from_tasks
from cljax.data._layout import Layout
from cljax.data._prefetch import prefetch
from cljax.data._problem import Problem
from cljax.data._read import read
from cljax.data._sample import sample
from cljax.data._sources import load
from cljax.data._stack import stack
from cljax.data._stream import Stream, Tasks
from cljax.data._task import Spec, Task
from cljax.data._text import text
from cljax.data._tokens import Tokenizer

__all__ = [
    "Batch",
    "Dataset",
    "Layout",
    "Problem",
    "Spec",
    "Stream",
    "Task",
    "Tasks",
    "Tokenizer",
    "blurry",
    "crop_and_flip",
    "from_tasks",
    "load",
    "permuted",
    "prefetch",
    "read",
    "rotated",
    "sample",
    "simclr",
    "split",
    "stack",
    "text",
]
