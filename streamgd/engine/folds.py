"""Decides which rows are held out, and which fold of cross-validation each of the others is in.

A row's fold depends only on the seed, and on the row's first cluster or else its `Origin` in the data. So it is the
same in every pass, on every worker, and however the rows are cut into blocks.
"""

from collections.abc import Iterable

import numpy as np

from streamgd.batches.batch import FIRST_FOLD, FOLDS, HELD_OUT
from streamgd.core.arrays import Array, scramble
from streamgd.data import Block
from streamgd.data.chunk import Origin
from streamgd.features.encoder import PendingBatch
from streamgd.options.settings import Settings

_HOLDOUT, _FOLDS, _CLUSTERS = 2, 3, 4  # each use of the seed has its own stream; `shuffle.py` has 0 and 1


def assign_folds(pending: PendingBatch, block: Block, settings: Settings) -> Array:
    """Return `Batch.fold` for the rows of a block. Without cross-validation, a row that is not held out has fold 0."""
    seed, share = settings.seed, settings.holdout or 0
    folds: Array | int = 0
    if len(pending.group):
        draws = _draws_by_cluster(pending.group.reshape(len(pending.values), -1)[:, 0], seed)
        held = draws < share
        if settings.tuned:  # a draw's last digits say nothing of its first
            folds = FIRST_FOLD + (draws * (1 << 40)).astype(np.int64) % FOLDS
    else:
        used = slice(None) if pending.used is None else pending.used
        held = draw_holdout(block.origins(), share, seed)[used]
        if settings.tuned:
            deal = _deal_folds_by_block if block.by_block else deal_folds
            folds = FIRST_FOLD + deal(block.origins(), FOLDS, seed)[used]
    return np.where(held, HELD_OUT, folds).astype(np.int8)


def draw_holdout(origins: Iterable[Origin], share: float, seed: int) -> Array:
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


def _deal_folds_by_block(origins: Iterable[Origin], folds: int, seed: int) -> Array:
    """Return the folds that the jobs in checkpoints of format 2 have been using."""
    draws = [(np.random.default_rng([seed, _FOLDS, file, block]), rows) for file, block, _, rows in origins]
    return np.concatenate([(rng.permutation(rows) + rng.integers(folds)) % folds for rng, rows in draws])


def _draws(key: list[int], first: int, count: int) -> Array:
    """Return `count` uniform numbers of a key's stream, from number `first` on, without making the earlier ones."""
    return np.random.Generator(np.random.PCG64(key).advance(first)).random(count)


def _draws_by_cluster(keys: Array, seed: int) -> Array:
    """Return a uniform number from 0 to 1 for each cluster's key, by hashing it."""
    bits = keys.view(np.uint64) + np.random.default_rng([seed, _CLUSTERS]).integers(1 << 64, dtype=np.uint64)
    return np.asarray((scramble(bits) >> 11) / (1 << 53))
