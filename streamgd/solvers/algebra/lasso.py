"""Minimising a quadratic plus an L1 penalty, by coordinate descent (Friedman, Hastie and Tibshirani 2010).

Newton's step uses it under `--l1`, and so does the search along a path of penalties.
"""

import numpy as np

from streamgd.core.arrays import Array
from streamgd.jit import kernel

# The descent runs in short calls of a kernel, so that signals get through.
_PRODUCTS_IN_A_CALL = 10**7
_SWEEPS_IN_A_CALL = 1000
_MOST_CALLS = 2000


class Profile:
    """A quadratic among some coefficients, once the `free` ones are at their best for whatever those are.

    With F for the free ones and O for the others, its `matrix` is the Schur complement H_OO - H_OF H_FF^-1 H_FO.
    """

    def __init__(self, matrix: Array, free: Array) -> None:
        own, across = matrix[np.ix_(free, free)], matrix[np.ix_(free, ~free)]
        scale = 1 / np.sqrt(np.where(own.diagonal() > 0, own.diagonal(), np.inf))
        values, vectors = np.linalg.eigh(own * np.outer(scale, scale))
        real = values > 1e-12 * values.max(initial=0)
        # The inverse is root root'. To multiply by it in halves loses only half as many digits.
        root = scale[:, None] * vectors[:, real] / np.sqrt(values[real])
        half = root.T @ across
        self.free = free
        self._inverse = root @ root.T
        self._following = root @ half
        self.matrix = matrix[np.ix_(~free, ~free)] - half.T @ half

    def gradient(self, whole: Array) -> Array:
        """Return the gradient of the coefficients that are not free, given that of all."""
        return np.asarray(whole[~self.free] - whole[self.free] @ self._following)

    def step(self, gradient: Array, others: Array) -> Array:
        """Return the step of all coefficients from where they have this gradient, given the step of the others."""
        step = np.empty(len(self.free))
        step[self.free] = -self._inverse @ gradient[self.free] - self._following @ others
        step[~self.free] = others
        return step


def lasso(matrix: Array, gradient: Array, start: Array, l1: Array, enough: float = 0.0) -> Array:
    """Return the theta that minimises the quadratic with this gradient at `start`, plus sum(l1 * |theta|).

    It ends when a sweep over the coefficients gains less than `enough`, or only rounding.
    """
    if not l1.all():  # one at a time, those of a curve would take millions of sweeps
        profile, held = Profile(matrix, l1 == 0), l1 > 0
        others = lasso(profile.matrix, profile.gradient(gradient), start[held], l1[held], enough)
        theta = start + profile.step(gradient, others - start[held])
        theta[held] = others
        return theta
    theta, gradient, matrix = start.copy(), gradient.copy(), np.ascontiguousarray(matrix)
    sweeps = min(max(1, _PRODUCTS_IN_A_CALL // max(1, matrix.size)), _SWEEPS_IN_A_CALL)
    gained = np.zeros(1)
    for _ in range(_MOST_CALLS):
        last = _descend(matrix, gradient, theta, l1, sweeps, enough, gained)
        if last <= max(enough, 1e-18 * gained[0]):
            break
    return theta


@kernel
def _descend(
    matrix: Array, gradient: Array, theta: Array, l1: Array, sweeps: int, enough: float, gained: Array
) -> float:
    """Soft-threshold each coefficient in turn, and keep the gradient up to date. Return what the last sweep gained.

    A sweep's gain is sum(curvature * change^2), and `gained` adds up those of all sweeps.
    """
    last = 0.0
    for _ in range(sweeps):
        last = 0.0
        for j in range(len(theta)):
            if matrix[j, j] <= 0:
                continue
            unpenalised = matrix[j, j] * theta[j] - gradient[j]
            change = (unpenalised - min(max(unpenalised, -l1[j]), l1[j])) / matrix[j, j] - theta[j]
            if change != 0:
                theta[j] += change
                last += matrix[j, j] * change * change
                for i in range(len(theta)):
                    gradient[i] += matrix[j, i] * change
        gained[0] += last
        if last <= enough:
            break
    return last
