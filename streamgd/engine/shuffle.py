"""Seeded shuffling in bounded memory. Each window draws from every part of the data, however it is sorted."""

import functools
from collections.abc import Iterable

import numpy as np

from streamgd.core.arrays import Array
from streamgd.data.chunk import Origin

WINDOW_BYTES = 32 << 20
_STRATA = 1024
_SHIFTS, _ORDER, _HOLDOUT, _FOLDS, _GROUPS = range(5)


@functools.lru_cache(maxsize=4)
def permutation(rows: int, seed: int, epoch: int) -> Array:
    """The order of the rows within a window or a batch. Those of one length may share it: their rows differ."""
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(rows)


def held_out(origins: Iterable[Origin], share: float, seed: int) -> Array:
    """Return which rows are held out. Each row has its own draw, which depends on its origin alone."""
    draws = [_draws([seed, _HOLDOUT, file, stretch], first, rows) for file, stretch, first, rows in origins]
    return np.concatenate(draws) < share


def deal_folds(origins: Iterable[Origin], folds: int, seed: int) -> Array:
    """Return the fold of each row. Each round of `folds` rows gives one to every fold, beginning at a random one."""
    found = []
    for file, stretch, first, rows in origins:
        rounds, turns = np.divmod(first % folds + np.arange(rows), folds)
        shifts = (folds * _draws([seed, _FOLDS, file, stretch], first // folds, rows // folds + 2)).astype(int)
        found.append((shifts[rounds] + turns) % folds)
    return np.concatenate(found)


def folds_by_block(origins: Iterable[Origin], folds: int, seed: int) -> Array:
    """Return the folds that the jobs in checkpoints of format 2 have been using."""
    draws = [(np.random.default_rng([seed, _FOLDS, file, block]), rows) for file, block, _, rows in origins]
    return np.concatenate([(rng.permutation(rows) + rng.integers(folds)) % folds for rng, rows in draws])


def _draws(key: list[int], first: int, count: int) -> Array:
    """Return some of the random numbers from 0 to 1 that a key stands for, without making the earlier ones."""
    return np.random.Generator(np.random.PCG64(key).advance(first)).random(count)


def share_of_groups(keys: Array, seed: int) -> Array:
    """A random number from 0 to 1 for each key: the finaliser of SplitMix64."""
    bits = keys.view(np.uint64) + np.random.default_rng([seed, _GROUPS]).integers(1 << 64, dtype=np.uint64)
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return np.asarray(((bits ^ bits >> 31) >> 11) / (1 << 53))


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
