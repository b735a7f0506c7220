"""The curvature at a fit, whose inverse is the bread of the sandwich, and what else the errors need of the fit.

`full_pass/fit_information.py` makes it and `uncertainty.py` uses it. Both classes are stored by their field names.
"""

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
    """The features of the design: the dense ones first, then width + index."""
    kept: Integers
    """The places of the matrix among the features times the outputs. The others are aliased, or references."""
    shown: Integers
    """The features whose errors are reported."""
    shrunk: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    """The features that have a prior, so that their errors are posterior standard deviations."""

    def design(self, layout: Layout) -> Design:
        """Return the design of these features, which writes out rows for them."""
        return Design.of(self.basis, self.features, layout)

    def check(self, layout: Layout, outputs: int) -> None:
        """Raise ValueError unless restored estimates are of these features."""
        self.basis.check(layout.width)
        require(are_indices(self.features, 0, layout.width + layout.size), np.isin(self.shown, self.features).all())
        require(np.array_equal(self.features[: layout.width], np.arange(layout.width)))
        require(are_indices(self.kept, 0, len(self.features) * outputs))


@dataclass
class Information:
    """The information matrix of a fit, with the degrees of freedom that the fit has taken."""

    estimates: Estimates
    matrix: Array
    """The Hessian of the summed loss and the penalty, once any levels outside the design follow the coefficients."""
    factors: list[int] = field(default_factory=list)
    """The factors that are absorbed or shrunk."""
    spent: Array = field(default_factory=lambda: np.zeros(0))
    """The degrees of freedom that each of them takes."""
    parameters: float = 0.0
    """The degrees of freedom that the whole model takes."""
    fits: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """If the factors' levels are not in the design: by feature index, each feature's fit from them."""
    left_out: Integers = field(default_factory=lambda: np.zeros(0, bool))
    """Marks the absorbed levels that fit their rows exactly."""
    rows_left_out: float = 0.0
    """How many rows have such a level. They do not count as observations."""
    weight_left_out: float = 0.0
    prior: Array = field(default_factory=lambda: np.zeros((0, 0, 0)))
    """What the spread of shrunk effects adds to the meat.

    The first matrix always counts. Then comes one for each factor: what its levels take out of the clusters' sums,
    which counts if they are nested in the clusters.
    """
    distance: Array = field(default_factory=lambda: np.zeros(0))
    """The step between the coefficients and the optimum, if the solver has stopped short."""
    references: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    """The levels that the coefficients must yet be measured against."""
    complete: bool = True
    """Whether the matrix covers every coefficient."""
    smoothed: bool = False
    """Whether the matrix comes from `Loss.information`, which for a robust loss is not the solver's own curvature."""
    totals: list[float] = field(default_factory=list)
    """The first fields of `Totals`, as far as the solver knows them."""

    def check(self, layout: Layout) -> None:
        """Raise ValueError unless restored information is of these features and one output."""
        self.estimates.check(layout, 1)
        require(self.matrix.shape == (len(self.estimates.kept),) * 2, len(self.left_out) in (0, layout.size))
        require(self.fits.shape in ((0, 0), (layout.size, len(self.estimates.features))))
