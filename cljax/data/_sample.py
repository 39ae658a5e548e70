"""A random stream, drawn inside compiled code."""

import jax
import jax.numpy as jnp
import numpy as np

from cljax import checks
from cljax._errors import InputError
from cljax.data._stream import Stream, Tasks
from cljax.data._task import SCENARIOS, Source
from cljax.typing import PyTree


def sample(
    key: jax.Array,
    examples: PyTree,
    num_tasks: int = 5,
    *,
    classes_per_task: int = 2,
    train: int,
    test: int,
    validation: int = 0,
    scenario: str = "class",
) -> Stream:
    """Draws classes for each task, and examples of each class, all without replacement.

    The key and the examples may be traced. So `vmap` over keys gives a batch of streams that share
    one copy of the data, and `grad` reaches the examples. Labels are numbered as in `split`. The
    stream's `classes` are None, since they may not be known until the program runs.

    >>> examples = jnp.zeros((100, 20, 28, 28, 1))  # 100 classes, with 20 images each
    >>> sample(jax.random.key(0), examples, 3, train=5, test=10).train.sizes
    (10, 10, 10)

    Args:
      key: Decides the classes, their order and the examples.
      examples: [class, example, ...], in any pytree. They reach the model as they are.
      num_tasks: How many tasks.
      classes_per_task: How many classes in each.
      train: Training examples of each class.
      test: Test examples of each class.
      validation: The same for a validation split. With 0 there is none.
      scenario: As in `split`.
    """
    sizes = {"num_tasks": num_tasks, "classes_per_task": classes_per_task}
    for name, value in (sizes | {"train": train, "test": test}).items():
        checks.count(name, value)
    checks.count("validation", validation, least=0)
    checks.choice("scenario", scenario, SCENARIOS)
    shapes = {np.shape(x)[:2] for x in jax.tree.leaves(examples)}
    if len(shapes) != 1 or len(min(shapes)) < 2:
        raise InputError("examples must be arrays of [class, example, ...], alike in those axes.")
    (classes, each), wanted = min(shapes), (num_tasks * classes_per_task, train + test + validation)
    if wanted[0] > classes or wanted[1] > each:
        raise InputError(
            f"The stream needs {wanted[0]} classes with {wanted[1]} examples each, but examples "
            f"has {classes} with {each}."
        )

    for_classes, for_examples = jax.random.split(key)
    chosen = jax.random.permutation(for_classes, classes)[: wanted[0]]
    within = jnp.broadcast_to(jnp.arange(each), (wanted[0], each))
    rows = chosen[:, None] * each + jax.random.permutation(for_examples, within, 1, True)
    source = Source(jax.tree.map(lambda x: jnp.reshape(x, (-1, *np.shape(x)[2:])), examples))
    outputs = np.arange(wanted[0], dtype=np.int32).reshape(num_tasks, classes_per_task)
    outputs = outputs % classes_per_task if scenario == "domain" else outputs
    index = jnp.arange(num_tasks, dtype=jnp.int32)

    def split(start: int, count: int) -> Tasks:
        own = rows[:, start : start + count].reshape(num_tasks, -1).astype(jnp.int32)
        labels, owners = jnp.repeat(outputs, count, 1), jnp.broadcast_to(index[:, None], own.shape)
        return Tasks(index, labels, owners, own, source, (own.shape[1],) * num_tasks)

    return Stream(
        train=split(0, train),
        test=split(train, test),
        validation=split(train + test, validation) if validation else None,
        scenario=scenario,
        classes=((None,) * classes_per_task,) * num_tasks,
        outputs=tuple(map(tuple, outputs.tolist())),
        schedule=tuple((task,) for task in range(num_tasks)),
    )
