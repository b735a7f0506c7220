"""Draws rows at random from all over the data, on which `curves.py` chooses knots and crossings.

The usual sample is a few runs of neighbouring rows, which say little of a sorted file. Here each row gets a random
key, and those with the least keys are kept: a form of reservoir sampling.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy
from streamgd.core.schema import Column, Sample
from streamgd.core.threads import map_ahead
from streamgd.data import Block
from streamgd.engine.folds import draw_holdout
from streamgd.engine.reading import BatchReader
from streamgd.features.inputs import Table
from streamgd.solvers.statistics import are_counts, common_divisor

_MOST_ROWS, _FEWEST_ROWS = 1 << 16, 1 << 12  # more would only slow the search, and fewer would miss most effects
_MOST_VALUES = 1 << 22  # in all the rows, which bounds the memory of a wide table
_SHARDS, _SHARD_BYTES = 64, 4 << 20  # of the source that are read, so about 256 MB at most


class _KeyedRows(NamedTuple):
    """Rows, and a random key for each. A row whose key is infinite is never drawn."""

    keys: Array
    table: pa.RecordBatch


def draw_from_sample(sample: Sample) -> pa.RecordBatch:
    """Return random rows of the sample, in their order."""
    rng = np.random.default_rng(0)
    runs = (_KeyedRows(rng.random(len(run)), run) for run in sample.runs)
    return _draw(runs, _rows_wanted(sum(column.size for column in sample.columns)))


def draw_from_source(reader: BatchReader) -> pa.RecordBatch:
    """Return random rows from evenly spaced shards of the source, in their order, without faulty or held-out ones.

    It reads a few hundred megabytes at most, unless the files can only be read whole.
    """
    source, settings, columns = reader.source, reader.settings, reader.columns
    shards = source.shards(_SHARD_BYTES)
    chosen = np.unique(np.linspace(0, len(shards) - 1, _SHARDS).round().astype(int))

    def decode_with_keys(block: Block) -> _KeyedRows:
        table, bad, _ = block.decode()
        keys = np.random.default_rng((block.start.file, block.start.chunk, block.start.row)).random(len(table))
        if settings.holdout:
            keys[draw_holdout(block.origins(), settings.holdout, settings.seed)] = np.inf
        return _KeyedRows(keys if bad is None else np.where(bad, np.inf, keys), table)

    blocks = (block for n in chosen for block in source.blocks(columns, *shards[n]))
    decoded = map_ahead(decode_with_keys, blocks, reader.threads(), background=not source.in_python)
    return _draw(decoded, _rows_wanted(sum(column.size for column in columns)))


def repeat_by_weight(table: pa.RecordBatch, weight: str | None, weight_kind: str | None) -> pa.RecordBatch:
    """Return each row as often as its weight, if that counts rows. Large weights are scaled down, but not to 0."""
    if weight is None:
        return table
    weights = np.nan_to_num(Table(table).numbers(Column(weight, "number"))[0], posinf=0).clip(0)
    if not weights.any() or not are_counts(weight_kind, common_divisor(weights)):
        return table
    repeats = np.ceil(weights * min(1, _rows_wanted(table.num_columns) / weights.sum())).astype(int)
    return table.take(from_numpy(np.repeat(np.arange(len(table)), repeats)))


def _rows_wanted(values_in_a_row: int) -> int:
    """Return how many rows to draw, which is fewer for a wide table."""
    return max(_FEWEST_ROWS, min(_MOST_ROWS, _MOST_VALUES // values_in_a_row))


def _draw(parts: Iterable[_KeyedRows], count: int) -> pa.RecordBatch:
    """Return the `count` rows with the least keys, in their order, while holding about twice as many at most."""
    kept: list[_KeyedRows] = []
    limit, rows = np.inf, 0
    for part in parts:
        kept.append(_rows_below(part, limit))
        rows += len(kept[-1].keys)
        if rows > 2 * count:
            kept, rows = [_least_rows(kept, count)], count
            limit = kept[0].keys.max()
    table = _least_rows(kept, count).table
    arrays = [array.dictionary_encode() if pa.types.is_string(array.type) else array for array in table.columns]
    return pa.RecordBatch.from_arrays(arrays, table.schema.names)


def _rows_below(part: _KeyedRows, limit: float) -> _KeyedRows:
    """Return the rows whose keys are below the limit. Text becomes plain, since blocks differ in their dictionaries."""
    rows = np.flatnonzero(part.keys < limit)
    taken = part.table.take(from_numpy(rows)).columns
    arrays = [array.dictionary_decode() if pa.types.is_dictionary(array.type) else array for array in taken]
    return _KeyedRows(part.keys[rows], pa.RecordBatch.from_arrays(arrays, part.table.schema.names))


def _least_rows(parts: list[_KeyedRows], count: int) -> _KeyedRows:
    """Join the parts, and return the `count` rows with the least keys."""
    keys = np.concatenate([part.keys for part in parts])
    joined = _KeyedRows(keys, pa.concat_batches([part.table for part in parts]))
    return _rows_below(joined, np.partition(keys, count)[count]) if len(keys) > count else joined
