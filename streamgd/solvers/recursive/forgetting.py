"""Exponential forgetting, and under a memory of "auto" the choice of the fit that predicts.

Each fit scores a row before it learns it. The *leader* is the candidate with the lowest recent score.
"""

import math

from streamgd.batches.batch import TARGET, WEIGHT
from streamgd.core.arrays import Array
from streamgd.jit import helper, spans
from streamgd.objective.losses import MARGIN
from streamgd.solvers.recursive.margins import (
    copy_to_spare,
    leverage_of,
    loss_at,
    margin_of,
    mean_weight_of,
    positions_used,
    solve_if_stale,
    unit_to_spare,
    variance_of,
)
from streamgd.solvers.recursive.state import (
    CORRECTION_RATES,
    INTERCEPT_AT,
    SCALE,
    TARGET_AT,
    Context,
)
from streamgd.solvers.recursive.triangle import rotate

_SCORES_KEPT = 0.97  # from one row to the next, so about thirty rows choose the leader
_LEAST_PRECISION = 0.01  # in rows: what a fit that forgets always keeps, lest one row throw a coefficient far


@helper
def forget(c: Context, fit: int, retention: float) -> None:
    """Multiply a fit's pivots by `retention`, which leaves its coefficients, and keep one from becoming too uncertain.

    The coefficients take turns. A made-up row that agrees with the fit gives one the precision that it lacks, in the
    present scale of its feature. It gives back no more than has faded, or a coefficient from before a change of unit
    would be held fast. The intercept lies at an origin that the data may have left, so the row's margin stands for it.
    """
    state, row, used = c.state, c.scratch.spare, positions_used(c)
    p = INTERCEPT_AT + state.counters[0].rows % (used - INTERCEPT_AT)
    left = retention ** (used - INTERCEPT_AT)  # after a round of turns
    least = max(_LEAST_PRECISION, c.settings.prior) * mean_weight_of(c) * state.features[SCALE, p] / left
    for k in range(state.pivots.shape[1]):
        pivots = state.pivots[fit, k]
        for j in spans(0, used):
            pivots[j] *= retention
        variance = leverage_of(c, fit, k) if p == INTERCEPT_AT else variance_of(c, fit, k, p)
        if least * variance <= 1:
            continue
        lacking = min(least - 1 / variance, (1 / left - 1) / variance)
        solve_if_stale(c, fit)
        if p == INTERCEPT_AT:
            copy_to_spare(c)
            row[TARGET_AT] = margin_of(c, fit, k)
        else:
            unit_to_spare(c, p)
            row[TARGET_AT] = c.scratch.coefficients[fit, k, p]
        rotate(state.triangles[fit, k], pivots, row, used if p == INTERCEPT_AT else p + 1, lacking)


@helper
def add_score(c: Context, candidate: int, loss: float, weight: float) -> None:
    """Add a row's loss to a candidate's fading score. The root of a squared error keeps one row from deciding."""
    score = math.sqrt(loss) if c.settings.identity_link else min(loss, 1e100)
    c.state.scores[candidate] = _SCORES_KEPT * c.state.scores[candidate] + weight * score


@helper
def update_corrections(c: Context, values: Array) -> None:
    """Score each correction on the row that the first fit has just predicted, and move it towards the residual."""
    corrections, margin = c.state.corrections, c.scratch.out[MARGIN, 0]
    for n in range(len(corrections)):
        add_score(c, len(c.state.retention) + n, loss_at(c, margin + corrections[n], values[TARGET]), values[WEIGHT])
        if c.state.remembered[0]:
            corrections[n] += CORRECTION_RATES[n] * (values[TARGET] - margin - corrections[n])


@helper
def choose_leader(c: Context) -> None:
    """Let the candidate with the lowest score predict: a fit, or the first fit with a correction."""
    state, fits, best = c.state, len(c.state.retention), 0
    corrects = c.settings.identity_link and c.settings.intercept
    for candidate in range(len(state.scores) if corrects else fits):
        if state.scores[candidate] < state.scores[best]:
            best = candidate
    state.counters[0].leader = best if best < fits else 0
    state.counters[0].correction = 0.0 if best < fits else state.corrections[best - fits]
