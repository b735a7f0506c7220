"""Newton's step for a model with large factors, absorbed or shrunk, whose levels need no matrix.

A pass sums the curvature by cell, and `reduction.py` eliminates the levels. So least squares takes one pass after the
scan, and other losses as many as with the whole matrix.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.objective.links import IDENTITY
from streamgd.solvers.full_pass import schur_complement
from streamgd.solvers.full_pass.cholesky import ALMOST_FIXED, Newton
from streamgd.solvers.full_pass.lbfgs import LBFGS
from streamgd.solvers.full_pass.method import Step, StepMethod
from streamgd.solvers.full_pass.preconditioning import REACH, Preconditioner
from streamgd.solvers.prior.empirical_bayes import Posterior
from streamgd.solvers.prior.mundlak import Mundlak
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.cells import CURVATURE, ROWS, Cells
from streamgd.solvers.sums.design import symmetric
from streamgd.solvers.sums.effects import Effects
from streamgd.solvers.sums.quadratic import LOSS, Quadratic

EVENTLESS_EFFECT = -50.0
"""The effect of an absorbed level whose targets are all 0."""


@dataclass(frozen=True)
class Schur(Newton):
    name: ClassVar[str] = "schur"

    factors: list[int]
    """The factors whose levels are eliminated."""
    most_cells: float = np.inf
    """With more cells, L-BFGS takes over."""
    first_only: bool = False
    """It takes over after the first step, which finds Mundlak's correction for it."""

    def cells(self, layout: Layout) -> Cells:
        return Cells.empty(layout, self.factors, self.most_cells)

    def after(self, best: Quadratic | None, sums: Quadratic, prior: Prior) -> tuple[StepMethod, Quadratic]:
        if not sums.cells or sums.cells.outgrown:
            return LBFGS().after(best and replace(best, cells=None), replace(sums, cells=None), prior)
        return self, sums

    def following(self) -> StepMethod:
        return LBFGS() if self.first_only else self

    def rounds(self, sums: Quadratic, prior: Prior) -> int:
        return 12 if prior.objective.loss.quadratic else 1

    def posterior(self, sums: Quadratic, prior: Prior) -> Posterior:
        if prior.objective.loss.quadratic:
            sums = sums.at(self.step(sums, prior).coefficients)
        posterior, cells, width = Preconditioner(sums, prior).posterior(), sums.cells, prior.layout.width
        assert cells
        totals = (sums.diagonal + prior.ridge)[width:, 0]
        levels = width + np.flatnonzero(cells.level_totals(cells.tally.sums[:, ROWS]))
        posterior.variances[levels, 0] = 1 / (cells.own_curvatures(totals)[levels - width] + prior.ridge[levels, 0])
        return posterior

    def fits_from_levels(self, sums: Quadratic, prior: Prior, features: Array) -> Mundlak:
        cells, width = sums.cells, prior.layout.width
        assert cells
        eliminated = np.delete(prior.ridge[:, 0], cells.features)
        features = features[np.isin(features, cells.features)]
        if not (eliminated.any() and len(features)):
            return Mundlak.none()
        columns = prior.frame.among(cells.features).from_standard(1.0 * (cells.features[:, None] == features))
        squares = np.einsum("pk,pk->k", symmetric(cells.matrix) @ columns, columns)
        curvatures = cells.tally.sums[:, CURVATURE]
        effects = Effects(cells.tally.keys, curvatures, ALMOST_FIXED * prior.ridge[width:, 0])
        fits, explained, _ = effects.fit(cells.by_level @ columns, 1e-9 * squares)
        unexplained = np.maximum(squares - np.diag(explained), 0)
        return Mundlak(features, np.pad(fits, ((width, 0), (0, 0))), unexplained, squares / curvatures.sum())

    def step(self, sums: Quadratic, prior: Prior) -> Step:
        return self._step(sums, prior, damped=prior.objective.loss.link is not IDENTITY)

    def first_point(self, sums: Quadratic, prior: Prior) -> Array:
        return self._step(sums, prior, damped=False).coefficients

    def _step(self, sums: Quadratic, prior: Prior, damped: bool) -> Step:
        assert sums.cells
        features, width, gradient = sums.cells.features, prior.layout.width, sums.gradient[:, 0]
        damping = np.zeros(prior.size)
        if damped:  # a rare level could be thrown too far to come back
            own = gradient + prior.gradient_in_basis(sums.coefficients)[:, 0]
            damping[width:] = np.maximum(0, abs(own) / REACH - (sums.diagonal + prior.ridge)[:, 0])[width:]
        system = schur_complement.reduce_system(
            sums.cells, sums.coefficients, gradient, sums.totals[LOSS], prior, damping
        )
        factor = schur_complement.factorise(system, prior)
        step = sums.coefficients[features, 0]  # an aliased coefficient goes to 0, and the others take over its work
        step[factor.kept] = step[0] = 0
        step += factor.solve(system.gradient - system.matrix @ step)
        coefficients = sums.coefficients.copy()
        coefficients[features, 0] -= step
        coefficients[width:, 0] -= system.fits[:, -1] - system.fits[:, :-1] @ step
        _place_absorbed(coefficients[:, 0], sums, prior, damped)
        decrease = system.decrease + float(step @ (system.gradient - system.matrix @ step / 2))
        return Step(coefficients, decrease, refine=not system.converged, reduced=system)


def _place_absorbed(coefficients: Array, sums: Quadratic, prior: Prior, counts_events: bool) -> None:
    """Centre each factor's absorbed effects on 0, if there is an intercept, and put those without events far below."""
    layout, counts = prior.layout, prior.statistics.counts
    for factor in layout.absorbed:
        indices = layout.groups[factor][counts[layout.groups[factor]] > 0]
        levels, eventless = layout.width + indices, np.zeros(len(indices), bool)
        if counts_events:  # the Poisson gradient is the curvature less the events
            eventless = sums.gradient[levels, 0] >= sums.diagonal[levels, 0]
        if prior.objective.intercept and not eventless.all():
            mean = np.average(coefficients[levels[~eventless]], weights=counts[indices[~eventless]])
            coefficients[levels] -= mean
            coefficients[0] += mean
        coefficients[levels[eventless]] = EVENTLESS_EFFECT
