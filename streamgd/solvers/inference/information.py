"""The curvature at a fit: the outside of the sandwich."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from streamgd.arrays import Array, require, within
from streamgd.batch import Layout
from streamgd.solvers.basis import Basis
from streamgd.solvers.inference.design import Design
from streamgd.solvers.inference.totals import Totals


@dataclass
class Estimates:
    """Which coefficients a matrix is about."""

    basis: Basis
    features: Array
    """Those of the design."""
    kept: Array
    """The places of the matrix among the features times the outputs. The others are aliased, or references."""
    shown: Array
    """The features whose errors are reported. A shrunk coefficient has none."""

    def design(self, layout: Layout) -> Design:
        return Design.of(self.basis, self.features, layout)

    def state(self) -> dict[str, Any]:
        basis = self.basis
        return vars(self) | {"basis": {"intercept": basis.intercept, **basis.state()}}

    @classmethod
    def restore(cls, state: dict[str, Any], layout: Layout, outputs: int) -> Self:
        features, kept, shown = (np.array(state[key]) for key in ("features", "kept", "shown"))
        require(within(features, 0, layout.width + layout.size), np.isin(shown, features).all())
        require(np.array_equal(features[: layout.width], np.arange(layout.width)))
        require(within(kept, 0, len(features) * outputs))
        return cls(
            Basis.restore(state["basis"], bool(state["basis"]["intercept"]), layout.width), features, kept, shown
        )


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
    left_out: Array = field(default_factory=lambda: np.zeros(0, bool))
    """Marks the absorbed levels that fit their rows exactly."""
    rows_left_out: float = 0.0
    weight_left_out: float = 0.0
    prior: Array = field(default_factory=lambda: np.zeros((0, 0, 0)))
    """What the spread of shrunk effects adds to that of the gradients. First that which always counts, and then for
    each factor that which its levels take out of the clusters, if they are nested in them."""
    distance: Array = field(default_factory=lambda: np.zeros(0))
    """From the coefficients to the optimum, if the solver has stopped short."""
    references: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """The levels that the coefficients must yet be measured against."""
    smoothed: bool = False
    """The matrix is of the information, even where that is not the solver's own curvature."""
    totals: Totals | None = None
    """As far as the solver knows them."""

    def state(self) -> dict[str, Any]:
        return vars(self) | {"estimates": self.estimates.state(), "left_out": self.left_out.view(np.uint8)}

    @classmethod
    def restore(cls, state: dict[str, Any], layout: Layout) -> Self:
        """Of one output."""
        estimates = Estimates.restore(state["estimates"], layout, 1)
        parts: dict[str, Any] = {"estimates": estimates, "left_out": state["left_out"] > 0}
        return cls(**state | parts)
