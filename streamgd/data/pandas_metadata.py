"""What only pandas' own metadata says about the columns of a Parquet or Arrow file.

It tells the readers which columns are a row index, and which numbers were categories and so are levels.
"""

from typing import NamedTuple

import pyarrow as pa

from streamgd.values.arrow import as_array


class PandasMetadata(NamedTuple):
    """The part of pandas' metadata that matters here. The defaults stand for a table that has none."""

    index_names: tuple[str, ...] = ()
    """The columns that were the row index."""
    categorical: frozenset[str] = frozenset()
    """The columns that were categories, including those that became partitions."""

    @classmethod
    def of(cls, schema: pa.Schema) -> "PandasMetadata":
        """Read the metadata from an Arrow schema."""
        try:
            found = schema.pandas_metadata or {}
            # A range index is described by a dict, and has no column.
            index = tuple(name for name in found.get("index_columns", ()) if isinstance(name, str))
            columns = (one for one in found.get("columns", ()) if one["pandas_type"] == "categorical")
            return cls(index, frozenset(column.get("field_name", column["name"]) for column in columns))
        except (ValueError, TypeError, KeyError, AttributeError):  # another program's, under the same key
            return cls()

    def restored(self, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Array:
        """Return a column as one array, and as a dictionary if it was a category: Parquet gives plain numbers back."""
        values = as_array(column)
        if name in self.categorical and (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
            return values.dictionary_encode()
        return values
