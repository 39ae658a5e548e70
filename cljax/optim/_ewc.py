"""EWC (Kirkpatrick et al., 2017, arXiv:1612.00796), online EWC (Schwarz et al., 2018,
arXiv:1805.06370) and MAS (Aljundi et al., 2018, arXiv:1711.09601), for optax.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from cljax import checks
from cljax.optim._consolidate import TaskEnd, stored_setting
from cljax.optim._penalty import add_penalty
from cljax.optim._quadratic import Quadratic, direction_and_norm
from cljax.typing import Params, Scalar

_merge, _move = jax.jit(Quadratic.merge), jax.jit(Quadratic.move)


class EWCState(NamedTuple):
    quadratic: Quadratic

    def end_task(self, end: TaskEnd) -> "EWCState":
        return EWCState(_merge(self.quadratic, *end.params_and_statistics(self.quadratic.anchor)))


def ewc(strength: Scalar = 100.0) -> optax.GradientTransformation:
    """Elastic weight consolidation: adds strength · Σ_t F_t ⊙ (θ − θ_t) to the gradient.

    It goes before the optimiser in a chain. End each task with `consolidate`, and give that the
    task's Fisher F_t. The state is two copies of the parameters, however many tasks there are.

    >>> from cljax import optim
    >>> tx = optax.chain(ewc(2.0), optax.sgd(1.0))
    >>> state = optim.consolidate(tx.init(0.0), params=1.0, statistics=3.0)
    >>> float(tx.update(0.0, state, params=5.0)[0])
    -24.0
    """
    checks.number("strength", strength)
    return add_penalty(
        "ewc",
        lambda params: EWCState(Quadratic.zeros(params)),
        lambda state, params: 0.5 * strength * state.quadratic.distance(params),
    )


class OnlineEWCState(NamedTuple):
    quadratic: Quadratic
    decay: jax.Array
    unit_fisher: jax.Array

    def end_task(self, end: TaskEnd) -> "OnlineEWCState":
        settings = end.settings(self.decay, self.unit_fisher)
        return self.moved(*end.params_and_statistics(self.quadratic.anchor), *settings)

    @jax.jit
    def moved(
        self, params: Params, fisher: Params, decay: jax.Array, unit_fisher: jax.Array
    ) -> "OnlineEWCState":
        fisher = optax.tree.where(unit_fisher, direction_and_norm(fisher)[0], fisher)
        moved = self.quadratic.move(params, fisher, decay)
        return self._replace(quadratic=optax.tree.cast_like(moved, self.quadratic))


def oewc(
    strength: Scalar = 100.0, decay: Scalar = 0.95, *, unit_fisher: bool = False
) -> optax.GradientTransformation:
    """Online EWC: adds strength · F ⊙ (θ − θ*) to the gradient. It is used as `ewc` is.

    `consolidate` sets θ* ← θ and F ← decay · F + F_t. With `unit_fisher`, each F_t is first scaled
    to a Euclidean norm of 1, so that tasks count equally.
    """
    checks.number("strength", strength)
    checks.number("decay", decay, most=1)
    checks.flag("unit_fisher", unit_fisher)

    def init(params: Params) -> OnlineEWCState:
        return OnlineEWCState(
            Quadratic.zeros(params), stored_setting(decay), jnp.array(unit_fisher)
        )

    return add_penalty(
        "oewc",
        init,
        lambda state, params: 0.5 * strength * state.quadratic.distance(params),
        lambda state, gradients, params: state._replace(decay=stored_setting(decay)),
    )


class MASState(NamedTuple):
    quadratic: Quadratic

    def end_task(self, end: TaskEnd) -> "MASState":
        return MASState(_move(self.quadratic, *end.params_and_statistics(self.quadratic.anchor)))


def mas(strength: Scalar = 1.0) -> optax.GradientTransformation:
    """Memory aware synapses: adds 2 · strength · Ω ⊙ (θ − θ*) to the gradient.

    It goes before the optimiser in a chain. `consolidate` sets θ* ← θ, and adds its statistics to
    Ω. The paper's are the `curvature.absolute_gradients` of each example's squared outputs.
    """
    checks.number("strength", strength)
    return add_penalty(
        "mas",
        lambda params: MASState(Quadratic.zeros(params)),
        lambda state, params: strength * state.quadratic.distance(params),
    )
