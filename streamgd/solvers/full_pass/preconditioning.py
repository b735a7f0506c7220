"""A cheap stand-in for the inverse of the curvature, for models too wide for a matrix.

It is whole among the numbers and within each curve, and diagonal among the levels. L-BFGS starts each step from it,
and empirical Bayes takes it for the posterior covariance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from streamgd.core.arrays import Array
from streamgd.objective.links import IDENTITY
from streamgd.solvers.algebra.factorisation import CholeskyFactor
from streamgd.solvers.prior.blocks import BlockKind, PriorBlock
from streamgd.solvers.prior.empirical_bayes import Posterior
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.quadratic import LOSS, Quadratic

REACH = 3.0
"""How far one step may move a level on a logarithmic scale. Farther out, no curvature would bring it back."""
_JITTER = 1e-6  # columns may be duplicates
_LEAST = 0.01  # of the curvature that a feature's spread suggests
_OVERLAP = 1.5  # neighbours share rows, so a smooth change has more curvature than the diagonal shows


@dataclass(frozen=True)
class Spectrum:
    """The eigenvalues and eigenvectors of the correlations among numbers that are too many to sum in every pass."""

    values: Array
    vectors: Array

    @classmethod
    def of(cls, sums: Quadratic, prior: Prior) -> Self:
        block = prior.frame.matrix_to_standard(sums.blocks[0], 1)
        scale = np.divide(1, np.sqrt(np.diag(block)), where=np.diag(block) > 0, out=np.zeros(len(block)))
        correlations = block * scale * scale[:, None]
        np.fill_diagonal(correlations, 1)
        values, vectors = np.linalg.eigh(correlations)
        return cls(np.maximum(values, 0) + _JITTER, np.ascontiguousarray(vectors))


class _Inverse(NamedTuple):
    times: Callable[[Array], Array]
    diagonal: Callable[[], Array]


def entry_curvature(block: PriorBlock, sums: Quadratic, prior: Prior) -> float:
    """Return the curvature of all of a usual row's features in a diagonal block, in the units of its precision."""
    return float((prior.diagonal(sums)[block.features].mean(axis=1, keepdims=True) / block.scales).sum()) / (
        prior.observations
    )


