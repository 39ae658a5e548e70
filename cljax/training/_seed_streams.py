"""A stream for each seed, as one argument of the programs that all seeds share."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cljax._errors import InputError
from cljax.data import Stream
from cljax.data._stack import aligned


class SeedStreams(NamedTuple):
    """How the seeds' streams differ from the first. What they share is kept once."""

    seeds: jax.Array
    leaves: list[jax.Array | None]  # of a stream, by seed, or None if all have the first's

    def of(self, first: Stream, seed: jax.Array) -> Stream:
        place, (shared, structure) = jnp.argmax(self.seeds == seed), jax.tree.flatten(first)
        pairs = zip(shared, self.leaves, strict=True)
        return jax.tree.unflatten(
            structure, [x if each is None else each[place] for x, each in pairs]
        )


def split_streams(
    streams: Stream | Sequence[Stream], seeds: Sequence[int]
) -> tuple[Stream, SeedStreams | None]:
    """The first seed's stream, and how the others differ if each has its own."""
    if isinstance(streams, Stream):
        return streams, None
    members = aligned(streams)
    if len(members) != len(seeds):
        raise InputError(
            f"Give one stream, or one for each seed: got {len(members)} for {len(seeds)} seeds."
        )

    def joined(first: jax.Array, *others: jax.Array) -> jax.Array | None:
        same = all(x is first or np.array_equal(x, first) for x in others)
        return None if same else jnp.stack([first, *others])

    leaves = [joined(*each) for each in zip(*map(jax.tree.leaves, members), strict=True)]
    return members[0], SeedStreams(jnp.array(seeds, jnp.uint32), leaves)
