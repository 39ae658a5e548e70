"""Applies the setting `schedule` to a stream."""

from typing import Any

from cljax import checks, data
from cljax.data._stream import scaled_by_first_stage


def scheduled(stream: data.Stream, schedule: Any) -> data.Stream:
    if isinstance(schedule, str):
        checks.choice("schedule", schedule, ("joint", "cumulative"))
        return stream.joint() if schedule == "joint" else stream.cumulative()
    # A run starts from nothing, so no task that its schedule leaves out has been learnt.
    return stream if schedule is None else scaled_by_first_stage(stream.reschedule(schedule))
