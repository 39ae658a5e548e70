"""The interface between a network and a method."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from cljax._factored_logits import FactoredLogits, Logits
from cljax.data import Spec
from cljax.typing import Params, PyTree


class Output(NamedTuple):
    """What a model gives for a batch of inputs.

    Attributes:
      logits: A score for every class, seen or not, before any softmax: [example, class]. A
        decoder's are [example, position, token].
      features: What the last layer reads, [example, feature], or None if the model does not say.
    """

    logits: jax.Array
    features: Any = None


class _FactoredOutput(Output):
    """Its factors are no field, so that whatever changes or maps an output leaves them behind."""

    factors: FactoredLogits | None = None


def lean_logits(output: Any) -> Logits:
    """Gives an output's logits for `Context.loss` or a `Layout`, which read a decoder's in chunks.

    A copy of an output, changed or not, gives its plain `logits`, as any other model's does.
    """
    factors = output.factors if isinstance(output, _FactoredOutput) else None
    return output.logits if factors is None else factors


def with_factors(output: Output, logits: Logits) -> Output:
    """Gives an output the factors of `logits`, if they have any. Those must be its own logits'."""
    if not isinstance(logits, FactoredLogits):
        return output
    marked = _FactoredOutput(*output)
    marked.factors = logits._replace(whole=output.logits)
    return marked


class Layer(NamedTuple):
    """One step of a model that is a sequence, for methods that work between its layers.

    Attributes:
      name: Its key in the parameters, if it has any.
      apply: `apply(params, state, x, keys)` gives its output and the next state. `params` and
        `state` are the whole model's, and `keys` is as in `Model.apply`.
      takes_prefix: Whether it is a transformer's block that can take prompts. Its `x` is then the
        tokens, [example, token, width], or a tuple of those and of more keys and values to attend
        to, which join the projected ones.
      takes_adapters: Whether it adds `x @ down @ up` itself where `with_lora` puts "kernel_lora"
        beside a "kernel". That spares the gradient of the whole matrix, and a copy of it for each
        seed.
    """

    name: Any
    apply: Callable[[Params, PyTree, jax.Array, jax.Array | None], tuple[jax.Array, PyTree]]
    takes_prefix: bool = False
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
