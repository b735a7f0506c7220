"""Mundlak's correction, which keeps shrinkage from biasing the classical coefficients (Econometrica 46, 1978).

What is shrunk out of the levels goes to any feature that varies with them. So the levels are shrunk, not towards 0, but
towards a free multiple of that feature's own least-squares fit from the levels. Its coefficient then rests only on
what the levels cannot explain, as with fixed effects.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamgd.core.arrays import Array, Integers, are_indices, require


@dataclass(frozen=True)
class Mundlak:
    """All is in standard coordinates, and on the scale of the summed loss."""

    features: Integers
    fits: Array
    """For each of the features, a column of all coefficients with its fit from the levels."""
    unexplained: Array
    """The curvature that each has left after its fit."""
    precisions: Array
    """Those of a prior on each multiple, which decides for a feature that hardly varies within levels."""

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0, np.int64), np.zeros((0, 0)), np.zeros(0), np.zeros(0))

    def check(self, size: int) -> None:
        """Raise ValueError unless a restored correction fits so many coefficients."""
        require(self.features.shape == self.unexplained.shape == self.precisions.shape == self.fits.shape[1:])
        require(len(self.fits) <= size, are_indices(self.features, 0, len(self.fits)))

    def directions(self, size: int) -> Array:
        """Return the fits for a model that may have grown since."""
        return np.pad(self.fits, ((0, size - len(self.fits)), (0, 0)))

    def curvature(self, directions: Array, ridge: Array) -> Array:
        """Return the curvature of the multiples: D' S D plus their own prior. Directions may be alike."""
        matrix = directions.T @ (ridge * directions)
        return np.asarray(matrix + np.diag(self.precisions + 1e-9 * np.diag(matrix)))

    def contrasts(self, size: int) -> Array:
        """Return each feature less its fit. These are the changes of the coefficients that the prior hardly sees."""
        contrasts = -self.directions(size)
        contrasts[self.features, np.arange(len(self.features))] = 1
        return contrasts

    def where_biased(self, gradient: Array, dispersion: float) -> Self:
        """Keep the features that shrinkage moves by over a standard error, given the loss's gradient at the shrunk fit.

        This is Hausman's test, as a score test. For the other features, shrinkage only lowers the noise.
        """
        scores = gradient[self.features] - self.fits.T @ gradient
        kept = (scores**2).sum(axis=1) > dispersion * (self.unexplained + self.precisions)
        fits = self.fits.compress(kept, axis=1)  # by rows, as once restored, or its sums would round otherwise
        return type(self)(self.features[kept], fits, self.unexplained[kept], self.precisions[kept])

    def with_numbers(self, place: int, count: int) -> Self:
        """Return the correction for a model in which so many dense features have joined at this place."""
        if not len(self.features):
            return self
        fits = np.insert(self.fits, [place] * count, 0, axis=0)
        return replace(self, features=self.features + count * (self.features >= place), fits=fits)