class Preconditioner:
    def __init__(self, sums: Quadratic, prior: Prior, spectrum: Spectrum | None = None) -> None:
        self.sums, self.prior, self.spectrum = sums, prior, spectrum
        self.width, self.diagonal = prior.layout.width, prior.diagonal(sums)

    def posterior(self) -> Posterior:
        """Return the posterior of each part with all others held still."""
        sums, prior, width = self.sums, self.prior, self.width
        theta = prior.frame.to_standard(sums.coefficients)
        gradient = prior.frame.gradient_to_standard(sums.gradient) + prior.gradient(theta)
        variances = _reciprocal(self.diagonal + prior.ridge)
        mean = theta - variances * gradient
        if prior.ridge[:width].any() and self._dense:
            variances[:width], mean[:width] = (
                self._dense.diagonal(),
                theta[:width] - self._dense.times(gradient[:width]),
            )
        for block, inverse in self._curves:
            mean[block.features] = theta[block.features] - _each(inverse, gradient[block.features])
        covariances = {block.name: inverse for block, inverse in self._curves}
        return Posterior(mean, variances, covariances, float(sums.totals[LOSS]))

    def for_steps(self, gradient: Array) -> Callable[[Array], Array]:
        """Return the product with the inverse, made cautious where a step along this gradient could go too far."""
        sums, prior, objective = self.sums, self.prior, self.prior.objective
        bags = [block for block in prior.shrunk if block.kind in (BlockKind.WORDS, BlockKind.ENTRIES)]
        parts = self._parts(gradient, bags)
        # The stand-in for earlier rows is curved along every move, and words do better with the caution that they have.
        classes_apart = gradient.shape[1] > 1 and not (sums.has_earlier or objective.l1 or bags)
        contrasts = prior.mundlak.contrasts(prior.size) if prior.mundlak else None

        def times(vector: Array) -> Array:
            if classes_apart:  # a move that all classes share changes no probability, so only the prior sees it
                common = vector.mean(axis=1, keepdims=True)
                result = parts(vector - common)
                result += common * _reciprocal(prior.ridge) - result.mean(axis=1, keepdims=True)
            else:
                result = parts(vector)
            for block, inverse in self._curves:
                result[block.features] = _each(inverse, vector[block.features])
            if prior.mundlak and contrasts is not None:  # a feature and its fit from the levels all but cancel
                curvatures = (prior.mundlak.unexplained + prior.mundlak.precisions) / sums.coefficients.shape[1]
                result += contrasts @ (contrasts.T @ vector / curvatures[:, None])
            return result

        return times

    def _parts(self, gradient: Array, bags: list[PriorBlock]) -> Callable[[Array], Array]:
        sums, prior, width, layout = self.sums, self.prior, self.width, self.prior.layout
        curvature = self.diagonal + prior.ridge
        if prior.objective.loss.link is not IDENTITY:
            curvature[width:] = np.maximum(curvature[width:], np.abs(gradient[width:]) / REACH)
        for block in bags:  # a rare word moves with the others in its row, and so meets the curvature of them all
            curvature[block.features] += entry_curvature(block, sums, prior) * block.scales
        inverse = _reciprocal(curvature)
        if not (dense := self._dense) or (self.spectrum and (bags or prior.objective.forbids_prior)):
            return lambda vector: inverse * vector
        # Every column of levels adds up to the intercept. Centring them removes that overlap.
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
    def _curves(self) -> list[tuple[PriorBlock, Array]]:
        return [
            (block, np.linalg.inv(own + _OVERLAP * self.sums.diagonal[block.features].T[:, None] * np.eye(len(own))))
            for block, own in self.prior.curves
        ]

    @cached_property
    def _dense(self) -> _Inverse | None:
        """The inverse among the numbers, from whatever the passes have summed of their curvature."""
        if self.sums.span:
            return self._from_matrix()
        if self.spectrum:
            return self._from_spectrum(self.spectrum)
        return self._from_blocks() if self.sums.blocks.size else None

    def _from_matrix(self) -> _Inverse:
        outputs, size = self.diagonal.shape[1], self.diagonal[: self.width].size
        matrix = self.prior.frame.matrix_to_standard(self.sums.hessian(), outputs)[:size, :size]
        matrix += np.diag(np.repeat(self.prior.ridge[: self.width], outputs))
        factor = CholeskyFactor(matrix, np.arange(size))
        return _Inverse(
            lambda vector: factor.solve(vector.ravel()).reshape(vector.shape),
            lambda: factor.inverse_diagonal().reshape(self.width, outputs),
        )

    def _from_blocks(self) -> _Inverse:
        change = self.prior.frame.gradient_to_standard(np.eye(self.width))
        blocks = change @ self.sums.blocks @ change.T + np.diag(self.prior.ridge[: self.width, 0])
        diagonals = np.einsum("kjj->kj", blocks)
        # An indicator whose rows lack a class loses all its curvature, and would be thrown too far to come back.
        np.maximum(diagonals, _LEAST * self.diagonal[: self.width].T, out=diagonals)
        diagonals += _JITTER * diagonals + (diagonals <= 0)  # a column may be constant
        inverses = np.linalg.inv(blocks)
        return _Inverse(lambda vector: _each(inverses, vector), lambda: np.einsum("kjj->jk", inverses))

    def _from_spectrum(self, spectrum: Spectrum) -> _Inverse:
        """The curvature is taken to be D (s R + (1 - s) I) D, where s is the data's mean share of the diagonal D^2."""
        data, vectors = self.diagonal[: self.width], spectrum.vectors
        inverse = _reciprocal(data + self.prior.ridge[: self.width])
        shares, scales = (data * inverse).sum(axis=0) / np.count_nonzero(inverse, axis=0), np.sqrt(inverse)
        values = shares * spectrum.values[:, None] + 1 - shares
        return _Inverse(
            lambda vector: scales * (vectors @ (vectors.T @ (scales * vector) / values)),
            lambda: inverse * (vectors**2 @ (1 / values)),
        )


def _reciprocal(values: Array) -> Array:
    return np.asarray(np.divide(1, values, where=values > 0, out=np.zeros_like(values)))


def _each(matrices: Array, vector: Array) -> Array:
    """Multiply each output's column by its own matrix."""
    return np.asarray(np.einsum("kij,jk->ik", matrices, vector))
