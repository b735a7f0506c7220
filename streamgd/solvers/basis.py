"""The two sets of coordinates that full-pass solvers use.

Sums are taken in a `Basis`, which is fixed before the first row, so that the sums of any rows add up.
Penalties and first-order steps are in standard coordinates, which are known only after a pass.
Coefficients have a row for each weight (intercept, numbers, indexed features) and a column for each output.
"""

import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from streamgd.batches.batch import TARGET, Batch, Layout
from streamgd.batches.buffers import aligned, grow_rows
from streamgd.core.arrays import Array, Integers, are_indices, require
from streamgd.jit import helper
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.weights import CENTER, FILL, INVERSE, Weights, dot

_NEARLY_DEPENDENT = 0.1  # of a column's length is left after taking out the columns before it
_DEPENDENT = 1e-9  # of its length. What is left below this is rounding, and is not taken out of later columns.


class Coordinates(NamedTuple):
    """A basis as an argument of a kernel."""

    intercept: bool
    scaling: Array
    dependent: Array
    mixes: Array


@dataclass(frozen=True)
class Basis:
    """Numbers less their origin, a missing one as 0, and nearly dependent columns replaced by what is new in them.

    Squaring a matrix squares its condition number. Taking the dependence out of each row beforehand
    keeps as many digits as a QR factorisation would, for the price of sums.
    """

    intercept: bool
    origin: Array
    """What is subtracted from each dense column. Without an intercept it is 0."""
    dependent: Integers
    """The places of the columns that are nearly combinations of earlier ones."""
    mixes: Array
    """For each dependent column, the multiples of earlier columns that are added to it."""

    @classmethod
    def shifted(cls, origin: Array, intercept: bool) -> Self:
        """Return the basis that only subtracts an origin, if there is an intercept to make up for that."""
        return cls(intercept, origin * intercept, np.zeros(0, np.int64), np.zeros((0, len(origin))))

    def check(self, width: int) -> None:
        """Raise ValueError unless a restored basis is one of so many dense columns."""
        require(self.origin.shape == (width,), self.dependent.ndim == 1, are_indices(self.dependent, 0, width))
        require(self.mixes.shape == (len(self.dependent), width))

    def decorrelated(self, sample: Batch) -> Self:
        """Return the basis in which Gram-Schmidt has made the sample's nearly dependent columns orthogonal."""
        width = len(self.origin)
        every = 1 + sample.rows // max(4096, 8 * width)
        z = sample.values[::every, TARGET : TARGET + width] - self.origin
        if len(z) < 2 * width:
            return self
        z = np.nan_to_num(z)
        z[:, 0] = self.intercept
        left = np.asarray(np.linalg.qr(z, mode="r")).T.copy()  # a row for each column, with the same inner products
        lengths, mixes = np.linalg.norm(left, axis=1), np.eye(width)
        for j in range(width):
            if (length := np.linalg.norm(left[j])) > _DEPENDENT * lengths[j]:
                shares = left[j + 1 :] @ left[j] / length**2
                left[j + 1 :] -= np.outer(shares, left[j])
                mixes[j + 1 :] -= np.outer(shares, mixes[j])
        dependent = np.flatnonzero(np.linalg.norm(left, axis=1) < _NEARLY_DEPENDENT * lengths)
        return type(self)(self.intercept, self.origin, dependent, (mixes - np.eye(width))[dependent])

    def with_numbers(self, place: int, origin: Array) -> Self:
        """Return the basis with further dense columns, which have these origins, inserted at this place."""
        places = [place] * len(origin)
        return replace(
            self,
            origin=np.insert(self.origin, places, origin * self.intercept),
            dependent=self.dependent + len(origin) * (self.dependent >= place),
            mixes=np.insert(self.mixes, places, 0, axis=1),
        )

    @property
    def scaling(self) -> Array:
        """The scaling that subtracts the origin, and makes a missing number 0."""
        return aligned(np.stack([self.origin, self.origin, np.ones_like(self.origin)]))

    @property
    def coordinates(self) -> Coordinates:
        """The basis in the form that kernels take."""
        return Coordinates(self.intercept, self.scaling, self.dependent, self.mixes)

    def unmixed(self, coefficients: Array) -> Array:
        """Return the same model's coefficients on the shifted columns themselves."""
        weights = coefficients.copy()
        weights[: len(self.origin)] += self.mixes.T @ coefficients[self.dependent]
        return weights

    def weights(self, coefficients: Array, statistics: Statistics, unseen: Array, layout: Layout) -> Weights:
        """Return the model with these coefficients. If a column has never lacked a value, a missing one is its mean."""
        coefficients, scaling = self.unmixed(coefficients), self.scaling
        counts = grow_rows(statistics.counts, layout.size)
        unflagged = np.append(counts, 0)[layout.flags] == 0
        scaling[FILL, unflagged] = statistics.means[unflagged]
        return Weights.of(
            scaling, coefficients[: layout.width].T, coefficients[layout.width :].copy(), unseen, counts, layout
        )

    def mixed(self, weights: Array) -> Array:
        """Return the coefficients in the basis, given those on the shifted columns. It undoes `unmixed`."""
        own = np.linalg.solve(self._triangle.T, weights[self.dependent])
        coefficients = weights.copy()
        coefficients[: len(self.origin)] -= self.mixes.T @ own
        return coefficients

    def mixed_gradient(self, gradient: Array) -> Array:
        """Return the gradient in the basis, given that by the coefficients of the shifted columns."""
        mixed = gradient.copy()
        mixed[self.dependent] += self.mixes @ gradient[: len(self.origin)]
        return mixed

    def unmixed_gradient(self, gradient: Array) -> Array:
        """Return the gradient by the coefficients of the shifted columns, given that in the basis."""
        unmixed = gradient.copy()
        unmixed[self.dependent] -= np.linalg.solve(self._triangle, self.mixes @ gradient[: len(self.origin)])
        return unmixed

    @property
    def _triangle(self) -> Array:
        """The unit lower triangle by which the dependent columns are mixed with each other."""
        return np.asarray(np.eye(len(self.dependent)) + self.mixes[:, self.dependent])


