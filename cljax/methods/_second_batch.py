"""Where an optimiser in function space measures the outputs."""

import optax

from cljax import _checks
from cljax._types import Params
from cljax.data import Batch, Task
from cljax.methods._context import Context, Step
from cljax.methods._interface import Mechanism
from cljax.methods._replay import drawn_or_lent
from cljax.methods._reservoir import Reservoir


def second_batch(
    size: int | None = None, buffer_size: int = 1024, *, across_tasks: bool = False
) -> Mechanism:
    """Gives `optim.hcgd` and `optim.natural_gradient` other examples than the step trains on.

    They come from a reservoir of the examples so far. While it is empty, the step's own serve.

    Args:
      size: How many. By default, as many as the batch holds.
      buffer_size: The reservoir's capacity.
      across_tasks: Whether old tasks' examples stay, so that steps are small on those too.
    """
    _checks.count("The second batch's size", 1 if size is None else size)
    _checks.count("buffer_size", buffer_size)
    _checks.flag("across_tasks", across_tasks)

    def begin_task(buffer: Reservoir, task: Task, context: Context) -> tuple[Reservoir, Params]:
        return buffer if across_tasks else optax.tree.zeros_like(buffer), context.params

    def probe(buffer: Reservoir, step: Step) -> Batch:
        return drawn_or_lent(buffer, step, size, count_lent=True)

    return Mechanism(
        "second_batch",
        init=lambda spec, context: Reservoir.empty(buffer_size, spec),
        begin_task=begin_task,
        probe=probe,
        observe=lambda buffer, step: buffer.add(
            step.original._replace(extras=None), step.key, step.axis_name
        ),
    )
