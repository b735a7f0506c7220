"""Scores data of any size with a fitted model, block by block, for `predict`.

Open the data with `open_for_scoring`. Then `score_source` yields its margins in order, from threads that work ahead,
and `predictions` turns those into columns for `output.py`. `evaluation/` opens its data here too.
"""

import copy
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.configure import scoring_options
from streamgd.core.arrays import Array, from_numpy, to_numpy
from streamgd.core.errors import DataError
from streamgd.core.messages import log
from streamgd.core.threads import allowed_cores, map_ahead
from streamgd.data import Block, Source, open_source
from streamgd.data.decoder import Decoded
from streamgd.data.memory import matrices
from streamgd.engine.reading import MOST_CELLS, WHOLE, Shard, even_slices, locating_rows
from streamgd.features.curves.ranges import beyond_curves
from streamgd.features.encoder import Encoder
from streamgd.features.numbers import as_rows
from streamgd.model import indices
from streamgd.model.fitted import Fitted
from streamgd.options.settings import Settings

_CELLS_IN_A_SLICE = 1 << 22
"""The most margins in one `Scored`. Each is written as a row group, and Parquet's writer holds a record of each column
of each until it ends, so they should not be small either."""


class Scored(NamedTuple):
    """The margins of consecutive rows, and what `predict` needs besides to write and count them."""

    margins: Array
    """By row and output, for all the rows that were read. Those of a skipped row are NaN."""
    used: Array | None
    """Which rows were not skipped, or None if none was."""
    unseen: int
    """How many rows have a level that the model has not met."""
    variances: Array
    """The variance of each margin if there are to be intervals, or else empty."""
    beyond: int
    """How many rows have a number beyond the range of its curve."""
    kept: pa.RecordBatch | None = None
    """The columns to copy to the output."""


@contextmanager
def open_for_scoring(fitted: Fitted, data: Any, given: Settings) -> Iterator[Source]:
    """Open data that must have the model's columns. When it has been read, log what its readers have noted."""
    required = [column.name for column in fitted.encoder.reads(())]
    with open_source(data, scoring_options(fitted.settings, fitted.encoder, given), required) as source:
        indices.check_counts_alike(fitted.encoder, source)
        yield source
        for text in source.notes:
            log.warning("%s", text)


def with_source_offset(encoder: Encoder, source: Source, trained: Settings) -> Encoder:
    """Return the encoder, or a copy that reads the offsets which the files' format gives though training had none."""
    offset = source.headers.any_offset
    if encoder.offset or not offset or offset in (*trained.ignore, *encoder.may_read()):
        return encoder
    encoder = copy.copy(encoder)
    encoder.offset = offset
    return encoder


def by_position(encoder: Encoder, data: Any) -> Any:
    """Return an array or matrix with names for its columns, and any other data as it is.

    It is taken for the model's one sparse column, or else for the model's columns in their order.
    """
    names = [column.name for column in encoder.columns]
    if not (names and (matrices.is_matrix(data) or (isinstance(data, np.ndarray) and data.ndim == 2))):
        return data
    if [column.kind for column in encoder.columns] == ["sparse"]:
        first = indices.first_index(encoder, data) if indices.has_libsvm_columns(encoder) else 0
        return {names[0]: matrices.as_lists(data, first) if first or isinstance(data, np.ndarray) else data}
    if matrices.is_matrix(data):
        return matrices.as_columns(data, [*names, encoder.target.column.name])
    if names[0] == "x0":  # the model learned an array too, and the reader gives this one the same names
        return data
    if data.shape[1] != len(names):
        raise DataError(f"The array has {data.shape[1]} columns, but the model has {len(names)}.")
    return dict(zip(names, data.T, strict=True))


