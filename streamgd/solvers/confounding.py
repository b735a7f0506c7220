"""Keeps shrinkage from biasing the other coefficients.

What is shrunk out of the levels goes to any feature that varies with them. So the levels are shrunk, not towards
0, but towards a free multiple of that feature's own least-squares fit from all shrunk features. Its coefficient
then rests only on what the levels cannot explain, as with fixed effects (Mundlak, Econometrica 46, 1978).

The fits are found by conjugate gradients, from products of the curvature with a few directions. For classes,
rows count by their weight alone: their curvature follows the levels' own labels, and fits that knew those would
inflate the coefficient.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from streamgd.arrays import Array

_MOST_VALUES = 4 << 20  # in the fits of all features together
_MOST_PRODUCTS = 50
_SUSPECT = 0.3  # standard errors, by a measure that understates
_NEGLIGIBLE = 0.005  # of the prior's spread
_SETTLED = 1e-4  # of what a fit leaves unexplained


class Evidence(NamedTuple):
    """The summed loss at the shrunk fit, in standard coordinates."""

    shrunk: Array
    pools: int
    gradient: Array
    diagonal: Array
    curvature: float
    """Of all rows and outputs."""
    noise: float
    prior: float
    """The variance of an effect, before the data."""

    def preconditioned(self, vectors: Array) -> Array:
        """Divided by the curvature of the intercept and of each shrunk feature, and 0 elsewhere."""
        diagonal = self.diagonal.sum(axis=1)
        used = (self.shrunk | (np.arange(len(diagonal)) == 0)) & (diagonal > 0)
        return np.asarray(vectors * np.divide(1, diagonal, where=used, out=np.zeros(len(diagonal)))[:, None])


@dataclass(frozen=True)
class Confounding:
    """The first product finds the suspects, the second starts their fits, and the others improve them."""

    products: int
    features: Array
    fits: Array
    """A column of coefficients for each of the features."""
    unexplained: Array
    """The curvature that each has left after its fit."""
    precisions: Array
    """Of a prior on each multiple. It decides for a feature that hardly varies within levels."""
    residuals: Array
    directions: Array
    """What the curvature is to be multiplied with next. It has no columns once the fits are found."""

    @classmethod
    def start(cls, evidence: Evidence) -> Self:
        none, nothing = np.zeros(0), evidence.gradient[:, :0]
        return cls(0, none.astype(np.int64), nothing, none, none, nothing, evidence.preconditioned(evidence.gradient))

    @property
    def pending(self) -> bool:
        return bool(self.directions.shape[1])

    def contrasts(self, size: int) -> Array:
        """Each feature less its fit: the changes to the coefficients that the penalty hardly sees."""
        contrasts = -np.pad(self.fits, ((0, size - len(self.fits)), (0, 0)))
        contrasts[self.features, np.arange(len(self.features))] = 1
        return contrasts

    def with_numbers(self, place: int, count: int) -> Self:
        fits = np.insert(self.fits, [place] * count, 0, axis=0)
        features = self.features + count * (self.features >= place)
        return replace(self, features=features, fits=fits, residuals=fits[:, :0], directions=fits[:, :0])

    def after(self, product: Array, evidence: Evidence) -> Self:
        """The next step, given the curvature times `directions`."""
        new = replace(self, products=self.products + 1)
        if self.products == 0:
            return new._suspects(product, evidence)
        if self.products == 1:
            totals = product[self.features, np.arange(len(self.features))]
            precisions = evidence.noise / evidence.prior * totals / evidence.curvature
            directions = evidence.preconditioned(product)
            return replace(new, unexplained=totals, precisions=precisions, residuals=product, directions=directions)
        squares = _dots(self.residuals, evidence.preconditioned(self.residuals))
        steps = _ratios(squares, _dots(self.directions, product))
        residuals = self.residuals - steps * product
        unexplained = np.maximum(self.unexplained - steps * squares, 0)
        descent = evidence.preconditioned(residuals)
        left = _dots(residuals, descent)
        # A fit that has come to rest stays there, or rounding would move it far along directions without curvature.
        moving = np.minimum(steps * squares, 100 * left) > _SETTLED * (unexplained + self.precisions)
        directions = (descent + _ratios(left, squares) * self.directions) * moving
        fits = self.fits + steps * self.directions
        new = replace(new, fits=fits, unexplained=unexplained, residuals=residuals, directions=directions)
        return new if moving.any() and new.products < _MOST_PRODUCTS else new._biased(evidence)

    def _suspects(self, scores: Array, evidence: Evidence) -> Self:
        """`scores` are about the gradients that the free features would have if no level were shrunk."""
        sizes = np.sqrt(_ratios(scores**2, evidence.diagonal).mean(axis=1)) / evidence.pools
        sizes[evidence.shrunk] = sizes[0] = 0
        least = max(_SUSPECT * evidence.noise**0.5, _NEGLIGIBLE * (evidence.prior * evidence.curvature) ** 0.5)
        features = np.flatnonzero(sizes > least)
        features = features[np.argsort(-sizes[features], kind="stable")[: max(2, _MOST_VALUES // len(sizes))]]
        new = replace(self, features=features, fits=np.zeros((len(sizes), len(features))))
        none = np.zeros(len(features))
        return replace(new, unexplained=none, precisions=none, directions=new.contrasts(len(sizes)))

    def _biased(self, evidence: Evidence) -> Self:
        """Keep the features that shrinkage moves by over a standard error. For the others it only lowers the noise."""
        scores = self.contrasts(len(self.fits)).T @ evidence.gradient
        kept = (scores**2).sum(axis=1) > evidence.noise * (self.unexplained + self.precisions)
        return replace(
            self,
            features=self.features[kept],
            fits=self.fits.compress(kept, axis=1),  # by rows, as once restored, or its sums would round otherwise
            unexplained=self.unexplained[kept],
            precisions=self.precisions[kept],
            residuals=self.fits[:, :0],
            directions=self.fits[:, :0],
        )


def _dots(first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("pk,pk->k", first, second))


def _ratios(above: Array, below: Array) -> Array:
    return np.asarray(np.divide(above, below, where=below > 0, out=np.zeros_like(above)))
