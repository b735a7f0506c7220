"""How strong a prior the features of sparse terms get: the one that predicts each row of a sample best from the others.

In a single pass every row is scored before it is learned, so no rows need be held out.
"""

import copy
import math

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import MANY_LEVELS, Batch, Layout
from streamgd.errors import DivergenceError
from streamgd.objective.links import IDENTITY
from streamgd.solvers.prior.blocks import Kind
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sgd.gains import LEVEL_SPREAD
from streamgd.solvers.sgd.solver import SGD

_WEAKEST = 0.002
_FOR_EACH_SQUARE, _MOST_SQUARE, _STRONGEST_GUESS = 0.005, 4.0, 1.0
_EMPTY_ROWS = 10  # imagined, since the first rows may be unusually long, and too strong a prior is slow to wear off
_FACTOR = 5.0
_MOST_TRIED = 8
_MOST_ENTRIES = 400_000
_MOST_WORK = 4_000_000  # entries times outputs
_WORSE = 1.002  # between weak priors the loss hardly differs


def usual_precision(layout: Layout) -> float:
    """Where there is no sample. Words need a weak prior, and of other entries nothing is known."""
    return _WEAKEST if any(bag.favours_rare for bag in layout.bags) else 0.0


def find_precision(solver: SGD, sample: Batch, layout: Layout) -> None:
    """For a solver that has learned nothing yet."""
    many = usual_precision(layout) or sum(len(bag.indices) for bag in layout.bags) > MANY_LEVELS
    if not (many and solver.objective.l2 is None and solver.method.traits.second_order and sample.rows):
        return
    entries = max(1, len(sample.sparse.indices))
    share = min(1, _MOST_ENTRIES / entries, _MOST_WORK / (entries * solver.objective.loss.outputs))
    rows = sample.take(np.random.default_rng(0).permutation(sample.rows)[: math.ceil(share * sample.rows)])
    least = math.inf
    for precision in (_WEAKEST * _FACTOR**n for n in range(_MOST_TRIED)):
        loss = _loss(solver, rows, layout.size, precision)
        if loss > least * _WORSE:
            break
        if loss < least:
            least = loss
            solver.arrays.penalties["entry_precision"] = precision


def inherit_precision(solver: SGD, prior: Prior) -> None:
    """The prior that a full-pass fit has found for the usual feature, if it has shrunk any."""
    [estimates], bags = solver.arrays.estimates, [b for b in prior.shrunk if b.kind in (Kind.WORDS, Kind.ENTRIES)]
    if bags and estimates["squared_gradient"] > 0:
        strength = np.median(prior.ridge[prior.marks(bags)]) * prior.observations / prior.weight
        unit = prior.statistics.target_spread or 1.0 if prior.objective.loss.link is IDENTITY else 1.0
        of_levels = estimates["squared_gradient"] / estimates["curvature"] / (LEVEL_SPREAD * unit) ** 2
        solver.arrays.penalties["entry_precision"] = max(_WEAKEST, strength / of_levels)


def guess_precision(solver: SGD, squares: Array, counts: Array | int = 1, rows: int = 1) -> None:
    """For events that have outgrown an exact fit. The more a row's entries add up to, the less each can matter.

    It is given each feature's mean square where present, and how many of the `rows` have it.
    """
    size = float((np.minimum(squares, _MOST_SQUARE) * counts).sum()) / (rows + _EMPTY_ROWS)
    solver.arrays.penalties["entry_precision"] = min(_STRONGEST_GUESS, _FOR_EACH_SQUARE * size)


def _loss(solver: SGD, rows: Batch, size: int, precision: float) -> float:
    trial = copy.deepcopy(solver)
    trial.arrays.penalties["entry_precision"] = precision
    trial.expect(shuffled=True, measured=True)
    try:
        trial.learn(rows, size)
    except DivergenceError:  # the job itself will say so
        return math.inf
    return trial.loss_totals[0]
