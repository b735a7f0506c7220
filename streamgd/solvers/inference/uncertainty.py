"""The covariance of the coefficients: classical, robust or clustered.

It is made from a fit's `Information`, its `Totals` and perhaps a `Meat`. Reports and intervals read it.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import Array, Integers, are_indices, require
from streamgd.core.codec import LOWER_TRIANGLE
from streamgd.objective.loss import Loss
from streamgd.solvers.basis import CoordinateFrame
from streamgd.solvers.inference.information import Estimates, Information
from streamgd.solvers.inference.totals import Totals
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.design import slices, symmetric

_SILENT = 1e-6  # of the meat that a coefficient's curvature implies. Less than this is rounding.
_LEAST_WIDENING = 0.01  # an error that has grown by a smaller share is not pointed out
_ROUNDING = 1e-9  # of the meat's largest eigenvalue. A negative one that is smaller counts as 0.


class Meat(NamedTuple):
    """The summed outer products of the gradients, of rows or of clusters."""

    matrix: Array
    clusters: tuple[int, ...] = ()
    """How many clusters each column has. It is empty for rows."""
    nested: Array = np.zeros(0, bool)
    """For each absorbed or shrunk factor, whether each of its levels lies within one cluster of some column."""


@dataclass
class Uncertainty:
    """The covariance of a model's coefficients, and what intervals need besides. It is stored by field names."""

    estimates: Estimates
    covariance: Array = field(metadata=LOWER_TRIANGLE)
    """The covariance in the basis, among the coefficients that are kept."""
    observations: float
    """The rows, or their weight if that counts them."""
    parameters: float
    """The degrees of freedom that the model takes."""
    residual: float
    """The degrees of freedom that are left."""
    dispersion: float
    degrees: float
    """The degrees of freedom of Student's t, or infinity for the normal distribution."""
    clusters: list[int]
    """How many clusters each column of `--cluster-by` has."""
    widening: float
    """The most by which an error has grown because the solver stopped short of the optimum, as a share."""
    complete: bool
    """Whether it covers every coefficient, so predictions have errors too."""
    clipped: bool = False
    """Whether two-way clusters gave a covariance with negative eigenvalues, which have been set to 0."""
    widened: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    """The coefficients, numbered as in `Estimates.kept`, whose errors are noticeably larger than the formula's."""

    @classmethod
    def of(cls, loss: Loss, found: Information, totals: Totals, meat: Meat | None, counts: bool) -> Self | None:
        """Return the errors of a fit, or None if no degree of freedom or only one cluster is left.

        The covariance is dispersion * H^-1, or with a meat M the sandwich H^-1 M H^-1.
        With `counts`, a weight stands for so many observations.
        """
        observations = totals.weight if counts else totals.rows
        used = observations - (found.weight_left_out if counts else found.rows_left_out)
        residual = used - found.parameters
        clusters = meat.clusters if meat else ()
        if residual <= 0 or any(count < 2 for count in clusters):
            return None
        bread = _inverse(found.matrix)
        if loss.robust and not found.smoothed:
            bread *= totals.curvature / totals.information
        noise = totals.squared_gradient / totals.information * totals.weight / residual
        dispersion = _dispersion(loss, totals.pearson / residual, noise)
        covariance, clipped, added = dispersion * bread, False, np.zeros(len(bread))
        if meat:
            middle = meat.matrix[np.ix_(found.estimates.kept, found.estimates.kept)] * _correction(meat, found, used)
            if len(clusters) > 1 and (negative := _negative_part(middle, found.matrix)).any():
                middle, clipped = middle - negative, True
            covariance, added = _sandwich(bread, middle, found, meat.nested, noise)
        widening = 0.0
        if len(found.distance):
            widening = _widening(covariance, found.distance)
            covariance += np.outer(found.distance, found.distance)
            added += found.distance**2
        variances = np.diag(covariance)
        return cls(
            estimates=found.estimates,
            covariance=symmetric(covariance),
            observations=observations,
            parameters=found.parameters + int(found.left_out.sum()),
            residual=residual,
            dispersion=dispersion / (2 if loss.quadratic else 1),  # that loss is not halved
            degrees=_student_degrees(loss, clusters, residual),
            clusters=list(clusters),
            widening=widening,
            complete=found.complete,
            clipped=clipped,
            widened=found.estimates.kept[variances > (1 + _LEAST_WIDENING) ** 2 * (variances - added)],
        )

    def _whole(self, outputs: int) -> Array:
        """Return the covariance among all the design's coefficients, with zeros for those that are not kept."""
        size, kept = len(self.estimates.features) * outputs, self.estimates.kept
        whole = np.zeros((size, size))
        whole[np.ix_(kept, kept)] = symmetric(self.covariance)
        return whole

    def in_units(self, layout: Layout, statistics: Statistics, outputs: int) -> Array:
        """Return the covariance among the features times the outputs, in the file's units. What is not kept has NaN."""
        features, whole = self.estimates.features, self._whole(outputs)
        frame = CoordinateFrame(
            self.estimates.basis, statistics.scaling(centered=False, standardized=False), layout.flags
        )
        rebased = self._shrunk_references(layout) if self.estimates.basis.intercept else []
        for _ in range(2):  # the rows, and then the columns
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
        """Return the variance of each row's margin, x' covariance x, for a model with one output."""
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
        require(are_indices(self.widened, 0, len(self.estimates.features) * outputs))


