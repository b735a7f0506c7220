"""Learning a row: a rotation for least squares, and for other losses one with the row's working response."""

import math

from streamgd.batches.batch import OFFSET, TARGET, WEIGHT, Batch
from streamgd.core.arrays import Array
from streamgd.jit import helper, kernel, reference, spans
from streamgd.objective.losses import CURVATURE, GRADIENT, MARGIN, REACH, row_loss
from streamgd.solvers.recursive.blocks import learn_block
from streamgd.solvers.recursive.margins import (
    copy_row,
    leverage_of,
    margin_of,
    mean_weight_of,
    place,
    unit_row,
    update_theta,
    used_of,
    variance_of,
)
from streamgd.solvers.recursive.prior import follow_prior
from streamgd.solvers.recursive.state import (
    CORRECTION_RATES,
    COUNT,
    EXTENT,
    FAR,
    FEW_VALUES,
    INTERCEPT_AT,
    NO_FACTOR,
    SCALE,
    TARGET_AT,
    Columns,
    Context,
    Room,
    Settings,
    State,
)
from streamgd.solvers.recursive.tracking import track_sizes
from streamgd.solvers.recursive.triangle import rotate
from streamgd.solvers.sgd.kernel.outliers import MOST_SHARE, patience_after
from streamgd.solvers.statistics import add_moments

_FAR_FROM_FEW = 1e4  # times a column's largest value so far
_SURPRISING = 6.0**2  # a squared studentised residual
_ROUGHLY = 10.0
_ACCIDENTS = 2
_SCORES_KEPT = 0.97
_LEAST_PRECISION = 0.01  # in rows: what a fit that forgets always keeps, lest one row throw a coefficient far
_LEAST_CURVATURE = 1e-12


@kernel
def learn(batch: Batch, settings: Settings, columns: Columns, state: State, room: Room) -> int:
    """Returns how many rows it got through. It stops at the last step, where positions run out, and once it has
    kept the first rows.
    """
    c = reference(Context(reference(settings), reference(columns), reference(state), reference(room)))
    done = 0
    while done < len(batch.values):
        count = learn_block(c, batch, done)
        done += count
        if count < len(room.block):
            if done == len(batch.values) or not _learn_or_skip(c, batch, done):
                break
            done += 1
    return done


@helper
def _learn_or_skip(c: Context, batch: Batch, i: int) -> bool:
    """Learn row i, unless it has no weight or is an outlier. Return False, with nothing changed, if it must wait."""
    state, counters, values = c.state, c.state.counters[0], batch.values[i]
    if values[WEIGHT] <= 0:
        return True
    count, lacking = place(c, batch, i)
    if counters.used + lacking > c.settings.most or counters.step >= c.settings.last_step:
        return False
    if len(state.first_rows):
        if counters.first_rows == len(state.first_rows):
            return False
        for j in range(state.first_rows.shape[1]):
            state.first_rows[counters.first_rows, j] = values[TARGET + j]
        counters.first_rows += 1
    counters.rows += 1
    patience = patience_after(state.evidence[counters.leader])
    counters.recent *= 1 - MOST_SHARE / patience
    far = _is_far(c, values)
    if far and counters.recent < patience and not _is_borne_out(c, values, lacking):
        counters.recent += 1
        counters.outliers += 1
        return True
    if lacking:
        _give_positions(c, count, batch.levels.shape[1])
    _observe(c, values, far)
    follow_prior(c)
    _learn_row(c, values)
    counters.step += 1
    return True


@helper
def _give_positions(c: Context, count: int, factors: int) -> None:
    state, row = c.state, c.room.row
    for j in range(1, len(row.z)):
        if row.z[j] != 0 and not state.dense_at[j]:
            state.dense_at[j] = _new_position(c, row.z[j], NO_FACTOR)
    for a in range(count):
        if row.active[a] >= 0 and not state.indexed_at[row.active[a]] and row.amounts[a] != 0:
            state.indexed_at[row.active[a]] = _new_position(c, row.amounts[a], a if a < factors else NO_FACTOR)


@helper
def _new_position(c: Context, value: float, factor: int) -> int:
    position = used_of(c)
    c.state.counters[0].used += 1
    c.state.factors[position] = factor
    c.room.x[position] = value
    return position


@helper
def _size_at(c: Context, values: Array, position: int) -> float:
    if position == TARGET_AT:
        return 0.0 if c.settings.classifies else abs(values[TARGET] - c.columns.origin[0])
    return float(abs(c.room.x[position]))


@helper
def _is_far(c: Context, values: Array) -> bool:
    features, far = c.state.features, False
    for p in range(used_of(c)):
        limit = features[EXTENT, p] * (FAR if features[COUNT, p] >= FEW_VALUES else _FAR_FROM_FEW)
        far |= (_size_at(c, values, p) > limit) & (limit > 0)
    return bool(far and c.settings.guarded)


