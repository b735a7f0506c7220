"""Encodes a column that says which cluster a row is in, for clustered standard errors and for folds.

A cluster is known by a key that needs no vocabulary, so all threads and workers agree on it.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from streamgd.core.arrays import Array
from streamgd.core.schema import Column
from streamgd.features.inputs import Table
from streamgd.features.vocabulary.vocabulary import Vocabulary


class ClusterColumn(NamedTuple):
    """A column of `--cluster-by`."""

    column: Column
    caseless: bool
    """Whether text that differs only in letter case names one cluster."""

    def keys(self, table: Table) -> Array:
        """Return 64 bits that stand for each row's value. The rows that lack one are a cluster together."""
        column = self.column
        if column.kind != "text":
            [values] = table.numbers(column)
            return np.where(np.isnan(values), np.nan, values + 0.0).view(np.int64)  # one NaN, and no -0.0
        # To an empty vocabulary every level is new, so it tells their hashes.
        vocabulary = Vocabulary(caseless={column.name: False} if self.caseless else {})
        lookup = vocabulary.find(column.name, table.text(column))
        keys = np.zeros(len(lookup.found), np.int64)
        keys[lookup.new_codes] = lookup.new_keys
        return np.asarray(keys[lookup.codes])

    def state(self) -> dict[str, Any]:
        """Return it as a model file keeps it."""
        return {"column": self.column.state(), "caseless": self.caseless}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        """Return the column that gave this `state`."""
        return cls(Column.restore(state["column"]), bool(state["caseless"]))