def _dispersion(loss: Loss, pearson: float, noise: float) -> float:
    """Return the factor of a classical covariance: Pearson's estimate, the gradients' noise, or 1 if it is implied."""
    if loss.dispersed:
        return pearson
    return noise if loss.robust else 1.0


def _correction(meat: Meat, found: Information, observations: float) -> float:
    """Return the meat's usual factor for n observations, k parameters and G clusters, as fixest has it.

    That is n / (n - k) for rows, known as HC1, and G / (G - 1) * (n - 1) / (n - k) for clusters. Of two columns, G
    counts the one with fewer.
    """
    if not meat.clusters:
        return observations / (observations - found.parameters)
    parameters, fewest = found.parameters - float(found.spent[meat.nested].sum()), min(meat.clusters)
    return fewest / (fewest - 1) * (observations - 1) / (observations - parameters)


def _negative_part(meat: Array, curvature: Array) -> Array:
    """Return the part of the meat that has negative eigenvalues, without which it is positive semidefinite.

    They are taken in coordinates in which the curvature is the identity, so that units and references do not matter.
    """
    scale = np.sqrt(np.diag(curvature))
    sizes, directions = np.linalg.eigh(curvature / np.outer(scale, scale))
    whitening = directions / np.sqrt(np.maximum(sizes, np.finfo(float).eps)) / scale[:, None]
    values, vectors = np.linalg.eigh(whitening.T @ meat @ whitening)
    negative = values < -_ROUNDING * np.abs(values).max(initial=0)
    parts = curvature @ whitening @ vectors[:, negative]
    return np.asarray(parts * values[negative] @ parts.T)


def _sandwich(bread: Array, middle: Array, found: Information, nested: Array, noise: float) -> tuple[Array, Array]:
    """Return bread * middle * bread, and what had to be added to its diagonal. `nested` is as in `Meat`.

    The middle gets the prior's share too.
    """
    if len(found.prior):
        middle = middle + noise * (found.prior[0] + found.prior[1:][np.flatnonzero(nested)].sum(axis=0))
    # A level with one row, no events or one cluster has no gradient left, which does not make it certain.
    curvatures = np.diag(found.matrix)
    added = np.where(np.diag(middle) < _SILENT * noise * curvatures, noise / curvatures, 0.0)
    return bread @ middle @ bread + np.diag(added), added


def _widening(covariance: Array, distance: Array) -> float:
    """Return the largest share by which an error grows if the squared distance to the optimum is added to it."""
    variances = np.diag(covariance)
    uncertain = variances > 0
    return math.sqrt(1 + (distance[uncertain] ** 2 / variances[uncertain]).max(initial=0)) - 1


def _student_degrees(loss: Loss, clusters: tuple[int, ...], residual: float) -> float:
    """Return the degrees of freedom of Student's t for the intervals, or infinity for the normal distribution."""
    if clusters:
        return min(clusters) - 1
    return residual if loss.quadratic or loss.robust else math.inf


def _inverse(matrix: Array) -> Array:
    """Return the inverse. The diagonal is scaled to 1 first, so that the columns' units cost no digits."""
    scale = 1 / np.sqrt(np.diag(matrix))
    scales = np.outer(scale, scale)
    return np.asarray(np.linalg.inv(matrix * scales) * scales)
