"""Seeded shuffling in bounded memory. Each window draws from every part of the data, however it is sorted."""

import functools
from collections.abc import Iterable

import numpy as np

from streamgd.arrays import Array

WINDOW_BYTES = 32 << 20
_STRATA = 1024
_SHIFTS, _ORDER, _HOLDOUT = range(3)


@functools.lru_cache(maxsize=4)
def permutation(rows: int, seed: int, epoch: int) -> Array:
    """The order of the rows within a window or a batch. Those of one length may share it: their rows differ."""
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(rows)


def held_out(origins: Iterable[tuple[int, int, int]], share: float, seed: int) -> Array:
    """It goes by a row's file and numbered block, so it is the same however the rows are gathered or shared out."""
    draws = [np.random.default_rng([seed, _HOLDOUT, file, block]).random(rows) for file, block, rows in origins]
    return np.concatenate(draws) < share


def dealt(pieces: int, hands: int, seed: int, epoch: int, hand: int) -> Array:
    """One hand's pieces, when each stretch of `hands` neighbouring pieces gives one to every hand."""
    strata = np.arange(-(-pieces // hands))
    shifts = np.random.default_rng([seed, _SHIFTS, epoch]).integers(hands, size=len(strata))
    chosen = strata * hands + (shifts + hand) % hands
    return np.asarray(chosen[chosen < pieces])


class Windows:
    def __init__(self, rows: int, row_bytes: int) -> None:
        self.rows, self.count = rows, max(1, min(rows, -(-rows * row_bytes // WINDOW_BYTES)))

    def spans(self, seed: int, epoch: int, window: int) -> list[tuple[int, int]]:
        if self.count == 1:
            return [(0, self.rows)]
        pieces = self.count * min(_STRATA, self.rows // self.count)
        chosen = dealt(pieces, self.count, seed, epoch, window).tolist()
        return [(piece * self.rows // pieces, (piece + 1) * self.rows // pieces) for piece in chosen]
