"""Hilbert-constrained gradient descent (Benjamin, Rolnick & Kording, 2019, arXiv:1805.08289).

As a method, it is the batch on which an optimiser in function space measures the outputs.
"""

import optax

from cljax import checks
from cljax.data import Batch, Task
from cljax.methods import Context, Entry, Mechanism, Reservoir, Step
from cljax.methods.parts import length, offer_batch, select, take


def second_batch(
    size: int | None = None, buffer_size: int = 1024, *, across_tasks: bool = False
) -> Mechanism:
    """Gives `optim.hcgd` and `optim.natural_gradient` other examples than the step trains on.

    They come from a reservoir of the examples so far. While it is empty, the step's own serve.

    Args:
      size: How many. By default, as many as the batch holds.
      buffer_size: The reservoir's capacity.
      across_tasks: Whether old tasks' examples stay, so that steps are small on those too.
        Without boundaries they always do.
    """
    checks.count("The second batch's size", size, optional=True)
    checks.count("buffer_size", buffer_size)
    checks.flag("across_tasks", across_tasks)

    def begin_task(buffer: Reservoir, task: Task, context: Context) -> Reservoir:
        return buffer if across_tasks else optax.tree.zeros_like(buffer)

    def probe(buffer: Reservoir, step: Step) -> Batch:
        new = step.gather(step.original._replace(mask=step.batch.mask, extras=None))
        wanted = size or length(new)
        stored = step.draw(buffer, wanted)
        places = step.positions(len(stored.mask))
        lent = take(new, places % length(new))
        counted = lent.mask & (places < min(wanted, length(new), buffer_size))
        return select(buffer.offered > 0, stored, lent._replace(mask=counted))

    return Mechanism(
        "second_batch",
        init=lambda spec, context: Reservoir.empty(buffer_size, spec),
        begin_task=begin_task,
        probe=probe,
        observe=offer_batch,
        needs_boundaries=False,
    )


ENTRIES = [
    Entry(
        "hcgd",
        "plain training with steps corrected in function space; any method takes correction=hcgd",
        defaults={"correction": "hcgd"},
        small={"hcgd_rate": 0.01},
    )
]
