"""Reads the columns of a Parquet file, or of any table of Arrow's."""

import logging
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from cljax._errors import InputError, first_line
from cljax.data._dataset import check_fits


def read_parquet(path: Path) -> list[tuple[str, pa.Array]]:
    try:
        with pyarrow.parquet.ParquetFile(path, page_checksum_verification=True) as file:
            check_fits(16 * file.metadata.num_rows * file.metadata.num_columns, str(path))
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{path} is cut short or is no Parquet file ({first_line(error)[:100]}). Copy it again."
        ) from None
    return columns_of(table, path)


def columns_of(table: pa.Table, path: Path) -> list[tuple[str, pa.Array]]:
    """Numbers stay numbers, and lists of one length become columns. The rest becomes text."""
    named = zip(table.column_names, table.columns, strict=True)
    return [pair for name, cells in named for pair in _flat(name, cells.combine_chunks(), path)]


def _flat(name: str, cells: pa.Array, path: Path) -> list[tuple[str, pa.Array]]:
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return _flat(name, cells.dictionary_decode(), path)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return [(name, cells)]
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        if len(lengths) and (lengths == lengths[0]).all():
            values, width = cells.flatten(), lengths[0]
            each = (values.take(np.arange(i, len(values), width)) for i in range(width))
            return [pair for i, own in enumerate(each) for pair in _flat(f"{name}[{i}]", own, path)]
    if pa.types.is_duration(kind):
        return [(name, cells.cast(pa.int64()))]
    if pa.types.is_timestamp(kind):
        cells = cells.cast(pa.timestamp(kind.unit))  # in UTC
    try:
        return [(name, pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null(""))]
    except pa.ArrowException:
        logging.getLogger("cljax").warning("The column %r holds %s, and is not used.", name, kind)
        return []
