"""The pass that finds the curvature at a fit, for a solver that does not know it, such as SGD or L-BFGS.

It also sums the gradient, which tells how far that solver has stopped from the optimum.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from streamgd.batches.accumulator import Accumulator, Extent, Renumbering, Verdict
from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import require
from streamgd.core.codec import decode, encode
from streamgd.objective.loss import Loss
from streamgd.solvers.inference.accumulators import NamedSums
from streamgd.solvers.inference.derivatives import Derivatives, derivatives
from streamgd.solvers.sums.cells import Cells, DesignSums
from streamgd.solvers.sums.design import Design
from streamgd.solvers.weights import Weights


class CurvatureParameters(NamedTuple):
    """The model whose curvature is wanted, and the features that get a matrix."""

    loss: Loss
    weights: Weights
    design: Design
    bandwidth: float
    """As for `derivatives`."""


class CurvaturePass(Accumulator):
    """Sums the information into cells, for a loss with one output. It stops if the cells grow too many."""

    activity = NamedSums.activity

    def __init__(self, parameters: CurvatureParameters, cells: Cells, layout: Layout | None) -> None:
        """The layout serves only to check a restored state, so a worker's copy has none."""
        self.parameters: CurvatureParameters | None = parameters
        self.cells, self.layout = cells, layout
        self.gradient = np.zeros(len(parameters.design.basis.origin) + len(parameters.design.columns))

    def measure(self, batch: Batch) -> tuple[Derivatives, DesignSums]:
        assert self.parameters
        loss, weights, design, bandwidth = self.parameters
        found = derivatives(loss, batch, weights.margins(batch), bandwidth)
        return found, DesignSums.of(batch, design, found.information)

    def update(self, batch: Batch, measured: tuple[Derivatives, DesignSums], extent: Extent) -> Verdict | None:
        found, sums = measured
        features = self.cells.features
        self.cells.add_batch(batch, sums)
        own = np.zeros((1, len(features)))
        sums.rows.add_to(own, np.zeros(batch.rows, np.int64), found.gradient[:, 0])
        self.gradient[features] += own[0]
        for factor in self.cells.factors:
            np.add.at(self.gradient, batch.width + batch.levels[:, factor], found.gradient[:, 0])
        return Verdict.STOP if self.cells.outgrown else None

    def blank(self) -> Self:
        assert self.parameters
        return type(self)(self.parameters, self.cells.blank(), None)

    def close(self) -> None:
        self.parameters = None

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        self.cells.add(other.cells)
        self.gradient += other.gradient

    def state(self) -> dict[str, Any]:
        return {"cells": encode(self.cells), "gradient": self.gradient}

    def restore(self, state: Any) -> None:
        assert self.layout
        self.cells = decode(Cells, state["cells"])
        self.cells.check(self.layout)
        require(state["gradient"].shape == self.gradient.shape)
        self.gradient[:] = state["gradient"]
