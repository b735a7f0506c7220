"""Newton's step for a model with large factors, absorbed or shrunk, whose levels need no matrix.

A pass sums the curvature by *cell*, which is a combination of those levels, and `schur_complement.py` eliminates the
levels. So least squares takes one pass after the scan, and other losses as many as with the whole matrix. The other
features are the *design*. The loss must have one output.
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array, require
from streamgd.objective.links import IDENTITY
from streamgd.solvers.full_pass.absorbed import InfiniteEffects
from streamgd.solvers.full_pass.lbfgs import LBFGS
from streamgd.solvers.full_pass.method import Step, StepMethod
from streamgd.solvers.full_pass.newton import ALMOST_FIXED, Newton
from streamgd.solvers.full_pass.preconditioning import MOST_LEVEL_MOVE, Preconditioner
from streamgd.solvers.full_pass.schur_complement import factorise, reduce_system
from streamgd.solvers.prior.empirical_bayes import Posterior
from streamgd.solvers.prior.mundlak import Mundlak
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.cells import CURVATURE, ROWS, Cells
from streamgd.solvers.sums.design import symmetric
from streamgd.solvers.sums.effects import Effects
from streamgd.solvers.sums.quadratic import LOSS, Quadratic

LARGE_EFFECT = 50.0
"""An infinite effect is stored as one that lies so far beyond the finite ones."""
_FEW_DIGITS_LEFT = 1e-6  # of a feature's sum of squares. If the levels leave less, the difference has lost its digits.


@dataclass(frozen=True)
class Schur(Newton):
    """Newton's method with the levels of some factors eliminated."""

    name: ClassVar[str] = "schur"

    factors: list[int]
    """The factors whose levels are eliminated."""
    most_cells: float = np.inf
    """With more cells, L-BFGS takes over."""
    first_only: bool = False
    """Whether L-BFGS takes over after the first step, which is only taken to find Mundlak's correction."""
    infinite: InfiniteEffects | None = None
    """The absorbed levels that have no finite effect, which the first pass finds under a log or a logit link."""
    shifts: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """The `Cells.shifts` of its passes."""

    def check(self, shape: tuple[int, ...], width: int) -> None:
        require(self.shifts.shape in ((0, 0), (shape[0] - width, width)))
        if self.infinite:
            self.infinite.check(shape[0] - width)

    def cells(self, layout: Layout) -> Cells:
        return replace(Cells.empty(layout, self.factors, self.most_cells), shifts=self.shifts)

    def left_out(self, layout: Layout) -> Array:
        return self.infinite.mask(layout.size) if self.infinite else super().left_out(layout)

    def after_accepting(
        self, sums: Quadratic, previous: Quadratic | None, prior: Prior
    ) -> tuple[StepMethod, Quadratic]:
        """The first pass shows which effects are infinite. If a pass has given up its cells, L-BFGS takes over."""
        if not sums.cells or sums.cells.outgrown:
            previous = replace(previous, cells=None) if previous else None
            return LBFGS().after_accepting(replace(sums, cells=None), previous, prior)
        loss, layout = prior.objective.loss, prior.layout
        if layout.absorbed and loss.link is not IDENTITY and not self.infinite:
            return replace(self, infinite=InfiniteEffects.of(sums.cells, loss, layout)), sums
        return self, sums

    def for_next_pass(self, step: Step | None, layout: Layout) -> StepMethod:
        """If absorbed levels explain nearly all of some number, further passes sum only what they leave of each."""
        if self.first_only:
            return LBFGS()
        if not (layout.absorbed and step and step.reduced) or self.shifts.size:
            return self
        system, numbers = step.reduced, slice(1, layout.width)
        if not (np.diag(system.matrix) < _FEW_DIGITS_LEFT * system.squares)[numbers].any():
            return self
        shifts = np.zeros((layout.size, layout.width))
        for factor in layout.absorbed:
            shifts[layout.groups[factor], numbers] = system.fits[layout.groups[factor], numbers]
        return replace(self, shifts=shifts)

    def without_history(self) -> StepMethod:
        return replace(self, shifts=np.zeros((0, 0)))

    def step(self, sums: Quadratic, prior: Prior) -> Step:
        return _newton_step(sums, prior, self.infinite, damped=prior.objective.loss.link is not IDENTITY)

    def first_point(self, sums: Quadratic, prior: Prior) -> Array:
        """That pass has summed a weighted least-squares problem, which needs no damping."""
        return _newton_step(sums, prior, self.infinite, damped=False).coefficients

    def variance_rounds(self, sums: Quadratic, prior: Prior) -> int:
        """Least squares has no further pass, so its variances must settle now. Other losses go on after the next."""
        return 12 if prior.objective.loss.quadratic else 1

    def posterior(self, sums: Quadratic, prior: Prior) -> Posterior:
        """Return the preconditioner's posterior, but wider for levels that share cells with uncertain ones."""
        if prior.objective.loss.quadratic:
            sums = sums.at(self.step(sums, prior).coefficients)
        posterior, cells, width = Preconditioner(sums, prior).posterior(), sums.cells, prior.layout.width
        assert cells
        curvatures = cells.own_curvatures((sums.diagonal + prior.ridge)[width:, 0])
        indices = np.flatnonzero(cells.level_totals(cells.tally.sums[:, ROWS]))
        posterior.variances[width + indices, 0] = 1 / (curvatures[indices] + prior.ridge[width + indices, 0])
        return posterior

    def fits_from_levels(self, sums: Quadratic, prior: Prior, features: Array) -> Mundlak:
        """Only features of the design are fitted, and only from the eliminated levels."""
        cells, width = sums.cells, prior.layout.width
        assert cells
        features = features[np.isin(features, cells.features)]
        shrinks_eliminated_levels = np.delete(prior.ridge[:, 0], cells.features).any()
        if not (shrinks_eliminated_levels and len(features)):
            return Mundlak.empty()
        unit_vectors = (cells.features[:, None] == features).astype(float)
        columns = prior.frame.among(cells.features).from_standard(unit_vectors)
        squares = np.einsum("pk,pk->k", symmetric(cells.matrix) @ columns, columns)
        curvatures = cells.tally.sums[:, CURVATURE]
        effects = Effects(cells.tally.keys, curvatures, ALMOST_FIXED * prior.ridge[width:, 0])
        fits, explained, _ = effects.fit(cells.by_level @ columns, 1e-9 * squares)
        unexplained = np.maximum(squares - np.diag(explained), 0)
        return Mundlak(features, np.pad(fits, ((width, 0), (0, 0))), unexplained, squares / curvatures.sum())


