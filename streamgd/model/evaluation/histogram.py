"""Sums over rows in the order of some value, in bounded memory. AUC, Gini and calibration all come from these.

A value's bin is the leading bits of its floating-point form, so no range or scale need be known beforehand. When too
many bins are in use, one more bit is dropped, which joins neighbours. The bins therefore depend only on which values
there were, and not on their order or on how they were shared among workers.
"""

import numpy as np

from streamgd.core.arrays import Array
from streamgd.solvers.sums.tally import Tally

_ROUNDED_BITS = 14  # of the 52 in a fraction. Values that differ only by rounding errors are tied
_MAGNITUDE = (1 << 63) - 1  # all bits but the sign


def ordered_keys(values: Array) -> Array:
    """Return an integer for each value that sorts as the value does."""
    bits = values.view(np.int64)
    keys = ((bits & _MAGNITUDE) + (1 << _ROUNDED_BITS - 1)) >> _ROUNDED_BITS
    return np.asarray(np.negative(keys, out=keys, where=bits < 0))


class Histogram:
    """A row of `width` sums for each of at most `capacity` bins. Up to so many distinct values, it is exact."""

    def __init__(self, width: int, capacity: int) -> None:
        self._capacity = capacity
        self._bins = Tally.empty(1, width)
        self._shift = 0
        """How many bits of a key have been dropped."""

    def add(self, keys: Array, terms: Array) -> None:
        """Add each row of terms to the bin of its key, which is from `ordered_keys`."""
        for start in range(0, len(keys), self._capacity):  # a tally makes room for all the keys that it is given
            rows = slice(start, start + self._capacity)
            self._bins.add(keys[rows, None] >> self._shift, terms[rows])
            if len(self._bins) > self._capacity:
                self._coarsen(self._bits_to_drop())

    def merge(self, other: "Histogram") -> None:
        """Add the sums of another histogram."""
        if other._shift > self._shift:
            self._coarsen(other._shift - self._shift)
        self.add(other._bins.keys[:, 0] << other._shift, other._bins.sums)

    def sums(self) -> Array:
        """Return the sums of each bin that is in use, from the lowest values up."""
        return np.asarray(self._bins.sums[np.argsort(self._bins.keys[:, 0])])

    def _bits_to_drop(self) -> int:
        """Return the fewest further bits without which the keys fit into the capacity."""
        keys = np.sort(self._bins.keys[:, 0])
        # Two neighbours stay apart while a bit in which they differ is left. Unsigned, the sign is such a bit.
        differences = np.sort((keys[1:] ^ keys[:-1]).view(np.uint64))
        return int(differences[-self._capacity]).bit_length()

    def _coarsen(self, bits: int) -> None:
        """Drop so many more bits of each key."""
        finer = self._bins
        self._bins = Tally.empty(1, finer.sums.shape[1])
        self._bins.add(finer.keys >> bits, finer.sums)
        self._shift += bits
