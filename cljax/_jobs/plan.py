"""Plans a config's run, and reads none of a pretrained decoder's weights."""

from collections.abc import Sequence

from cljax import training
from cljax._jobs.job import Workplace
from cljax.recipes._build import check_before_reading, outlined
from cljax.recipes._setting import Config
from cljax.recipes._stream import Streams
from cljax.recipes._validation import check_effect


def plan_all(configs: Sequence[Config], place: Workplace) -> list[training.MemoryPlan]:
    streams = Streams(place.data_dir)
    for config in configs:
        check_before_reading(config)
    check_effect(configs, ())

    def plan(config: Config) -> training.MemoryPlan:
        method, options = outlined(config := streams.fitted(config), streams.stream(config))
        options |= {k: getattr(place, k) for k in ("devices", "spread", "mesh", "partition")}
        return training.plan(method, streams.to_train_on(config), config["seeds"], **options)

    return list(map(plan, configs))