@helper
def _is_borne_out(c: Context, values: Array, lacking: int) -> bool:
    """Whether the fit could take the row in without much loss, to it or to the earlier ones."""
    state, out, fit = c.state, c.room.out, c.state.counters[0].leader
    if lacking and _size_at(c, values, TARGET_AT) > FAR * state.features[EXTENT, TARGET_AT]:
        return True  # what is new in the row may explain its target
    _predict(c, values, fit)
    if c.settings.quadratic and _is_in_a_heavy_tail(c, values):
        return True
    cost = 0.0
    for k in range(out.shape[1]):
        margin, y = _alone(c, values, k)
        give = values[WEIGHT] * leverage_of(c, fit, k)
        moved = _settled(c, margin, y, give)
        cost += 2 * _loss_at(c, moved, y) + (moved - margin) ** 2 / give
    noise = 1.0 if c.settings.classifies else state.pivots[fit, 0, TARGET_AT] / state.evidence[fit] / values[WEIGHT]
    return bool(cost <= _SURPRISING * max(noise, 1e-20 * values[TARGET] ** 2))


@helper
def _is_in_a_heavy_tail(c: Context, values: Array) -> bool:
    """Whether a far target is roughly as predicted, or is one of several that differ. A placeholder is neither."""
    counters, y, origin = c.state.counters[0], values[TARGET], c.columns.origin[0]
    if abs(y - origin) <= c.state.features[EXTENT, TARGET_AT]:
        return False
    foreseen = (c.room.out[MARGIN, 0] - origin) / (y - origin)
    if abs(foreseen) < 1 / _ROUGHLY:
        counters.far_targets += y != counters.far_target
        counters.far_target = y
        return bool(counters.far_targets > _ACCIDENTS)
    return bool(0 < foreseen < _ROUGHLY)


@helper
def _observe(c: Context, values: Array, far: bool) -> None:
    """Follow the size of each feature, and keep the weak prior on its coefficient in step with that."""
    classes, weight, row = c.columns.classes, values[WEIGHT], c.room.block[0]
    if c.settings.quadratic or not far:
        add_moments(values[TARGET:], weight, c.columns.origin, c.columns.moments)
    if len(classes) == 2:  # the target may be a proportion
        classes[0] += weight * (1 - values[TARGET])
        classes[1] += weight * values[TARGET]
    elif len(classes):
        classes[int(values[TARGET])] += weight
    for j in spans(0, used_of(c)):
        row[j] = c.room.x[j]
    row[TARGET_AT], c.room.block_values[WEIGHT, 0] = _size_at(c, values, TARGET_AT), weight
    track_sizes(c, 1, far)


@helper
def _live(c: Context) -> int:
    return len(c.state.kept) * (2 if c.state.counters[0].shrunk else 1)


@helper
def _learn_row(c: Context, values: Array) -> None:
    state, out, row, weight = c.state, c.room.out, c.room.spare, values[WEIGHT]
    fits, information = len(state.kept), 0.0
    for fit in range(fits):
        if fits > 1 or not c.settings.quadratic:
            _score(c, fit, _predict(c, values, fit), weight)
        if fits > 1 and fit == 0 and c.settings.identity_link:
            _follow_residual(c, values)
        kept = max(state.kept[fit], 1 - 2 / used_of(c))  # fewer rows than weights would decide nothing
        if kept < 1:
            for twin in range(fit, _live(c), fits):
                _forget(c, twin, kept)
        for k in range(out.shape[1]):
            response, curvature = values[TARGET], 2.0
            if not c.settings.quadratic:
                response, curvature = _working_response(c, values, fit, k)
            information += 4 * curvature
            for twin in range(fit, _live(c), fits):
                copy_row(c)
                row[TARGET_AT] = response - values[OFFSET]
                rotate(state.triangles[twin, k], state.pivots[twin, k], row, used_of(c), weight * curvature)
                c.room.solved[twin] = 0
        state.evidence[fit] = state.evidence[fit] * kept + 1
    state.counters[0].information += 1.0 if c.settings.dispersed else min(1.0, information / (fits * out.shape[1]))
    if fits > 1:
        _choose_leader(c)


@helper
def _predict(c: Context, values: Array, fit: int) -> float:
    """Fill in `out`, and return the loss."""
    update_theta(c, fit)
    for k in range(c.room.out.shape[1]):
        c.room.out[MARGIN, k] = values[OFFSET] + margin_of(c, fit, k)
    return row_loss(c.settings.loss, values[TARGET], c.room.out)


@helper
def _alone(c: Context, values: Array, k: int) -> tuple[float, float]:
    """The margin and the target of one output. A class stands against all the others."""
    out = c.room.out
    if out.shape[1] == 1:
        return out[MARGIN, 0], values[TARGET]
    others = 1e-300
    for m in range(out.shape[1]):
        others += out[CURVATURE, m] * (m != k)
    return math.log((out[CURVATURE, k] + 1e-300) / others), 1.0 * (values[TARGET] == k)


