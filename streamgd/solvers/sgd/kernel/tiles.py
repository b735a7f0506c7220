"""Learns the levels of a few shuffled rows together, a factor at a time.

A *tile* is `TILE` consecutive rows. The beliefs about its levels are read before the first row and revised after the
last. So a vector holds one factor of several rows, and no row waits for the one before it. All other weights still move
after each row.

A row then misses what the tile's earlier rows would have taught its levels. That is harmless where rows share only
levels that are well known, and `recall_tile` measures whether they do. If not, the rows are learned one by one.
"""

import numpy as np

from streamgd.batches.batch import TARGET, Batch
from streamgd.core.arrays import Array
from streamgd.jit import helper, pointer, spans, total
from streamgd.solvers.sgd.kernel.beliefs import Message, address_of, recall_span, restore_no_belief, revise_span
from streamgd.solvers.sgd.kernel.context import TILE, StepContext
from streamgd.solvers.sgd.kernel.levels import count_new_level
from streamgd.solvers.sgd.state import (
    COUNT,
    FADE,
    FIRST_FACTOR,
    GRADIENT_SUM,
    PRIOR,
    SETTING,
    SQUARE_SUM,
    usual_curvature,
)

MEAN, VARIANCE = range(2)
"""The lines of `TileScratch.margins`."""
_ROWS = Message._fields.index("rows")
_MOST_FEEDBACK = 0.25  # steps that are taken together overshoot from 1 on


@helper
def recall_tile(c: StepContext, batch: Batch, rows: Array) -> bool:
    """Read the beliefs about the levels of the first `TILE` rows, and return whether these may be learned together.

    A row with the curvature h corrects the share h s x^2 of an error in a belief, and forgets the share `fade` of it.
    The sum of that over the levels which neighbouring rows share is the *feedback*: about how much the whole tile
    corrects of an error that its rows have in common.
    """
    tile, blocks, curvature = c.scratch.tile, c.state.blocks, usual_curvature(c.estimates)
    _transpose_levels(c, batch, rows)
    for span in spans(0, TILE):
        tile.margins[MEAN][span] = tile.margins[VARIANCE][span] = 0.0
        for field in range(len(tile.messages)):  # a row that is passed over says nothing
            tile.messages[field][span] = 0.0
    feedback = 0.0
    for factor in range(len(c.state.levels)):
        block = FIRST_FACTOR + factor
        prior, fade, center = blocks[PRIOR, SETTING, block], blocks[FADE, SETTING, block], c.state.centers[0, block]
        for span in spans(0, TILE):
            x = tile.amounts[factor][span]
            deviation, variance, tile.new[factor][span] = recall_span(c, tile.beliefs, factor, span, prior)
            tile.margins[MEAN][span] += (center + deviation) * x
            tile.margins[VARIANCE][span] += variance * x * x
            feedback += tile.repeated[factor][span] * (curvature * variance * x * x + fade)
    return total(feedback) < _MOST_FEEDBACK


@helper
def _transpose_levels(c: StepContext, batch: Batch, rows: Array) -> None:
    """Fill in the tile's indices, multipliers, addresses and repeats, with a line for each factor."""
    tile, factors = c.scratch.tile, len(c.state.levels)
    multipliers = batch.values.shape[1] - TARGET - len(batch.flags)
    indices = pointer(tile.indices.ctypes.data, np.int32)  # so that the compiler knows the length of a line
    for r in range(TILE):
        levels, values = batch.levels[rows[r]], batch.values[rows[r]]
        for factor in range(factors):
            indices[factor * TILE + r] = levels[factor]
        for factor in range(max(0, factors - multipliers), factors):
            tile.amounts[factor, r] = values[len(values) - factors + factor]
    for factor in range(factors):
        own, addresses, repeated = tile.indices[factor], tile.beliefs.addresses[factor], tile.repeated[factor]
        for r in range(len(own)):
            addresses[r] = address_of(c, own[r], 0)
        for r in range(len(own) - 1):
            repeated[r] = own[r] == own[r + 1]


@helper
def keep_message(c: StepContext, position: int, message: Message) -> None:
    """Keep the message of the row at this position until the tile ends."""
    for field, value in enumerate(message):
        c.scratch.tile.messages[field, position] = value


@helper
def revise_tile(c: StepContext) -> None:
    """Add the messages of the tile's rows to the beliefs about their levels, and to the gradients of their blocks."""
    tile, blocks, messages = c.scratch.tile, c.state.blocks, c.scratch.tile.messages
    for factor in range(len(c.state.levels)):
        _count_new_levels(c, factor)
        block = FIRST_FACTOR + factor
        prior, fade = blocks[PRIOR, SETTING, block], blocks[FADE, SETTING, block]
        variance_sum = variance_squares = fade_sum = fade_squares = 0.0
        for span in spans(0, TILE):
            message = Message(messages[0][span], messages[1][span], messages[2][span], messages[3][span])
            x = tile.amounts[factor][span]
            by_variance, by_fade = revise_span(c, tile.beliefs, factor, span, x, prior, fade, message)
            variance_sum += by_variance
            variance_squares += by_variance * by_variance
            fade_sum += by_fade
            fade_squares += by_fade * by_fade
        blocks[PRIOR, GRADIENT_SUM, block] += total(variance_sum)
        blocks[PRIOR, SQUARE_SUM, block] += total(variance_squares)
        blocks[FADE, GRADIENT_SUM, block] += total(fade_sum)
        blocks[FADE, SQUARE_SUM, block] += total(fade_squares)
    restore_no_belief(c)


@helper
def _count_new_levels(c: StepContext, factor: int) -> None:
    """Count each level of the factor that this tile is the first to learn. That uses up the factor's `indices`."""
    tile, anything_new = c.scratch.tile, 0.0
    for span in spans(0, TILE):
        anything_new += tile.new[factor][span]
    if not total(anything_new):
        return
    indices, new = tile.indices[factor], 0
    for r in range(TILE):  # moves them to the front, without a branch that the processor would have to guess
        indices[new] = indices[r]
        new += tile.new[factor, r] * tile.messages[_ROWS, r] > 0
    for index in indices[:new]:
        if not c.state.sparse[index, 0, COUNT]:
            c.state.sparse[index, 0, COUNT] = 1e-300  # so that a second row of the tile does not count it again
            c.state.owners[index] = FIRST_FACTOR + factor
            count_new_level(c, factor)
