"""How earlier releases read data differently, so that their runs on it cannot go on."""

import numpy as np

from cljax import data
from cljax._store.corrections import is_before
from cljax.data._normalize import LEAST_PIXELS
from cljax.data._sources import BUILT_IN
from cljax.recipes._benchmarks import benchmark_of
from cljax.recipes._setting import Config


def read_differently(
    version: str | None, config: Config, stream: data.Stream, same_checksum: bool
) -> str | None:
    """Says why that version's run of a config had other examples than `stream`, which is today's.

    A checksum covers the examples and their split into training and test ones, but not their
    scaling. Where it differs, the files may have changed too.
    """
    if not is_before(version, (0, 3)):
        return None
    if not same_checksum and benchmark_of(config["benchmark"]).dataset not in BUILT_IN:
        return (
            f"either the files have changed, or cljax {version} read them differently: it could "
            "train on test examples or their copies, and misread a table's columns or a text's ends"
        )
    if not stream.problem.has_classes:
        return None
    if stream.train._source.measured_on == "first stage" and not _has_old_scale(version, stream):
        return f"cljax {version} scaled them otherwise, and by later tasks too"
    if config["data"] and config["validation"] and not config["shuffle"]:
        return f"cljax {version} held out validation examples at random, and not the last"
    return None


def _has_old_scale(version: str | None, stream: data.Stream) -> bool:
    """It was that of all training examples. Version 0.1 gave a table's columns one between them."""
    source, shape = stream.train._source, stream.spec.inputs.shape
    stored = len(source.inputs if source.host is None else source.host)
    has_all = len(np.unique(np.asarray(stream.train._rows)[0])) == stored
    narrow = shape[0] < LEAST_PIXELS and not is_before(version, (0, 2))
    return has_all and (len(shape) == 3 or narrow)
