"""Beliefs for weights that were learned in another way, so that the rule `adaptive` can carry on from them."""

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.objective.objective import Objective
from streamgd.solvers.sgd.kernel.beliefs import overlap_of
from streamgd.solvers.sgd.kernel.priors import FIRST_FADE, WIDEST, unit_precision
from streamgd.solvers.sgd.state import (
    COUNT,
    ENTRIES,
    FADE,
    FIRST_FACTOR,
    LOGARITHM,
    PRECISION,
    PRIOR,
    SETTING,
    SHIFT,
    SQUARED_GRADIENTS,
    SGDState,
    usual_curvature,
    usual_dispersion,
)

_ROUNDS = 5  # of MacKay's update. The blocks go on learning their variances anyway.


def set_beliefs(
    state: SGDState, weights: Array, precisions: Array | None, objective: Objective, layout: Layout
) -> None:
    """Make these weights the means of the state's beliefs. Without `precisions`, each row has the usual curvature.

    A block's variance is the one under which its weights would be found, by MacKay's update:
    variance = sum((w - mu)^2) / sum(n / (n + p)).
    """
    [estimates], [counters], sparse, blocks = state.estimates, state.counters, state.sparse, state.blocks
    size, counts = len(weights), sparse[: len(weights), 0, COUNT]
    curvature = usual_curvature(estimates)
    precisions = curvature * counts[:, None] * np.ones_like(weights) if precisions is None else precisions
    precisions = precisions * overlap_of(weights.shape[1])
    block = np.full(size, ENTRIES)
    for factor, group in enumerate(layout.groups[:-1]):
        block[group] = FIRST_FACTOR + factor
    if layout.plain:  # the hashed table is shared, and mostly by the factor that has the most levels
        block[layout.groups[-1]] = FIRST_FACTOR + np.argmax([*map(len, layout.groups[:-1])])
    learned = (counts > 0) | weights.any(axis=1)
    state.centers[:, FIRST_FACTOR:] = state.unseen.T
    deviations = np.where(learned[:, None], weights - state.centers.T[block], 0.0)

    def by_block(values: Array) -> Array:
        return np.bincount(block, values.sum(axis=1), blocks.shape[2])

    noise = unit_precision(objective.loss.classifies, usual_dispersion(estimates), estimates["unit"], curvature)
    squares, variances = by_block(deviations**2) / estimates["unit"] ** 2, np.ones(blocks.shape[2])
    start = 1 / max(1.0, counts.sum() / max(1.0, counters["seen"]))
    for _ in range(_ROUNDS):  # one imagined weight stands for the variance at which a new block starts
        freedoms = by_block(precisions / (precisions + noise / variances[block, None]))
        variances = np.clip((squares + start) / (freedoms + 1), np.exp(-WIDEST), np.exp(WIDEST))
    priors = noise / variances + objective.ridge * counters["seen"]
    prior = priors[block, None]
    blocks[:] = 0
    blocks[PRIOR, LOGARITHM], blocks[PRIOR, SETTING] = np.log(variances), priors
    blocks[FADE, LOGARITHM], blocks[FADE, SETTING] = FIRST_FADE, np.exp(FIRST_FADE)
    # As if it had learned its variance from these rows, so that the next few do not throw it.
    held_back = deviations * prior / (precisions + prior)
    blocks[PRIOR, SQUARED_GRADIENTS] = estimates["squared_gradient"] * by_block(counts[:, None] * held_back**2)
    sparse[:size, :, SHIFT] = deviations * (precisions + prior) + np.sign(deviations) * objective.l1 * counters["seen"]
    sparse[:size, :, PRECISION] = precisions
    state.owners[:size] = block
