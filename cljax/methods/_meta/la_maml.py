"""Look-ahead MAML (Gupta, Yadav and Paull, 2020, arXiv:2007.13904)."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import checks
from cljax.data import Batch, Spec
from cljax.methods import Context, Entry, Mechanism, Step
from cljax.methods.parts import (
    AnyReservoir,
    Storage,
    clip_by_norm,
    concatenate,
    example_keys,
    lean_logits,
    length,
    offer_batch,
    sample_or_current_batch,
    take,
    training_loss,
)
from cljax.typing import Params, Scalar

Loss = Callable[[Params], jax.Array]
Gradient = Callable[[Params, Batch], Params]


class LaMAMLState(NamedTuple):
    rates: Params  # α, one for each parameter
    buffer: AnyReservoir


def la_maml(
    initial_rate: Scalar = 0.15,
    meta_rate: Scalar = 0.3,
    buffer_size: int = 200,
    *,
    replay_size: int | None = None,
    inner_steps: int = 2,
    repeats: int = 1,
    second_order: bool = False,
    clip: Scalar = 2.0,
    buffer: str = "reservoir",
    store_bytes: bool = False,
) -> Mechanism:
    """Learns a rate α for each parameter, by how well steps on new examples serve old ones too.

    An update looks ahead, θ′ ← θ′ − relu(α) ⊙ ∇ℓ, on each microbatch in turn. L is the mean,
    over those steps, of the loss at θ′ on the whole batch and a replayed one. Then

        α ← α − meta_rate · ∇_α L,   θ ← θ − relu(α) ⊙ ∇_θ L   with the new α.

    These rates take the optimiser's place. It is left with the terms of any other mechanism, and
    alone with La-MAML it is handed zeros. The look-ahead runs the model in evaluation mode, and L
    in training mode. A step reports the mean "rate", relu(α), from before it.

    The paper's MNIST has batches of 10, `inner_steps=10` and `repeats=5`.

    Args:
      initial_rate: α₀.
      meta_rate: η. With 0 the rates stay as they are.
      buffer_size: How many examples the reservoir keeps.
      replay_size: How many are replayed in an update. By default, as many as the batch holds.
      inner_steps: The microbatches that a batch is cut into. Each costs about two steps of `er`.
      repeats: Updates on each batch, each with other replayed examples.
      second_order: Whether L is differentiated through ∇ℓ too.
      clip: The largest norm of each of the two gradients of L.

    The other arguments are those of `er`.
    """
    checks.number("initial_rate", initial_rate, positive=True)
    checks.number("meta_rate", meta_rate)
    storage = Storage.of(buffer_size, buffer, store_bytes)
    checks.count("replay_size", replay_size, optional=True)
    checks.count("inner_steps", inner_steps)
    checks.count("repeats", repeats)
    checks.flag("second_order", second_order)
    checks.number("clip", clip, positive=True)

    def init(spec: Spec, context: Context) -> LaMAMLState:
        rates = optax.tree.full_like(context.params, initial_rate)
        return LaMAMLState(rates, storage.reservoir(spec))

    def rule(state: LaMAMLState, step: Step) -> tuple[Params, dict[str, jax.Array]]:
        logits = lean_logits(step.forward(step.batch.inputs, step.batch.task))
        loss = step.mean(step.loss(logits, step.batch), step.batch.mask)
        rate = optax.tree.sum(jax.tree.map(jax.nn.relu, state.rates)) / optax.tree.size(state.rates)
        return optax.tree.zeros_like(step.params), {"loss": loss, "rate": jnp.asarray(rate)}

    def correct(state: LaMAMLState, step: Step) -> tuple[LaMAMLState, Params]:
        new = step.batch._replace(extras=None)
        microbatches = _microbatches(step.gather(new), inner_steps)

        def inner_gradient(params: Params, microbatch: Batch) -> Params:
            def loss(params: Params) -> jax.Array:
                values = step.loss(
                    lean_logits(step.forward(microbatch.inputs, microbatch.task, params)),
                    microbatch,
                )
                return jnp.sum(values, where=microbatch.mask) / jnp.maximum(
                    microbatch.mask.sum(), 1
                )

            return step.unfrozen(jax.grad(loss)(params))

        def update(
            now: tuple[Params, Params], key: jax.Array
        ) -> tuple[tuple[Params, Params], None]:
            meta_loss = _meta_loss(step, new, state.buffer, replay_size, key)
            slopes = (_second_order if second_order else _first_order)(
                meta_loss, inner_gradient, microbatches, *step.varying(now)
            )
            slopes = step.average(slopes)
            on_params, on_rates = (clip_by_norm(step.unfrozen(x), clip) for x in slopes)
            rates = optax.tree.add_scale(now[1], -meta_rate, on_rates)
            moved = _descend(now[0], rates, on_params), rates
            return optax.tree.cast_like(moved, now), None

        keys = jax.random.split(step.key, repeats)
        (params, rates), _ = jax.lax.scan(update, (step.params, state.rates), keys)
        return state._replace(rates=rates), params

    def observe(state: LaMAMLState, step: Step) -> LaMAMLState:
        return state._replace(buffer=offer_batch(state.buffer, step))

    return Mechanism("la_maml", init=init, rule=rule, correct=correct, observe=observe)


def _microbatches(batch: Batch, count: int) -> Batch:
    """Gives [microbatch, example]. Examples are dealt out in turn, to fill them evenly."""
    size = length(batch)
    count = min(count, size)
    places = jnp.arange(-(-size // count) * count).reshape(-1, count).T
    microbatches = take(batch, places % size)
    return microbatches._replace(mask=microbatches.mask & (places < size))


def _meta_loss(
    step: Step, new: Batch, buffer: AnyReservoir, size: int | None, key: jax.Array
) -> Loss:
    """This device's share of the mean over the new examples and some stored ones."""
    draw, augment, *dropout = jax.random.split(key, 4)
    old = sample_or_current_batch(buffer, dataclasses.replace(step, key=draw), size)
    both = concatenate(new, step.augmented(old, augment))
    places = (step.positions(len(batch.mask)) for batch in (new, old))
    keys = jnp.concatenate(list(map(example_keys, dropout, places)))
    return training_loss(step, both, keys)


