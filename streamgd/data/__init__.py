"""Files and tables as blocks of Arrow columns. Knows no mathematics."""

from streamgd.data.block import Block, Decoded
from streamgd.data.chunk import Cursor
from streamgd.data.memory.tables import conform
from streamgd.data.opening import open_source
from streamgd.data.options import ReadOptions
from streamgd.data.source import Comparison, Source

__all__ = ["Block", "Comparison", "Cursor", "Decoded", "ReadOptions", "Source", "conform", "open_source"]
