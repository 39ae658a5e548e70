"""A frozen transformer with prompts: what L2P, DualPrompt and CODA-Prompt share."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import checks
from cljax._arrays import length, unit_rows
from cljax._errors import InputError
from cljax.data import Spec
from cljax.methods import conditions
from cljax.methods._core import Context
from cljax.methods.parts._backbone import PROMPTS, head_name
from cljax.methods.parts._layers import apply_layers
from cljax.models import Layer, Model
from cljax.models._pretrained_vit import DINOV2
from cljax.typing import Params, PyTree

__all__ = [
    "DEFAULTS",
    "ENTRY",
    "Prompts",
    "TrainedTasks",
    "check_vote",
    "closest",
    "cosines",
    "prompts_and_head",
    "uniform",
    "with_prompts",
]

_VOTE_LEAKS = "A vote over a test batch, which holds one task, gives that task away."

# The `Entry.defaults` that these methods share, and their entries' other shared arguments.
DEFAULTS = {"model": "pretrained", "weights": DINOV2, "normalize": "pretrained"}
DEFAULTS |= {"backbone": "shared", "statistics": "frozen"}
ENTRY: dict[str, Any] = {
    "needs_transformer": True,
    "applies": {"lora_rank": conditions.never("a backbone that trains")},
    "doubts": lambda config: [_VOTE_LEAKS] if config.get("vote") else [],
}


class Prompts(NamedTuple):
    """What a batch's examples have chosen.

    Attributes:
      tokens: [example, token, width], to go before the image's in the first block.
      prefixes: For each block from the first, [example, 2, token, width].
      match: [example]: the sum of the cosines of its query and the keys that it chose. The model's
        output has it too.
    """

    tokens: Any = None
    prefixes: Sequence[jax.Array] = ()
    match: Any = None


class PromptedOutput(NamedTuple):
    """An `Output`, and `Prompts.match`."""

    logits: jax.Array
    features: jax.Array
    match: Any


class TrainedTasks(NamedTuple):
    """The state of a method that has prompts for each task.

    Attributes:
      current: The task being learnt, or the last one.
      trained: [task]: whether it has begun.
    """

    current: jax.Array
    trained: jax.Array

    @classmethod
    def none(cls, spec: Spec) -> "TrainedTasks":
        """Makes the state before any task."""
        return cls(jnp.int32(0), jnp.zeros(spec.num_tasks, bool))

    def next(self, context: Context) -> "TrainedTasks":
        """Gives the state once the context's task has begun."""
        return TrainedTasks(context.task, jnp.asarray(self.trained).at[context.task].set(True))


