"""Rows that will not be read again live on as a quadratic. These functions fit it to a model that has changed."""

from dataclasses import replace

import numpy as np

from streamgd.arrays import Array
from streamgd.objective.loss import Loss
from streamgd.solvers.statistics import SUM, SUM_OF_SQUARES, Statistics
from streamgd.solvers.sums import CURVATURE, LOSS, Sums

_CONTROLS = 20  # for each column: the new rows that it takes to stand in for half of the earlier ones
_FARTHEST = 2.0  # rise of a margin that a level's mean row is trusted to follow
_RUN_OFF = 0.01  # of the curvature that a feature's rows would have if they were like any others


def with_numbers(rows: Sums, place: int, count: int) -> Sums:
    """The rows with more dense features, all of them missing and so 0."""
    places, outputs = [place] * count, rows.point.shape[1]
    point, gradient, diagonal = (np.insert(a, places, 0, axis=0) for a in (rows.point, rows.gradient, rows.diagonal))
    matrix = rows.matrix
    for axis in range(2 if rows.span else 0):
        matrix = np.insert(matrix, [place * outputs] * count * outputs, 0, axis=axis)
    return Sums(point, rows.totals, gradient, diagonal, matrix, rows.constants + count)


def with_constant(rows: Sums, feature: int) -> Sums:
    """The rows with a feature that is 1 in each of them, as the intercept's is."""
    new = rows.copy()
    size = max(len(rows.point), feature + 1)
    new.widen(size, size if rows.whole else 0)
    new.gradient[feature] = new.gradient[0]
    new.diagonal[feature] = new.diagonal[0]
    new.constants = np.append(new.constants, feature)
    new.spell_out_constants()
    return new


def class_map(old: Loss, new: Loss) -> Array:
    """The matrix that takes the new loss's margins to the old one's."""
    if old.outputs > 1:
        return np.eye(old.outputs, new.outputs)
    signs = np.array([[-1.0, 1.0]] if old.parameter else [[1.0, -1.0]])
    if new.outputs > 1:
        return np.pad(signs, ((0, 0), (0, new.outputs - 2)))
    return np.array([[1.0 if old.parameter == new.parameter else -1.0]])


def relabelled(rows: Sums, margins: Array) -> Sums:
    """The rows' loss among the labels that they knew, in terms of more. `margins` is a `class_map`."""
    (old, new), span = margins.shape, rows.span
    blocks = rows.hessian().reshape(span, old, span, old)
    matrix = np.einsum("ikjl,km,ln->imjn", blocks, margins, margins, optimize=True).reshape(span * new, span * new)
    totals = rows.totals.copy()
    totals[CURVATURE] *= (margins**2).sum() / old
    point = rows.point @ np.linalg.pinv(margins).T
    return Sums(point, totals, rows.gradient @ margins, rows.diagonal @ margins**2, matrix, rows.constants)


def with_classes_placed(point: Array, before: Array, classes: Array) -> Array:
    """Coefficients with which each new label has about its share. `before` has the old labels' earlier weights."""
    shares, old = before / before.sum(), len(before)
    entropy = -shares @ np.log(np.maximum(shares, 1e-300))
    placed = point.copy()
    placed[:, old:] = (point[:, :old] @ shares)[:, None]
    placed[0, old:] += entropy + np.log(np.maximum(classes[old:] / classes[:old].sum(), 1e-12))
    return placed


def without_classes(rows: Sums, before: Array, classes: Array, columns: float) -> tuple[Sums, Array]:
    """Accounts for the rows having none of the new labels. Returns them, and what to add to the new rows' margins.

    New rows of the old labels stand in for them, as controls do in a case-control study: that only shifts a new
    label's margin. As far as there are too few such rows, the quadratic takes over.
    """
    old = len(before)
    controls = max(0.0, classes[:old].sum() - before.sum())
    repeats = before.sum() * controls / (controls**2 + (_CONTROLS * columns) ** 2)
    unaccounted = before.sum() - repeats * controls
    shares = np.pad(before / before.sum(), (0, len(classes) - old))
    rows = replace(rows, point=with_classes_placed(rows.point, before, classes))
    for label in range(old, len(classes)):
        rows = _without_class(rows, shares, label, unaccounted * classes[label] / classes.sum())
    return rows, np.where(np.arange(len(classes)) < old, 0.0, np.log1p(repeats))


