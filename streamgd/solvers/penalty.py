"""The penalty of full-pass solvers, and how strongly the data suggests shrinking a column's levels."""

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import MANY_LEVELS, Layout
from streamgd.objective.links import IDENTITY
from streamgd.objective.objective import LEVEL_SPREAD, Objective
from streamgd.solvers.basis import Frame
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums import CURVATURE, LOSS, ROWS, SQUARED_SLOPE, Sums
from streamgd.solvers.weights import CENTER, INVERSE

_MOST_LEVELS_CONSULTED = 30_000
_IMAGINED_LEVELS = 2.0  # at LEVEL_SPREAD; they decide where the data cannot


class Penalty:
    """The penalty in standard coordinates, on the scale of the mean loss."""

    def __init__(self, objective: Objective, statistics: Statistics, frame: Frame, layout: Layout) -> None:
        self.objective, self.statistics, self.frame, self.layout = objective, statistics, frame, layout
        self.groups = [frame.width + group[statistics.counts[group] > 0] for group in layout.groups]
        self.shrunk = [len(group) > MANY_LEVELS and objective.l2 is None for group in self.groups]
        self.ridge = np.full((frame.width + layout.size, 1), objective.l2 or 0.0)
        self.l1 = np.full((len(self.ridge), 1), objective.l1) if objective.l1 else np.zeros((1, 1))
        self.ridge[0] = self.l1[0] = 0
        free = [len(g) - 1 for g, shrunk in zip(self.groups, self.shrunk, strict=True) if len(g) and not shrunk]
        weights = frame.width + int((layout.flags >= 0).sum()) + sum(free)
        # Even random labels are separable with half as many weights as rows.
        needed = 2 * weights if objective.loss.classifies else weights
        self.underdetermined = 0 < statistics.evidence < needed and not (objective.l1 or objective.l2)

    def prefer_small_weights(self) -> None:
        """Of many exact fits the smallest predicts best, and a factorisation would find an arbitrary one."""
        self.ridge[1:] = 1 / self.statistics.evidence if self.objective.loss.classifies else 1e-6

    def shrink(self, strengths: Array, weight: float) -> None:
        """Apply each group's strength, which is on the scale of the summed loss."""
        for group, strength in zip(self.groups, strengths, strict=False):
            if strength:
                self.ridge[group] = strength / weight

    def of(self, theta: Array) -> float:
        smooth = float(np.vdot(self.ridge * theta, theta)) / 2
        return smooth + float((self.l1 * np.abs(theta)).sum()) if self.objective.l1 else smooth

    def total(self, sums: Sums) -> float:
        return sums.loss + self.of(self.frame.to_standard(sums.point))

    def suggested(self, sums: Sums, strengths: Array) -> Array:
        """Empirical Bayes: each strength is the noise's variance over that of the column's levels.

        Holding all other weights still, MacKay's fixed point finds the variance that makes the data most
        probable. A level counts by the share of its weight that the data, not the prior, decides.
        """
        strengths = np.pad(strengths, (0, len(self.groups) - len(strengths)))
        noise, loss = self._noise(sums, strengths), self.objective.loss
        unit = self.statistics.target_spread or 1.0 if loss.link is IDENTITY else 1.0
        prior, one_row = (LEVEL_SPREAD * unit) ** 2, sums.totals[CURVATURE] / sums.totals[ROWS]
        suggested = np.zeros(len(self.groups))
        for g in np.flatnonzero(self.shrunk):
            levels = self.groups[g][:: 1 + len(self.groups[g]) // _MOST_LEVELS_CONSULTED]
            curvature = sums.diagonal[levels]
            pull = curvature * sums.point[levels] - sums.gradient[levels]
            strength = strengths[g] or max(noise / prior, 1e-9 * one_row)
            for _ in range(25):
                decided = (curvature / (curvature + strength)).sum() + _IMAGINED_LEVELS
                spread = ((pull / (curvature + strength)) ** 2).sum() + _IMAGINED_LEVELS * prior
                strength = max(noise * decided / spread, 1e-9 * one_row)
            suggested[g] = strength
        return suggested

    def _noise(self, sums: Sums, strengths: Array) -> float:
        """The dispersion, corrected for the share of the rows that the weights have used up."""
        totals, outputs = sums.totals, sums.point.shape[1]
        squared_slope = 4 * max(0, totals[LOSS]) if self.objective.loss.quadratic else totals[SQUARED_SLOPE]
        used = 0.0
        for group, strength in zip(self.groups, strengths, strict=True):
            if strength:
                used += (sums.diagonal[group] / (sums.diagonal[group] + strength)).sum() / outputs
        free = max(totals[ROWS] - used, totals[ROWS] / 20)
        return float(squared_slope / totals[CURVATURE] * sums.weight / free)

    def dense_curvature(self, sums: Sums) -> Array:
        """About the diagonal of the mean loss's curvature, for the intercept and the numbers."""
        standard = self.statistics.scaling(centered=True, standardized=True)
        variance = np.divide(1, standard[INVERSE] ** 2, where=standard[INVERSE] > 0, out=np.zeros(self.frame.width))
        distance = standard[CENTER] - self.frame.basis.origin - self.frame.shift[:, 0]
        squares = (variance + distance**2) * self.frame.inverse[:, 0] ** 2
        squares[0] = self.objective.intercept
        return np.asarray(squares[:, None] * sums.totals[CURVATURE] / sums.weight / sums.point.shape[1])
