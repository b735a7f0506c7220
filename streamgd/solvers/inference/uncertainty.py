"""The covariance of the coefficients, of each kind."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import Array, require
from streamgd.core.codec import LOWER_TRIANGLE
from streamgd.objective.loss import Loss
from streamgd.solvers.basis import Frame
from streamgd.solvers.inference.information import Estimates, Information
from streamgd.solvers.inference.totals import Totals
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.design import slices, symmetric

_SILENT = 1e-6  # of the spread that a coefficient's curvature implies


class Meat(NamedTuple):
    """The summed outer products of the gradients, of rows or of clusters."""

    matrix: Array
    clusters: int | None = None
    nested: Array = np.zeros(0, bool)


@dataclass
class Uncertainty:
    estimates: Estimates
    covariance: Array = field(metadata=LOWER_TRIANGLE)
    """In the basis, among the coefficients that are kept."""
    observations: float
    """The rows, or their weight if that counts them."""
    parameters: float
    residual: float
    """Degrees of freedom."""
    dispersion: float
    degrees: float
    """Of Student's t, or infinity for the normal distribution."""
    clusters: int | None
    widening: float
    """The most by which an error has grown because the solver stopped short of the optimum, as a share."""
    complete: bool
    """It covers every coefficient, so predictions have errors too."""

    @classmethod
    def of(cls, loss: Loss, found: Information, totals: Totals, spread: Meat | None, counts: bool) -> Self | None:
        """Classical errors, unless there is a spread. None if no degree of freedom is left."""
        observations = totals.weight if counts else totals.rows
        used = observations - (found.weight_left_out if counts else found.rows_left_out)
        residual = used - found.parameters
        clusters = spread.clusters if spread else None
        if residual <= 0 or (clusters is not None and clusters < 2):
            return None
        inverse = _inverse(found.matrix)
        if loss.robust and not found.smoothed:
            inverse *= totals.curvature / totals.information
        noise = totals.squared_gradient / totals.information * totals.weight / residual
        dispersion = totals.pearson / residual if loss.dispersed else noise if loss.robust else 1.0
        covariance = dispersion * inverse
        if spread:
            middle = spread.matrix[np.ix_(found.estimates.kept, found.estimates.kept)]
            if clusters:
                free = found.parameters - found.spent[spread.nested].sum()
                middle = middle * (clusters / (clusters - 1) * (used - 1) / (used - free))
            else:
                middle = middle * (used / residual)
            if len(found.prior):
                middle += noise * (found.prior[0] + found.prior[1:][np.flatnonzero(spread.nested)].sum(axis=0))
            covariance = inverse @ middle @ inverse
            # A level with one row, no events or one cluster has no gradient left, which does not make it certain.
            silent = np.flatnonzero(np.diag(middle) < _SILENT * noise * np.diag(found.matrix))
            covariance[silent, silent] += noise / np.diag(found.matrix)[silent]
        widening = 0.0
        if len(found.distance):
            variances = np.diag(covariance)
            widening = math.sqrt(1 + (found.distance[variances > 0] ** 2 / variances[variances > 0]).max(initial=0)) - 1
            covariance += np.outer(found.distance, found.distance)
        return cls(
            estimates=found.estimates,
            covariance=symmetric(covariance),
            observations=observations,
            parameters=found.parameters + int(found.left_out.sum()),
            residual=residual,
            dispersion=dispersion / (2 if loss.quadratic else 1),  # that loss is not halved
            degrees=clusters - 1 if clusters else residual if loss.quadratic or loss.robust else math.inf,
            clusters=clusters,
            widening=widening,
            complete=found.complete,
        )

    def _whole(self, outputs: int) -> Array:
        """With zeros for what is not kept."""
        size, kept = len(self.estimates.features) * outputs, self.estimates.kept
        whole = np.zeros((size, size))
        whole[np.ix_(kept, kept)] = symmetric(self.covariance)
        return whole

    def in_units(self, layout: Layout, statistics: Statistics, outputs: int) -> Array:
        """The covariance among the features times the outputs, in the file's units. NaN for what is not kept."""
        features, whole = self.estimates.features, self._whole(outputs)
        frame = Frame(self.estimates.basis, statistics.scaling(centered=False, standardized=False), layout.flags)
        rebased = self._shrunk_references(layout) if self.estimates.basis.intercept else []
        for _ in range(2):
            rows = frame.among(features).to_standard(whole.reshape(len(features), -1))
            for levels, reference in rebased:
                rows[0] += rows[reference]
                rows[levels] -= rows[reference].copy()
            whole = rows.reshape(whole.shape).T
        undecided = np.ones((len(features), outputs), bool)
        undecided.ravel()[self.estimates.kept] = False
        undecided[[reference for _, reference in rebased]] = True
        whole[undecided.ravel()] = whole[:, undecided.ravel()] = np.nan
        return whole

    def _shrunk_references(self, layout: Layout) -> list[tuple[Array, int]]:
        """Return the places of the levels and of the reference of each shrunk factor for which the user chose one."""
        features, found = self.estimates.features, []
        for group in layout.groups[: layout.plain]:
            own = layout.width + np.intersect1d(group, layout.references)
            if len(own) == 1 and own[0] in self.estimates.shrunk:
                found.append((features.searchsorted(layout.width + group), int(features.searchsorted(own[0]))))
        return found

    def variances(self, batch: Batch, layout: Layout, statistics: Statistics) -> Array:
        """Of each row's margin, for one output."""
        design, whole = self.estimates.design(layout), self._whole(1)
        batch = batch._replace(values=batch.values.copy())
        unflagged = np.flatnonzero(layout.flags < 0)
        numbers = batch.dense[:, unflagged]
        batch.dense[:, unflagged] = np.where(np.isnan(numbers), statistics.means[unflagged], numbers)
        rows = design.rows(batch)
        return np.concatenate([rows.take(part).forms(whole) for part in slices(batch.rows, batch.width)])

    def check(self, layout: Layout, outputs: int) -> None:
        """Raise ValueError unless a restored covariance is of these features."""
        self.estimates.check(layout, outputs)
        require(len(self.covariance) == len(self.estimates.kept))


def _inverse(matrix: Array) -> Array:
    scales = np.outer(*[1 / np.sqrt(np.diag(matrix))] * 2)
    return np.asarray(np.linalg.inv(matrix * scales) * scales)
