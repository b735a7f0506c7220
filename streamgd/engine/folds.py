"""Which rows are held out, and which fold of cross-validation the others are in."""

import numpy as np

from streamgd.batches.batch import FIRST_FOLD, FOLDS, HELD_OUT
from streamgd.core.arrays import Array
from streamgd.data import Block
from streamgd.engine.shuffle import deal_folds, folds_by_block, held_out, share_of_groups
from streamgd.features.encoder import PendingBatch
from streamgd.options.settings import Settings


def folds_of(draft: PendingBatch, block: Block, settings: Settings) -> Array:
    """A row's fold depends on the seed, and on its cluster or else its place."""
    seed, used = settings.seed, slice(None) if draft.used is None else draft.used
    if len(draft.group):
        draws = share_of_groups(draft.group, seed)
        held = draws < (settings.holdout or 0)
        folds = (draws * (1 << 40)).astype(np.int64) % FOLDS  # its last digits say nothing of its first
    else:
        held = held_out(block.origins(), settings.holdout or 0, seed)[used]
        deal = folds_by_block if block.by_block else deal_folds
        folds = deal(block.origins(), FOLDS, seed)[used] if settings.tuned else np.zeros(0, int)
    return np.where(held, HELD_OUT, FIRST_FOLD + folds if settings.tuned else 0).astype(np.int8)
