"""Dates and times in a table, as seconds since 1970."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_LIKE_A_DATE = r"^(\d+[-/.]\d+[-/.]\d+|\d+[- ]\pL+[- ]\d+|\pL+ \d+,? \d+)([ T].*)?$"
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_WITH_A_NAMED_MONTH = ("%d {} ", "%d-{}-", "{} %d, ", "{} %d ")
# All that comes before the year. Only those who put the day first write points.
_EITHER_ORDER = ("%d.%m.", *(form.format(m) for form in _WITH_A_NAMED_MONTH for m in ("%b", "%B")))
_ORDERS = (("%d/%m/", "%d-%m-"), ("%m/%d/", "%m-%d-"))
_SECONDS = r"""SELECT epoch(CASE WHEN regexp_matches(text, '^\d{4}')
    THEN try_cast(replace(text, '/', '-') AS TIMESTAMPTZ)
    ELSE try_strptime(text, ?::VARCHAR[])::TIMESTAMPTZ END) AS seconds FROM cells"""


def date_readings(texts: pa.Array) -> list[np.ndarray]:
    """[text], with the day first and with the month first. NaN for what is no date so read.

    There is no reading if most texts do not look like dates. A time without a zone is in UTC.
    """
    if 2 * pc.sum(pc.match_substring_regex(texts, _LIKE_A_DATE)).as_py() <= len(texts):
        return []
    readings = []
    with duckdb.connect() as database:
        database.execute("SET TimeZone = 'UTC'")
        database.register("cells", pa.table({"text": texts}))
        for order in _ORDERS:
            days = [start + year for start in (*order, *_EITHER_ORDER) for year in ("%y", "%Y")]
            found = database.execute(_SECONDS, [[day + time for day in days for time in _TIMES]])
            readings.append(np.ma.filled(found.fetchnumpy()["seconds"], np.nan))
    return readings
