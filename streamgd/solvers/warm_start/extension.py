"""Rows that will not be read again live on as a quadratic. These functions fit it to a model that has changed."""

from dataclasses import replace

import numpy as np

from streamgd.core.arrays import Array
from streamgd.objective.loss import Loss
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.quadratic import CURVATURE, LOSS, Quadratic

_CONTROLS = 20  # for each column: the new rows that it takes to stand in for half of the earlier ones
_FARTHEST = 2.0  # rise of a margin that a level's mean row is trusted to follow


def with_numbers(rows: Quadratic, place: int, count: int) -> Quadratic:
    """The rows with more dense features, all of them missing and so 0."""
    places, outputs = [place] * count, rows.coefficients.shape[1]
    coefficients, gradient, diagonal = (
        np.insert(a, places, 0, axis=0) for a in (rows.coefficients, rows.gradient, rows.diagonal)
    )
    matrix = rows.matrix
    for axis in range(2 if rows.span else 0):
        matrix = np.insert(matrix, [place * outputs] * count * outputs, 0, axis=axis)
    return Quadratic(coefficients, rows.totals, gradient, diagonal, matrix, rows.constants + count)


def with_constant(rows: Quadratic, feature: int) -> Quadratic:
    """The rows with a feature that is 1 in each of them, as the intercept's is."""
    new = rows.copy()
    size = max(len(rows.coefficients), feature + 1)
    new.widen(size, size if rows.whole else 0)
    new.gradient[feature] = new.gradient[0]
    new.diagonal[feature] = new.diagonal[0]
    new.constants = np.append(new.constants, feature)
    new.expand_constants()
    return new


def class_map(old: Loss, new: Loss) -> Array:
    """The matrix that takes the new loss's margins to the old one's."""
    if old.outputs > 1:
        return np.eye(old.outputs, new.outputs)
    signs = np.array([[-1.0, 1.0]] if old.parameter else [[1.0, -1.0]])
    if new.outputs > 1:
        return np.pad(signs, ((0, 0), (0, new.outputs - 2)))
    return np.array([[1.0 if old.parameter == new.parameter else -1.0]])


def relabelled(rows: Quadratic, margins: Array) -> Quadratic:
    """The rows' loss among the labels that they knew, in terms of more. `margins` is a `class_map`."""
    (old, new), span = margins.shape, rows.span
    blocks = rows.hessian().reshape(span, old, span, old)
    matrix = np.einsum("ikjl,km,ln->imjn", blocks, margins, margins, optimize=True).reshape(span * new, span * new)
    totals = rows.totals.copy()
    totals[CURVATURE] *= (margins**2).sum() / old
    coefficients = rows.coefficients @ np.linalg.pinv(margins).T
    return Quadratic(coefficients, totals, rows.gradient @ margins, rows.diagonal @ margins**2, matrix, rows.constants)


def with_classes_placed(coefficients: Array, before: Array, classes: Array) -> Array:
    """Coefficients with which each new label has about its share. `before` has the old labels' earlier weights."""
    shares, old = before / before.sum(), len(before)
    entropy = -shares @ np.log(np.maximum(shares, 1e-300))
    placed = coefficients.copy()
    placed[:, old:] = (coefficients[:, :old] @ shares)[:, None]
    placed[0, old:] += entropy + np.log(np.maximum(classes[old:] / classes[:old].sum(), 1e-12))
    return placed


def without_classes(rows: Quadratic, before: Array, classes: Array, columns: float) -> tuple[Quadratic, Array]:
    """Accounts for the rows having none of the new labels. Returns them, and what to add to the new rows' margins.

    New rows of the old labels stand in for them, as controls do in a case-control study: that only shifts a new
    label's margin. As far as there are too few such rows, the quadratic takes over.
    """
    old = len(before)
    controls = max(0.0, classes[:old].sum() - before.sum())
    repeats = before.sum() * controls / (controls**2 + (_CONTROLS * columns) ** 2)
    unaccounted = before.sum() - repeats * controls
    shares = np.pad(before / before.sum(), (0, len(classes) - old))
    rows = replace(rows, coefficients=with_classes_placed(rows.coefficients, before, classes))
    for label in range(old, len(classes)):
        rows = _without_class(rows, shares, label, unaccounted * classes[label] / classes.sum())
    return rows, np.where(np.arange(len(classes)) < old, 0.0, np.log1p(repeats))


def _without_class(rows: Quadratic, shares: Array, label: int, expected: float) -> Quadratic:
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


