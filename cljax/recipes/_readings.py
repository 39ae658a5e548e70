"""How earlier releases read a user's data differently, so that their runs on it cannot go on."""

from cljax import data
from cljax.data._sources import BUILT_IN
from cljax.recipes._benchmarks import TEXT, parse_benchmark
from cljax.recipes._corrections import is_before
from cljax.recipes._setting import Config


def read_differently(
    version: str | None, config: Config, stream: data.Stream, same_checksum: bool
) -> str | None:
    """Why that version's run of a config had other examples than `stream`, which is today's.

    A checksum covers the examples and their split into training and test ones, but not their
    scaling. Where it differs, the files may have changed too.
    """
    name = parse_benchmark(config["benchmark"])[1]
    if not is_before(version, (0, 3)) or name in BUILT_IN:
        return None
    if not same_checksum:
        return (
            f"either the files have changed, or cljax {version} read them differently: it could "
            "train on test examples or their copies, and misread a table's columns or a text's ends"
        )
    if config["benchmark"] != TEXT and stream.train._source.scale is not None:
        return f"cljax {version} scaled them by examples that the first task does not train on"
    return None