def _first_order(
    meta_loss: Loss, inner_gradient: Gradient, microbatches: Batch, params: Params, rates: Params
) -> tuple[Params, Params]:
    """Takes each ∇ℓ as a constant. `stop_gradient` would hide it from a hypergradient."""

    def look(sums: tuple[Params, ...], turn: tuple[Batch, jax.Array]) -> tuple[Params, None]:
        (so_far, on_params, on_rates), (microbatch, weight) = sums, turn
        so_far = optax.tree.add(so_far, inner_gradient(_descend(params, rates, so_far), microbatch))
        slope = jax.grad(meta_loss)(_descend(params, rates, so_far))
        on_params = optax.tree.add_scale(on_params, weight, slope)
        on_rates = optax.tree.add_scale(on_rates, -weight, optax.tree.mul(slope, so_far))
        return optax.tree.cast_like((so_far, on_params, on_rates), sums), None

    zeros = (optax.tree.zeros_like(params),) * 3
    (_, on_params, on_rates), _ = jax.lax.scan(look, zeros, (microbatches, _weights(microbatches)))
    return on_params, jax.tree.map(lambda x, rate: jnp.where(rate > 0, x, 0), on_rates, rates)


def _second_order(
    meta_loss: Loss, inner_gradient: Gradient, microbatches: Batch, params: Params, rates: Params
) -> tuple[Params, Params]:
    def mean_loss(params: Params, rates: Params) -> jax.Array:
        def look(ahead: Params, microbatch: Batch) -> tuple[Params, jax.Array]:
            ahead = _descend(ahead, rates, inner_gradient(ahead, microbatch))
            return ahead, meta_loss(ahead)

        return jnp.sum(jax.lax.scan(look, params, microbatches)[1] * _weights(microbatches))

    return jax.grad(mean_loss, (0, 1))(params, rates)


def _weights(microbatches: Batch) -> jax.Array:
    """Weighs each microbatch's loss in L. One that is all padding is no step."""
    filled = microbatches.mask.any(1)
    return filled / jnp.maximum(filled.sum(), 1).astype(float)


def _descend(params: Params, rates: Params, gradient: Params) -> Params:
    return jax.tree.map(lambda p, a, g: p - jax.nn.relu(a) * g, params, rates, gradient)


def _optimizer_acts(config: Mapping[str, Any]) -> bool:
    return config["method"] != "la-maml" or config["weight_decay"] != 0


ENTRIES = [
    Entry(
        "la-maml",
        "look-ahead MAML: replay with a learnt rate for each parameter",
        la_maml,
        hyperparameter="meta_rate",
        # The paper's rates are for pixels in [0, 1] and batches of 10.
        untuned={"initial_rate": 0.01, "meta_rate": 0.1},
        applies=dict.fromkeys(
            (
                "learning_rate",
                "optimizer",
                "momentum",
                "lr_schedule",
                "restart_optimizer",
                "clip_norm",
            ),
            (
                "another method's terms or weight decay, since it has rates of its own",
                _optimizer_acts,
            ),
        ),
    )
]
