"""Newton's step for a model with large factors, absorbed or shrunk, whose levels need no matrix.

A pass sums the curvature by *cell*, which is a combination of those levels, and `schur_complement.py` eliminates the
levels. So least squares takes one pass after the scan, and other losses as many as with the whole matrix. The other
features are the *design*. The loss must have one output.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.objective.links import IDENTITY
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

EVENTLESS_EFFECT = -50.0
"""It stands for minus infinity, as the effect of an absorbed level whose targets are all 0."""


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

    def cells(self, layout: Layout) -> Cells:
        return Cells.empty(layout, self.factors, self.most_cells)

    def after_accepting(
        self, sums: Quadratic, previous: Quadratic | None, prior: Prior
    ) -> tuple[StepMethod, Quadratic]:
        """If the pass has given up its cells, L-BFGS takes over."""
        if sums.cells and not sums.cells.outgrown:
            return self, sums
        previous = replace(previous, cells=None) if previous else None
        return LBFGS().after_accepting(replace(sums, cells=None), previous, prior)

    def for_next_pass(self) -> StepMethod:
        return LBFGS() if self.first_only else self

    def step(self, sums: Quadratic, prior: Prior) -> Step:
        return _newton_step(sums, prior, on_log_scale=prior.objective.loss.link is not IDENTITY)

    def first_point(self, sums: Quadratic, prior: Prior) -> Array:
        """That pass has summed a weighted least-squares problem, which needs no damping."""
        return _newton_step(sums, prior, on_log_scale=False).coefficients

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


def _newton_step(sums: Quadratic, prior: Prior, on_log_scale: bool) -> Step:
    """Solve the reduced system for the design's step, and substitute that back for the levels' step.

    With `on_log_scale`, levels are damped to about `MOST_LEVEL_MOVE`, and absorbed ones may turn out to have no events.
    """
    assert sums.cells
    features, width, gradient = sums.cells.features, prior.layout.width, sums.gradient[:, 0]
    damping = np.zeros(prior.size)
    if on_log_scale:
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
    _center_absorbed(coefficients[:, 0], sums, prior, on_log_scale)
    decrease = system.decrease + float(step @ (system.gradient - system.matrix @ step / 2))
    return Step(coefficients, decrease, needs_refining=not system.converged, reduced=system)


def _center_absorbed(coefficients: Array, sums: Quadratic, prior: Prior, on_log_scale: bool) -> None:
    """In place, move each absorbed factor's mean effect into the intercept, and set the effects without events."""
    layout, counts = prior.layout, prior.statistics.counts
    for factor in layout.absorbed:
        indices = layout.groups[factor][counts[layout.groups[factor]] > 0]
        levels, eventless = layout.width + indices, np.zeros(len(indices), bool)
        if on_log_scale:  # the Poisson gradient is the curvature less the events
            eventless = sums.gradient[levels, 0] >= sums.diagonal[levels, 0]
        if prior.objective.intercept and not eventless.all():
            mean = np.average(coefficients[levels[~eventless]], weights=counts[indices[~eventless]])
            coefficients[levels] -= mean
            coefficients[0] += mean
        coefficients[levels[eventless]] = EVENTLESS_EFFECT
