"""Mundlak's correction, which keeps shrinkage from biasing the classical coefficients (Econometrica 46, 1978).

What is shrunk out of the levels goes to any feature that varies with them. So the levels are shrunk, not towards 0, but
towards a free multiple of that feature's own least-squares fit from the levels. Its coefficient then rests only on
what the levels cannot explain, as with fixed effects. With those fits as the columns of D, the penalty is

    the minimum over the multiples m of  (theta - D m)' S (theta - D m) / 2 + sum(precisions * m^2) / 2

A Newton method finds the fits, `full_pass/prior_update.py` keeps those that matter, and `Prior` applies them.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamgd.core.arrays import Array, Integers, are_indices, require

_JITTER = 1e-9  # of the diagonal. Two features may have the same fit.


@dataclass(frozen=True)
class Mundlak:
    """The correction of some classical features, in standard coordinates and on the scale of the summed loss."""

    features: Integers
    fits: Array
    """D: for each of the features, a column of all coefficients with its fit from the levels."""
    unexplained: Array
    """The curvature that each feature has left after its fit."""
    precisions: Array
    """The prior precision of each multiple, which decides for a feature that hardly varies within levels."""

    @classmethod
    def empty(cls) -> Self:
        """Return the correction of no feature."""
        return cls(np.zeros(0, np.int64), np.zeros((0, 0)), np.zeros(0), np.zeros(0))

    def check(self, size: int) -> None:
        """Raise ValueError unless a restored correction suits a model of `size` features."""
        require(self.features.shape == self.unexplained.shape == self.precisions.shape == self.fits.shape[1:])
        require(len(self.fits) <= size, are_indices(self.features, 0, len(self.fits)))

    def directions(self, size: int) -> Array:
        """Return D for a model that has grown to `size` features. The new ones get zeros."""
        return np.pad(self.fits, ((0, size - len(self.fits)), (0, 0)))

    def curvature(self, directions: Array, ridge: Array) -> Array:
        """Return the penalty's Hessian in the multiples, M = D' S D + diag(precisions). `ridge` is S's diagonal."""
        matrix = directions.T @ (ridge * directions)
        return np.asarray(matrix + np.diag(self.precisions + _JITTER * np.diag(matrix)))

    def contrasts(self, size: int) -> Array:
        """Return a column for each feature less its fit: a change of the coefficients that the prior hardly sees."""
        contrasts = -self.directions(size)
        contrasts[self.features, np.arange(len(self.features))] = 1
        return contrasts

    def only_biased(self, gradient: Array, dispersion: float) -> Self:
        """Return the correction of only those features that shrinkage moves by over a standard error.

        This is Hausman's test as a score test, from the loss's `gradient` at the shrunk fit. For the other features,
        shrinkage only lowers the noise.
        """
        scores = gradient[self.features] - self.fits.T @ gradient
        biased = (scores**2).sum(axis=1) > dispersion * (self.unexplained + self.precisions)
        fits = self.fits.compress(biased, axis=1)  # in row order like a restored array, so that sums round alike
        return type(self)(self.features[biased], fits, self.unexplained[biased], self.precisions[biased])

    def with_numbers(self, place: int, count: int) -> Self:
        """Return the correction for a model in which `count` dense features have been inserted at `place`."""
        if not len(self.features):
            return self
        features = np.where(self.features >= place, self.features + count, self.features)
        return replace(self, features=features, fits=np.insert(self.fits, [place] * count, 0, axis=0))
