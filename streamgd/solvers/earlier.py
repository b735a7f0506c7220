"""Rows that will not be read again live on as a quadratic. These functions fit it to a model that has changed."""

from dataclasses import replace

import numpy as np

from streamgd.arrays import Array
from streamgd.objective.loss import Loss
from streamgd.solvers.statistics import SUM, SUM_OF_SQUARES, Statistics
from streamgd.solvers.sums import CURVATURE, LOSS, Sums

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


def without_class(rows: Sums, shares: Array, label: int, expected: float) -> Sums:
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
    """The rows, with those of each feature that has run off counted again. `free` marks unpenalised features.

    A level without events runs off to where its rows have no curvature left, so their quadratic forgets them, and
    only its later events would count. Each such level gets one imagined row, with the mean features of its own
    rows, which is what they would add if together they still expected up to one event.
    """
    (size, outputs), width = rows.point.shape, len(statistics.origin)
    moments, counts = statistics.moments, np.pad(statistics.counts, (0, size))[: size - width]
    amounts = np.ones(size)
    np.divide(moments[SUM_OF_SQUARES], moments[SUM], where=moments[SUM] != 0, out=amounts[:width])
    weights = np.append(moments[SUM] / amounts[:width], counts)
    weights[0] = 0
    usual = np.outer(weights, rows.diagonal[0] / rows.weight)
    left = rows.diagonal / amounts[:, None] ** 2
    one_event = max(rows.weight / statistics.evidence, 1e-300)
    wanted = usual * one_event / (usual + one_event)
    features, classes = np.nonzero(free[:size, None] & (left > 0) & (left < _RUN_OFF * usual) & (left < wanted / 10))
    if not len(features):
        return rows
    places = features * outputs + classes
    left, wanted = left[features, classes], wanted[features, classes]
    if rows.whole:
        means = rows.hessian()[places] / (left * amounts[features])[:, None]
        margins = means @ rows.point.ravel()
    else:
        margins = (rows.point - rows.point.mean(axis=1, keepdims=True) * (outputs > 1)).ravel()[places]
        wanted = wanted * (features >= max(width, rows.span))
    # Of two labels either may be absent. Among more, the one that is present only mirrors those that are not.
    signs = np.where(loss.classifies & (margins > 0), -1.0, 1.0)
    wanted = wanted * ((signs > 0) | (outputs == 1))
    distances = signs * (np.log(np.maximum(wanted, left) / left) - 1)
    new = rows.copy()
    new.totals[LOSS] += wanted @ distances**2 / 2
    if rows.whole:
        new.gradient -= ((wanted * distances) @ means).reshape(size, outputs)
        new.diagonal += (wanted @ means**2).reshape(size, outputs)
        return replace(new, matrix=new.matrix + means.T @ (means * wanted[:, None]))
    new.gradient[features, classes] -= wanted * distances
    new.diagonal[features, classes] += wanted
    return new
