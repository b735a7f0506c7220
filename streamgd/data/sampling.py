"""A look at the data before it is read: the kinds of its columns, how its dates are written, and some decoded rows.

`Source.sample` calls this. `probing.py` chooses the rows, and `values/infer.py` judges each column by them. Training
plans its features and its solver from the `Sample`.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import from_numpy, to_entries
from streamgd.core.errors import DataError
from streamgd.core.schema import Column, Notation, Sample
from streamgd.data import probing
from streamgd.data.block import Block
from streamgd.data.chunk import Chunk
from streamgd.data.decoder import Decoder
from streamgd.data.gathering import gather, min_block_size, split
from streamgd.data.headers import Headers
from streamgd.data.options import ReadOptions
from streamgd.data.probing import Prober, Run
from streamgd.data.sizes import rows_decoded_in
from streamgd.data.source_files import SourceFiles
from streamgd.values.infer import as_levels, infer, with_date_order

DECODED_BYTES = 4 * probing.WHOLE_BYTES
"""A sample that would grow beyond this in decoding is thinned to WHOLE_BYTES."""
_MAX_PAIRS = 1 << 22  # the entries that crossing sparse columns may add to a sample, which bounds its memory
_MAX_FOOTERS = 64  # the local files that are opened just for the ranges of their values


class Sampler:
    """Draws samples of the source that messages call `name`."""

    def __init__(self, name: str, files: SourceFiles, headers: Headers, options: ReadOptions) -> None:
        self._name, self._files, self._options = name, files, options
        self._prober = Prober(files, headers, options.threads)
        self._time_columns: dict[tuple[Column, Notation], Column] = {}
        """The answers of `_with_date_order`. Columns that differ only in notation are equal, so the key has both."""

    def sample(self, names: Sequence[str], text: Collection[str]) -> Sample:
        """Read some rows of these columns, infer their kinds, and decode them. Those in `text` are taken as text."""
        wanted = dict.fromkeys(names)
        runs, complete, spread = self._prober.read_sample(wanted)
        if not _count_rows(runs):
            runs = list(islice((run for run in self._prober.search(wanted) if run.raw.rows), 1))
        if not runs:
            raise DataError(f"{self._name} has no rows.")
        found = self._find_kinds([name for name in names if name not in text], runs, complete)
        found |= {name: as_levels(name, [run.raw.columns[name] for run in runs]) for name in text}
        columns = self.with_date_orders([found.get(name, Column(name, "number")) for name in names])
        rows = _count_rows(runs) if complete else self._estimate_rows(runs)
        if _count_rows(runs) > rows_decoded_in(DECODED_BYTES, columns):
            runs = _thin(runs, rows_decoded_in(probing.WHOLE_BYTES, columns))
            complete = False
        tables = self._decode(runs, columns, complete)
        if self._options.crossed and (step := 1 + _count_pairs(tables, columns) // _MAX_PAIRS) > 1:
            tables = [table.take(from_numpy(np.arange(0, len(table), step))) for table in tables]
            complete = False
        return Sample(columns, tables, complete, spread, rows, self._value_ranges(columns))

    def _decode(self, runs: Sequence[Run], columns: Sequence[Column], complete: bool) -> list[pa.RecordBatch]:
        """Return the good rows of the runs as tables. Long runs are cut short, unless they are `complete`."""
        decoder = Decoder(columns, self._options, skip=True)
        max_rows, enough = None, min_block_size(len(columns), least=0.125)
        fair_share = probing.HEAD_ROWS // len(runs)
        if not complete and fair_share and any(run.raw.rows > fair_share for run in runs):
            max_rows, enough = fair_share, 0
        groups = list(gather(map(_as_chunk, runs), enough))
        tables = [_good_rows(Block(chunks, decoder), max_rows) for chunks in groups]
        if not any(map(len, tables)):
            for chunks in groups:  # the error at the first bad row says more than an empty sample would
                Block(chunks, replace(decoder, skip=False)).decode()
        return [table for table in tables if len(table)]

    def _find_kinds(self, names: Sequence[str], runs: Sequence[Run], complete: bool) -> dict[str, Column]:
        """Infer the columns from the runs, and search further for those that are empty there. Some may not be found."""
        found = self._infer(names, runs)
        empty = [name for name in names if name not in found]
        if empty and not complete:
            for run in self._prober.search(dict.fromkeys(empty)):
                found |= self._infer([name for name in empty if name not in found], [run])
                if len(found) == len(names):
                    break
        return found

    def _infer(self, names: Sequence[str], runs: Sequence[Run]) -> dict[str, Column]:
        """Return those of the columns that have a value in these runs, each with its kind and notation."""
        stated = self._options.date_format, self._options.missing, self._options.decimal
        columns = (infer(name, [run.raw.columns[name] for run in runs], *stated) for name in names)
        return {column.name: column for column in columns if column}

    def with_date_orders(self, columns: Sequence[Column]) -> list[Column]:
        """Return the columns, where those of times have the order of day and month that this data shows.

        That depends on the data alone, so a resumed job or a worker reads dates as the first process did.
        """
        return [self._with_date_order(column) if column.kind == "time" else column for column in columns]

    def _with_date_order(self, column: Column) -> Column:
        """Return one column of times with its order of day and month. The data is searched only once for it."""
        key = column, column.notation
        if key not in self._time_columns:
            values = (run.raw.columns[column.name].values for run in self._prober.search({column.name: None}))
            found = with_date_order(column, self._options.date_format, self._options.missing, values)
            self._time_columns[key] = self._time_columns[found, found.notation] = found
        return self._time_columns[key]

    def _estimate_rows(self, runs: Sequence[Run]) -> int | None:
        """Return the rows of the runs, times the stored bytes of all the data over theirs. A stream gives None."""
        sizes = self._files.sizes
        if sizes is None:
            return None
        covered = sum((chunk.span[1] - chunk.span[0]) * sizes[chunk.start.file] for chunk, _ in runs if chunk.span)
        return round(_count_rows(runs) * sum(sizes) / covered) if covered else None

    def _value_ranges(self, columns: Sequence[Column]) -> dict[str, tuple[float, float]]:
        """Return the least and greatest value of the number columns for which all files record them, if few files."""
        sizes = self._files.sizes
        if not sizes or self._options.missing:  # the recorded least value may be one that stands for a missing one
            return {}
        if len(sizes) > (_MAX_FOOTERS if self._files[0].reader.cheap else probing.PROBES):
            return {}
        ranges = self._files[0].value_ranges([column.name for column in columns if column.kind == "number"])
        for index in range(1, len(sizes)):
            if not ranges:
                break
            more = self._files[index].value_ranges(list(ranges))
            ranges = {name: (min(ranges[name][0], low), max(ranges[name][1], top)) for name, (low, top) in more.items()}
        return ranges


def _count_rows(runs: Sequence[Run]) -> int:
    return sum(run.raw.rows for run in runs)


def _as_chunk(run: Run) -> Chunk:
    """Return the run's chunk in a form that gives its rows without reading them again."""
    return replace(run.chunk, read=lambda: run.raw)


def _thin(runs: Sequence[Run], rows: int) -> list[Run]:
    """Return short runs from all over these, with about so many rows together."""
    chunks = [chunk for run in runs for chunk in split(_as_chunk(run), max(1, rows // probing.PROBES))]
    step = -(-_count_rows(runs) // rows)
    return [Run.read(chunk) for chunk in chunks[::step]]


def _count_pairs(tables: Sequence[pa.RecordBatch], columns: Sequence[Column]) -> int:
    """Return the most entries that crossing two sparse columns could give: the largest sum of squared row lengths."""
    most = 0
    for column in columns:
        if column.kind == "sparse":
            row_lengths = (np.diff(to_entries(table.column(column.name))[0]) for table in tables)
            most = max(most, sum(int(lengths @ lengths) for lengths in row_lengths))
    return most


def _good_rows(block: Block, max_rows: int | None) -> pa.RecordBatch:
    """Decode a block, and return up to `max_rows` good rows: its first, or its last if it is the end of a file."""
    table, bad, _ = block.decode()
    if bad is not None and bad.any():
        table = table.filter(from_numpy(~bad))
    is_tail = block.start.offset > 0 and block.end.file > block.start.file
    return table[-max_rows:] if max_rows and is_tail else table[:max_rows]
