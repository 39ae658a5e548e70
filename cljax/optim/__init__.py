"""Schedules and transformations for optax. They need nothing else from cljax."""

from cljax.optim._cyclic import cyclic, cyclic_momentum
from cljax.optim._plateau import increase_on_plateau
from cljax.optim._restart import restart_each_task

__all__ = ["cyclic", "cyclic_momentum", "increase_on_plateau", "restart_each_task"]