def score_table(fitted: Fitted, encoder: Encoder, table: pa.RecordBatch, bad: Array | None = None) -> Scored:
    """Return the margins of a table's rows.

    With `bad`, which marks the rows that could not be read, those and any with a faulty value are skipped. Without
    it, a faulty value raises an error.
    """
    batch, values = encoder.encode_for_scoring(table)
    margins, variances = fitted.outcome.weights.margins(batch, values), np.zeros(0)
    faulty = np.isnan(margins[:, 0])
    if bad is None and faulty.any():
        encoder.prepare(table)  # it refuses the same values, and names the first
    used = None
    if bad is not None:
        faulty |= bad
        if faulty.any():
            margins[faulty], used = np.nan, ~faulty
    if fitted.intervals:
        with np.errstate(all="ignore"):
            variances = np.where(faulty, np.nan, fitted.intervals.variances(batch._replace(values=as_rows(values)[0])))
    unseen = count_unseen_rows(batch.levels if used is None else batch.levels[used])
    beyond = int(np.count_nonzero(beyond_curves(encoder, table) & ~faulty)) if encoder.smooths else 0
    return Scored(margins, used, unseen, variances, beyond)


def score_source(
    fitted: Fitted, source: Source, given: Settings, keep: Sequence[str] = (), shard: Shard = WHOLE
) -> Generator[Scored, None, None]:
    """Yield the margins of all the rows of a source, or of one shard of it, in order, with the columns in `keep`."""
    encoder = with_source_offset(fitted.encoder, source, fitted.settings)

    def score_slice(block: Block, decoded: Decoded, rows: slice) -> Scored:
        table, bad, kept = (None if part is None else part[rows] for part in decoded)
        with locating_rows(lambda row: block.place(rows.start + row)):
            return score_table(fitted, encoder, table, bad)._replace(kept=kept)

    def score_block(block: Block) -> Iterable[Scored]:
        """Return a block's slices, scored. The margins of many classes are large, so those wait until wanted."""
        decoded, outputs = block.decode(), fitted.loss.outputs
        rows = len(decoded.table)
        found = (score_slice(block, decoded, some) for some in even_slices(rows, _CELLS_IN_A_SLICE // outputs))
        return list(found) if rows * outputs <= MOST_CELLS else found

    blocks = source.blocks(encoder.reads(source.names), *shard, keep=keep)
    with closing(map_ahead(score_block, blocks, given.threads or allowed_cores(), not source.in_python)) as results:
        yield from chain.from_iterable(results)


def predictions(fitted: Fitted, scored: Scored) -> dict[str, pa.Array]:
    """Return the columns that `predict` writes. A row that was skipped has nulls."""
    columns = _point_predictions(fitted, scored)
    if fitted.intervals:
        for name, ends in fitted.intervals.columns(scored.margins, scored.variances).items():
            columns[name] = from_numpy(ends, ~np.isnan(ends))
    return columns


def _point_predictions(fitted: Fitted, scored: Scored) -> dict[str, pa.Array]:
    """Return the column `prediction`, and for a classifier the probability of the positive label or of each."""
    loss, target, used = fitted.loss, fitted.encoder.target, scored.used
    margins = calibrate(fitted.outcome.calibration, scored.margins)
    with np.errstate(invalid="ignore"):
        expected = loss.expected(margins)
    if not loss.classifies:
        return {"prediction": from_numpy(expected[:, 0], used)}
    chosen = np.minimum(loss.chosen(margins), len(target.labels) - 1)
    if pa.types.is_string((labels := target.as_arrow()).type):
        columns = {"prediction": labels.take(from_numpy(chosen, used))}
    else:  # Arrow's `take` is slow to import
        columns = {"prediction": from_numpy(to_numpy(labels)[chosen], used)}
    if len(target.labels) <= 2:
        return columns | {"probability": from_numpy(expected[:, target.positive_position()], used)}
    names = {f"probability_{target.labels[n]}": n for n in target.sorted_labels()}
    return columns | {name: from_numpy(expected[:, n], used) for name, n in names.items()}


def calibrate(calibration: tuple[float, float], margins: Array) -> Array:
    """Return slope * margins + intercept, which is on the link's scale. Only the hinge loss needs it."""
    slope, intercept = calibration
    return margins if calibration == (1, 0) else slope * margins + intercept


def count_unseen_rows(levels: Array) -> int:
    """Return how many rows have a level without a feature index, which is one that the model has not met."""
    return int((levels < 0).any(axis=1).sum()) if levels.min(initial=0) < 0 else 0
