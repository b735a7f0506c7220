"""`read_batches` and `read_rows`, which read data as `train` does, for people who write their own loop."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.api.keywords import keywords_of
from streamgd.core.arrays import from_numpy
from streamgd.core.errors import DataError
from streamgd.core.messages import log
from streamgd.core.notes import Note, note_text
from streamgd.core.schema import LISTS, Column
from streamgd.core.threads import allowed_cores, map_ahead
from streamgd.data import Block, Source
from streamgd.features.numbers import floats
from streamgd.features.target import MOST_CLASSES, Target
from streamgd.options.settings import SelectionSettings, Settings, only
from streamgd.training.online.tables import LEVELS_MARK
from streamgd.training.planning.roles import assign_roles
from streamgd.training.planning.target import with_labels
from streamgd.training.train import open_data
from streamgd.values.arrow import present
from streamgd.values.events import events_of

_ROWS_AT_ONCE = 1024  # turned into dicts, which take far more memory than columns


@dataclass(kw_only=True)
class _BatchArguments(SelectionSettings):
    """The arguments of `read_batches`."""

    batch_size: int | None = None


@keywords_of(_BatchArguments)
def read_batches(
    data: Any, target: str, *, batch_size: int | None = None, **options: Any
) -> Iterator[tuple[pa.Table, pa.ChunkedArray]]:
    """Lazily yield the features and the target, as Arrow data, of at most `batch_size` rows at a time.

    Parameters
    ----------
    data
        Anything that `train` takes.
    target
        The column to predict. Rows without it are left out, and their number is logged.
    batch_size
        By default, as many as are read at once.
    {options}

    Examples
    --------
    >>> [len(y) for X, y in read_batches({"x": [1, 2, 3], "y": [2, 4, 6]}, "y", batch_size=2)]
    [2, 1]
    """
    settings, skipped = only(SelectionSettings, "reading", target=target, **options), Counter[str]()
    Settings.of(batch_size=batch_size)  # it refuses a bad size
    with open_data(data, settings) as source:
        for table, counts in _tables(source, settings):
            skipped.update(counts)
            for start in range(0, len(table), batch_size or max(1, len(table))):
                part = table.slice(start, batch_size)
                yield part.remove_column(0), part.column(0)
    for reason, count in (+skipped).items():
        log.warning("Skipped %s rows: %s.", f"{count:,}", reason)


@keywords_of(SelectionSettings)
def read_rows(data: Any, target: str, **options: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    """Lazily yield each row as a dict and its target: a River stream. A missing value is None.

    Parameters
    ----------
    data
        Anything that `train` takes.
    target
        The column to predict.
    {options}

    Examples
    --------
    >>> next(read_rows({"x": [1, 2], "y": [2, 4]}, "y"))
    ({'x': 1.0}, 2.0)
    """
    for X, y in read_batches(data, target, batch_size=_ROWS_AT_ONCE, **options):
        yield from zip(events_of(X), y.to_pylist(), strict=True)


def _tables(source: Source, settings: Settings) -> Iterator[tuple[pa.Table, dict[str, int]]]:
    """Yield what `_usable_rows` makes of each block.

    A slow pipe's first rows cannot wait for a sample, so each is read by the kinds that the lines so far show.
    """
    done = 0
    while source.is_too_early():
        columns, labels, _ = _choose_columns(source, settings)
        with suppress(DataError):  # further lines may show another kind, and if not the error comes again
            table, counts = _usable_rows(source.first_block(columns), columns, labels, done)
            done += len(table) + sum(counts.values())
            yield table, counts
        source = source.wait_for_more()
    columns, labels, notes = _choose_columns(source, settings)
    for note in notes:
        log.warning("%s", note_text(note))
    blocks, threads = source.blocks(columns), settings.threads or allowed_cores()
    while done and (block := next(blocks, None)):
        yield _usable_rows(block, columns, labels, done)
        done = max(0, done - len(block.decode().table))
    yield from map_ahead(lambda block: _usable_rows(block, columns, labels), blocks, threads, not source.in_python)


def _choose_columns(source: Source, settings: Settings) -> tuple[list[Column], Target | None, list[Note]]:
    """Return the target's column and the features', the target's labels if it is text, and notes for the user."""
    roles = assign_roles(source, settings)
    columns = [roles.column(roles.target), *roles.features]
    if columns[0].kind != "text":
        return columns, None, roles.notes
    labels, notes = with_labels(Target(columns[0], MOST_CLASSES), roles.sample, settings)
    return columns, labels, roles.notes + notes


def _usable_rows(
    block: Block, columns: list[Column], labels: Target | None, first: int = 0
) -> tuple[pa.Table, dict[str, int]]:
    """Return a block's rows from `first` on that have a target, and how many others there are for each reason."""
    table, bad, _ = block.decode()
    table, bad = table.slice(first), None if bad is None else bad[first:]
    if columns[0].kind in LISTS:
        raise DataError(f"The target {columns[0].name!r} holds lists, but must be one number or label a row.")
    arrays = {column.name: _in_user_types(column, array) for column, array in zip(columns, table.columns, strict=True)}
    if labels:
        arrays[columns[0].name] = labels.usual_spellings(table.column(0))
        used = present(arrays[columns[0].name])
    else:
        used = ~np.isnan(floats(columns[0], table.column(0))[0])
    bad_rows = 0 if bad is None else int(bad.sum())
    used = used if bad is None else used & ~bad
    counts = {"bad": bad_rows, "without a target": int((~used).sum()) - bad_rows}
    marks = {column.name: LEVELS_MARK for column in columns if column.kind == "text"}
    schema = pa.schema(pa.field(name, array.type, metadata=marks.get(name)) for name, array in arrays.items())
    rows = pa.table(arrays, schema)
    return rows if used.all() else rows.filter(from_numpy(used)), counts


def _in_user_types(column: Column, array: pa.Array) -> pa.Array:
    """Return a canonical column as users expect it: times as timestamps, levels as strings, and null for missing."""
    if column.kind == "time":
        [seconds] = floats(Column(column.name, "number"), array)
        known = ~np.isnan(seconds)
        microseconds = np.round(np.where(known, seconds, 0) * 1e6).astype(np.int64)
        return from_numpy(microseconds, known).view(pa.timestamp("us"))
    if column.kind == "number":  # a table in memory may have NaN for null
        [values] = floats(column, array)
        missing = np.isnan(values)
        return from_numpy(values, ~missing) if missing.any() else array
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
