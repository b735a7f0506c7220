"""A cheap stand-in for the inverse of the objective's Hessian H + S, for models too wide for a matrix.

It is whole among the numbers and within each curve, and diagonal among the levels. L-BFGS starts each step from it,
and empirical Bayes takes it for the posterior covariance. All is in standard coordinates.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from streamgd.core.arrays import Array
from streamgd.objective.links import IDENTITY
from streamgd.solvers.algebra.factorisation import CholeskyFactor
from streamgd.solvers.prior.blocks import PriorBlock
from streamgd.solvers.prior.empirical_bayes import Posterior
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.quadratic import LOSS, Quadratic

MOST_LEVEL_MOVE = 3.0
"""How far one step may move a level on a logarithmic scale. Farther out, no curvature would bring a rare one back."""
_JITTER = 1e-6  # of the diagonal, since columns may be duplicates
_LEAST_CURVATURE = 0.01  # of what a feature's spread suggests
_CURVE_OVERLAP = 1.5  # Neighbouring points share rows, so a smooth change has more curvature than the diagonal shows.


@dataclass(frozen=True)
class Spectrum:
    """The eigenvalues and eigenvectors of the correlations among numbers that are too many to sum in every pass."""

    values: Array
    vectors: Array

    @classmethod
    def of(cls, sums: Quadratic, prior: Prior) -> Self:
        """Return the spectrum from a pass that has summed one block, the numbers' Hessian over all outputs."""
        block = prior.frame.matrix_to_standard(sums.blocks[0], 1)
        scale = np.divide(1, np.sqrt(np.diag(block)), where=np.diag(block) > 0, out=np.zeros(len(block)))
        correlations = block * scale * scale[:, None]
        np.fill_diagonal(correlations, 1)
        values, vectors = np.linalg.eigh(correlations)
        return cls(np.maximum(values, 0) + _JITTER, np.ascontiguousarray(vectors))


class _DenseInverse(NamedTuple):
    """The inverse among the dense features, as functions for its product with a vector and for its diagonal."""

    times: Callable[[Array], Array]
    diagonal: Callable[[], Array]


def row_curvature(block: PriorBlock, sums: Quadratic, prior: Prior) -> float:
    """Return the curvature that a usual row has in all of a diagonal block's features, in the units of 1 / variance."""
    curvatures = prior.loss_diagonal(sums)[block.features].mean(axis=1, keepdims=True)
    return float((curvatures / block.scales).sum()) / prior.observations


