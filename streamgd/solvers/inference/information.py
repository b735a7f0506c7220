"""The curvature at a fit: the outside of the sandwich."""

from dataclasses import dataclass, field

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array, Integers, are_indices, require
from streamgd.solvers.basis import Basis
from streamgd.solvers.sums.design import Design


@dataclass
class Estimates:
    """Which coefficients a matrix is about."""

    basis: Basis
    features: Integers
    """Those of the design."""
    kept: Integers
    """The places of the matrix among the features times the outputs. The others are aliased, or references."""
    shown: Integers
    """The features whose errors are reported."""
    shrunk: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    """The features that have a prior, so that their errors are posterior standard deviations."""

    def design(self, layout: Layout) -> Design:
        return Design.of(self.basis, self.features, layout)

    def check(self, layout: Layout, outputs: int) -> None:
        """Raise ValueError unless restored estimates are of these features."""
        self.basis.check(layout.width)
        require(are_indices(self.features, 0, layout.width + layout.size), np.isin(self.shown, self.features).all())
        require(np.array_equal(self.features[: layout.width], np.arange(layout.width)))
        require(are_indices(self.kept, 0, len(self.features) * outputs))


@dataclass
class Information:
    estimates: Estimates
    matrix: Array
    """Of the summed loss and the penalty, once any levels outside the design follow the coefficients."""
    factors: list[int] = field(default_factory=list)
    """Those that are absorbed or shrunk."""
    spent: Array = field(default_factory=lambda: np.zeros(0))
    """The degrees of freedom that each of them takes."""
    parameters: float = 0.0
    """Those that the whole model takes."""
    fits: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """If the factors' levels are not in the design: by feature index, each feature's fit from them."""
    left_out: Integers = field(default_factory=lambda: np.zeros(0, bool))
    """Marks the absorbed levels that fit their rows exactly."""
    rows_left_out: float = 0.0
    weight_left_out: float = 0.0
    prior: Array = field(default_factory=lambda: np.zeros((0, 0, 0)))
    """What the spread of shrunk effects adds to that of the gradients. First that which always counts, and then for
    each factor that which its levels take out of the clusters, if they are nested in them."""
    distance: Array = field(default_factory=lambda: np.zeros(0))
    """From the coefficients to the optimum, if the solver has stopped short."""
    references: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    """The levels that the coefficients must yet be measured against."""
    complete: bool = True
    """The matrix covers every coefficient."""
    smoothed: bool = False
    """The matrix is of the information, even where that is not the solver's own curvature."""
    totals: list[float] = field(default_factory=list)
    """The first of `Totals`, as far as the solver knows them."""

    def check(self, layout: Layout) -> None:
        """Raise ValueError unless restored information is of these features and one output."""
        self.estimates.check(layout, 1)
        require(self.matrix.shape == (len(self.estimates.kept),) * 2, len(self.left_out) in (0, layout.size))
        require(self.fits.shape in ((0, 0), (layout.size, len(self.estimates.features))))
