"""The outlier gate of the rule newton. A least-squares fit never forgets a wrong value, so such a row is skipped.

A row is *far* if it has a value well beyond all earlier ones of its column. It is an outlier if it does not fit the
model either, unless far rows keep coming. The first rows have no earlier ones, and are judged among themselves.
"""

import numpy as np

from streamgd.batches.batch import TARGET, WEIGHT, Batch
from streamgd.core.arrays import Array
from streamgd.jit import helper
from streamgd.objective.losses import MARGIN
from streamgd.solvers.recursive.margins import (
    leverage_of,
    loss_at,
    positions_used,
    predict_row,
)
from streamgd.solvers.recursive.state import (
    COUNT,
    EXTENT,
    FAR,
    FEW_VALUES,
    TARGET_AT,
    Context,
)
from streamgd.solvers.recursive.working_response import implicit_margin, one_against_rest
from streamgd.solvers.sgd.kernel.outliers import MOST_SHARE, patience_after
from streamgd.solvers.statistics import Statistics

_FAR_AMONG_FEW = 1e4  # in place of FAR, while a column has had few values
_FAR_AMONG_FIRST = 200.0  # times as far out as the third farthest of the first rows
_SURPRISING = 6.0**2  # a squared studentised residual
_ROUGHLY = 10.0  # a far target within this factor of its prediction has been foreseen
_ACCIDENTS = 2  # any more different far targets make a heavy tail


@helper
def skip_if_outlier(c: Context, values: Array, far: bool, unplaced: int) -> bool:
    """Return whether the placed row is an outlier, and count it if so. `unplaced` of its features are new."""
    counters = c.state.counters[0]
    patience = patience_after(c.state.remembered[counters.leader])
    counters.recent *= 1 - MOST_SHARE / patience
    if not far or counters.recent >= patience or _fits_the_model(c, values, unplaced):
        return False
    counters.recent += 1
    counters.outliers += 1
    return True


@helper
def count_ordinary_rows(c: Context, count: int) -> None:
    """Let the count of recent outliers fade, as `skip_if_outlier` would over so many rows that are not far."""
    counters = c.state.counters[0]
    if counters.recent:
        for i in range(count):
            counters.recent *= 1 - MOST_SHARE / patience_after(c.state.remembered[0] + i)


@helper
def size_at(c: Context, values: Array, position: int) -> float:
    """Return the absolute value that the placed row has in a position. The target's is measured from its origin."""
    if position == TARGET_AT:
        return 0.0 if c.settings.classifies else abs(values[TARGET] - c.columns.origin[0])
    return float(abs(c.scratch.x[position]))


@helper
def is_far(c: Context, values: Array) -> bool:
    """Return whether the placed row has a value far beyond the extent of its column."""
    features, far = c.state.features, False
    for p in range(positions_used(c)):
        limit = features[EXTENT, p] * (FAR if features[COUNT, p] >= FEW_VALUES else _FAR_AMONG_FEW)
        far |= (size_at(c, values, p) > limit) & (limit > 0)
    return bool(far and c.settings.skips_outliers)


@helper
def _fits_the_model(c: Context, values: Array, unplaced: int) -> bool:
    """Return whether the fit could take a far row in without much loss, to that row or to the earlier ones."""
    state, out, fit = c.state, c.scratch.out, c.state.counters[0].leader
    if unplaced and size_at(c, values, TARGET_AT) > FAR * state.features[EXTENT, TARGET_AT]:
        return True  # what is new in the row may explain its target
    predict_row(c, values, fit)
    if c.settings.quadratic and _count_heavy_tail(c, values):
        return True
    cost = 0.0
    for k in range(out.shape[1]):
        margin, y = one_against_rest(c, values, k)
        variance = values[WEIGHT] * leverage_of(c, fit, k)
        moved = implicit_margin(c, margin, y, variance)
        cost += 2 * loss_at(c, moved, y) + (moved - margin) ** 2 / variance
    noise = 1.0 if c.settings.classifies else state.pivots[fit, 0, TARGET_AT] / state.remembered[fit] / values[WEIGHT]
    return bool(cost <= _SURPRISING * max(noise, 1e-20 * values[TARGET] ** 2))


@helper
def _count_heavy_tail(c: Context, values: Array) -> bool:
    """Count a far target that no feature explains, and return whether the target belongs to a heavy tail.

    It does if it is roughly as predicted, or is one of several that differ. A placeholder such as 99999 is neither.
    """
    counters, y, origin = c.state.counters[0], values[TARGET], c.columns.origin[0]
    if abs(y - origin) <= c.state.features[EXTENT, TARGET_AT]:
        return False
    foreseen = (c.scratch.out[MARGIN, 0] - origin) / (y - origin)
    if abs(foreseen) < 1 / _ROUGHLY:
        counters.far_targets += y != counters.far_target
        counters.far_target = y
        return bool(counters.far_targets > _ACCIDENTS)
    return bool(0 < foreseen < _ROUGHLY)


def judge_first_rows(rows: Array, classifies: bool) -> tuple[int, Array]:
    """Return how many of a model's first rows are outliers, and a typical value of the target and each dense column.

    Such a row has one value that is very far out, and no other far one that could explain it.
    """
    middle = Statistics.about(Batch.of_numbers(np.pad(rows, ((0, 0), (TARGET, 0))))).origin
    distances = np.nan_to_num(np.abs(rows - middle))
    usual = np.sort(distances, axis=0)[-3]
    ratios = distances / np.where(usual > 0, usual, np.inf)
    if classifies:  # a label is never far out
        ratios = ratios[:, 1:]
    has_one_far_value = np.count_nonzero(ratios > FAR, axis=1) == 1
    return int(np.count_nonzero(has_one_far_value & (ratios > _FAR_AMONG_FIRST).any(axis=1))), middle