def with_prompts(
    name: str,
    model: Model,
    init_prompts: Callable[[jax.Array, Spec, jax.Array, int], Params],
    choose: Callable[[Params, jax.Array, jax.Array, bool], Prompts],
    *,
    blocks_needed: int = 1,
    read_prompts: bool = False,
) -> Model:
    """Wraps a transformer in prompts. A pass without any gives each example's query: its features.

    Args:
      init_prompts: `(key, spec, a blank input's mean token, the features' width)` gives their
        parameters.
      choose: `(those parameters, queries, tasks, whether it trains)` gives the `Prompts`.
      read_prompts: Whether the features are the mean of the prompt tokens', not the class token's.
    """
    layers = model.layers or ()
    blocks = [place for place, layer in enumerate(layers) if layer.takes_prefix]
    if len(blocks) < blocks_needed:
        raise InputError(
            f"{name} needs a transformer of at least {blocks_needed} blocks, and the model has "
            f"{len(blocks)}. Use models.pretrained_vit, or model=pretrained with weights={DINOV2}."
        )
    before, after, head = layers[: blocks[0]], layers[blocks[-1] + 1 : -1], layers[-1]

    def init(key: jax.Array, spec: Spec) -> tuple[Params, PyTree]:
        params, state = model.init(key, spec)
        blank = apply_layers(before, params, state, spec.zeros(1)).mean((0, 1))
        features = jax.eval_shape(lambda: apply_layers(layers[:-1], params, state, spec.zeros(1)))
        own = init_prompts(jax.random.fold_in(key, 2), spec, blank, features.shape[-1])
        return {**params, PROMPTS: jax.tree.map(lambda x: x.astype(blank.dtype), own)}, state

    def body(
        params: Params, state: PyTree, inputs: PyTree, task: jax.Array, keys: Any
    ) -> tuple[jax.Array, Prompts]:
        own, params = params[PROMPTS], {k: x for k, x in params.items() if k != PROMPTS}
        queries = model.apply(params, state, inputs, task, None)[0].features
        chosen = choose(own, queries, task, keys is not None)
        x, prefixes = apply_layers(before, params, state, inputs), list(chosen.prefixes)
        count = 0 if chosen.tokens is None else chosen.tokens.shape[1]
        x = jnp.concatenate([chosen.tokens.astype(x.dtype), x], 1) if count else x
        for layer in layers[blocks[0] : blocks[-1] + 1]:
            prefix = prefixes.pop(0) if prefixes and layer.takes_prefix else None
            given: Any = x if prefix is None else (x, prefix[:, 0], prefix[:, 1])
            x = layer.apply(params, state, given, keys)[0]
        if not read_prompts:
            return apply_layers(after, params, state, x[:, count:]), chosen
        each = apply_layers(after, params, state, x[:, :count].reshape(-1, 1, x.shape[-1]))
        return each.reshape(len(x), count, -1).mean(1), chosen

    def apply(params: Params, state: PyTree, x: PyTree, task: jax.Array, keys: Any) -> Any:
        features, chosen = body(params, state, x, task, keys)
        logits = head.apply(params, state, features, keys)[0]
        return PromptedOutput(logits, features, chosen.match), state

    def as_layer(params: Params, state: PyTree, x: PyTree, keys: Any) -> tuple[jax.Array, PyTree]:
        return body(params, state, x, jnp.zeros(length(x), jnp.int32), keys)[0], state

    return Model(init, apply, (Layer(PROMPTS, as_layer), head))


def prompts_and_head(tree: PyTree, context: Context, prompts: PyTree = None) -> PyTree:
    """Makes a `trainable` mask of the head and the prompts, or those that `prompts` marks."""
    if not isinstance(tree, Mapping) or PROMPTS not in tree:
        return jax.tree.map(lambda _: False, tree)
    trained = PROMPTS, head_name(context)
    mask = {k: jax.tree.map(lambda _, k=k: k in trained, x) for k, x in tree.items()}
    return mask if prompts is None else mask | {PROMPTS: prompts}


def cosines(queries: jax.Array, keys: jax.Array) -> jax.Array:
    """Computes the cosine of each query with each key, as [example, key]."""
    return unit_rows(queries) @ unit_rows(keys).T


def closest(scores: jax.Array, count: int, vote: bool) -> jax.Array:
    """Picks each example's `count` best keys, or with `vote` those that most examples chose."""
    chosen = jax.lax.top_k(scores, count)[1]
    if not vote:
        return chosen
    votes = jnp.zeros(scores.shape[1], jnp.int32).at[chosen].add(1)
    return jnp.broadcast_to(jax.lax.top_k(votes, count)[1], chosen.shape)


def check_vote(vote: bool) -> None:
    """Checks that setting, and warns if it is on."""
    checks.flag("vote", vote)
    if vote:
        warnings.warn(f"{_VOTE_LEAKS} The accuracy is then not Class-IL's.", stacklevel=1)


def uniform(key: jax.Array, shape: tuple[int, ...], scale: Any = 0.01) -> jax.Array:
    """Draws from [0, scale). The default is that of the authors' code, for prompts and keys."""
    return scale * jax.random.uniform(key, shape, jnp.float32)
