"""Gradient projection memory (Saha, Garg and Roy, 2021, arXiv:2103.09762)."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cljax import InputError, checks
from cljax.data import Spec, Task
from cljax.methods import Context, Entry, Mechanism, Step, conditions
from cljax.methods.parts import (
    by_layer,
    draw_examples,
    exact_matmul,
    is_by_layer,
    layer_inputs,
    weighted_layers,
)
from cljax.typing import Params, PyTree, Scalar


class GPMState(NamedTuple):
    projectors: dict[Any, jax.Array]  # MMᵀ, by layer
    old: jax.Array  # [class]: those of the finished tasks


def gpm(threshold: Scalar = 0.95, examples: int = 300) -> Mechanism:
    """Moves each dense layer only at right angles to the inputs that earlier tasks gave it.

    At a task's end a layer's basis M gains the fewest singular vectors with which it holds a share
    `threshold` of its inputs' energy. A move Δ then becomes Δ − MMᵀΔ. The optimiser's move is
    projected, and not the gradient, so Adam cannot undo it. A bias is a weight on an input of 1.
    The head is free for new classes. Normalisations stay as the first task left them.

    Args:
      threshold: ε, up to 1, or one for each dense layer. On MNIST the authors have 0.95, 0.99 and
        0.99.
      examples: Of each task, whose inputs are collected.
    """
    for one in threshold if is_by_layer(threshold) else [threshold]:
        checks.number("threshold", one, most=1)
    checks.count("examples", examples)

    def init(spec: Spec, context: Context) -> GPMState:
        names = weighted_layers(context.model, context.params).values()
        dense = {name: context.params[name] for name in names}
        dense = {name: x for name, x in dense.items() if x["kernel"].ndim == 2}
        matrices = sum(x.ndim > 1 for x in jax.tree.leaves(context.params))
        if not dense or matrices > len(dense):
            raise InputError("gpm needs a flax Sequential whose only matrices are dense layers'.")
        by_layer("threshold", threshold, len(dense))
        rows = {name: _stacked(layer) for name, layer in dense.items()}
        empty = {name: jnp.zeros((len(x), len(x)), x.dtype) for name, x in rows.items()}
        return GPMState(empty, jnp.zeros(spec.num_classes, bool))

    def trainable(state: GPMState, tree: PyTree, context: Context) -> PyTree:
        def mask(path: tuple[Any, ...], leaf: jax.Array) -> Any:
            return path[0].key in state.projectors or ~state.old.any()

        return jax.tree.map_with_path(mask, tree)

    def correct(state: GPMState, step: Step) -> tuple[GPMState, Params]:
        params = dict(step.params)
        for name, projector in state.projectors.items():
            undone = exact_matmul(projector, _stacked(step.update[name]))
            undone *= state.old[None] if name == step.model.layers[-1].name else 1  # type: ignore[index]
            inputs = len(params[name]["kernel"])
            parts = {"kernel": undone[:inputs], "bias": undone[-1]}
            params[name] = {k: x - parts[k] for k, x in params[name].items()}
        return state, params

    def end_task(state: GPMState, task: Task, context: Context) -> GPMState:
        batch = draw_examples(task, examples, context).examples
        inputs, projectors = layer_inputs(context, batch.inputs, batch.task), {}
        for i, (place, name) in enumerate(weighted_layers(context.model, context.params).items()):
            x = inputs[place].reshape(len(batch.mask), -1, inputs[place].shape[-1])
            x = jnp.pad(x, [(0, 0), (0, 0), (0, "bias" in context.params[name])], constant_values=1)
            x = jax.lax.collapse(jnp.where(batch.mask[:, None, None], x, 0), 0, 2)
            share = by_layer("threshold", threshold, len(state.projectors))[i]
            projectors[name] = extended(state.projectors[name], x, share)
        return GPMState(projectors, context.classes.seen)

    return Mechanism("gpm", init=init, trainable=trainable, correct=correct, end_task=end_task)


def extended(projector: jax.Array, inputs: jax.Array, threshold: Scalar) -> jax.Array:
    """Extends it to hold the share `threshold` of the energy of `inputs`, [example, feature]."""
    rest, whole = inputs - exact_matmul(inputs, projector), jnp.sum(inputs**2)
    # What only rounding leaves over has no direction worth keeping.
    spare = whole * jnp.maximum(1 - threshold, 100 * jnp.finfo(inputs.dtype).eps)
    return projector + _principal_projector(exact_matmul(rest.T, rest), spare)


@jax.custom_jvp
def _principal_projector(gram: jax.Array, spare: jax.Array) -> jax.Array:
    """Projects onto the fewest eigenvectors that leave at most `spare` of the trace."""
    _, vectors, kept = _spectrum(gram, spare)
    return exact_matmul(vectors * kept[None], vectors.T)


@_principal_projector.defjvp
def _principal_projector_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """`eigh`'s own derivative is NaN at equal eigenvalues. This needs only the gap at the cut."""
    values, vectors, kept = _spectrum(*primals)
    across, gaps = kept[:, None] != kept[None], abs(values[:, None] - values[None])
    turned = jnp.linalg.multi_dot([vectors.T, tangents[0], vectors], precision="highest")
    change = turned * (across / jnp.where(across, gaps, 1))
    tangent = jnp.linalg.multi_dot([vectors, change, vectors.T], precision="highest")
    return _principal_projector(*primals), tangent


def _spectrum(gram: jax.Array, spare: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    values, vectors = jnp.linalg.eigh(gram)
    return values, vectors, jnp.cumsum(values) > spare


def _stacked(layer: Mapping[str, jax.Array]) -> jax.Array:
    """[input, output], with any bias as the last row."""
    return jnp.vstack([layer[name] for name in ("kernel", "bias") if name in layer])


ENTRIES = [
    Entry(
        "gpm",
        "gradient projection memory: moves at right angles to old inputs",
        gpm,
        applies=dict.fromkeys(("threshold", "examples"), conditions.stages(2)),
        small={"threshold": 0.9},
    )
]