@helper
def _loss_at(c: Context, margin: float, y: float) -> float:
    c.room.single[MARGIN, 0] = margin
    return row_loss(c.settings.single, y, c.room.single)


@helper
def _settled(c: Context, margin: float, y: float, give: float) -> float:
    """The margin once the row is learned, where its pull balances the earlier rows': an implicit step.

    `give` is how far a gradient of 1 moves it. Newton's method finds it, kept within a bracket.
    """
    out = c.room.single
    moved = near = beyond = margin
    for turn in range(60):
        _loss_at(c, moved, y)
        excess = moved - margin + give * out[GRADIENT, 0]
        if turn == 0:
            beyond = margin - math.copysign(min(abs(excess), 2 * out[REACH, 0]), excess)
        elif excess * (beyond - margin) > 0:
            beyond = moved
        else:
            near = moved
        step = -excess / (1 + give * out[CURVATURE, 0])
        if abs(step) <= (1e-3 * out[REACH, 0] if c.settings.identity_link else 0.02):
            return float(moved + step)
        inside = (moved + step - near) * (moved + step - beyond) < 0
        moved = moved + step if inside and turn % 4 < 3 else (near + beyond) / 2
    return moved


@helper
def _working_response(c: Context, values: Array, fit: int, k: int) -> tuple[float, float]:
    """The target and the weight of the squared error that stands for the row's loss near where it settles."""
    out = c.room.single
    margin, y = _alone(c, values, k)
    rivals = min(2, c.room.out.shape[1])  # a class's rival moves as far the other way
    moved = _settled(c, margin, y, rivals * values[WEIGHT] * leverage_of(c, fit, k))
    _loss_at(c, moved, y)
    curvature = max(out[CURVATURE, 0], _LEAST_CURVATURE)
    return c.room.out[MARGIN, k] + moved - margin - out[GRADIENT, 0] / curvature, curvature


@helper
def _forget(c: Context, fit: int, kept: float) -> None:
    """Scale the pivots, which leaves the coefficients where they are. Then keep one from becoming too uncertain.

    They take turns. A row that agrees with the fit makes up what one lacks, in the present scale of its feature.
    It gives back no more than has faded, or a coefficient from before a change of unit would be held fast.
    The intercept lies at an origin that the data may have left, so the row's own margin stands in for it.
    """
    state, row, used = c.state, c.room.spare, used_of(c)
    p = INTERCEPT_AT + state.counters[0].rows % (used - INTERCEPT_AT)
    left = kept ** (used - INTERCEPT_AT)  # after a round of turns
    least = max(_LEAST_PRECISION, c.settings.prior) * mean_weight_of(c) * state.features[SCALE, p] / left
    for k in range(state.pivots.shape[1]):
        pivots = state.pivots[fit, k]
        for j in spans(0, used):
            pivots[j] *= kept
        variance = leverage_of(c, fit, k) if p == INTERCEPT_AT else variance_of(c, fit, k, p)
        if least * variance <= 1:
            continue
        lacking = min(least - 1 / variance, (1 / left - 1) / variance)
        update_theta(c, fit)
        if p == INTERCEPT_AT:
            copy_row(c)
            row[TARGET_AT] = margin_of(c, fit, k)
        else:
            unit_row(c, p)
            row[TARGET_AT] = c.room.theta[fit, k, p]
        rotate(state.triangles[fit, k], pivots, row, used if p == INTERCEPT_AT else p + 1, lacking)


@helper
def _score(c: Context, candidate: int, loss: float, weight: float) -> None:
    """The root of a squared error keeps one bad row from deciding for long."""
    score = math.sqrt(loss) if c.settings.identity_link else min(loss, 1e100)
    c.state.scores[candidate] = _SCORES_KEPT * c.state.scores[candidate] + weight * score


@helper
def _follow_residual(c: Context, values: Array) -> None:
    corrections, margin = c.state.corrections, c.room.out[MARGIN, 0]
    for n in range(len(corrections)):
        _score(c, len(c.state.kept) + n, _loss_at(c, margin + corrections[n], values[TARGET]), values[WEIGHT])
        if c.state.evidence[0]:
            corrections[n] += CORRECTION_RATES[n] * (values[TARGET] - margin - corrections[n])


@helper
def _choose_leader(c: Context) -> None:
    state, fits, best = c.state, len(c.state.kept), 0
    corrects = c.settings.identity_link and c.settings.intercept
    for candidate in range(len(state.scores) if corrects else fits):
        if state.scores[candidate] < state.scores[best]:
            best = candidate
    state.counters[0].leader = best if best < fits else 0
    state.counters[0].correction = 0.0 if best < fits else state.corrections[best - fits]