def _newton_step(sums: Quadratic, prior: Prior, infinite: InfiniteEffects | None, damped: bool) -> Step:
    """Solve the reduced system for the design's step, and substitute that back for the levels' step.

    If it is `damped`, no level moves by much more than `MOST_LEVEL_MOVE`.
    """
    assert sums.cells
    features, width, gradient = sums.cells.features, prior.layout.width, sums.gradient[:, 0]
    damping = np.zeros(prior.size)
    if damped:
        least_curvature = abs(gradient + prior.gradient_in_basis(sums.coefficients)[:, 0]) / MOST_LEVEL_MOVE
        damping[width:] = np.maximum(0, least_curvature - (sums.diagonal + prior.ridge)[:, 0])[width:]
    system = reduce_system(sums.cells, sums.coefficients, gradient, sums.totals[LOSS], prior, damping)
    factor = factorise(system, prior)

    step = sums.coefficients[features, 0]  # an aliased coefficient goes to 0, and the others take over its work
    step[factor.kept] = step[0] = 0
    step += factor.solve(system.gradient - system.matrix @ step)
    coefficients = sums.coefficients.copy()
    coefficients[features, 0] -= step
    coefficients[width:, 0] -= system.fits[:, -1] - system.fits[:, :-1] @ step
    _normalise_absorbed(coefficients[:, 0], prior, infinite)
    decrease = system.decrease + float(step @ (system.gradient - system.matrix @ step / 2))
    return Step(coefficients, decrease, needs_refining=not system.converged, reduced=system)


def _normalise_absorbed(coefficients: Array, prior: Prior, infinite: InfiniteEffects | None) -> None:
    """In place, move each absorbed factor's mean finite effect into the intercept, and set the infinite effects."""
    layout, counts = prior.layout, prior.statistics.counts.copy()
    effects, spread = coefficients[layout.width :], 0.0
    if infinite:
        counts[infinite.levels] = 0
    for factor in layout.absorbed:
        levels = layout.groups[factor][counts[layout.groups[factor]] > 0]
        if prior.objective.intercept:
            mean = np.average(effects[levels], weights=counts[levels])
            effects[levels] -= mean
            coefficients[0] += mean
        spread += abs(effects[levels]).max()
    if infinite:
        # Finite effects make up for the rest of the margin, so they tell its size. Tweedie's loss fades more slowly.
        large = LARGE_EFFECT / (prior.objective.loss.curvature_growth or 1.0) + 3 * spread
        effects[infinite.levels] = large * infinite.multiples