def _without_class(rows: Sums, shares: Array, label: int, expected: float) -> Sums:
    """Adds that none of the rows had this label, which as many as `expected` of them would have by its share.

    Their loss for that is about `expected` times the exponential of the label's margin less the others' average.
    """
    new, outputs = rows.copy(), len(shares)
    contrast = np.eye(outputs)[label] - shares
    probability = expected / rows.weight
    # The curvature, summed over the outputs, stands in for the plain sums of products.
    scale = expected / rows.totals[CURVATURE]
    products = scale * np.einsum("ikjk->ij", rows.hessian().reshape(rows.span, outputs, rows.span, outputs))
    new.matrix += (1 - probability) * np.kron(products, np.outer(contrast, contrast))
    new.diagonal += (1 - probability) * scale * np.outer(rows.diagonal.sum(axis=1), contrast**2)
    sums = products[0] if rows.span else np.array([expected])
    new.gradient[: len(sums)] += np.outer(sums, contrast)
    new.totals[LOSS] += expected
    return new


def revived(rows: Sums, statistics: Statistics, loss: Loss, free: Array) -> Sums:
    """The rows as seen from where no feature has run off. `free` marks the unpenalised features.

    A level without events runs off to where its rows have no curvature left, so their quadratic forgets them, and
    only its later events would count. It is brought back to where they expect up to one event.
    """
    (size, outputs), width = rows.point.shape, len(statistics.origin)
    moments, counts = statistics.moments, np.pad(statistics.counts, (0, size))[: size - width]
    amounts = np.ones(size)
    np.divide(moments[SUM_OF_SQUARES], moments[SUM], where=moments[SUM] != 0, out=amounts[:width])
    weights = np.append(moments[SUM] / amounts[:width], counts)
    weights[: 1 if rows.whole else width] = 0
    usual = np.outer(weights, rows.diagonal[0] / rows.weight)
    left = rows.diagonal / amounts[:, None] ** 2
    one_event = rows.weight / statistics.evidence
    wanted = usual * one_event / (usual + one_event)
    run_off = free[:size, None] & (left > 0) & (left < _RUN_OFF * usual) & (left < wanted / 10)
    if not run_off.any():
        return rows
    places = np.flatnonzero(run_off)
    amounts = amounts[places // outputs]
    means = _MeanRows(rows, places, amounts)
    growths = np.full(len(places), loss.curvature_growth)
    if loss.classifies:  # Of two labels either may be absent. Among more, one that is present only mirrors the rest.
        margins = means.margins(rows.point - rows.point.mean(axis=1, keepdims=True) * (outputs > 1))
        growths = np.where(margins > 0, -1.0 * (outputs == 1), 1.0)
    moves = np.log(wanted[run_off] / left[run_off]) * np.sign(growths) / np.maximum(np.abs(growths), 0.1)
    point = rows.point.copy()
    point[run_off] += moves / amounts
    moved = rows.at(point)
    return moved.plus(means.remainder(point, moves, np.where(growths, growths, 1.0), 1.0, 1.0))


class _MeanRows:
    """The rows that have a feature, as one row with their mean features and all their curvature."""

    def __init__(self, rows: Sums, places: Array, amounts: Array) -> None:
        self.places = places
        self.curvatures = rows.diagonal.ravel()[places] / amounts**2
        self.means = rows.hessian()[places] / (self.curvatures * amounts)[:, None] if rows.whole else None

    def margins(self, point: Array) -> Array:
        return np.asarray(point.ravel()[self.places] if self.means is None else self.means @ point.ravel())

    def remainder(self, point: Array, moves: Array, skews: Array, share: float, fading: float) -> Sums:
        """What a quadratic misses of a `share` of their loss, if its curvature is exp(skew * move) times as much.

        Where that is less, only the share `fading` of the difference is taken.
        """
        logs = skews * moves
        gradients = share * self.curvatures * (np.expm1(logs) - logs) / skews
        growths = self.curvatures * np.expm1(logs) * np.where(logs < 0, fading, share)
        change = self.sums(point, gradients, growths)
        change.totals[LOSS] = share * self.curvatures @ ((np.expm1(logs) - logs - logs**2 / 2) / skews**2)
        return change

    def sums(self, point: Array, gradients: Array, curvatures: Array) -> Sums:
        sums = Sums.empty(point, 0 if self.means is None else len(point))
        if self.means is None:
            sums.gradient.ravel()[self.places] = gradients
            sums.gradient[0] = sums.gradient.sum(axis=0)
            if point.shape[1] > 1:  # raising all margins alike changes nothing
                sums.gradient -= sums.gradient.mean(axis=1, keepdims=True)
            sums.diagonal.ravel()[self.places] = curvatures
        else:
            sums.gradient.ravel()[:] = gradients @ self.means
            sums.matrix = self.means.T @ (self.means * curvatures[:, None])
            sums.diagonal.ravel()[:] = np.diag(sums.matrix)
        return sums


def skews(loss: Loss, rows: Sums, statistics: Statistics) -> Array:
    """For each level and output, how fast the log of its rows' curvature grows with their margin."""
    if not loss.classifies:
        return np.full(rows.point.shape, loss.curvature_growth)
    counts = np.append(np.ones(len(statistics.origin)), statistics.counts)[:, None]
    sizes = np.sqrt(np.maximum(0, 1 - 4 * rows.diagonal / np.maximum(counts, 1e-300)))  # 1 - 2 p, but for its sign
    rare = loss.expected(rows.point + rows.point[0]) < 0.5
    if loss.outputs > 1:  # a likely label only mirrors the others
        return np.asarray(sizes * rare)
    return np.asarray(np.where(rare[:, [int(loss.parameter)]], sizes, -sizes))


def remainder(rows: Sums, point: Array, factors: list[Array], skews: Array, least: float) -> Sums | None:
    """What the quadratic misses at `point`, or None if curvature times squared move is no more than `least`.

    The events that a level's rows expect grow exponentially with their margin, and not along a line. Whichever
    way the level moves, the quadratic then counts too few, and night after night the fit would predict too many.
    """
    known, outputs = rows.point.shape
    levels = np.concatenate([np.zeros(0, np.int64), *(levels[levels < known] for levels in factors)])
    places = (levels[:, None] * outputs + np.arange(outputs)).ravel()
    places = places[(rows.diagonal.ravel()[places] > 0) & (np.abs(skews.ravel()[places]) > 0.01)]
    point, skews, means = point[:known], skews.ravel()[places], _MeanRows(rows, places, np.ones(len(places)))
    moved, moves = rows.at(point), means.margins(point - rows.point)
    # Factors that overlap show the same move twice, but the quadratic has the total.
    total, shown = np.vdot(point - rows.point, moved.gradient - rows.gradient), means.curvatures @ moves**2
    if not min(total, shown) > least:
        return None
    moves = np.minimum(skews * moves, _FARTHEST) / skews
    change = means.remainder(point, moves, skews, min(1, total / shown), 1 / len(factors))
    # Rows have no fewer than 0 events. Were rounding to say otherwise, nothing would stop the level's fall.
    gradients, curvatures = (
        a.ravel()[places] for a in (moved.gradient + change.gradient, moved.diagonal + change.diagonal)
    )
    excess = np.maximum(0, skews * gradients - curvatures) * (skews * moves < 0) / skews
    return change.plus(means.sums(point, -excess / len(factors), np.zeros(len(places))))
