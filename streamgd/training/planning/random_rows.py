"""Rows drawn at random from all over the data. The usual sample is a few runs, which say little of a sorted file."""

from collections.abc import Iterable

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

_ROWS = 1 << 16
_VALUES = 1 << 22
_SHARDS = 64
_SHARD_BYTES = 4 << 20

Keyed = tuple[Array, pa.RecordBatch]
"""Rows with a random number for each. Those with the least are drawn."""


def from_sample(sample: Sample) -> pa.RecordBatch:
    rng = np.random.default_rng(0)
    return _least(((rng.random(len(run)), run) for run in sample.runs), _wanted(sum(c.size for c in sample.columns)))


def from_source(reading: BatchReader) -> pa.RecordBatch:
    """It reads a few hundred megabytes at most, unless the files can only be read whole."""
    source, settings, columns = reading.source, reading.settings, reading.columns
    shards = source.shards(_SHARD_BYTES)
    chosen = np.unique(np.linspace(0, len(shards) - 1, _SHARDS).round().astype(int))

    def keyed(block: Block) -> Keyed:
        table, bad, _ = block.decode()
        place = (block.start.file, block.start.chunk, block.start.row)
        keys = np.random.default_rng(place).random(len(table))
        if settings.holdout:
            keys[draw_holdout(block.origins(), settings.holdout, settings.seed)] = np.inf
        return keys if bad is None else np.where(bad, np.inf, keys), table

    blocks = (block for n in chosen for block in source.blocks(columns, *shards[n]))
    return _least(
        map_ahead(keyed, blocks, reading.threads(), not source.in_python), _wanted(sum(c.size for c in columns))
    )


def ungrouped(table: pa.RecordBatch, weight: str | None, weight_kind: str | None) -> pa.RecordBatch:
    """Return each row as often as its weight, if that counts rows. Large weights are scaled down, but not to 0."""
    if weight is None:
        return table
    weights = np.nan_to_num(Table(table).numbers(Column(weight, "number"))[0], posinf=0).clip(0)
    if not weights.any() or not are_counts(weight_kind, common_divisor(weights)):
        return table
    repeats = np.ceil(weights * min(1, _wanted(table.num_columns) / weights.sum())).astype(int)
    return table.take(from_numpy(np.repeat(np.arange(len(table)), repeats)))


def _wanted(columns: int) -> int:
    return max(_ROWS // 16, min(_ROWS, _VALUES // columns))


def _least(parts: Iterable[Keyed], count: int) -> pa.RecordBatch:
    """The rows stay in their order."""
    kept: list[Keyed] = []
    limit, rows = np.inf, 0
    for keys, table in parts:
        kept.append(_below(keys, table, limit))
        rows += len(kept[-1][0])
        if rows > 2 * count:
            kept, rows = [_thinned(kept, count)], count
            limit = kept[0][0].max()
    table = _thinned(kept, count)[1]
    arrays = [array.dictionary_encode() if pa.types.is_string(array.type) else array for array in table.columns]
    return pa.RecordBatch.from_arrays(arrays, table.schema.names)


def _below(keys: Array, table: pa.RecordBatch, limit: float) -> Keyed:
    """Text becomes plain, since blocks differ in their dictionaries."""
    rows = np.flatnonzero(keys < limit)
    taken = table.take(from_numpy(rows)).columns
    arrays = [array.dictionary_decode() if pa.types.is_dictionary(array.type) else array for array in taken]
    return keys[rows], pa.RecordBatch.from_arrays(arrays, table.schema.names)


def _thinned(parts: list[Keyed], count: int) -> Keyed:
    keys, table = np.concatenate([keys for keys, _ in parts]), pa.concat_batches([table for _, table in parts])
    return _below(keys, table, np.partition(keys, count)[count]) if len(keys) > count else (keys, table)
