"""The prior as a penalty on the summed loss: theta' S theta / 2 + l1 . |theta|, in standard coordinates.

S is block diagonal. A block that is shrunk has the inverse of its covariance, and any other has zeros. `defaults.py`
chooses the blocks, and `empirical_bayes.py` finds their variances.
"""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array, require
from streamgd.objective.objective import Objective
from streamgd.solvers.algebra.factorisation import inverse_root
from streamgd.solvers.basis import Basis, CoordinateFrame
from streamgd.solvers.prior.blocks import BlockKind, PriorBlock, blocks_of, factor_name
from streamgd.solvers.prior.mundlak import Mundlak
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.quadratic import CURVATURE, SQUARED_GRADIENT, Quadratic
from streamgd.solvers.weights import CENTER, INVERSE

_NO_RESIDUAL = 1e-12  # of the target's sum of squares
_LEAST_RESIDUAL = 0.05  # of the rows


class Reason(StrEnum):
    """Why a block is shrunk. Model files store these values."""

    CURVE = "curve"
    SPARSE = "sparse"
    VALIDATED = "validated"
    NO_EVENTS = "no events"
    SEPARATION = "separation"
    WIDE = "wide"
    APPROXIMATE = "approximate"
    THIN = "thin"


@dataclass(frozen=True)
class Shrinkage:
    """What the data has decided of the prior. This is all of it that is stored, and the keys are names of blocks."""

    reasons: dict[str, Reason] = field(default_factory=dict)
    """Why each block is to be shrunk. `defaults.py` lists the reasons."""
    variances: dict[str, Array] = field(default_factory=dict)
    """For each block that is shrunk, the variance of each component over the dispersion."""
    degrees_of_freedom: dict[str, float] = field(default_factory=dict)
    """For each of those, the trace of its share of the hat matrix, summed over the outputs."""
    separating: list[int] = field(default_factory=list)
    """The dense features that have no finite estimate. They are a block, so that other numbers can stay classical."""
    mundlak: Mundlak | None = None
    """It is None until features have been tested for bias."""
    changes: int = 0
    """After how many passes the prior has changed."""
    gain: float | None = None
    """The share of the held-out loss that shrinking is worth, once it has been weighed against the classical fit."""

    def large_factors(self, layout: Layout) -> list[int]:
        """Return the shrunk factors that have many levels and no multiplier."""
        return [n for n in layout.large_factors if factor_name(n) in self.variances]

    def with_numbers(self, place: int, count: int) -> Self:
        """Return the same for a model in which so many dense features have joined at this place."""
        separating = [feature + count * (feature >= place) for feature in self.separating]
        return replace(self, separating=separating, mundlak=self.mundlak and self.mundlak.with_numbers(place, count))

    def check(self, size: int) -> None:
        require(*(own.ndim == 1 and (own > 0).all() for own in self.variances.values()))
        if self.mundlak:
            self.mundlak.check(size)


