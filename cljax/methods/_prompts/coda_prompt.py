"""CODA-Prompt: a prefix mixed from components (Smith et al., 2023, arXiv:2211.13218)."""

from typing import Any

import jax
import jax.numpy as jnp

from cljax import InputError, checks
from cljax.data import Spec, Task
from cljax.methods import Classes, Context, Entry, Mechanism
from cljax.methods.parts import prompts, unit_rows
from cljax.models import Model
from cljax.typing import Params, PyTree


def coda_prompt(pool_size: int = 100, prompt_length: int = 4, blocks: int = 5) -> Mechanism:
    """Joins the prefix Σₘ cos(query ⊙ Aₘ, Kₘ) · Pₘ to the first blocks' keys and values.

    The sum is over the components of the tasks so far. A task trains only its own, which start
    orthonormal. As in the authors' code, no penalty keeps them so.

    Args:
      pool_size: The components of each block, which tasks share out equally.
      prompt_length: The keys in a prefix, and as many values. The paper counts both, as 8.
      blocks: How many get a prefix.
    """
    checks.count("pool_size", pool_size)
    checks.count("prompt_length", prompt_length)
    checks.count("blocks", blocks)

    def init_prompts(key: jax.Array, spec: Spec, blank: jax.Array, features: int) -> Params:
        if pool_size < spec.num_tasks:
            raise InputError(f"{spec.num_tasks} tasks cannot share a pool_size of {pool_size}.")
        shape = blocks, spec.num_tasks, pool_size // spec.num_tasks

        def orthonormal(key: jax.Array, size: int) -> jax.Array:
            draw, rows = jax.nn.initializers.orthogonal(), shape[1] * shape[2]
            keys = jax.random.split(key, blocks)
            return jax.vmap(lambda k: draw(k, (rows, size), jnp.float32))(keys).reshape(*shape, -1)

        sizes = {
            "attention": features,
            "keys": features,
            "prefixes": 2 * prompt_length * len(blank),
        }
        keys = dict(zip(sizes, jax.random.split(key, 3), strict=True))
        return {name: orthonormal(keys[name], size) for name, size in sizes.items()}

    def model(state: Any, inner: Model, classes: Classes) -> Model:
        def choose(own: Params, queries: jax.Array, *_: Any) -> prompts.Prompts:
            weights = component_weights(queries, own["attention"], own["keys"])
            weights = jnp.where(state.trained[None, None, :, None], weights, 0)
            mixed = jnp.einsum("ebtc,btcp->bep", weights, own["prefixes"])
            return prompts.Prompts(
                prefixes=[*mixed.reshape(*mixed.shape[:2], 2, prompt_length, -1)]
            )

        return prompts.with_prompts(
            "coda-prompt", inner, init_prompts, choose, blocks_needed=blocks
        )

    def begin_task(state: prompts.TrainedTasks, task: Task, context: Context) -> Any:
        return state.next(context)

    def trainable(state: prompts.TrainedTasks, tree: PyTree, context: Context) -> PyTree:
        own = (jnp.arange(len(state.trained)) == state.current)[None, :, None, None]
        masks = dict.fromkeys(("attention", "keys", "prefixes"), own)
        return prompts.prompts_and_head(tree, context, masks)

    def grow(state: prompts.TrainedTasks, fresh: prompts.TrainedTasks, *_: Any) -> Any:
        if len(fresh.trained) > (tasks := len(state.trained)):
            raise InputError(
                f"coda-prompt has shared its pool out among {tasks} tasks, so it has no room for "
                "more. Make room for all tasks at the start."
            )
        return state

    return Mechanism(
        "coda_prompt",
        model=model,
        init=lambda spec, context: prompts.TrainedTasks.none(spec),
        begin_task=begin_task,
        trainable=trainable,
        grow=grow,
        needs_classes=True,
    )


def component_weights(queries: jax.Array, attention: jax.Array, keys: jax.Array) -> jax.Array:
    """cos(query ⊙ A, K), as [example, ...] for A and K of [..., feature]."""
    products = jnp.tensordot(queries, attention * unit_rows(keys), (1, -1))
    return products * jax.lax.rsqrt(jnp.tensordot(queries**2, attention**2, (1, -1)) + 1e-12)


ENTRIES = [
    Entry(
        "coda-prompt",
        "CODA-Prompt: prefixes mixed from each task's components, in a frozen transformer",
        coda_prompt,
        defaults=prompts.DEFAULTS
        | {"active_classes": "task", "batch_size": 32, "epochs": 5, "learning_rate": 1e-3},
        small={"pool_size": 3, "prompt_length": 1, "blocks": 2},
        **prompts.ENTRY,
    )
]
