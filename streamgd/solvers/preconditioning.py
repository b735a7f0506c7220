"""Cheap stand-ins for the inverse of the curvature, from which L-BFGS starts each step."""

from collections.abc import Callable
from functools import partial

import numpy as np

from streamgd.arrays import Array
from streamgd.objective.links import IDENTITY
from streamgd.solvers.fullpass import REACH
from streamgd.solvers.linear import Factor, inverse_root
from streamgd.solvers.penalty import Penalty
from streamgd.solvers.quadratic import Quadratic

Inverse = Callable[[Array], Array]
_JITTER = 1e-6  # columns may be duplicates
_LEAST = 0.01  # of the curvature that a feature's spread suggests


def preconditioner(quadratic: Quadratic, penalty: Penalty, gradient: Array, whitening: Array, warm: bool) -> Inverse:
    """From the curvature that a pass finds: whole among the numbers, diagonal among the levels."""
    inverse = _block_inverse(quadratic, penalty, gradient, whitening)
    # The stand-in for earlier rows is curved along every move, and words do better with the caution that they have.
    if gradient.shape[1] > 1 and not (warm or penalty.objective.l1 or penalty.shrinks_bags):
        inverse = partial(_common_apart, inverse, penalty.ridge)
    inverse = penalty.smoothing.preconditioner(quadratic, inverse)
    if not (confounding := penalty.confounding):
        return inverse
    # A feature and its fit from the levels all but cancel, so moving both has far less curvature than either.
    contrasts = confounding.contrasts(len(quadratic.coefficients))
    curvatures = (
        (confounding.unexplained + confounding.precisions)[:, None] / quadratic.weight / quadratic.coefficients.shape[1]
    )
    return lambda vector: inverse(vector) + contrasts @ (contrasts.T @ vector / curvatures)


def _common_apart(inverse: Inverse, ridge: Array, vector: Array) -> Array:
    """A move that all classes share changes no probability, so only the ridge is curved along it."""
    common = vector.mean(axis=1, keepdims=True)
    result = inverse(vector - common)
    result += np.divide(common, ridge, where=ridge > 0, out=np.zeros_like(common)) - result.mean(axis=1, keepdims=True)
    return result


def whitening_of(quadratic: Quadratic, penalty: Penalty) -> Array:
    """W such that W'W is the inverse of the correlations in the one block."""
    frame, outputs = penalty.frame, quadratic.coefficients.shape[1]
    block = frame.matrix_to_standard(quadratic.blocks[0], 1) / (quadratic.weight * outputs)
    diagonal = np.diag(block) + penalty.ridge[: frame.width, 0]
    scale = np.divide(1, np.sqrt(diagonal), where=diagonal > 0, out=np.zeros_like(diagonal))
    block *= scale
    block *= scale[:, None]
    np.fill_diagonal(block, 1 + _JITTER)
    return inverse_root(block)


def _whitened(whitening: Array, scales: Array, vector: Array) -> Array:
    return np.asarray(scales * (whitening.T @ (whitening @ (scales * vector))))


def _dense_inverse(quadratic: Quadratic, penalty: Penalty) -> Inverse:
    frame, outputs = penalty.frame, quadratic.coefficients.shape[1]
    if quadratic.span:
        block = frame.matrix_to_standard(quadratic.hessian(), outputs) / quadratic.weight
        block += np.diag(np.repeat(penalty.ridge[: frame.width], outputs))
        factor = Factor(block, np.arange(len(block)))
        return lambda vector: factor.solve(vector.ravel()).reshape(vector.shape)
    change = frame.gradient_to_standard(np.eye(frame.width))
    blocks = change @ quadratic.blocks @ change.T / quadratic.weight + np.diag(penalty.ridge[: frame.width, 0])
    diagonals = np.einsum("kjj->kj", blocks)
    # An indicator whose rows lack a class loses all its curvature, and would be thrown too far to come back.
    np.maximum(diagonals, _LEAST * penalty.diagonal(quadratic)[: frame.width].T / quadratic.weight, out=diagonals)
    diagonals += _JITTER * diagonals + (diagonals <= 0)  # a column may be constant
    inverses = np.linalg.inv(blocks)
    return lambda vector: np.einsum("kij,jk->ik", inverses, vector)


def _block_inverse(quadratic: Quadratic, penalty: Penalty, gradient: Array, whitening: Array) -> Inverse:
    width, diagonal = penalty.frame.width, penalty.diagonal(quadratic) / quadratic.weight
    if penalty.objective.loss.link is not IDENTITY:
        diagonal[width:] = np.maximum(diagonal[width:], np.abs(gradient[width:]) / REACH - penalty.ridge[width:])
    ridge = penalty.ridge
    if penalty.shrinks_bags:  # a rare word moves with the others in its row, and so meets the curvature of them all
        ridge = ridge + penalty.row_curvatures(quadratic) / quadratic.weight
    inverse = np.divide(1, diagonal + ridge, where=diagonal > 0, out=np.zeros_like(diagonal))
    if quadratic.span or quadratic.blocks.size:
        dense_inverse = _dense_inverse(quadratic, penalty)
    elif whitening.size:
        dense_inverse = partial(_whitened, whitening, np.sqrt(inverse[:width]))
    else:
        return lambda vector: inverse * vector
    # Every column of levels adds up to the intercept. Centring them removes that overlap.
    shares = np.zeros_like(diagonal)
    if penalty.objective.intercept:
        for group in [*penalty.groups[: penalty.layout.plain], penalty.groups[-1]]:
            shares[group] = quadratic.diagonal[group] / quadratic.diagonal[0]

    def precondition(vector: Array) -> Array:
        result = inverse * (vector - shares * vector[0])
        result[:width] = dense_inverse(vector[:width])
        result[0] -= np.einsum("pk,pk->k", shares, result)
        return np.asarray(result)

    return precondition
