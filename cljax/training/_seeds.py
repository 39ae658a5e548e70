"""The seeds of a call, and the stream and first state that each one gets."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax import checks
from cljax._arrays import MAX_INT32
from cljax._errors import InputError
from cljax.data import Stream
from cljax.data._stack import StreamStack
from cljax.methods import Method, State
from cljax.training._continuation import aligned, with_same_room
from cljax.training._frozen import state_shapes

_MOST_SEEDS = 10**6


def seed_list(seeds: int | Sequence[int]) -> list[int]:
    if not isinstance(seeds, Sequence | np.ndarray) or isinstance(seeds, str):
        checks.seed("seeds", seeds, least=1, most=_MOST_SEEDS)
        return list(range(int(seeds)))
    for seed in seeds:
        checks.seed("A seed", seed)
        checks.number("A seed", seed, most=MAX_INT32)
    if not len(seeds) or len(set(seeds)) < len(seeds):
        raise InputError(f"seeds must list different numbers, got {seeds!r}.")
    return [int(seed) for seed in seeds]


def continued_by_seed(
    method: Method, given: Stream | Sequence[Stream], state: Any, seeds: Sequence[int]
) -> tuple[Any, Any]:
    """Fits one stream, or one for each seed, to each seed's state, and gives both the same room."""
    streams = [given] if isinstance(given, Stream) else given
    if not isinstance(state, State) or np.shape(state.task) not in ((), (len(seeds),)):
        return given, state
    if not isinstance(streams, Sequence) or not all(isinstance(x, Stream) for x in streams):
        return given, state  # which `streams_by_seed` refuses
    if len(streams) not in (1, len(seeds)):
        return given, state  # and this too
    keys = jax.vmap(jax.random.key)(np.array(seeds, np.uint32))
    if np.ndim(state.task):
        fitted = [aligned(streams[i % len(streams)], state, i) for i in range(len(seeds))]
    else:
        fitted, keys = [aligned(stream, state) for stream in streams], keys[0]
    if len({own.outputs for own in fitted}) > len({own.outputs for own in streams}):
        raise InputError(
            "A class keeps the output that the state has for its name, and so each seed's tasks "
            "would have other outputs here. Go on with one seed at a time."
        )
    for i, stream in enumerate(fitted[: len(streams)]):
        fitted[i], state = with_same_room(method, stream, state, keys)
    return fitted[0] if isinstance(given, Stream) else fitted[: len(streams)], state


def streams_by_seed(
    given: Stream | Sequence[Stream], seeds: Sequence[int]
) -> tuple[StreamStack, np.ndarray]:
    """Stacks one stream for all seeds, or one for each, and says which member each seed gets."""
    streams, count = StreamStack.of(given), 1 if isinstance(given, Stream) else len(given)
    if not isinstance(given, Stream) and count != len(seeds):
        raise InputError(
            f"Give one stream, or one for each seed: got {count} for {len(seeds)} seeds."
        )
    return streams, np.arange(len(seeds), dtype=np.int32) % count


def state_by_seed(state: Any, method: Method, stream: Stream, seeds: int) -> Any:
    """Gives a state to start from an axis of seeds, unless it has one or is None."""
    if state is None:
        return None
    one, _ = state_shapes(method, stream.spec)
    if isinstance(state, State) and state.names is None and one.names is not None:
        state = state._replace(names=np.zeros(np.shape(state.task) + one.names.shape, np.uint32))
    pairs = zip(jax.tree.leaves(state), jax.tree.leaves(one), strict=False)
    if all(np.shape(x) == like.shape for x, like in pairs):
        return jax.tree.map(lambda x: _repeated(x, seeds), state)
    if any(np.shape(x)[:1] != (seeds,) for x in jax.tree.leaves(state)):
        raise InputError(
            f"state must be made for this stream's spec, with or without an axis of {seeds} seeds."
        )
    return state


def _repeated(x: Any, times: int) -> Any:
    return (jnp if isinstance(x, jax.Array) else np).broadcast_to(x, (times, *np.shape(x)))
