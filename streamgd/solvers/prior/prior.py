"""The prior as a penalty on the summed loss: theta' S theta / 2 + l1 . |theta|.

Here and in `full_pass/`, `theta` is in standard coordinates and `coefficients` are in the basis (see `basis.py`). The
prior precision S is block diagonal: a shrunk block has the inverse of its covariance, and a classical one has zeros.
The step methods add this penalty to the sums of a pass.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.objective.objective import Objective
from streamgd.solvers.algebra.factorisation import inverse_root
from streamgd.solvers.basis import Basis, CoordinateFrame
from streamgd.solvers.prior.blocks import RIDGE, BlockKind, PriorBlock, blocks_of
from streamgd.solvers.prior.mundlak import Mundlak
from streamgd.solvers.prior.shrinkage import Shrinkage
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.quadratic import CURVATURE, Quadratic
from streamgd.solvers.weights import CENTER, INVERSE


@dataclass(frozen=True)
class Prior:
    """The penalty that an objective and a shrinkage put on a model, with the facts about the model that it needs."""

    objective: Objective
    statistics: Statistics
    """They have a count for every feature index."""
    layout: Layout
    frame: CoordinateFrame
    """The map between the basis and standard coordinates."""
    blocks: list[PriorBlock]
    shrinkage: Shrinkage
    weight: float
    """The total weight of the rows that are fitted. `--l1` and `--l2` are penalties on their mean loss."""

    @classmethod
    def of(
        cls, objective: Objective, statistics: Statistics, basis: Basis, layout: Layout, shrinkage: Shrinkage
    ) -> Self:
        """Return the prior of a model that is fitted to the rows of these statistics."""
        statistics = statistics.with_counts_for(layout.size)
        frame = CoordinateFrame(basis, statistics.scaling(objective.intercept, objective.standardize), layout.flags)
        blocks = blocks_of(objective, statistics, frame, layout, shrinkage.separating)
        return cls(objective, statistics, layout, frame, blocks, shrinkage, statistics.weight or 1.0)

    def with_shrinkage(self, **changes: Any) -> Self:
        """Return the prior with these fields of its shrinkage changed."""
        return replace(self, shrinkage=replace(self.shrinkage, **changes))

    # Which coefficients are shrunk

    @property
    def size(self) -> int:
        """The number of features, dense and indexed."""
        return self.layout.width + self.layout.size

    @cached_property
    def variances(self) -> dict[str, Array]:
        """The variances of each shrunk block, by its name. `--l2` gives its block the variance 1 / (l2 * weight)."""
        known = dict(self.shrinkage.variances)
        if self.objective.ridge:
            known[RIDGE] = np.array([1 / (self.objective.ridge * self.weight)])
        return {block.name: known[block.name] for block in self.blocks if block.name in known}

    @property
    def shrunk(self) -> list[PriorBlock]:
        """The blocks that have a finite variance."""
        return [block for block in self.blocks if block.name in self.variances]

    @property
    def classical(self) -> list[PriorBlock]:
        """The blocks that are not shrunk."""
        return [block for block in self.blocks if block.name not in self.variances]

    @property
    def is_estimated(self) -> bool:
        """Whether any variance comes from the data, which makes the last digits of a fit pointless."""
        return any(block.kind is not BlockKind.RIDGE for block in self.shrunk)

    @property
    def mundlak(self) -> Mundlak | None:
        """Mundlak's correction, if any feature needs it."""
        mundlak = self.shrinkage.mundlak
        return mundlak if mundlak and len(mundlak.features) else None

    def equals(self, other: "Prior") -> bool:
        """Return whether another prior of the same model is the same penalty."""
        ours, theirs = self.variances, other.variances
        same = ours.keys() == theirs.keys() and all(np.array_equal(ours[name], theirs[name]) for name in ours)
        return same and self.mundlak is other.mundlak

    def mask(self, blocks: list[PriorBlock]) -> Array:
        """Return for each feature whether it is in one of these blocks."""
        mask = np.zeros(self.size, bool)
        for block in blocks:
            mask[block.features] = True
        return mask

    @cached_property
    def in_curves(self) -> Array:
        """For each feature, whether it is a point of a curve."""
        return self.mask([block for block in self.blocks if block.kind is BlockKind.CURVE])

    # The penalty and its derivatives

    @cached_property
    def ridge(self) -> Array:
        """The diagonal of S, as a column, with zeros for the curves."""
        ridge = np.zeros((self.size, 1))
        for block in self.shrunk:
            if block.components is None:
                ridge[block.features] = block.scales / self.variances[block.name][0]
        return ridge

    @cached_property
    def curves(self) -> list[tuple[PriorBlock, Array]]:
        """Each curve that is shrunk, with its block of S: the inverse of sum(v_k C_k)."""
        curves = []
        for block in self.shrunk:
            if block.components is not None:
                root = inverse_root(np.tensordot(self.variances[block.name], block.components, 1))
                curves.append((block, root.T @ root))
        return curves

    @cached_property
    def l1(self) -> Array:
        """The lasso penalty of each feature, as a column. The intercept and the curves have none."""
        l1 = np.where(self.in_curves, 0.0, self.objective.l1 * self.weight)[:, None]
        l1[0] = 0
        return l1

    @cached_property
    def _mundlak_system(self) -> tuple[Array, Array]:
        """Mundlak's directions D, and the inverse of the curvature M of their multiples."""
        assert self.mundlak
        directions = self.mundlak.directions(self.size)
        return directions, np.linalg.inv(self.mundlak.curvature(directions, self.ridge))

    def deviations(self, theta: Array) -> Array:
        """Return theta less what it is shrunk towards, which is 0, or under Mundlak's correction D M^-1 D' S theta."""
        if not self.mundlak:
            return theta
        directions, inverse = self._mundlak_system
        return np.asarray(theta - directions @ (inverse @ (directions.T @ (self.ridge * theta))))

    def gradient(self, theta: Array) -> Array:
        """Return the gradient of the quadratic penalty in standard coordinates: S times the deviations of theta."""
        gradient = np.asarray(self.ridge * self.deviations(theta))
        for block, precision in self.curves:
            gradient[block.features] = precision @ theta[block.features]
        return gradient

    def gradient_in_basis(self, coefficients: Array) -> Array:
        """Return the gradient of the quadratic penalty with respect to coefficients in the basis."""
        return self.frame.gradient_from_standard(self.gradient(self.frame.to_standard(coefficients)))

    def penalty(self, coefficients: Array) -> float:
        """Return the whole penalty, quadratic and lasso, of coefficients in the basis."""
        if not (self.variances or self.objective.l1):
            return 0.0
        theta = self.frame.to_standard(coefficients)
        lasso = float((self.l1 * np.abs(theta)).sum()) if self.objective.l1 else 0.0
        return float(np.vdot(self.gradient(theta), theta)) / 2 + lasso

    def matrix(self, features: Array | None = None) -> Array:
        """Return the penalty's Hessian for one output, in the basis.

        Given `features` in rising order, it covers only those, and leaves Mundlak's correction to the caller.
        """
        covered = np.arange(self.size) if features is None else features
        matrix = np.diag(self.ridge[covered, 0])
        if self.mundlak and features is None:
            directions, inverse = self._mundlak_system
            matrix -= (self.ridge * directions) @ inverse @ (self.ridge * directions).T
        for block, precision in self.curves:
            places = covered.searchsorted(block.features)
            matrix[np.ix_(places, places)] = precision
        # The basis differs from standard coordinates only on numbers and their missing flags.
        width, flags = self.layout.width, self.layout.flags
        if self.ridge[:width].any() or self.ridge[width + flags[flags >= 0]].any():
            frame = self.frame.among(covered)
            matrix = frame.gradient_from_standard(frame.gradient_from_standard(matrix).T)
        return matrix

    def add_to(self, hessian: Array) -> Array:
        """Add the penalty's Hessian in place to the loss's, where a feature's outputs are neighbours. Return that."""
        if self.variances:
            outputs, matrix = len(hessian) // self.size, self.matrix()
            for k in range(outputs):
                hessian[k::outputs, k::outputs] += matrix
        return hessian

    # What the data brings against it

    def loss_diagonal(self, sums: Quadratic) -> Array:
        """Return the diagonal of the loss's Hessian in standard coordinates.

        For a number it is an estimate: its mean square in those coordinates, times the curvature of all rows.
        """
        frame, standard = self.frame, self.statistics.scaling(centered=True, standardized=True)
        variances = np.divide(1, standard[INVERSE] ** 2, where=standard[INVERSE] > 0, out=np.zeros(frame.width))
        means = standard[CENTER] - frame.basis.origin - frame.shift[:, 0]
        mean_squares = (variances + means**2) * frame.inverse[:, 0] ** 2
        mean_squares[0] = self.objective.intercept
        diagonal = sums.diagonal.copy()
        curvatures = diagonal[0] if self.objective.intercept else sums.totals[CURVATURE] / diagonal.shape[1]
        diagonal[: frame.width] = mean_squares[:, None] * curvatures
        return diagonal

    @property
    def observations(self) -> float:
        """The number n of observations that are fitted: their weight if weights count rows, and else the rows."""
        of_all_rows = self.statistics.observations(self.objective.weight_kind)
        return (of_all_rows * self.weight / (self.statistics.weight or 1)) or 1.0

    @property
    def degrees_of_freedom(self) -> float:
        """The effective number of parameters (edf) of the whole model, for each free output."""
        layout, counts = self.layout, self.statistics.counts
        absorbed = sum(int(np.count_nonzero(counts[layout.groups[factor]])) - 1 for factor in layout.absorbed)
        shrunk = sum(self.shrinkage.degrees_of_freedom.get(name, 0.0) for name in self.variances)
        classical = self.objective.intercept + absorbed + sum(block.parameters for block in self.classical)
        return classical + shrunk / self.objective.loss.free_outputs
