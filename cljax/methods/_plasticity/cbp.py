"""Continual backpropagation (Dohare et al., 2024, arXiv:2306.13812)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from cljax import checks
from cljax.data import Spec
from cljax.methods import Context, Entry, Mechanism, Step
from cljax.methods.parts import MAX_INT32, when
from cljax.methods.parts.units import activities, hidden_layers, renewal_hooks, renewed
from cljax.typing import Params, Scalar


class Units(NamedTuple):
    """The state of one hidden layer's units."""

    utility: jax.Array
    age: jax.Array  # in steps. It is 0 just after a replacement.
    owed: jax.Array  # the part of a replacement that is not due yet
    mean: jax.Array  # a running one, of h


def cbp(replacement_rate: Scalar = 1e-4, maturity: int = 100, decay: Scalar = 0.99) -> Mechanism:
    """Replaces each hidden layer's least useful units, a few at a time, for ever.

    A unit's utility is a running mean of `|h|` × its mean `|outgoing weight|`, corrected for age.
    A new one has fresh incoming weights from the model's initialiser, no bias and no outgoing
    weights. The next layer's bias takes over the old one's mean output. The optimiser, and any
    normalisation after the unit, start afresh for it.

    Args:
      replacement_rate: ρ: the share of the mature units that a step replaces. Fractions add up.
      maturity: The steps for which a unit is safe.
      decay: η, of the running means.
    """
    checks.number("replacement_rate", replacement_rate, most=1)
    checks.count("maturity", maturity, least=0)
    checks.number("decay", decay, most=0.9999)

    def init(spec: Spec, context: Context) -> list[Units]:
        def new(kernel: jax.Array) -> Units:
            zeros = jnp.zeros(kernel.shape[-1], jnp.promote_types(kernel.dtype, jnp.float32))
            return Units(zeros, zeros.astype(jnp.int32), zeros[0], zeros)

        return [new(context.params[x.feeder]["kernel"]) for x in hidden_layers("cbp", context)]

    def aged(units: Units, contribution: jax.Array, h: jax.Array) -> tuple[Units, jax.Array]:
        """Gives each unit's mean too, from before its replacement."""
        utility = decay * units.utility + (1 - decay) * contribution
        mean = decay * units.mean + (1 - decay) * h
        mature = (age := jnp.minimum(units.age, MAX_INT32 - 1) + 1) > maturity
        due, owed = jnp.divmod(units.owed + replacement_rate * mature.sum(), 1)

        def least_useful() -> jax.Array:
            corrected = jnp.where(mature, utility / (1 - decay**age), jnp.inf)
            return mature & (jnp.argsort(jnp.argsort(corrected)) < due)

        kept = ~when(due > 0, least_useful, jnp.zeros_like(mature), masked=True)
        return Units(kept * utility, kept * age, owed, kept * mean), mean / (1 - decay**age)

    def correct(state: list[Units], step: Step) -> tuple[list[Units], Params]:
        layers = hidden_layers("cbp", step)
        reach = (abs(layer.outgoing(step.params)).mean((0, 2)) for layer in layers)
        sizes, signed = activities(layers, step)
        found = list(map(aged, state, map(jnp.multiply, sizes, reach), signed))
        state, means = [units for units, _ in found], [mean for _, mean in found]
        return state, renewed(layers, [units.age == 0 for units in state], step, means)

    hooks = renewal_hooks("cbp", lambda state: [units.age for units in state])
    return Mechanism("cbp", init=init, correct=correct, **hooks)


ENTRIES = [
    Entry(
        "cbp",
        "continual backprop: replaces the least useful units",
        cbp,
        small={"replacement_rate": 0.11, "maturity": 1},
    )
]
