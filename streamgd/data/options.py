"""How to read some data: what the user has said, and what the job and its model add to that.

`open_source` takes these options, and hands them to every reader and decoder.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from streamgd.core.schema import Column
from streamgd.options.settings import ReadingSettings


@dataclass(kw_only=True)
class ReadOptions(ReadingSettings):
    """The user's settings for reading, with what readers need to know of the job and the model."""

    block_bytes: int = 4 << 20
    """The bytes of text in a full chunk."""
    patience: float = 0.2
    """The seconds for which rows from a pipe may wait for those after them."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out, for a format in which they would otherwise join another."""
    crossed: bool = False
    """Whether columns will be crossed."""
    columns: Sequence[Column] = ()
    """The model's columns, with those that data may lack."""
    has_level: Callable[[str], bool] | None = None
    """Tells whether the model has learned a word as a level."""

    @property
    def decoded_bytes(self) -> int:
        """The memory that the columns of a block may take: four times what its text would."""
        return 4 * self.block_bytes

    def for_sparse_columns(self) -> Self:
        """Return the options with smaller blocks if need be, since a crossing multiplies the entries of a row."""
        return replace(self, block_bytes=-(-self.block_bytes // 16)) if self.crossed else self

    def usual_decimal(self, delimiter: str | None) -> str | None:
        """Return the decimal mark that the model has met in files with this delimiter, or with any if it is None."""
        notations = (column.notation for column in self.columns)
        alike = (one for one in notations if delimiter is None or one.delimiter in (None, delimiter))
        return next((one.decimal for one in alike if one.decimal), None)

    def decimal_in_strings(self) -> str | None:
        """Return the decimal mark of JSON's strings, or None if the model has met commas, and leaves it to a column."""
        if self.decimal:
            return self.decimal
        return None if any(column.notation.decimal == "," for column in self.columns) else "."
