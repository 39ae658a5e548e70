"""The interface between a network and a method."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from cljax._types import Params, PyTree
from cljax.data import Spec


class Output(NamedTuple):
    logits: jax.Array  # [example, class], none masked
    features: Any = None  # [example, feature]: what the head reads, if the model says


class Layer(NamedTuple):
    """One step of a model that is a sequence."""

    name: Any  # its key in the parameters, if it has any
    # (params, state, x, keys) gives the output and the next state. `keys` is as in `Model.apply`.
    apply: Callable[[Params, PyTree, jax.Array, jax.Array | None], tuple[jax.Array, PyTree]]
    # A transformer's block, for prompts. Its x is the tokens, [example, token, width], or a tuple
    # of those and of more keys and values to attend to, which join the projected ones.
    takes_prefix: bool = False
    # Whether it adds `x @ down @ up` itself where `with_lora` puts "kernel_lora" beside a "kernel".
    # That spares the gradient of the whole matrix, and a copy of it for each seed.
    takes_adapters: bool = False


class Model(NamedTuple):
    """A network as pure functions.

    Attributes:
      init: `init(key, spec)` gives the parameters and the state, such as running statistics.
      apply: `apply(params, state, inputs, task, keys)` gives an `Output` and the next state. `task`
        has one index an example, and is all 0 unless the scenario is Task-IL. `keys` has one key an
        example in training, and is None in evaluation.
      layers: The same network step by step, if it is a sequence. EFC, PNN, `hnet` and the head's
        mechanisms need it.
      activations: `activations(params, state, inputs, task)` gives inner values by name, in
        evaluation mode, for `Context.activations`. A sequence needs none.
      frozen: A part of the parameters and a part of the state that never change, as `with_frozen`
        sets them. The functions above are still those of the whole network.
      stacked: The keys of the parameters whose arrays have a leading axis of layers, for a `scan`.
        Each layer gets its own adapters from `with_lora`, and adds them as in `Layer`.
      save: `save(params, folder)` writes the whole network as another library reads it.
    """

    init: Callable[[jax.Array, Spec], tuple[Params, PyTree]]
    apply: Callable[[Params, PyTree, PyTree, jax.Array, jax.Array | None], tuple[Output, PyTree]]
    layers: tuple[Layer, ...] | None = None
    activations: Callable[[Params, PyTree, PyTree, jax.Array], dict[str, Any]] | None = None
    frozen: tuple[Params, PyTree] | None = None
    stacked: tuple[Any, ...] = ()
    save: Callable[[Params, Path], None] | None = None
