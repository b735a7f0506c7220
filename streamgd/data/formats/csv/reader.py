"""Delimited text files."""

from collections.abc import Sequence

from streamgd.core.arrays import Array
from streamgd.data.chunk import RawTable, Wanted
from streamgd.data.formats.csv.dialect import find_dialect
from streamgd.data.formats.csv.parse import parse, rows_among
from streamgd.data.formats.text.reader import LineReader
from streamgd.data.formats.text.records import ChunkBytes, Records
from streamgd.data.formats.text.unpack import TextFile
from streamgd.data.options import ReadOptions


class CsvReader(LineReader):
    def __init__(self, packed: TextFile, options: ReadOptions, expected: Sequence[str]) -> None:
        with packed.open() as text:
            self.dialect, lines = find_dialect(packed.file.name, text, options, expected)
        super().__init__(packed, options, self.dialect.delimiter, self.dialect.start, lines)
        self.names = [name for name, _ in self.dialect.columns]

    def standardised(self, data: bytes) -> bytes:
        return self.dialect.quoting.standardised(data)

    def parse(self, chunk: ChunkBytes, wanted: Wanted) -> RawTable:
        return parse(chunk, self.dialect, wanted)

    def row_starts(self, chunk: ChunkBytes) -> Array:
        records = Records(chunk.data, self.dialect.delimiter)
        return records.bounds[:-1][rows_among(records, self.dialect)]
