"""How a column is written, from the options and from as many of its values as it takes."""

from collections.abc import Iterable

import pyarrow as pa

from streamgd.data.options import ReadOptions
from streamgd.schema import Column
from streamgd.values import arrow, dates
from streamgd.values.convert import Spelling
from streamgd.values.infer import all_words
from streamgd.values.missing import without_missing


def find_spelling(column: Column, options: ReadOptions, runs: Iterable[pa.Array] = ()) -> Spelling:
    day_first = dates.stated_order(options.date_format)
    if column.kind == "time" and day_first is None:
        day_first = _find_order(without_missing(run, options.missing) for run in runs)
    return Spelling(options.decimal, day_first, options.date_format, options.missing, options.latest_year)


def _find_order(runs: Iterable[pa.Array]) -> bool | None:
    for values in runs:
        if values.null_count == len(values):
            continue
        if not arrow.is_text(values.type):
            return None
        words = all_words(values)
        if len(words) and not arrow.matches(words[:100], dates.EITHER_ORDER).any():
            return None
        if (day_first := dates.is_day_first(words)) is not None:
            return day_first
    return None
