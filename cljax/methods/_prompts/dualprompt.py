"""DualPrompt: one prefix for all tasks, and one for each (Wang et al., 2022, arXiv:2204.04799)."""

from typing import Any

import jax
import jax.numpy as jnp

from cljax import checks
from cljax.data import Spec, Task
from cljax.methods import Classes, Context, Entry, Mechanism, Step
from cljax.methods.parts import PROMPTS, prompts, require_own_params
from cljax.models import Model
from cljax.typing import Params, PyTree, Scalar


def dualprompt(
    prompt_length: int = 5,
    shared_blocks: int = 2,
    expert_blocks: int = 3,
    key_pull: Scalar = 1.0,
    *,
    prompt_scale: Scalar = 1.0,
    vote: bool = False,
) -> Mechanism:
    """Joins a shared prefix to the first blocks' keys and values, and a task's own to the next.

    A task trains its own expert, which starts as a copy of the one before, and that expert's key.
    Outside Task-IL, prediction takes the expert whose key is closest to the example's query.

    Args:
      prompt_length: The keys in each prefix, and as many values.
      shared_blocks: How many blocks get the shared prefix.
      expert_blocks: How many after those get the expert's.
      key_pull: The weight of the loss 1 − cos(query, the task's key).
      prompt_scale: Multiplies the prefixes' start, which the authors draw from [0, 0.01).
      vote: As in `l2p`.
    """
    checks.count("prompt_length", prompt_length)
    checks.count("shared_blocks", shared_blocks, least=0)
    checks.count("expert_blocks", expert_blocks)
    checks.number("key_pull", key_pull)
    checks.number("prompt_scale", prompt_scale, positive=True)
    prompts.check_vote(vote)

    def init_prompts(key: jax.Array, spec: Spec, blank: jax.Array, features: int) -> Params:
        keys, prefix = jax.random.split(key, 3), (2, prompt_length, len(blank))
        experts = prompts.uniform(keys[1], (spec.num_tasks, expert_blocks, *prefix))
        return {
            "shared": prompt_scale * prompts.uniform(keys[0], (shared_blocks, *prefix)),
            "experts": prompt_scale * experts,
            "keys": prompts.uniform(keys[2], (spec.num_tasks, features)),
        }

    def model(state: Any, inner: Model, classes: Classes) -> Model:
        def choose(own: Params, queries: jax.Array, task: jax.Array, trains: bool) -> Any:
            scores = prompts.cosines(queries, own["keys"])
            if trains:
                expert = jnp.full(len(queries), state.current)
            else:
                known = jnp.where(state.trained[None], scores, -jnp.inf)
                expert = prompts.closest(known, 1, vote)[:, 0]
            expert = jnp.where(classes.task_given, task, expert)
            shared = jnp.repeat(own["shared"][:, None], len(queries), 1)
            prefixes = [*shared, *own["experts"][expert].swapaxes(0, 1)]
            match = jnp.take_along_axis(scores, expert[:, None], 1)[:, 0]
            return prompts.Prompts(prefixes=prefixes, match=match)

        blocks = shared_blocks + expert_blocks
        return prompts.with_prompts("dualprompt", inner, init_prompts, choose, blocks_needed=blocks)

    def init(spec: Spec, context: Context) -> prompts.TrainedTasks:
        return prompts.TrainedTasks.none(spec)

    def begin_task(state: prompts.TrainedTasks, task: Task, context: Context) -> tuple[Any, Params]:
        require_own_params("dualprompt", context, PROMPTS)
        own, new = context.params[PROMPTS], context.task
        source = jnp.where(state.trained[new] | ~state.trained.any(), new, state.current)
        experts = jnp.asarray(own["experts"]).at[new].set(own["experts"][source])
        return state.next(context), {**context.params, PROMPTS: {**own, "experts": experts}}

    def loss(state: prompts.TrainedTasks, step: Step) -> jax.Array:
        gaps = step.weighted(1 - step.output.match, step.batch)
        return key_pull * step.mean(gaps, step.batch.mask)

    def trainable(state: prompts.TrainedTasks, tree: PyTree, context: Context) -> PyTree:
        own = jnp.arange(len(state.trained)) == state.current
        masks = {"shared": True, "experts": own.reshape(-1, 1, 1, 1, 1), "keys": own[:, None]}
        return prompts.prompts_and_head(tree, context, masks)

    return Mechanism(
        "dualprompt",
        model=model,
        init=init,
        begin_task=begin_task,
        loss=loss,
        trainable=trainable,
        needs_classes=True,
    )


ENTRIES = [
    Entry(
        "dualprompt",
        "DualPrompt: a shared prefix and one for each task, in a frozen transformer",
        dualprompt,
        defaults=prompts.DEFAULTS
        | {"active_classes": "task", "batch_size": 24, "epochs": 5, "learning_rate": 2.8e-3},
        small={"prompt_length": 2, "shared_blocks": 1, "expert_blocks": 1, "key_pull": 5.0},
        **prompts.ENTRY,
    )
]
