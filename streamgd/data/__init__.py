"""Files and tables as blocks of Arrow columns. This package knows no mathematics.

Start at `open_source`, which returns a `Source`: all the data of a job. Each of its files has a `Reader`, which cuts it
into chunks. Neighbouring chunks make a `Block`, which any thread can decode into a table of the model's column types.
`files/` finds and opens stored files, `formats/` has their readers, and `memory/` has those of tables and dict rows.
"""

from streamgd.data.block import Block
from streamgd.data.chunk import Cursor
from streamgd.data.decoder import Decoded
from streamgd.data.memory.tables import conform
from streamgd.data.opening import open_source
from streamgd.data.options import ReadOptions
from streamgd.data.source import Comparison, Source

__all__ = ["Block", "Comparison", "Cursor", "Decoded", "ReadOptions", "Source", "conform", "open_source"]
