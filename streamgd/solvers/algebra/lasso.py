"""Minimising a quadratic with an L1 penalty."""

import numpy as np

from streamgd.core.arrays import Array
from streamgd.jit import kernel


class Profile:
    """A quadratic's matrix once the `free` coefficients are at their best for whatever the others are."""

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
        return np.asarray(whole[~self.free] - whole[self.free] @ self._following)

    def step(self, gradient: Array, others: Array) -> Array:
        """The step of all coefficients from where they have this gradient, given that of the others."""
        step = np.empty(len(self.free))
        step[self.free] = -self._inverse @ gradient[self.free] - self._following @ others
        step[~self.free] = others
        return step


def lasso(matrix: Array, gradient: Array, start: Array, l1: Array, enough: float = 0.0) -> Array:
    """Minimise the quadratic with this gradient at `start`, plus l1 . |theta|, by coordinate descent.

    It ends when a sweep gains less than `enough`, or only rounding.
    """
    if not l1.all():  # one at a time, those of a curve would take millions of sweeps
        profile, held = Profile(matrix, l1 == 0), l1 > 0
        others = lasso(profile.matrix, profile.gradient(gradient), start[held], l1[held], enough)
        theta = start + profile.step(gradient, others - start[held])
        theta[held] = others
        return theta
    theta, gradient, matrix = start.copy(), gradient.copy(), np.ascontiguousarray(matrix)
    sweeps, gained = max(1, 10**7 // max(1, matrix.size)), np.zeros(1)
    for _ in range(2000):  # in short calls, so that signals get through
        if _descend(matrix, gradient, theta, l1, min(sweeps, 1000), enough, gained) <= max(enough, 1e-18 * gained[0]):
            break
    return theta


@kernel
def _descend(
    matrix: Array, gradient: Array, theta: Array, l1: Array, sweeps: int, enough: float, gained: Array
) -> float:
    """Adds what the sweeps gain to `gained`, and returns what the last one did."""
    last = 0.0
    for _ in range(sweeps):
        last = 0.0
        for j in range(len(theta)):
            if matrix[j, j] <= 0:
                continue
            pull = matrix[j, j] * theta[j] - gradient[j]
            change = (pull - min(max(pull, -l1[j]), l1[j])) / matrix[j, j] - theta[j]
            if change != 0:
                theta[j] += change
                last += matrix[j, j] * change * change
                for i in range(len(theta)):
                    gradient[i] += matrix[j, i] * change
        gained[0] += last
        if last <= enough:
            break
    return last
