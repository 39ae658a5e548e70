"""The gradient of a whole run's loss in its settings, by one of three estimators."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from cljax import checks
from cljax._arrays import MAX_INT32
from cljax._errors import InputError
from cljax.data import Stream
from cljax.methods import Method
from cljax.training._evaluate import evaluate
from cljax.training._result import Result
from cljax.training._train import train
from cljax.typing import PyTree

_ESTIMATORS = ("reverse", "forward", "evolution")
_MOST_FORWARD = 256  # numbers. Forward mode carries a copy of the state for each.


class Hypergradient(NamedTuple):
    """A run's final loss and its gradient in the settings, as `hypergradient` gives them.

    Attributes:
      loss: The run's, or with "evolution" the mean of the runs that count. NaN if there is none.
      gradient: Shaped like the settings. It is NaN if no run counts.
      finite: The share of the runs, or of the pairs, that stayed finite and so count.
    """

    loss: jax.Array
    gradient: PyTree
    finite: jax.Array


def hypergradient(
    make: Callable[[PyTree], Method],
    settings: PyTree,
    stream: Stream,
    key: jax.Array,
    *,
    estimator: str = "reverse",
    horizon: int | None = None,
    pairs: int = 8,
    scale: PyTree = 0.1,
    together: int | None = None,
    loss: Callable[[Method, Result, Stream], jax.Array] | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int | Sequence[int] = 128,
    evaluate_on: str = "validation",
    boundaries: bool = True,
    shuffle: bool = True,
) -> Hypergradient:
    """Finds how a whole run's final loss changes with its settings, such as a learning rate.

    It trains `make(settings)`, and can sit under `jit`. There are three estimators:

    - "reverse" is exact, at the cost of several runs however many the settings are.
    - "forward" is exact too. It costs a run or two for each number, and keeps no past state.
    - "evolution" takes no derivative, so neither a chaotic run nor an accuracy stops it. It is
      antithetic evolution strategies: with ε drawn from N(0, 1), the mean over pairs of
      ε · (L(θ + scale · ε) − L(θ − scale · ε)) / (2 · scale). That is an unbiased estimate of the
      gradient of L smoothed by such noise. All runs share `key`, so they differ only in θ.

    Args:
      make: Gives the method. Pass rates and strengths as logarithms, so that no step or noise can
        turn them negative.
      settings: Real numbers in any pytree, which may hold initial weights.
      stream: What to train on.
      key: As in `train`. It also decides ε.
      estimator: One of the three above.
      horizon: Truncates "reverse" or "forward" to the last so many steps of each stage. What the
        earlier steps add to the state counts as a constant, so the gradient still reaches the
        initial weights and every boundary. It is biased, but cheaper and far less wild.
      pairs: Of "evolution".
      scale: Its noise: one number, or a pytree with one for each leaf or subtree of `settings`.
      together: How many of its pairs go under one `vmap`. By default all; on a CPU, 1 is fastest.
      loss: `loss(method, result, stream)` gives the number to minimise. By default it is the mean
        over the trained tasks of the problem's loss on their `evaluate_on` examples.

    The other arguments are those of `train`.
    """
    checks.choice("estimator", estimator, _ESTIMATORS)
    checks.count("pairs", pairs)
    checks.count("together", together, optional=True)
    if horizon is not None and estimator == "evolution":
        raise InputError("A horizon truncates a derivative, and evolution takes none.")
    settings = jax.tree.map(jnp.asarray, settings)
    types = [x.dtype for x in jax.tree.leaves(settings)]
    if not types or not all(jnp.issubdtype(dtype, jnp.floating) for dtype in types):
        raise InputError(f"settings must hold real numbers, such as 1.0, got {types}.")
    options: dict[str, Any] = {"epochs": epochs, "steps": steps, "batch_size": batch_size}
    options |= {"evaluate_on": evaluate_on, "horizon": horizon}
    options |= {"boundaries": boundaries, "shuffle": shuffle}

    def run(settings: PyTree) -> jax.Array:
        method = make(settings)
        result = train(method, stream, key, **options)
        value = (loss or _held_out_loss)(method, result, stream)
        if jnp.shape(value):
            raise InputError(f"loss must give one number, got the shape {jnp.shape(value)}.")
        return jnp.where(result.failure.stage < 0, value, jnp.nan)

    if estimator == "evolution":
        noise = jax.random.fold_in(key, MAX_INT32)  # `train` folds in the stages' numbers
        return _evolution(run, settings, noise, pairs, scale, together or pairs)
    if estimator == "forward":
        value, gradient = _forward(run, settings)
    else:
        value, gradient = jax.value_and_grad(run)(settings)
    finite = jnp.isfinite(value) & jnp.isfinite(ravel_pytree(gradient)[0]).all()
    gradient = jax.tree.map(lambda x: jnp.where(finite, x, jnp.nan), gradient)
    return Hypergradient(value, gradient, finite.astype(value.dtype))


def _held_out_loss(method: Method, result: Result, stream: Stream) -> jax.Array:
    by_task = evaluate(method, result.state, stream, result.evaluate_on, "loss")
    return by_task.mean(where=stream.trained.any(0))


def _forward(run: Callable[[PyTree], jax.Array], settings: PyTree) -> tuple[jax.Array, PyTree]:
    if (size := optax.tree.size(settings)) > _MOST_FORWARD:
        raise InputError(
            f"Forward mode is for at most {_MOST_FORWARD} numbers, and the settings have "
            f'{size:,}. Use estimator="reverse".'
        )
    gradient, value = jax.jacfwd(lambda x: (run(x),) * 2, has_aux=True)(settings)
    return value, gradient


def _evolution(
    run: Callable[[PyTree], jax.Array],
    settings: PyTree,
    key: jax.Array,
    pairs: int,
    scale: PyTree,
    together: int,
) -> Hypergradient:
    for x in jax.tree.leaves(scale):
        checks.number("scale", x, positive=True)
    scales = jax.tree.broadcast(scale, settings)
    centre, unravel = ravel_pytree(settings)
    scale = ravel_pytree(jax.tree.map(jnp.full_like, settings, scales))[0]
    noise = jax.random.normal(key, (pairs, len(centre)), centre.dtype)
    moves = jnp.stack([noise, -noise], 1).reshape(2 * pairs, -1) * scale[None]
    each = functools.partial(jax.lax.map, batch_size=None if together == 1 else 2 * together)
    values = each(lambda move: run(unravel(centre + move)), moves).reshape(pairs, 2)
    finite = jnp.isfinite(values).all(1, keepdims=True)
    slopes = noise * (values[:, :1] - values[:, 1:]) / (2 * scale[None])
    gradient = unravel(slopes.mean(0, where=finite).astype(centre.dtype))
    return Hypergradient(values.mean(where=finite), gradient, finite.mean(dtype=values.dtype))
