"""Delimited text files."""

from collections.abc import Sequence

from streamgd.core.arrays import Array
from streamgd.data.csv.dialect import find_dialect
from streamgd.data.csv.lines import LineReader
from streamgd.data.csv.parse import parse, rows_among
from streamgd.data.csv.records import Chunk, Records
from streamgd.data.csv.unpack import Packed
from streamgd.data.options import ReadOptions
from streamgd.data.reader import Raw, Wanted


class CsvReader(LineReader):
    def __init__(self, packed: Packed, options: ReadOptions, expected: Sequence[str]) -> None:
        with packed.open() as text:
            self.dialect, lines = find_dialect(packed.file.name, text, options, expected)
        super().__init__(packed, options, self.dialect.delimiter, self.dialect.start, lines)
        self.names = [name for name, _ in self.dialect.columns]

    def standardised(self, data: bytes) -> bytes:
        return self.dialect.quoting.standardised(data)

    def parse(self, chunk: Chunk, wanted: Wanted) -> Raw:
        return parse(chunk, self.dialect, wanted)

    def row_starts(self, chunk: Chunk) -> Array:
        records = Records(chunk.data, self.dialect.delimiter)
        return records.bounds[:-1][rows_among(records, self.dialect)]
