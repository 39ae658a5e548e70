"""A config, built and checked, with all that its run is known by."""

from typing import Any, NamedTuple

from cljax import data
from cljax._store.dependencies import Dependencies
from cljax._store.identity import Identity, Request
from cljax.recipes._build import Plan, dry_run
from cljax.recipes._setting import Config, cache_key
from cljax.recipes._stream import Streams
from cljax.training._parallel.partition import Rules
from cljax.training._parallel.placement import Placement


class Workplace(NamedTuple):
    """Where a command reads, writes and computes. None of it changes a result."""

    data_dir: str | None = None
    out: str | None = None  # or else a default folder
    devices: int | None = None
    spread: str | None = None
    mesh: str | None = None
    partition: Rules = ()
    memory: int | None = None  # in bytes
    distributed: bool = False
    checkpoint_every: float | None = None  # in seconds. With None there is no checkpoint.

    @property
    def machine(self) -> dict[str, Any]:
        """The options that `training.run` and `training.sweep` both take."""
        return {name: getattr(self, name) for name in ("devices", "mesh", "partition", "memory")}

    def placement(self, seeds: int) -> Placement:
        return Placement(self.devices, self.spread, seeds, self.mesh, self.partition)


class Job(NamedTuple):
    """One method's run."""

    config: dict[str, Any]
    stream: data.Stream  # the first seed's
    to_train_on: data.Stream | list[data.Stream]  # that one, or each seed's own
    plan: Plan
    checksum: str  # of the data
    dependencies: dict[str, Any]  # hashes of its pretrained weights and of the user's own code
    baseline: dict[str, float]  # the metrics of repeating the last label, or none
    rate_search: dict[str, Any] | None = None  # what the search found

    def identity(self, request: Request) -> Identity:
        return Identity.of(request, self.config, self.checksum, self.dependencies)


class Jobs:
    """Builds each config once."""

    def __init__(self, data_dir: str | None) -> None:
        self.streams, self._dependencies = Streams(data_dir), Dependencies()
        self._built: dict[str, Job] = {}

    def of(self, config: Config) -> Job:
        """Makes a job, whose config has a number for each setting that was "auto"."""
        config = self.streams.fitted(config)
        if (key := cache_key(config)) not in self._built:
            stream = self.streams.stream(config)
            plan = dry_run(config, stream)
            dependencies = self._dependencies.of(config, stream, plan)
            streams, checksum = self.streams.to_train_on(config), self.streams.checksum(config)
            baseline = self.streams.baseline(config)
            self._built[key] = Job(config, stream, streams, plan, checksum, dependencies, baseline)
        return self._built[key]
