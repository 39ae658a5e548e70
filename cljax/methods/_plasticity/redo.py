"""ReDo: recycles dormant neurons (Sokar et al., 2023, arXiv:2302.12902)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from cljax import checks
from cljax.data import Spec
from cljax.methods import Context, Entry, Mechanism, Step
from cljax.methods.parts import MAX_INT32
from cljax.methods.parts.units import activities, hidden_layers, renewal_hooks, renewed
from cljax.typing import Params, Scalar


class ReDoState(NamedTuple):
    steps: jax.Array  # since the last check
    activity: list[jax.Array]  # by layer, summed over the window
    recycled: list[jax.Array]  # by layer, in the latest step
    age: list[jax.Array]  # by layer: the steps since then, or the largest int32


def redo(threshold: Scalar = 0.1, every: int = 1000, window: int = 10) -> Mechanism:
    """Every so often, renews the units that are nearly silent, as `cbp` does, but for its bias.

    Args:
      threshold: τ. A unit is dormant if its mean `|h|` is at most τ times its layer's mean.
      every: Steps between checks.
      window: The means are over the batches of so many steps before a check.
    """
    checks.number("threshold", threshold, most=1)
    checks.count("every", every)
    checks.count("window", window)

    def init(spec: Spec, context: Context) -> ReDoState:
        kernels = [context.params[x.feeder]["kernel"] for x in hidden_layers("redo", context)]
        zeros = [jnp.zeros(x.shape[-1], x.dtype) for x in kernels]
        ages = [jnp.full(len(x), MAX_INT32, jnp.int32) for x in zeros]
        return ReDoState(jnp.int32(0), zeros, [x > 0 for x in zeros], ages)

    def correct(state: ReDoState, step: Step) -> tuple[ReDoState, Params]:
        layers, steps = hidden_layers("redo", step), state.steps + 1
        goes_on = state.steps > max(every - window, 0)
        pairs = zip(state.activity, activities(layers, step)[0], strict=True)
        activity = [jnp.where(goes_on, old, 0) + new for old, new in pairs]
        dormant = [(steps == every) & (x <= threshold * x.mean()) for x in activity]
        ages = jax.tree.map(
            lambda x, new: ~new * (jnp.minimum(x, MAX_INT32 - 1) + 1), state.age, dormant
        )
        return ReDoState(steps % every, activity, dormant, ages), renewed(layers, dormant, step)

    return Mechanism("redo", init=init, correct=correct, **renewal_hooks("redo", lambda x: x.age))


ENTRIES = [Entry("redo", "ReDo: renews dormant units", redo, small={"threshold": 0.8, "every": 2})]
