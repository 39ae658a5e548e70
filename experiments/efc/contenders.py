"""EFC, and the methods beside which its claims about curvature are tested."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import optax

from cljax import methods
from experiments.common.runs import Settings


class Contender(NamedTuple):
    mechanism: Callable[[Any], methods.Mechanism] | None  # from its one number, the "strength"
    start: Settings  # of a search
    optimizer: Callable[[Any], optax.GradientTransformation] = optax.adam

    def parts(self, settings: Settings) -> tuple[Any, list[methods.Mechanism]]:
        """A learner's optimiser and mechanisms."""
        own = [self.mechanism(settings["strength"])] if self.mechanism else []
        return self.optimizer(settings["learning_rate"]), own


def _at(rate: float, strength: float) -> Settings:
    return {"learning_rate": rate, "strength": strength}


_STATED = partial(methods.efc, gain="exp", controller="newton", update="implicit", max_steps=40)
_SGD = partial(optax.sgd, momentum=0.9)
CONTENDERS = {
    "backprop": Contender(None, {"learning_rate": 1e-3}),
    "diagonal penalty": Contender(methods.ewc, _at(1e-3, 1e3)),
    "full penalty": Contender(methods.full_ewc, _at(1e-3, 1e3)),
    "Kronecker penalty": Contender(methods.kfac_ewc, _at(1e-3, 1e3)),
    "NCL": Contender(partial(methods.ncl, fisher="sampled"), _at(1e-2, 1e-4), _SGD),
    "OWM": Contender(methods.owm, _at(1e-2, 0.03), _SGD),
    "Adam-NSCL": Contender(methods.adam_nscl, _at(1e-3, 1e4)),
    "EFC": Contender(partial(methods.efc, max_steps=20), _at(1e-3, 1.0)),
    # At the others' rate this one is far below chance, where a search finds no slope.
    "EFC as stated": Contender(_STATED, _at(1e-4, 1.0)),
}
