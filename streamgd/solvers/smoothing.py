"""The penalty on curves and surfaces, and how smooth the data suggests that each is.

A smooth term's coefficients have a normal prior, whose covariance is a mix of the term's own. Each of those gets
the variance that makes the data most probable, by the update of Wood and Fasiolo (Biometrics 73, 2017). That needs
only the summed curvature, and so no pass. Variances are in units of the noise.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Layout
from streamgd.solvers.linear import inverse_root
from streamgd.solvers.quadratic import CURVATURE, LOSS, ROWS, SQUARED_GRADIENT, Quadratic

_START = 0.03  # over a row's curvature
_RANGE = np.array([1e-3, 1e11])  # over the curvature of all rows
_STRIDE = 30.0  # the most that a round changes a variance by, since all terms move at once
_CAUTION = 2.5
_FEW = 3.0  # degrees of freedom
_STEPS = 4  # for each term in a round
_ROUNDS = 12
_AHEAD = 5  # a round gains at least about so many times as much as the next
_CHEAP = 600  # coefficients
_OVERLAP = 1.5  # neighbours share rows, so a smooth change has more curvature than the diagonal shows
_NEGLIGIBLE = 1e-4  # log-likelihood for each row


class View(NamedTuple):
    """What the data says of one term and output, with the term's coefficients integrated out."""

    precision: Array
    """Of an unsmoothed estimate, given the prior."""
    pull: Array
    """That precision times the estimate."""


