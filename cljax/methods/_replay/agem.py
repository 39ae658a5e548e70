"""Averaged gradient episodic memory (Chaudhry et al., 2019, arXiv:1812.00420)."""

import jax
import optax

from cljax import checks, optim
from cljax.methods import Entry, Mechanism, Step, conditions
from cljax.methods.parts import BalancedBuffer, Storage, loss_gradient
from cljax.typing import Params


def agem(
    buffer_size: int = 200,
    *,
    replay_size: int | None = None,
    buffer: str = "by-task",
    store_bytes: bool = False,
) -> Mechanism:
    """Takes out of the gradient g what would raise the loss on stored examples.

    With r their gradient, g becomes g − (g·r / r·r) r wherever g·r < 0. They never enter the loss,
    and their pass, in training mode like g's, moves no running statistic.

    Args:
      buffer_size: How many examples are kept.
      replay_size: How many give r. By default, as many as the batch holds.
      buffer: "by-task" gives finished tasks equal shares, and "balanced" each class of each.
      store_bytes: As in `er`.
    """
    storage = Storage.of(buffer_size, buffer, store_bytes, usual="by-task")
    checks.count("replay_size", replay_size, optional=True)

    def gradients(cache: BalancedBuffer, gradient: Params, step: Step) -> Params:
        draw, augment, dropout = jax.random.split(step.key, 3)
        size = replay_size or step.batch_size
        batch = step.augmented(step.draw(cache, size, draw), augment)
        reference = step.unfrozen(loss_gradient(step, batch, dropout))
        return optim.agem().update(gradient, optax.EmptyState(), reference=reference)[0]

    return Mechanism(
        "agem",
        init=lambda spec, context: storage.cache(spec),
        gradients=gradients,
        end_task=storage.keep_exemplars,
    )


ENTRIES = [
    Entry(
        "agem",
        "averaged gradient episodic memory",
        agem,
        applies=dict.fromkeys(("buffer_size", "replay_size"), conditions.stages(2)),
    )
]
