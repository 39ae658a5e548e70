"""Keeps parts of a model as they are."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from cljax import checks
from cljax._errors import InputError
from cljax.data import Spec, Task
from cljax.methods._core import Context, Mechanism
from cljax.methods.parts._backbone import BACKBONE, PROMPTS, head_name
from cljax.methods.parts._counts import tasks_in
from cljax.typing import PyTree


def freeze(*names: str) -> Mechanism:
    """Stops training steps from changing the named parameters and their running statistics.

    A name is one or more whole parts of a path: "layers_1", "bias" or "encoder/Dense_0".
    """
    if not names:
        raise InputError("freeze needs at least one name.")

    def init(spec: Spec, context: Context) -> None:
        paths = jax.tree.leaves(_paths((context.params, context.model_state), skip=1))
        for name in names:
            if not any(f"/{name}/" in path for path in paths):
                parts = {part: None for path in paths for part in path.strip("/").split("/")}
                raise checks.unknown("parameter", name, parts)

    def frozen(path: str, context: Context) -> bool:
        return any(f"/{name}/" in path for name in names)

    return _freezing("freeze", frozen)._replace(init=init)


def freeze_head() -> Mechanism:
    """Stops training steps from changing the last layer of a model that is a sequence."""
    return _freezing(
        "freeze_head", lambda path, context: path.startswith(f"/{head_name(context)}/")
    )


def freeze_finished_heads() -> Mechanism:
    """Holds the last layer's rows still for the classes of earlier tasks, until one comes back.

    In Task-IL their gradient is 0, but weight decay and momentum would go on moving them.
    """

    def init(spec: Spec, context: Context) -> jax.Array:
        head = jax.tree.leaves(context.params[head_name(context)])
        if any(x.shape[-1:] != (spec.num_classes,) for x in head):
            raise InputError("freeze_finished_heads needs a model that ends in a dense layer.")
        return jnp.zeros(spec.num_classes, bool)

    def begin_task(_: jax.Array, task: Task, context: Context) -> jax.Array:
        classes, present = context.classes, tasks_in(task, context)
        return classes.seen & ~(classes.table & present[:, None]).any(0)

    def trainable(finished: jax.Array, tree: PyTree, context: Context) -> PyTree:
        head = f"/{head_name(context)}/"
        return jax.tree.map(lambda path: ~finished if path.startswith(head) else True, _paths(tree))

    return Mechanism(
        "freeze_finished_heads",
        init=init,
        begin_task=begin_task,
        trainable=trainable,
        needs_classes=True,
    )


def freeze_backbone() -> Mechanism:
    """Stops training steps from changing anything but a stored or generated head, and prompts."""

    def frozen(path: str, context: Context) -> bool:
        if BACKBONE in context.params:  # whatever else has parameters makes the head
            return path.split("/")[1] in (BACKBONE, *context.model_state)
        prompts = any(layer.name == PROMPTS for layer in context.model.layers or ())
        return not path.startswith((f"/{head_name(context)}/", *[f"/{PROMPTS}/"] * prompts))

    return _freezing("freeze_backbone", frozen)


def _freezing(name: str, frozen: Callable[[str, Context], bool]) -> Mechanism:
    def trainable(state: Any, tree: PyTree, context: Context) -> PyTree:
        return jax.tree.map(lambda path: not frozen(path, context), _paths(tree))

    return Mechanism(name, trainable=trainable)


def _paths(tree: PyTree, skip: int = 0) -> PyTree:
    def text(path: tuple[Any, ...], leaf: Any) -> str:
        return f"/{jax.tree_util.keystr(path[skip:], simple=True, separator='/')}/"

    return jax.tree.map_with_path(text, tree)
