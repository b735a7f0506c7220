"""The reader of delimited text, such as CSV and TSV.

It finds the dialect once, from the first lines. `LineReader` then cuts the file, and has each chunk parsed here.
"""

from collections.abc import Sequence

from streamgd.core.arrays import Array
from streamgd.data.chunk import RawTable, Wanted
from streamgd.data.formats.csv.dialect import find_dialect
from streamgd.data.formats.csv.parse import are_rows, parse
from streamgd.data.formats.text.cutting import ChunkBytes
from streamgd.data.formats.text.reader import LineReader
from streamgd.data.formats.text.records import Records
from streamgd.data.formats.text.unpack import TextFile
from streamgd.data.options import ReadOptions


class CsvReader(LineReader):
    """Reads a delimited text with a header. The header is the line that has most of the `expected` columns."""

    def __init__(self, text_file: TextFile, options: ReadOptions, expected: Sequence[str]) -> None:
        with text_file.open() as text:
            self.dialect, lines = find_dialect(text_file.file.name, text, options, expected)
        super().__init__(text_file, options, self.dialect.delimiter, self.dialect.start, lines)
        self.names = [name for name, _ in self.dialect.columns]

    def mask_quotes(self, data: bytes) -> bytes:
        return self.dialect.quoting.mask(data)

    def parse(self, chunk: ChunkBytes, wanted: Wanted) -> RawTable:
        return parse(chunk, self.dialect, wanted)

    def row_starts(self, chunk: ChunkBytes) -> Array:
        records = Records(chunk.data, self.dialect.delimiter)
        return records.bounds[:-1][are_rows(records, self.dialect)]