@dataclass(frozen=True)
class Prior:
    objective: Objective
    statistics: Statistics
    layout: Layout
    frame: CoordinateFrame
    blocks: list[PriorBlock]
    shrinkage: Shrinkage
    weight: float
    """The total weight of the rows that are fitted. `--l1` and `--l2` are penalties on their mean loss."""

    @classmethod
    def of(
        cls, objective: Objective, statistics: Statistics, basis: Basis, layout: Layout, shrinkage: Shrinkage
    ) -> Self:
        frame = CoordinateFrame(basis, statistics.scaling(objective.intercept, objective.standardize), layout.flags)
        blocks = blocks_of(objective, statistics, frame, layout, shrinkage.separating)
        return cls(objective, statistics, layout, frame, blocks, shrinkage, statistics.weight or 1.0)

    def but(self, **changes: Any) -> Self:
        """Return the prior with these fields of its shrinkage changed."""
        return replace(self, shrinkage=replace(self.shrinkage, **changes))

    @property
    def size(self) -> int:
        return self.layout.width + self.layout.size

    @cached_property
    def variances(self) -> dict[str, Array]:
        """The variances of all blocks that are shrunk."""
        own = self.shrinkage.variances | (
            {"l2": np.array([1 / (l2 * self.weight)])} if (l2 := self.objective.ridge) else {}
        )
        return {block.name: own[block.name] for block in self.blocks if block.name in own}

    @property
    def shrunk(self) -> list[PriorBlock]:
        return [block for block in self.blocks if block.name in self.variances]

    @property
    def classical(self) -> list[PriorBlock]:
        return [block for block in self.blocks if block.name not in self.variances]

    @property
    def is_estimated(self) -> bool:
        """Whether any variance comes from the data, which makes the last digits of a fit pointless."""
        return any(block.kind is not BlockKind.RIDGE for block in self.shrunk)

    @property
    def mundlak(self) -> Mundlak | None:
        """The correction, if any feature needs it."""
        mundlak = self.shrinkage.mundlak
        return mundlak if mundlak and len(mundlak.features) else None

    def equals(self, other: "Prior") -> bool:
        """Whether another prior of the same model is the same penalty."""
        ours, theirs = self.variances, other.variances
        same = ours.keys() == theirs.keys() and all(np.array_equal(ours[name], theirs[name]) for name in ours)
        return same and self.mundlak is other.mundlak

    def mask(self, blocks: list[PriorBlock]) -> Array:
        """Return for each coefficient whether it is in one of these blocks."""
        marks = np.zeros(self.size, bool)
        for block in blocks:
            marks[block.features] = True
        return marks

    @cached_property
    def ridge(self) -> Array:
        """The diagonal of S outside the curves, as a column."""
        ridge = np.zeros((self.size, 1))
        for block in self.shrunk:
            if block.components is None:
                ridge[block.features] = block.scales / self.variances[block.name][0]
        return ridge

    @cached_property
    def curves(self) -> list[tuple[PriorBlock, Array]]:
        """Each curve that is shrunk, with its block of S."""
        curves = []
        for block in self.shrunk:
            if block.components is not None:
                root = inverse_root(np.tensordot(self.variances[block.name], block.components, 1))
                curves.append((block, root.T @ root))
        return curves

    @cached_property
    def in_curves(self) -> Array:
        return self.mask([block for block in self.blocks if block.kind is BlockKind.CURVE])

    @cached_property
    def l1(self) -> Array:
        """The lasso penalty of each coefficient, as a column."""
        l1 = np.where(self.in_curves, 0.0, self.objective.l1 * self.weight)[:, None]
        l1[0] = 0
        return l1

    @cached_property
    def _multiples(self) -> tuple[Array, Array]:
        """Mundlak's directions D, and the inverse of the curvature of their multiples."""
        assert self.mundlak
        directions = self.mundlak.directions(self.size)
        return directions, np.linalg.inv(self.mundlak.curvature(directions, self.ridge))

    def deviations(self, theta: Array) -> Array:
        """Return the coefficients less what they are shrunk towards."""
        if not self.mundlak:
            return theta
        directions, inverse = self._multiples
        return np.asarray(theta - directions @ (inverse @ (directions.T @ (self.ridge * theta))))

    def gradient(self, theta: Array) -> Array:
        """Return S theta."""
        gradient = np.asarray(self.ridge * self.deviations(theta))
        for block, precision in self.curves:
            gradient[block.features] = precision @ theta[block.features]
        return gradient

    def gradient_in_basis(self, coefficients: Array) -> Array:
        return self.frame.gradient_from_standard(self.gradient(self.frame.to_standard(coefficients)))

    def penalty(self, coefficients: Array) -> float:
        """Return the whole penalty of coefficients in the basis."""
        if not (self.variances or self.objective.l1):
            return 0.0
        theta = self.frame.to_standard(coefficients)
        lasso = float((self.l1 * np.abs(theta)).sum()) if self.objective.l1 else 0.0
        return float(np.vdot(self.gradient(theta), theta)) / 2 + lasso

    def matrix(self, features: Array | None = None) -> Array:
        """Return S for one output, in the basis. Given rising features, it has only those and no correction."""
        own, width = np.arange(self.size) if features is None else features, self.layout.width
        matrix = np.diag(self.ridge[own, 0])
        if self.mundlak and features is None:
            directions, inverse = self._multiples
            matrix -= (self.ridge * directions) @ inverse @ (self.ridge * directions).T
        for block, precision in self.curves:
            places = own.searchsorted(block.features)
            matrix[np.ix_(places, places)] = precision
        if self.ridge[:width].any() or self.ridge[width + self.layout.flags[self.layout.flags >= 0]].any():
            frame = self.frame.among(own)  # on levels, the coordinates agree
            matrix = frame.gradient_from_standard(frame.gradient_from_standard(matrix).T)
        return matrix

    def add_to(self, hessian: Array) -> Array:
        """Add S in place to the whole curvature, in which a feature's outputs are neighbours, and return that."""
        if self.variances:
            outputs, matrix = len(hessian) // self.size, self.matrix()
            for k in range(outputs):
                hessian[k::outputs, k::outputs] += matrix
        return hessian

    def diagonal(self, sums: Quadratic) -> Array:
        """Return the diagonal of the loss's curvature in standard coordinates. For numbers it is a guess."""
        frame, standard = self.frame, self.statistics.scaling(centered=True, standardized=True)
        variances = np.divide(1, standard[INVERSE] ** 2, where=standard[INVERSE] > 0, out=np.zeros(frame.width))
        distances = standard[CENTER] - frame.basis.origin - frame.shift[:, 0]
        squares = (variances + distances**2) * frame.inverse[:, 0] ** 2
        squares[0] = self.objective.intercept
        diagonal = sums.diagonal.copy()
        curvatures = diagonal[0] if self.objective.intercept else sums.totals[CURVATURE] / diagonal.shape[1]
        diagonal[: frame.width] = squares[:, None] * curvatures
        return diagonal

    @property
    def observations(self) -> float:
        """The n of the rows that are fitted."""
        statistics = self.statistics
        return statistics.observations(self.objective.weight_kind) * self.weight / (statistics.weight or 1) or 1.0

    @property
    def degrees_of_freedom(self) -> float:
        """The effective number of parameters of the whole model, for each free output."""
        layout, counts = self.layout, self.statistics.counts
        absorbed = sum(int(np.count_nonzero(counts[layout.groups[factor]])) - 1 for factor in layout.absorbed)
        shrunk = sum(self.shrinkage.degrees_of_freedom.get(name, 0.0) for name in self.variances)
        classical = self.objective.intercept + absorbed + sum(block.parameters for block in self.classical)
        return classical + shrunk / self.objective.loss.free_outputs

    def rounding(self, sums: Quadratic) -> float:
        """Return the sum of squared errors below which a fit is exact, and its loss is only rounding."""
        return float(_NO_RESIDUAL * sums.weight * self.statistics.target_spread**2)

    def dispersion(self, sums: Quadratic, loss: float) -> float:
        """Return phi, such that the summed `loss` over phi is a negative log-likelihood.

        Labels have 1 for each observation. Otherwise phi is sum(gradient^2) / sum(curvature) * n / (n - edf).
        """
        family, statistics, n = self.objective.loss, self.statistics, self.observations
        unit, grouped = self.weight / n, statistics.observations(self.objective.weight_kind) > statistics.rows
        if family.classifies and (family.outputs > 1 or grouped or statistics.has_binary_target):
            return unit
        squared_gradient = 4 * max(self.rounding(sums), loss) if family.quadratic else sums.totals[SQUARED_GRADIENT]
        residual = max(n - self.degrees_of_freedom, _LEAST_RESIDUAL * n)
        estimate = float(squared_gradient / sums.totals[CURVATURE] * self.weight / residual)
        least = 1e-200
        if statistics.has_zero:
            # Few events can all be fitted exactly, but a sum of lumps is as noisy as its smallest lump.
            power = family.parameter if family.dispersed else 1.0
            least = unit * (1.0 if statistics.has_only_zeros else statistics.least_event) ** (2 - power) / 2
        if grouped and family.likelihood and not family.dispersed:  # a row may hold its group's mean
            least = max(least, unit / 2)
        return max(estimate, least)
