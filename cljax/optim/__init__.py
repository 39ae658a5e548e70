"""Schedules and transformations for optax. They need nothing else from cljax."""

from cljax.optim._cyclic import cyclic, cyclic_momentum
from cljax.optim._hcgd import hcadam, hcgd
from cljax.optim._natural import natural_gradient
from cljax.optim._plateau import increase_on_plateau
from cljax.optim._restart import restart_each_task

__all__ = [
    "cyclic",
    "cyclic_momentum",
    "hcadam",
    "hcgd",
    "increase_on_plateau",
    "natural_gradient",
    "restart_each_task",
]
