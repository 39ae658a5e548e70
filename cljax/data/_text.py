"""A stream of next-token tasks from a corpus on disk."""

import os
import re
from collections.abc import Sequence

import jax
import numpy as np

from cljax import checks
from cljax._errors import InputError
from cljax._files import cache_folder, on_disk
from cljax.data._corpus import TaskFiles, task_files
from cljax.data._host import HostArray
from cljax.data._passages import TEST, TRAIN, VALIDATION, Passages
from cljax.data._problem import Problem
from cljax.data._sequences import packed
from cljax.data._stream import Stream, stack_tasks
from cljax.data._task import Source
from cljax.data._text_split import check_splits, split_text
from cljax.data._tokens import BYTES, Tokenizer, check_tokenizer, with_start

_MOST_BYTES = 2**28  # of tokens that are copied to the device
_LONGEST_PADDING = 2**17  # tokens


def text(
    corpus: str | os.PathLike[str],
    context: int = 128,
    *,
    tokenizer: Tokenizer = BYTES,
    test: float = 0.1,
    validation: float = 0.0,
    eval_only: Sequence[str] = (),
    anchored: Sequence[str] = (),
    field: str = "text",
    seed: int = 0,
    on_host: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    shuffle: bool = True,
) -> Stream:
    """Makes a stream of next-token tasks from a corpus. Their names are its `classes`.

    Files are UTF-8, and may be gzipped. Each line of a .jsonl is a document, and so is each .txt.
    If a .txt is alone in its task or split, its paragraphs are the documents, or else its lines.

    A split that the names of files or folders state is kept, and so is that of a field `split`.
    Otherwise a share of each task's text is held out, with its copies. No task trains on a copy of
    what another holds out. Each split's documents are joined by the separator and cut into
    sequences, of which only the last is padded. The learner needs the stream's `problem`.

    Args:
      corpus: A folder with a file or a folder of files for each task, in sorted order. Or the one
        file of one task.
      context: The tokens in a sequence.
      tokenizer: By default a token is a byte, and the separator is 256.
      test: The share of a task's text to test on, if it has no test split of its own. Documents
        stay whole, unless they are too long for that.
      validation: The same for validation, if above 0. It leaves the test set as it is.
      eval_only: The names of tasks that are evaluated and never trained on.
      anchored: The same for tasks that the method also guards: see `Stream.anchor`.
      field: Where a .jsonl's records have their text.
      seed: Decides which documents are held out. The files' names and order do not.
      on_host: Whether tokens stay memory-mapped, and are read as needed. Over 256 MiB always do.
      cache_dir: Where the tokens are kept, by the files' content. By default `cljax/text` in the
        user's cache.
      shuffle: False says that the text is in order of time, so each task's end is held out.
    """
    checks.count("context", context)
    checks.number("The test share", test, positive=True, most=0.9)
    checks.number("validation", validation, most=0.9)
    checks.seed("seed", seed)
    checks.flag("shuffle", shuffle)
    check_tokenizer(tokenizer)
    cache = cache_folder(cache_dir, "text")
    files = task_files(corpus := on_disk(corpus))
    _check_context(context, files)
    untrained, guarded = (_numbers(names, list(files)) for names in (eval_only, anchored))
    if len({*untrained, *guarded}) == len(files):
        raise InputError(
            f"Every task of {corpus} is only evaluated or anchored. Leave one to train."
        )
    used = [t for t in range(len(files)) if t in guarded or t not in untrained]

    tasks = [
        Passages.of(own if shuffle else _by_number(own), field, cache) for own in files.values()
    ]
    shares = {TEST: test} | ({VALIDATION: validation} if validation else {})
    tasks, assigned = split_text(tasks, shares, seed if shuffle else None)
    validates = validation or all(task.has(VALIDATION) for task in tasks)
    held = [TEST, VALIDATION] if validates else [TEST]
    for t, (task, own) in enumerate(zip(tasks, assigned, strict=True)):
        check_splits(task, own, [TRAIN, *held] if t in used else held)
    tokenizer = with_start(tokenizer, tasks[0])
    checks.count("With this tokenizer's start, context", context, least=len(tokenizer.start) + 1)
    masks = [[own == split for own in assigned] for split in (*held, TRAIN)]
    rows, places = packed(tasks, masks, context, tokenizer, cache)

    problem = Problem.sequence(context, tokenizer.vocabulary)
    with jax.ensure_compile_time_eval():
        stored = HostArray(rows) if on_host or rows.nbytes > _MOST_BYTES else jax.device_put(rows)
    source, splits = Source(stored, problem=problem, is_text=True), {}
    for split, by_task in zip((*held, TRAIN), places, strict=True):
        numbers = used if split == TRAIN else range(len(tasks))
        columns = [np.stack([0 * by_task[t], 0 * by_task[t] + t, by_task[t]]) for t in numbers]
        splits[split] = stack_tasks(columns, source)
    names, outputs = tuple((name,) for name in files), tuple(range(tokenizer.vocabulary))
    described = "domain", names, (outputs,) * len(files), tuple((t,) for t in used)
    stream = Stream(splits[TRAIN], splits[TEST], splits.get(VALIDATION), *described)
    return stream.anchor(guarded) if guarded else stream


def _check_context(context: int, files: dict[str, TaskFiles]) -> None:
    """Each split of each task takes at least one row, however little of it is text."""
    size = max(sum(file.path.stat().st_size for file in own.files) for own in files.values())
    if context > max(size, _LONGEST_PADDING):
        raise InputError(
            f"A context of {context:,} is longer than any task, whose files have at most "
            f"{size:,} bytes. Choose a shorter one."
        )


def _numbers(names: Sequence[str], known: list[str]) -> list[int]:
    names = [names] if isinstance(names, str) else names
    for name in names:
        checks.choice("task", name, known)
    return sorted(set(map(known.index, names)))


def _by_number(task: TaskFiles) -> TaskFiles:
    """Sorts the files in order of time, so that `2.txt` comes before `10.txt`."""

    def padded(name: str) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), name)

    return task._replace(files=sorted(task.files, key=lambda x: [*map(padded, x.path.parts)]))
