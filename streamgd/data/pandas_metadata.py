"""What only pandas' own metadata says about the columns of a Parquet or Arrow file."""

from typing import NamedTuple

import pyarrow as pa

from streamgd.values.arrow import as_array


class PandasMetadata(NamedTuple):
    index_names: tuple[str, ...] = ()
    categorical: frozenset[str] = frozenset()
    """The columns that were categories, including those that became partitions."""

    @classmethod
    def of(cls, schema: pa.Schema) -> "PandasMetadata":
        try:
            found = schema.pandas_metadata or {}
            # A range index is described by a dict, and has no column.
            index = tuple(name for name in found.get("index_columns", ()) if isinstance(name, str))
            columns = (one for one in found.get("columns", ()) if one["pandas_type"] == "categorical")
            return cls(index, frozenset(column.get("field_name", column["name"]) for column in columns))
        except (ValueError, TypeError, KeyError, AttributeError):  # another program's, under the same key
            return cls()

    def restored(self, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Array:
        """Parquet gives a category of numbers back as plain numbers."""
        values = as_array(column)
        if name in self.categorical and (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
            return values.dictionary_encode()
        return values
