"""Learning to prompt (Wang et al., 2022, arXiv:2112.08654)."""

from typing import Any

import jax
import jax.numpy as jnp

from cljax import checks
from cljax.data import Spec
from cljax.methods import Classes, Entry, Mechanism, Step
from cljax.methods.parts import prompts
from cljax.models import Model
from cljax.typing import Params, Scalar


def l2p(
    pool_size: int = 10,
    prompt_length: int = 5,
    chosen: int = 5,
    key_pull: Scalar = 0.1,
    *,
    prompt_scale: Scalar = 0.01,
    prompt_origin: str = "blank",
    read: str = "class",
    vote: bool = False,
) -> Mechanism:
    """Puts the prompts whose keys are closest to an example's query before its tokens.

    Only the prompts, their keys and the head train. Use `active_classes="task"`, and restart the
    optimiser at each task. The authors' code has `prompt_origin="zero", read="prompts"`.

    Args:
      pool_size: How many prompts all tasks share.
      prompt_length: The tokens in each.
      chosen: How many an example takes.
      key_pull: The loss falls by this times the sum of the chosen keys' cosines with the query.
      prompt_scale: Prompts start uniform from their origin to this above it.
      prompt_origin: "zero", or the mean token of a "blank" input. DINOv2's tokens share an offset,
        and prompts that lack it ruin its features.
      read: What the head reads: the mean output of the "prompts", or that of the "class" token.
      vote: Whether a batch takes its majority's prompts, as in the published code. It warns.
    """
    checks.count("pool_size", pool_size)
    checks.count("prompt_length", prompt_length)
    checks.count("chosen", chosen, most=pool_size)
    checks.number("key_pull", key_pull)
    checks.number("prompt_scale", prompt_scale, positive=True)
    checks.choice("prompt_origin", prompt_origin, ("zero", "blank"))
    checks.choice("read", read, ("prompts", "class"))
    prompts.check_vote(vote)

    def init_prompts(key: jax.Array, spec: Spec, blank: jax.Array, features: int) -> Params:
        one, two = jax.random.split(key)
        tokens = prompts.uniform(one, (pool_size, prompt_length, len(blank)), prompt_scale)
        tokens = blank[None, None] + tokens if prompt_origin == "blank" else tokens
        return {"tokens": tokens, "keys": prompts.uniform(two, (pool_size, features))}

    def choose(pool: Params, queries: jax.Array, *_: Any) -> prompts.Prompts:
        scores = prompts.cosines(queries, pool["keys"])
        places = prompts.closest(scores, chosen, vote)
        match = jnp.take_along_axis(scores, places, 1).sum(1)
        return prompts.Prompts(jax.lax.collapse(pool["tokens"][places], 1, 3), match=match)

    def model(state: None, inner: Model, classes: Classes) -> Model:
        return prompts.with_prompts(
            "l2p", inner, init_prompts, choose, read_prompts=read == "prompts"
        )

    def loss(state: None, step: Step) -> jax.Array:
        gaps = step.weighted(chosen - step.output.match, step.batch)
        return key_pull * step.mean(gaps, step.batch.mask)

    return Mechanism(
        "l2p",
        model=model,
        loss=loss,
        trainable=lambda state, tree, context: prompts.prompts_and_head(tree, context),
        needs_classes=True,
    )


ENTRIES = [
    Entry(
        "l2p",
        "L2P: a pool of prompts for a frozen transformer",
        l2p,
        defaults=prompts.DEFAULTS
        | {"active_classes": "task", "batch_size": 16, "epochs": 5, "learning_rate": 1.875e-3},
        small={"pool_size": 3, "prompt_length": 2, "chosen": 2},
        **prompts.ENTRY,
    )
]