class Smoothing:
    """On the scale of the summed loss."""

    def __init__(self, layout: Layout, variances: Array, parts: list[Array] | None = None) -> None:
        """Without variances there is no penalty yet."""
        self.layout = layout
        self.variances = variances
        self.places = [slice(layout.width + start, layout.width + start + size) for start, size, _ in layout.grids]
        self._parts = parts

    @cached_property
    def covariances(self) -> list[Array]:
        return self._parts or [grid.covariances() for grid in self.layout.grids]

    @property
    def _own(self) -> list[Array]:
        """The variances of each term."""
        return np.split(self.variances, np.cumsum([len(parts) for parts in self.covariances]))[:-1]

    @cached_property
    def priors(self) -> list[Array]:
        return [np.tensordot(own, parts, 1) for own, parts in zip(self._own, self.covariances, strict=True)]

    @cached_property
    def matrices(self) -> list[Array]:
        if not len(self.variances):
            return [np.zeros((grid.size, grid.size)) for grid in self.layout.grids]
        return [root.T @ root for root in map(inverse_root, self.priors)]

    def gradient(self, theta: Array) -> Array:
        gradient = np.zeros_like(theta)
        for place, matrix in zip(self.places, self.matrices, strict=True):
            gradient[place] = matrix @ theta[place]
        return gradient

    def add_to(self, matrix: Array, factor: float, outputs: int = 1) -> None:
        """Add a multiple of the penalty's curvature, in place."""
        for place, own in zip(self.places, self.matrices, strict=True):
            for k in range(outputs):
                rows = slice(place.start * outputs + k, place.stop * outputs, outputs)
                matrix[rows, rows] += factor * own

    def preconditioner(self, quadratic: Quadratic, others: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """About the inverse of the mean loss's curvature. `others` serves the coefficients of no smooth term."""
        inverses = [
            quadratic.weight
            * np.linalg.inv(matrix + _OVERLAP * quadratic.diagonal[place].T[:, None] * np.eye(len(matrix)))
            for place, matrix in zip(self.places, self.matrices, strict=True)
        ]

        def precondition(vector: Array) -> Array:
            result = others(vector)
            for place, inverse in zip(self.places, inverses, strict=True):
                result[place] = np.einsum("kij,jk->ik", inverse, vector[place])
            return result

        return precondition

    def suggested(self, sums: Quadratic, quadratic: bool, others: Array | None) -> tuple["Smoothing", Array]:
        """A better one unless this will do, and each term's effective degrees of freedom.

        `others` is the curvature of the other penalties for one output, if the sums have the whole matrix.
        """
        totals, smoothing = sums.totals, self
        if not len(self.variances):
            start = [_START / 3**n for parts in self.covariances for n in range(len(parts))]
            smoothing = Smoothing(self.layout, np.array(start) * totals[ROWS] / totals[CURVATURE], self.covariances)
        # Any change may cost a pass, unless the sums are the whole loss.
        thorough = quadratic and others is not None and len(others) <= _CHEAP
        enough = 0.01 if thorough else max(0.5, _NEGLIGIBLE * totals[ROWS])
        matrix, limits = None if others is None else _with_penalties(sums, others), _RANGE / totals[CURVATURE]
        for _ in range(1 if others is None else _ROUNDS if quadratic else 2):
            if matrix is None or others is None:
                fit = smoothing._fit_apart(sums)
            else:
                fit = smoothing._fit_together(sums, matrix, others)
            noise = _noise(sums, quadratic, fit.gain, fit.used)
            steps = [
                _improved(views, parts, own, noise, limits)
                for views, parts, own in zip(fit.views, self.covariances, smoothing._own, strict=True)
            ]
            gain = sum(step.gain for step in steps)
            if gain > enough:
                smoothing = Smoothing(self.layout, np.concatenate([step.variances for step in steps]), self.covariances)
            if not gain > _AHEAD * enough:
                break
        return smoothing, np.array([step.degrees_of_freedom for step in steps])

    def covariance(self, sums: Quadratic, quadratic: bool, others: Array) -> Array:
        """Of all coefficients, given the data."""
        matrix = _with_penalties(sums, others)
        root, used = self._root(matrix, sums), self._fit_together(sums, matrix, others).used
        return np.asarray(_noise(sums, quadratic, 0.0, used) * (root.T @ root))

    def _root(self, matrix: Array, quadratic: Quadratic) -> Array:
        """The penalty is added in place and then taken away, since a copy of the matrix is large."""
        outputs = quadratic.coefficients.shape[1]
        blocks = [(slice(place.start * outputs, place.stop * outputs),) * 2 for place in self.places]
        before = [matrix[block].copy() for block in blocks]
        self.add_to(matrix, 1.0, outputs)
        root = inverse_root(matrix)
        for block, values in zip(blocks, before, strict=True):
            matrix[block] = values
        return root

    def _fit_together(self, quadratic: Quadratic, matrix: Array, others: Array) -> "_Fit":
        outputs, root = quadratic.coefficients.shape[1], self._root(matrix, quadratic)
        penalised = self.gradient(quadratic.coefficients) + others @ quadratic.coefficients
        step = -(root.T @ (root @ (quadratic.gradient + penalised).ravel())).reshape(quadratic.coefficients.shape)
        coefficients, views = quadratic.coefficients + step, []
        for place, own in zip(self.places, self.matrices, strict=True):
            first = place.start * outputs
            columns = [root[first:, first + k : place.stop * outputs : outputs] @ own for k in range(outputs)]
            views.append([View(own - part.T @ part, own @ coefficients[place, k]) for k, part in enumerate(columns)])
        # At the minimum, the loss's gradient is the opposite of the penalty's.
        gain = -np.vdot(step, quadratic.gradient - self.gradient(coefficients) - others @ coefficients) / 2
        free = np.count_nonzero(quadratic.diagonal[:, 0] * (np.diag(others) == 0))
        free -= sum(np.count_nonzero(quadratic.diagonal[place, 0]) for place in self.places)
        return _Fit(views, self.priors, float(gain), int(free))

    def _fit_apart(self, quadratic: Quadratic) -> "_Fit":
        """Without the matrix, all other coefficients are held still, and the points of a grid count as unrelated."""
        views = []
        for place, prior in zip(self.places, self.priors, strict=True):
            curvatures = _OVERLAP * quadratic.diagonal[place].T
            pulls = curvatures * quadratic.coefficients[place].T - quadratic.gradient[place].T
            pairs = zip(curvatures, pulls, strict=True)
            views.append([_widened(View(np.diag(curvature), pull), prior) for curvature, pull in pairs])
        return _Fit(views, self.priors, 0.0, 0)


class _Fit(NamedTuple):
    views: list[list[View]]
    priors: list[Array]
    gain: float
    """How much lower the loss is at the minimum."""
    free: int
    """The coefficients without a penalty."""

    @property
    def used(self) -> float:
        """The degrees of freedom of one output."""
        terms = zip(self.views, self.priors, strict=True)
        return self.free + sum(float(np.vdot(views[0].precision, prior)) for views, prior in terms)


def _with_penalties(quadratic: Quadratic, others: Array) -> Array:
    """The curvature, with a little more so that coefficients which others could stand in for have some."""
    outputs, matrix = quadratic.coefficients.shape[1], quadratic.hessian()
    for k in range(outputs):
        matrix[k::outputs, k::outputs] += others
    diagonal = np.einsum("ii->i", matrix)
    diagonal += 1e-9 * diagonal + 1e-30 * quadratic.totals[CURVATURE]
    return matrix


def _noise(sums: Quadratic, quadratic: bool, gain: float, used: float) -> float:
    totals = sums.totals
    squared_gradient = 4 * max(totals[LOSS] - gain, 1e-12 * gain) if quadratic else totals[SQUARED_GRADIENT]
    free = max(totals[ROWS] - used, totals[ROWS] / 20)
    return max(float(squared_gradient / totals[CURVATURE] * sums.weight / free), 1e-200)


def _widened(view: View, change: Array) -> View:
    """The view under a prior whose covariance is greater by `change`."""
    both = np.linalg.solve(np.eye(len(change)) + view.precision @ change, np.column_stack(view))
    return View(both[:, :-1], both[:, -1])


class _Step(NamedTuple):
    variances: Array
    gain: float
    """About how much more probable they make the data."""
    degrees_of_freedom: float


def _improved(views: list[View], parts: Array, start: Array, noise: float, limits: Array) -> _Step:
    """One term's variances, with those of the others held still."""
    least, most = np.clip([start / _STRIDE, start * _STRIDE], *limits)
    variances, moved, gain = start, views, 0.0
    for step in range(_STEPS):
        if step:
            moved = [_widened(view, np.tensordot(variances - start, parts, 1)) for view in views]
        shown = sum(parts @ view.pull @ view.pull for view in moved) / noise
        expected = np.tensordot(parts, np.sum([view.precision for view in moved], axis=0), 2)
        degrees_of_freedom = max(0.0, float(variances @ expected))
        expected = expected * (1 + _CAUTION / (_FEW + degrees_of_freedom))  # or straight lines would bend by chance
        proposed = np.clip(variances * shown / np.maximum(expected, 1e-300), least, most)
        gained = float((variances * (shown - expected)) @ np.log(proposed / variances)) / 4
        variances, gain = proposed, gain + gained
        if gained < 0.01:
            break
    return _Step(variances, gain, degrees_of_freedom)