@helper
def mix(z: Array, dependent: Array, mixes: Array) -> None:
    """Turn a row of shifted numbers into the basis, in place."""
    for m in range(len(dependent) - 1, -1, -1):
        z[dependent[m]] += dot(mixes[m], z[: dependent[m]])


class CoordinateFrame:
    """The linear map between a basis and standard coordinates, in which numbers are centred and scaled by `scaling`.

    Both describe the same margins. Coefficients may lack the indexed features.
    """

    def __init__(self, basis: Basis, scaling: Array, flags: Array) -> None:
        self.basis, self.flags, self.width = basis, flags, len(flags)
        # How far each number's center, and the value that a missing one counts as, lie from the basis's origin.
        self.shift, self.refill = (scaling[[CENTER, FILL]] - basis.origin)[:, :, None]
        self.inverse = np.where(scaling[INVERSE] > 0, scaling[INVERSE], 1.0)[:, None]
        self.shift[0], self.inverse[0] = 0, 1

    def among(self, features: Array) -> "CoordinateFrame":
        """Return the map for coefficients that have only these features, which rise and include the dense ones."""
        narrow, flags = copy.copy(self), self.width + self.flags
        narrow.flags = np.where((self.flags >= 0) & np.isin(flags, features), features.searchsorted(flags), -1)
        narrow.flags -= self.width
        return narrow

    def _flags(self, coefficients: Array) -> tuple[Array, Array]:
        """Return the dense columns whose missing flag is among these coefficients, and the places of those flags."""
        columns = np.flatnonzero((self.flags >= 0) & (self.width + self.flags < len(coefficients)))
        return columns, self.width + self.flags[columns]

    def to_standard(self, coefficients: Array) -> Array:
        """Return the standard coefficients of the model that has these in the basis."""
        theta = self.basis.unmixed(coefficients)
        dense, (columns, flags) = theta[: self.width], self._flags(coefficients)
        theta[flags] -= dense[columns] * self.refill[columns]
        theta[0] += (dense * self.shift).sum(axis=0)
        dense /= self.inverse
        return theta

    def from_standard(self, theta: Array) -> Array:
        """Return the coefficients in the basis of the model that has these standard ones."""
        weights = theta.copy()
        dense, (columns, flags) = weights[: self.width], self._flags(theta)
        dense *= self.inverse
        weights[0] -= (dense * self.shift).sum(axis=0)
        weights[flags] += dense[columns] * self.refill[columns]
        return self.basis.mixed(weights)

    def gradient_to_standard(self, gradient: Array) -> Array:
        """Return the gradient by the standard coefficients, given that in the basis."""
        standard = self.basis.unmixed_gradient(gradient)
        dense, (columns, flags) = standard[: self.width], self._flags(gradient)
        dense[columns] += standard[flags] * self.refill[columns]
        dense -= standard[0] * self.shift
        dense *= self.inverse
        return standard

    def gradient_from_standard(self, standard: Array) -> Array:
        """Return the gradient in the basis, given that by the standard coefficients."""
        gradient = standard.copy()
        dense, (columns, flags) = gradient[: self.width], self._flags(standard)
        dense /= self.inverse
        dense += standard[0] * self.shift
        dense[columns] -= standard[flags] * self.refill[columns]
        gradient[self.basis.dependent] += self.basis.mixes @ dense
        return gradient

    def matrix_to_standard(self, matrix: Array, outputs: int) -> Array:
        """Return the Hessian in standard coordinates, given that in the basis. A weight's outputs are neighbours."""
        for _ in range(2):
            rows = self.gradient_to_standard(matrix.reshape(len(matrix) // outputs, -1))
            matrix = rows.reshape(matrix.shape).T
        return matrix
