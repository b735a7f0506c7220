"""Extending the quadratic of earlier rows to a model that has gained columns or labels.

Each function returns what those rows would have summed to in the larger model, exactly for columns and approximately
for labels. `full_pass/extension.py` applies them to a fit.
"""

from dataclasses import replace

import numpy as np

from streamgd.core.arrays import Array
from streamgd.objective.loss import Loss
from streamgd.solvers.sums.quadratic import CURVATURE, LOSS, Quadratic

_CONTROLS_FOR_A_COLUMN = 20  # With so many new rows of the old labels, they stand in for half of the earlier rows.


def with_numbers(rows: Quadratic, place: int, count: int) -> Quadratic:
    """Return the sums with `count` dense features inserted at `place`. The rows lacked them, so they are all 0."""
    places, outputs = [place] * count, rows.coefficients.shape[1]
    coefficients, gradient, diagonal = (
        np.insert(array, places, 0, axis=0) for array in (rows.coefficients, rows.gradient, rows.diagonal)
    )
    matrix = rows.matrix
    if rows.span:
        for axis in (0, 1):
            matrix = np.insert(matrix, [place * outputs] * (count * outputs), 0, axis=axis)
    constants = rows.constants + count
    return Quadratic(coefficients, rows.totals, gradient, diagonal, matrix, constants, alpha_table=rows.alpha_table)


def with_constant(rows: Quadratic, feature: int) -> Quadratic:
    """Return the sums with a feature that is 1 in each of the rows, and so has the intercept's derivatives."""
    extended = rows.copy()
    size = max(len(rows.coefficients), feature + 1)
    extended.widen(size, size if rows.whole else 0)
    extended.gradient[feature] = extended.gradient[0]
    extended.diagonal[feature] = extended.diagonal[0]
    extended.constants = np.append(extended.constants, feature)
    extended.expand_constants()
    return extended


def margin_map(old: Loss, new: Loss) -> Array:
    """Return the matrix A that takes the new classifier's margins to the old one's.

    A binary loss has one margin: that of its positive label, which `parameter` names, less that of the other.
    """
    if old.outputs > 1:
        return np.eye(old.outputs, new.outputs)
    if new.outputs > 1:
        signs = np.array([[-1.0, 1.0]] if old.parameter else [[1.0, -1.0]])
        return np.pad(signs, ((0, 0), (0, new.outputs - 2)))
    return np.array([[1.0 if old.parameter == new.parameter else -1.0]])


def in_new_margins(rows: Quadratic, to_old: Array) -> Quadratic:
    """Return the rows' loss among their own labels as a function of the new margins, given the `margin_map` A.

    By the chain rule the gradient is g A, and the Hessian between two features A' H A.
    """
    (old, new), span = to_old.shape, rows.span
    blocks = rows.hessian().reshape(span, old, span, old)
    matrix = np.einsum("ikjl,km,ln->imjn", blocks, to_old, to_old, optimize=True).reshape(span * new, span * new)
    totals = rows.totals.copy()
    totals[CURVATURE] *= (to_old**2).sum() / old
    coefficients = rows.coefficients @ np.linalg.pinv(to_old).T
    return Quadratic(coefficients, totals, rows.gradient @ to_old, rows.diagonal @ to_old**2, matrix, rows.constants)


def start_new_labels(coefficients: Array, earlier_classes: Array, classes: Array) -> Array:
    """Return coefficients under which each new label has about its share of all rows.

    `earlier_classes` has the weight of each old label in the earlier rows, and `classes` that of each label in all.
    A new label gets the old ones' mean coefficients. Their log-sum-exp exceeds that mean by about their entropy.
    """
    shares, old = earlier_classes / earlier_classes.sum(), len(earlier_classes)
    entropy = -shares @ np.log(np.maximum(shares, 1e-300))
    started = coefficients.copy()
    started[:, old:] = (coefficients[:, :old] @ shares)[:, None]
    started[0, old:] += entropy + np.log(np.maximum(classes[old:] / classes[:old].sum(), 1e-12))
    return started


def with_absent_labels(
    rows: Quadratic, earlier_classes: Array, classes: Array, columns: float
) -> tuple[Quadratic, Array]:
    """Account for the earlier rows having none of the new labels. Return their sums, and an offset for new margins.

    New rows of the old labels stand in for the earlier ones, as controls do in a case-control study. If each stands
    for r of them, that only shifts a new label's margin, by log(1 + r). As far as the controls are few for the model's
    `columns`, which is in units of weight, the quadratic takes over.
    """
    old, earlier_weight = len(earlier_classes), earlier_classes.sum()
    controls = max(0.0, classes[:old].sum() - earlier_weight)
    repeats = earlier_weight * controls / (controls**2 + (_CONTROLS_FOR_A_COLUMN * columns) ** 2)
    unaccounted = earlier_weight - repeats * controls
    shares = np.pad(earlier_classes / earlier_weight, (0, len(classes) - old))
    rows = replace(rows, coefficients=start_new_labels(rows.coefficients, earlier_classes, classes))
    for label in range(old, len(classes)):
        rows = _with_absent_label(rows, shares, label, unaccounted * classes[label] / classes.sum())
    return rows, np.where(np.arange(len(classes)) < old, 0.0, np.log1p(repeats))


def _with_absent_label(rows: Quadratic, shares: Array, label: int, expected: float) -> Quadratic:
    """Return the sums with the loss of no row having a label that, by its share, `expected` of them would have.

    That loss is about expected * exp(the label's margin - the mean of the old labels' margins, by their `shares`).
    """
    extended, outputs = rows.copy(), len(shares)
    contrast = np.eye(outputs)[label] - shares
    probability = expected / rows.weight
    # The curvature, summed over the outputs, stands in for the plain sums of products.
    scale = expected / rows.totals[CURVATURE]
    products = scale * np.einsum("ikjk->ij", rows.hessian().reshape(rows.span, outputs, rows.span, outputs))
    extended.matrix += (1 - probability) * np.kron(products, np.outer(contrast, contrast))
    extended.diagonal += (1 - probability) * scale * np.outer(rows.diagonal.sum(axis=1), contrast**2)
    feature_sums = products[0] if rows.span else np.array([expected])
    extended.gradient[: len(feature_sums)] += np.outer(feature_sums, contrast)
    extended.totals[LOSS] += expected
    return extended