class Preconditioner:
    """The approximate inverse of H + S at the point of some sums."""

    def __init__(self, sums: Quadratic, prior: Prior, spectrum: Spectrum | None = None) -> None:
        self.sums, self.prior, self.spectrum = sums, prior, spectrum
        self.width, self.loss_diagonal = prior.layout.width, prior.loss_diagonal(sums)

    def posterior(self) -> Posterior:
        """Return the posterior of the numbers, of each curve and of each level, with all others held still."""
        sums, prior, width = self.sums, self.prior, self.width
        theta = prior.frame.to_standard(sums.coefficients)
        gradient = prior.frame.gradient_to_standard(sums.gradient) + prior.gradient(theta)
        variances = _reciprocal(self.loss_diagonal + prior.ridge)
        mean = theta - variances * gradient
        if prior.ridge[:width].any() and self._dense_inverse:
            variances[:width] = self._dense_inverse.diagonal()
            mean[:width] = theta[:width] - self._dense_inverse.times(gradient[:width])
        for block, inverse in self._curve_inverses:
            mean[block.features] = theta[block.features] - _times_by_output(inverse, gradient[block.features])
        covariances = {block.name: inverse for block, inverse in self._curve_inverses}
        return Posterior(mean, variances, covariances, float(sums.totals[LOSS]))

    def for_steps(self, gradient: Array) -> Callable[[Array], Array]:
        """Return a function that multiplies by the inverse, damped where a step down this gradient could go far."""
        sums, prior = self.sums, self.prior
        bags = [block for block in prior.shrunk if block.is_bag]
        times_outside_curves = self._outside_curves(gradient, bags)
        # The stand-in for earlier rows is curved along every move, and words do better with the damping that they have.
        centers_classes = gradient.shape[1] > 1 and not (sums.has_earlier or prior.objective.l1 or bags)
        contrasts = prior.mundlak.contrasts(prior.size) if prior.mundlak else None

        def times(vector: Array) -> Array:
            if centers_classes:  # a move that all classes share changes no probability, so only the prior sees it
                common = vector.mean(axis=1, keepdims=True)
                result = times_outside_curves(vector - common)
                result += common * _reciprocal(prior.ridge) - result.mean(axis=1, keepdims=True)
            else:
                result = times_outside_curves(vector)
            for block, inverse in self._curve_inverses:
                result[block.features] = _times_by_output(inverse, vector[block.features])
            if prior.mundlak and contrasts is not None:  # a feature and its fit from the levels all but cancel
                curvatures = (prior.mundlak.unexplained + prior.mundlak.precisions) / sums.coefficients.shape[1]
                result += contrasts @ (contrasts.T @ vector / curvatures[:, None])
            return result

        return times

    def _outside_curves(self, gradient: Array, bags: list[PriorBlock]) -> Callable[[Array], Array]:
        """Return a function that multiplies by the numbers' inverse and divides the rest by a damped diagonal."""
        sums, prior, width, layout = self.sums, self.prior, self.width, self.prior.layout
        curvature = self.loss_diagonal + prior.ridge
        if prior.objective.loss.link is not IDENTITY:
            curvature[width:] = np.maximum(curvature[width:], np.abs(gradient[width:]) / MOST_LEVEL_MOVE)
        for block in bags:  # a rare word moves with the others in its row, and so meets the curvature of them all
            curvature[block.features] += row_curvature(block, sums, prior) * block.scales
        inverse, dense = _reciprocal(curvature), self._dense_inverse
        if not dense or (self.spectrum and (bags or prior.objective.forbids_prior)):
            return lambda vector: inverse * vector

        # The levels of each factor add up to the intercept. Centering them on their shares removes that overlap.
        shares = np.zeros_like(inverse)
        if prior.objective.intercept:
            for group in [*layout.groups[: layout.plain], layout.groups[-1]]:
                shares[width + group] = sums.diagonal[width + group] / sums.diagonal[0]

        def times(vector: Array) -> Array:
            result = inverse * (vector - shares * vector[0])
            result[:width] = dense.times(vector[:width])
            result[0] -= np.einsum("pk,pk->k", shares, result)
            return np.asarray(result)

        return times

    @cached_property
    def _curve_inverses(self) -> list[tuple[PriorBlock, Array]]:
        """Each curve, with the inverse for each output of its prior precision plus the diagonal of its rows."""
        inverses = []
        for block, precision in self.prior.curves:
            of_rows = _CURVE_OVERLAP * self.sums.diagonal[block.features].T[:, None] * np.eye(len(precision))
            inverses.append((block, np.linalg.inv(precision + of_rows)))
        return inverses

    @cached_property
    def _dense_inverse(self) -> _DenseInverse | None:
        """The inverse among the numbers, from whatever the passes have summed of their Hessian."""
        if self.sums.span:
            return self._from_matrix()
        if self.spectrum:
            return self._from_spectrum(self.spectrum)
        return self._from_blocks() if self.sums.blocks.size else None

    def _from_matrix(self) -> _DenseInverse:
        """Return the inverse from the numbers' whole Hessian, among all outputs."""
        outputs = self.loss_diagonal.shape[1]
        size = self.width * outputs
        matrix = self.prior.frame.matrix_to_standard(self.sums.hessian(), outputs)[:size, :size]
        matrix += np.diag(np.repeat(self.prior.ridge[: self.width], outputs))
        factor = CholeskyFactor(matrix, np.arange(size))
        return _DenseInverse(
            times=lambda vector: factor.solve(vector.ravel()).reshape(vector.shape),
            diagonal=lambda: factor.inverse_diagonal().reshape(self.width, outputs),
        )

    def _from_blocks(self) -> _DenseInverse:
        """Return the inverse from each output's own Hessian, which leaves out how the outputs interact."""
        to_standard = self.prior.frame.gradient_to_standard(np.eye(self.width))
        blocks = to_standard @ self.sums.blocks @ to_standard.T + np.diag(self.prior.ridge[: self.width, 0])
        diagonals = np.einsum("kjj->kj", blocks)  # a view
        # An indicator whose rows lack a class loses all its curvature, and would be thrown too far to come back.
        np.maximum(diagonals, _LEAST_CURVATURE * self.loss_diagonal[: self.width].T, out=diagonals)
        diagonals += _JITTER * diagonals + np.where(diagonals <= 0, 1, 0)  # a column may be constant
        inverses = np.linalg.inv(blocks)
        return _DenseInverse(
            times=lambda vector: _times_by_output(inverses, vector),
            diagonal=lambda: np.einsum("kjj->jk", inverses),
        )

    def _from_spectrum(self, spectrum: Spectrum) -> _DenseInverse:
        """Return the inverse of D (s R + (1 - s) I) D, which stands in for H + S.

        R has the spectrum's correlations, D^2 is the diagonal of H + S, and s is the mean share of H in that.
        """
        of_rows, vectors = self.loss_diagonal[: self.width], spectrum.vectors
        inverse = _reciprocal(of_rows + self.prior.ridge[: self.width])
        shares, scales = (of_rows * inverse).sum(axis=0) / np.count_nonzero(inverse, axis=0), np.sqrt(inverse)
        values = shares * spectrum.values[:, None] + 1 - shares
        return _DenseInverse(
            times=lambda vector: scales * (vectors @ (vectors.T @ (scales * vector) / values)),
            diagonal=lambda: inverse * (vectors**2 @ (1 / values)),
        )


def _reciprocal(values: Array) -> Array:
    """Return 1 / value for each value above 0, and 0 for the others."""
    return np.asarray(np.divide(1, values, where=values > 0, out=np.zeros_like(values)))


def _times_by_output(matrices: Array, vector: Array) -> Array:
    """Return each output's column of the vector multiplied by that output's matrix."""
    return np.asarray(np.einsum("kij,jk->ik", matrices, vector))
