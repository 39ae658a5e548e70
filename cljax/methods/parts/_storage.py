"""The settings with which a replay method's user chooses its buffer."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from cljax import checks
from cljax._errors import InputError
from cljax.data import Batch, Spec, Task
from cljax.methods._core import Context, Step
from cljax.methods.parts._balanced_buffer import BalancedBuffer, draw_examples
from cljax.methods.parts._balanced_reservoir import BalancedReservoir
from cljax.methods.parts._reservoir import Reservoir
from cljax.typing import PyTree

AnyReservoir: TypeAlias = Reservoir | BalancedReservoir


class Storage(NamedTuple):
    """The buffer that a method's settings `buffer_size`, `buffer` and `store_bytes` ask for.

    Attributes:
      size: Its capacity.
      balanced: Whether classes get equal shares.
      store_bytes: As in `methods.Reservoir.empty`.
    """

    size: int
    balanced: bool
    store_bytes: bool

    @classmethod
    def of(cls, size: int, buffer: str, store_bytes: bool, usual: str = "reservoir") -> "Storage":
        """Checks those settings. `usual` names the method's own kind of buffer."""
        checks.count("buffer_size", size)
        checks.choice("buffer", buffer, dict.fromkeys([usual, "balanced"]))
        checks.flag("store_bytes", store_bytes)
        return cls(size, buffer == "balanced", store_bytes)

    def reservoir(self, spec: Spec, extras: PyTree = None) -> AnyReservoir:
        """Makes an empty reservoir, to fill at each step."""
        kind = BalancedReservoir if self.balanced else Reservoir
        return kind.empty(self.size, spec, extras, store_bytes=self.store_bytes)

    def cache(self, spec: Spec, extras: PyTree = None) -> BalancedBuffer:
        """Makes an empty buffer, to fill with `exemplars` at each task's end."""
        if self.balanced and not spec.problem.has_classes:
            raise InputError(f"A balanced buffer needs classes, and {spec.problem.name} has none.")
        return BalancedBuffer.empty(self.size, spec, extras, store_bytes=self.store_bytes)

    def exemplars(self, task: Task, context: Context) -> BalancedBuffer:
        """Draws a task's examples, to `merge` into a `cache`."""
        by = "class" if self.balanced else "task"
        return draw_examples(task, self.size, context, by=by)

    def keep_exemplars(self, cache: BalancedBuffer, task: Task, context: Context) -> BalancedBuffer:
        """An `end_task` hook for a mechanism whose state is a `cache`."""
        return cache.merge(self.exemplars(task, context))


def offer_batch(buffer: AnyReservoir, step: Step, extras: Any = None) -> AnyReservoir:
    """An `observe` hook that offers the step's new examples."""
    return step.offer(buffer, step.original._replace(extras=extras))


def offer_task(
    buffer: AnyReservoir, task: Task, context: Context, extras: Callable[[Batch], PyTree]
) -> AnyReservoir:
    """Offers each of a task's examples once, with `extras(batch)`."""
    size = task.problem.layout.examples_at_once(min(512, task.capacity))

    def offer(buffer: AnyReservoir, number: jax.Array) -> tuple[AnyReservoir, None]:
        batch = task.batch(number * size + jnp.arange(size))
        key = jax.random.fold_in(context.key, number)
        return buffer.add(batch._replace(extras=extras(batch)), key, context.axis_name), None

    return jax.lax.scan(offer, buffer, jnp.arange(-(-task.capacity // size)))[0]
