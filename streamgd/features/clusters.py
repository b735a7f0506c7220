"""Encodes the column that says which cluster a row is in, for clustered standard errors and for folds.

A cluster is known by a key that needs no vocabulary, so all threads and workers agree on it.
"""

import numpy as np

from streamgd.core.arrays import Array
from streamgd.core.schema import Column
from streamgd.features.inputs import Table
from streamgd.features.vocabulary.vocabulary import Vocabulary


def cluster_keys(table: Table, column: Column, caseless: bool) -> Array:
    """Return 64 bits that stand for each row's value. The rows that lack one are a cluster together."""
    if column.kind != "text":
        [values] = table.numbers(column)
        return np.where(np.isnan(values), np.nan, values + 0.0).view(np.int64)  # one NaN, and no -0.0
    # To an empty vocabulary every level is new, so it tells their hashes.
    lookup = Vocabulary(caseless={column.name: False} if caseless else {}).find(column.name, table.text(column))
    keys = np.zeros(len(lookup.found), np.int64)
    keys[lookup.new_codes] = lookup.new_keys
    return np.asarray(keys[lookup.codes])
