"""The penalty of full-pass solvers."""

from functools import cached_property

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Layout
from streamgd.objective.links import IDENTITY
from streamgd.objective.objective import LEVEL_SPREAD, Objective
from streamgd.solvers import shrinkage
from streamgd.solvers.basis import Frame
from streamgd.solvers.confounding import Confounding, Evidence
from streamgd.solvers.quadratic import CURVATURE, LOSS, ROWS, SQUARED_GRADIENT, Quadratic
from streamgd.solvers.smoothing import Smoothing
from streamgd.solvers.statistics import SUM_OF_SQUARES, Statistics
from streamgd.solvers.weights import CENTER, INVERSE

_MOST_CONSULTED = 30_000  # features of one pool


class Penalty:
    """The penalty in standard coordinates, on the scale of the mean loss."""

    def __init__(self, objective: Objective, statistics: Statistics, frame: Frame, layout: Layout) -> None:
        self.objective = objective
        self.statistics = statistics
        self.frame = frame
        self.layout = layout
        self.groups = [frame.width + group[statistics.counts[group] > 0] for group in layout.groups]
        bags = [frame.width + bag.indices[statistics.counts[bag.indices] > 0] for bag in layout.bags]
        self.pools = shrinkage.pools(objective, statistics, layout, self.groups, bags)
        self.bags = slice(len(self.groups), len(self.groups) + len(bags))
        """Where the sparse terms are among the pools."""
        self.shrinks_bags = any(map(len, self.pools[self.bags]))
        self.validated = np.zeros(0)
        """The bags' strengths, where held-out rows have decided them."""
        self.shrinks = any(map(len, self.pools))
        self.ridge = np.full((frame.width + layout.size, 1), objective.l2 or 0.0)
        self.l1 = np.full((len(self.ridge), 1), objective.l1) if objective.l1 else np.zeros((1, 1))
        self.ridge[0] = self.l1[0] = 0
        self.smoothing = Smoothing(layout, np.zeros(0))
        self.smooth = np.zeros(len(self.ridge), bool)
        for place in self.smoothing.places:
            self.smooth[place] = True
            self.ridge[place] = self.l1[place] = 0
        self.strengths = np.zeros(len(self.pools))
        self.confounding: Confounding | None = None
        free = [len(g) - 1 for g, pool in zip(self.groups, self.pools, strict=False) if len(g) and not len(pool)]
        free += [] if self.shrinks_bags else map(len, bags)
        coefficients = frame.width + int((layout.flags >= 0).sum()) + sum(free) - len(self.pools[-1])
        # Even random labels are separable with half as many coefficients as rows.
        needed = 2 * coefficients if objective.loss.classifies else coefficients
        self.underdetermined = 0 < statistics.evidence < needed and not (objective.l1 or objective.l2)

    @property
    def shrinks_levels(self) -> bool:
        return any(map(len, [*self.pools[: self.bags.start], self.pools[-1]]))

    @property
    def is_estimated(self) -> bool:
        """Its strength comes from the data, which makes the last digits of a fit pointless."""
        return self.shrinks or bool(self.layout.grids)

    @property
    def free(self) -> Array:
        """Which coefficients have no quadratic penalty."""
        return np.asarray((self.ridge[:, 0] == 0) & ~self.smooth)

    def prefer_small_coefficients(self) -> None:
        """Of many exact fits the smallest predicts best, and a factorisation would find an arbitrary one."""
        self.ridge[1:] = 1 / self.statistics.evidence if self.objective.loss.classifies else 1e-6

    def shrink(self, strengths: Array, confounding: Confounding | None) -> None:
        """Apply each pool's strength, which is on the scale of the summed loss."""
        self.strengths = np.pad(strengths, (0, len(self.pools)))[: len(self.pools)]
        for pool, strength in zip(self.pools, self.strengths, strict=True):
            if strength:
                self.ridge[pool] = strength / self.statistics.weight * self._amounts(pool) ** 2
        if confounding and not confounding.pending and len(confounding.features):
            self.confounding = confounding
        self._follow_ridge()

    def hold_levels(self, ridge: float) -> None:
        """Add to the ridge of every indexed feature outside the curves."""
        self.ridge[self.frame.width + np.flatnonzero(~self.smooth[self.frame.width :])] += ridge
        self._follow_ridge()

    def _follow_ridge(self) -> None:
        if confounding := self.confounding:
            self._fits = np.pad(confounding.fits, ((0, len(self.ridge) - len(confounding.fits)), (0, 0)))
            prior = np.diag(confounding.precisions / self.statistics.weight)
            self._inverse = np.linalg.inv(self._fits.T @ (self.ridge * self._fits) + prior)

    def _amounts(self, features: Array) -> Array:
        """The usual value of each feature where it is present, as a column."""
        amounts, dense = np.ones((len(features), 1)), features < self.frame.width
        squares, weights = self.statistics.moments[SUM_OF_SQUARES], self.statistics.unusual
        columns = features[dense]
        amounts[dense] = np.sqrt(squares[columns] / weights[columns])[:, None] * self.frame.inverse[columns]
        return amounts * self._commonness[features, None] if self.shrinks_bags else amounts

    @cached_property
    def _commonness(self) -> Array:
        factors = np.ones(len(self.ridge))
        for bag, pool in zip(self.layout.bags, self.pools[self.bags], strict=True):
            if bag.favours_rare:
                factors[pool] = shrinkage.commonness(self.statistics, pool - self.frame.width)
        return factors

    def deviations(self, theta: Array) -> Array:
        """The coefficients less what they are shrunk towards."""
        if not self.confounding:
            return theta
        return np.asarray(theta - self._fits @ (self._inverse @ (self._fits.T @ (self.ridge * theta))))

    def gradient(self, theta: Array) -> Array:
        """Of the smooth part. It is linear in the coefficients."""
        gradient = np.asarray(self.ridge * self.deviations(theta))
        return gradient + self.smoothing.gradient(theta) / self.statistics.weight if self.layout.grids else gradient

    def matrix(self) -> Array:
        """The curvature of the smooth part for one output, in the basis."""
        matrix = self.ridge_matrix()
        self.smoothing.add_to(matrix, 1 / self.statistics.weight)
        return matrix

    def ridge_matrix(self) -> Array:
        """The same without the penalty on curves."""
        matrix, width = np.diag(self.ridge[:, 0]), self.frame.width
        if self.confounding:
            pulls = self.ridge * self._fits
            matrix -= pulls @ self._inverse @ pulls.T
        if self.ridge[:width].any() or len(self.pools[-1]):  # on levels, the basis and standard coordinates agree
            dense = self.frame.to_standard(np.eye(len(matrix), width))
            matrix[:, :width] = matrix @ dense
            matrix[:width] = dense.T @ matrix
        return matrix

    def of(self, theta: Array) -> float:
        smooth = float(np.vdot(self.gradient(theta), theta)) / 2
        return smooth + float((self.l1 * np.abs(theta)).sum()) if self.objective.l1 else smooth

    def total(self, quadratic: Quadratic) -> float:
        return quadratic.loss + self.of(self.frame.to_standard(quadratic.coefficients))

    @property
    def prior_variance(self) -> float:
        """Of a level's effect, before any data."""
        unit = self.statistics.target_spread or 1.0 if self.objective.loss.link is IDENTITY else 1.0
        return (LEVEL_SPREAD * unit) ** 2

    def suggested(self, quadratic: Quadratic) -> Array:
        """The strength for each pool that the data suggests."""
        given = np.zeros(len(self.pools))
        given[self.bags][: len(self.validated)] = self.validated
        if all(strength or not len(pool) for pool, strength in zip(self.pools, given, strict=True)):
            return given
        consulted = [pool[:: 1 + len(pool) // _MOST_CONSULTED] for pool in self.pools]
        features, diagonal = np.concatenate(consulted), self.diagonal(quadratic)
        effects = self.deviations(self.frame.to_standard(quadratic.coefficients))[features]
        gradient = self.frame.gradient_to_standard(quadratic.gradient)[features]
        amounts = self._amounts(features)
        pull = (diagonal[features] * effects - gradient) / amounts
        pool = np.repeat(np.arange(len(consulted)), list(map(len, consulted)))
        noise = self._noise(quadratic, diagonal)
        found = shrinkage.strengths(
            pool, diagonal[features] / amounts**2, pull, self.strengths, noise, self.prior_variance
        )
        return np.where(given > 0, given, found)

    def entry_curvatures(self, quadratic: Quadratic) -> Array:
        """For each sparse term, the curvature of a usual row's whole entries, in the units of its strength."""
        diagonal = quadratic.diagonal.mean(axis=1)
        summed = [(diagonal[bag] / self._amounts(bag)[:, 0] ** 2).sum() for bag in self.pools[self.bags]]
        return np.asarray(np.array(summed) / quadratic.totals[ROWS])

    def row_curvatures(self, quadratic: Quadratic) -> Array:
        """The same for each shrunk feature of a sparse term, in its own units."""
        curvatures = np.zeros_like(self.ridge)
        for bag, curvature in zip(self.pools[self.bags], self.entry_curvatures(quadratic), strict=True):
            curvatures[bag] = curvature * self._amounts(bag) ** 2
        return curvatures

    def evidence(self, quadratic: Quadratic, read: Quadratic) -> Evidence:
        """`read` has the rows that a pass reads, and `sums` any earlier ones too."""
        shrunk = np.zeros(len(self.ridge), bool)
        shrunk[np.concatenate(self.pools)] = True
        diagonal = self.diagonal(read)
        if self.objective.loss.classifies:
            usual = read.totals[CURVATURE] / self.statistics.weight / diagonal.shape[1]
            diagonal[self.frame.width :] = usual * self.statistics.counts[: self.layout.size, None]
        for bag in self.pools[self.bags]:  # so many words could explain any number, which would leave it no evidence
            diagonal[bag] = 0
        return Evidence(
            shrunk,
            pools=int(np.count_nonzero(self.strengths)),
            gradient=self.frame.gradient_to_standard(quadratic.gradient),
            diagonal=diagonal,
            curvature=float(read.totals[CURVATURE]),
            noise=self._noise(quadratic, self.diagonal(quadratic)),
            prior=self.prior_variance,
        )

    def _noise(self, quadratic: Quadratic, diagonal: Array) -> float:
        """The dispersion, corrected for the share of the rows that shrunk coefficients have used up."""
        totals, outputs = quadratic.totals, quadratic.coefficients.shape[1]
        squared_gradient = 4 * max(0, totals[LOSS]) if self.objective.loss.quadratic else totals[SQUARED_GRADIENT]
        features = np.concatenate(
            [pool[: len(pool) * bool(s)] for pool, s in zip(self.pools, self.strengths, strict=True)]
        )
        used = (diagonal[features] / (diagonal[features] + self.ridge[features] * quadratic.weight)).sum() / outputs
        free = max(totals[ROWS] - used, totals[ROWS] / 20)
        return float(squared_gradient / totals[CURVATURE] * quadratic.weight / free)

    @property
    def dense_squares(self) -> Array:
        """The mean square of each dense feature."""
        standard = self.statistics.scaling(centered=True, standardized=True)
        variance = np.divide(1, standard[INVERSE] ** 2, where=standard[INVERSE] > 0, out=np.zeros(self.frame.width))
        distance = standard[CENTER] - self.frame.basis.origin - self.frame.shift[:, 0]
        squares = (variance + distance**2) * self.frame.inverse[:, 0] ** 2
        squares[0] = self.objective.intercept
        return np.asarray(squares)

    def diagonal(self, quadratic: Quadratic) -> Array:
        """The diagonal of the summed loss's curvature. For dense features it is a guess from their spread."""
        diagonal = quadratic.diagonal.copy()
        curvatures = (
            diagonal[0] if self.objective.intercept else quadratic.totals[CURVATURE] / quadratic.coefficients.shape[1]
        )
        diagonal[: self.frame.width] = self.dense_squares[:, None] * curvatures
        return diagonal
