"""Gives a number to the settings that are "auto", from the data."""

from typing import Any

from cljax import data
from cljax.recipes._setting import Config, is_auto
from cljax.recipes._stream import Streams
from cljax.recipes._task_count import num_tasks
from cljax.recipes._text import default_steps


def fitted(config: Config, streams: Streams) -> dict[str, Any]:
    """It reads the data only if it must."""
    config = dict(config)
    if is_auto(config.get("tasks")):
        config["tasks"] = num_tasks(config, streams.dataset(config))
    return with_steps(config, streams.stream(config)) if is_auto(config["steps"]) else config


def with_steps(config: Config, stream: data.Stream) -> dict[str, Any]:
    steps = default_steps(config, stream) if is_auto(config["steps"]) else config["steps"]
    return {**config, "steps": steps}