class _MeanRows:
    """The rows that have a feature, as one row with their mean features and all their curvature."""

    def __init__(self, rows: Quadratic, places: Array) -> None:
        self.places = places
        self.curvatures = rows.diagonal.ravel()[places]
        self.means = rows.hessian()[places] / self.curvatures[:, None] if rows.whole else None

    def margins(self, coefficients: Array) -> Array:
        return np.asarray(
            coefficients.ravel()[self.places] if self.means is None else self.means @ coefficients.ravel()
        )

    def remainder(self, coefficients: Array, moves: Array, skews: Array, share: float, fading: float) -> Quadratic:
        """What a quadratic misses of a `share` of their loss, if its curvature is exp(skew * move) times as much.

        Where that is less, only the share `fading` of the difference is taken.
        """
        logs = skews * moves
        gradients = share * self.curvatures * (np.expm1(logs) - logs) / skews
        growths = self.curvatures * np.expm1(logs) * np.where(logs < 0, fading, share)
        change = self.quadratic(coefficients, gradients, growths)
        change.totals[LOSS] = share * self.curvatures @ ((np.expm1(logs) - logs - logs**2 / 2) / skews**2)
        return change

    def quadratic(self, coefficients: Array, gradients: Array, curvatures: Array) -> Quadratic:
        quadratic = Quadratic.empty(coefficients, 0 if self.means is None else len(coefficients))
        if self.means is None:
            quadratic.gradient.ravel()[self.places] = gradients
            quadratic.gradient[0] = quadratic.gradient.sum(axis=0)
            if coefficients.shape[1] > 1:  # raising all margins alike changes nothing
                quadratic.gradient -= quadratic.gradient.mean(axis=1, keepdims=True)
            quadratic.diagonal.ravel()[self.places] = curvatures
        else:
            quadratic.gradient.ravel()[:] = gradients @ self.means
            quadratic.matrix = self.means.T @ (self.means * curvatures[:, None])
            quadratic.diagonal.ravel()[:] = np.diag(quadratic.matrix)
        return quadratic


def _skews(loss: Loss, rows: Quadratic, statistics: Statistics) -> Array:
    """For each level and output, how fast the log of its rows' curvature grows with their margin."""
    if not loss.classifies:
        return np.full(rows.coefficients.shape, loss.curvature_growth)
    counts = np.append(np.ones(len(statistics.origin)), statistics.counts)[:, None]
    sizes = np.sqrt(np.maximum(0, 1 - 4 * rows.diagonal / np.maximum(counts, 1e-300)))  # 1 - 2 p, but for its sign
    rare = loss.expected(rows.coefficients + rows.coefficients[0]) < 0.5
    if loss.outputs > 1:  # a likely label only mirrors the others
        return np.asarray(sizes * rare)
    return np.asarray(np.where(rare[:, [int(loss.parameter)]], sizes, -sizes))


def remainder(rows: Quadratic, sums: Quadratic, prior: Prior, least: float) -> Quadratic | None:
    """Return what the quadratic misses at the point of `sums`, unless curvature times squared move is within `least`.

    The events that a level's rows expect grow exponentially with their margin, and not along a line. Whichever
    way the level moves, the quadratic then counts too few, and night after night the fit would predict too many.
    """
    (known, outputs), layout = rows.coefficients.shape, prior.layout
    factors, skews = layout.groups[: layout.plain], _skews(prior.objective.loss, sums, prior.statistics)
    levels = layout.width + np.concatenate([np.zeros(0, np.int64), *factors])
    levels = levels[levels < known]
    places = (levels[:, None] * outputs + np.arange(outputs)).ravel()
    places = places[(rows.diagonal.ravel()[places] > 0) & (np.abs(skews.ravel()[places]) > 0.01)]
    coefficients, skews, means = sums.coefficients[:known], skews.ravel()[places], _MeanRows(rows, places)
    moved, moves = rows.at(coefficients), means.margins(coefficients - rows.coefficients)
    # Factors that overlap show the same move twice, but the quadratic has the total.
    total, shown = (
        np.vdot(coefficients - rows.coefficients, moved.gradient - rows.gradient),
        means.curvatures @ moves**2,
    )
    if not min(total, shown) > least:
        return None
    moves = np.minimum(skews * moves, _FARTHEST) / skews
    change = means.remainder(coefficients, moves, skews, min(1, total / shown), 1 / len(factors))
    # Rows have no fewer than 0 events. Were rounding to say otherwise, nothing would stop the level's fall.
    gradients, curvatures = (
        a.ravel()[places] for a in (moved.gradient + change.gradient, moved.diagonal + change.diagonal)
    )
    excess = np.maximum(0, skews * gradients - curvatures) * (skews * moves < 0) / skews
    return change.plus(means.quadratic(coefficients, -excess / len(factors), np.zeros(len(places))))
