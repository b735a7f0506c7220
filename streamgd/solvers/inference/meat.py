"""The passes that sum the meat of the sandwich: the outer products of the gradients, of rows or of clusters.

A row's gradient by the coefficients is its row of the design times the gradient of its loss by the margin.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from streamgd.batches.accumulator import Extent, Renumbering
from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array, require
from streamgd.core.codec import decode, encode
from streamgd.objective.loss import Loss
from streamgd.solvers.inference.accumulators import NamedSums
from streamgd.solvers.inference.clusters import ClusterSums, PairSums
from streamgd.solvers.inference.derivatives import derivatives
from streamgd.solvers.sums.design import Design, DesignRows, slices, symmetric
from streamgd.solvers.weights import Weights

_NO_CLUSTER = np.iinfo(np.int64).min  # the bits of -0.0, which is no row's key


class MeatParameters(NamedTuple):
    """The model whose gradients are wanted, and the features that they are taken by."""

    loss: Loss
    weights: Weights
    design: Design
    factors: list[int]
    """The factors that are absorbed or shrunk."""
    levels: list[Array]
    """The indices of each one's levels."""
    fits: Array = np.zeros((0, 0))
    """If their levels are not in the design: by feature index, each feature's fit from them."""
    left_out: Array = np.zeros(0, bool)
    """Marks the absorbed levels whose rows do not count."""
    counts: bool = False
    """Whether a row stands for as many independent ones as its weight."""
    ways: int = 0
    """How many columns of clusters there are."""

    @property
    def columns(self) -> int:
        """The length of a gradient: the design's features times the outputs."""
        return len(self.design.features) * self.loss.outputs

    @property
    def width(self) -> int:
        """How many of the columns are dense."""
        return self.columns if self.fits.size else len(self.design.basis.origin) * self.loss.outputs

    def gradients(self, batch: Batch) -> Iterator[tuple[Batch, DesignRows]]:
        """Yield a slice of the rows at a time, with each row's gradient by the design's coefficients."""
        batch = batch.without_levels(self.factors, self.left_out)
        if not batch.weight.all():
            batch = batch.take(batch.weight > 0)
        gradient = derivatives(self.loss, batch, self.weights.margins(batch)).gradient
        if self.counts:
            gradient /= np.sqrt(batch.weight)[:, None]
        for part in slices(batch.rows, self.width):
            own = batch.take(part)
            rows = self.design.rows(own)
            if self.fits.size:
                fitted = sum(self.fits.take(own.levels[:, factor], axis=0) for factor in self.factors)
                rows = DesignRows.of(rows.whole(self.columns) - fitted)
            yield own, rows.times(gradient[part])


class RowMeatPass(NamedSums):
    """Sums g g' over the rows' gradients g, for errors that are robust to uneven noise."""

    parameters: MeatParameters

    def __init__(self, parameters: MeatParameters) -> None:
        super().__init__(parameters)
        self.arrays = {"matrix": np.zeros((parameters.columns, parameters.columns))}

    def measure(self, batch: Batch) -> Array:
        matrix = np.zeros_like(self.arrays["matrix"])
        for _, rows in self.parameters.gradients(batch):
            rows.add_gram(matrix)
        return matrix

    def update(self, batch: Batch, measured: Array, extent: Extent) -> None:
        self.arrays["matrix"] += measured

    def matrix(self) -> Array:
        """Return the meat of the rows so far."""
        return symmetric(self.arrays["matrix"])


class ClusterMeatPass(NamedSums):
    """Sums the gradients within each cluster, for errors that let a cluster's rows depend on each other.

    With two columns of clusters, a and b, the meat is M(a) + M(b) - M(pairs of a and b), since the first two both count
    the rows that share both clusters (Cameron, Gelbach and Miller 2011).
    """

    parameters: MeatParameters

    def __init__(self, parameters: MeatParameters) -> None:
        super().__init__(parameters)
        ways, shape = parameters.ways, (parameters.width, parameters.columns)
        self._sums = [ClusterSums.empty(*shape) for _ in range(ways)]
        self._pairs = PairSums.empty(*shape)
        # For each column of clusters and each factor, this is above 0 once a level has been met in two clusters.
        self.arrays = {"straddling": np.zeros((ways, len(parameters.factors)))}
        self._homes = np.full((ways, len(parameters.design.columns) if parameters.factors else 0), _NO_CLUSTER)
        """By column of clusters and feature index, a cluster in which the level has a row."""

    @property
    def clusters(self) -> list[int]:
        """How many clusters have been met in each column."""
        return [len(sums) for sums in self._sums]

    @property
    def nested(self) -> Array:
        """For each of the factors, whether in some column no level has rows in two clusters."""
        return np.asarray((self.arrays["straddling"] == 0).any(axis=0))

    def measure(self, batch: Batch) -> list[tuple[Batch, DesignRows]] | None:
        """Return the gradients, or None if they are so wide that `update` had better take them a slice at a time."""
        if self.parameters.width > 4 * batch.values.shape[1]:
            return None
        return list(self.parameters.gradients(batch))

    def update(self, batch: Batch, measured: list[tuple[Batch, DesignRows]] | None, extent: Extent) -> None:
        for part, gradients in measured or self.parameters.gradients(batch):
            if not part.rows:
                continue
            for way, sums in enumerate(self._sums):
                sums.add(part.clusters[:, way], gradients)
            if self.parameters.ways == 2:
                self._pairs.add_pairs(part.clusters, gradients)
            for way, n in np.argwhere(self.arrays["straddling"] == 0).tolist():
                self._check_nesting(way, n, part.levels[:, self.parameters.factors[n]], part.clusters[:, way])

    def _check_nesting(self, way: int, n: int, levels: Array, clusters: Array) -> None:
        """Record that these levels of the nth factor are in these clusters, and whether one was in another before."""
        homes = self._homes[way]
        new = homes[levels] == _NO_CLUSTER
        homes[levels[new]] = clusters[new]
        self.arrays["straddling"][way, n] += (homes[levels] != clusters).any()

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        super().merge(other, renumbering, extent)
        for ours, theirs in zip(self._sums, other._sums, strict=True):
            ours.merge(theirs)
        self._pairs.merge(other._pairs)
        for way, n in np.argwhere(self.arrays["straddling"] == 0).tolist():
            levels, homes = self.parameters.levels[n], other._homes[way]
            levels = levels[homes[levels] != _NO_CLUSTER]
            self._check_nesting(way, n, levels, homes[levels])

    def state(self) -> dict[str, Any]:
        return super().state() | {"homes": self._homes, "sums": encode(self._sums), "pairs": encode(self._pairs)}

    def restore(self, state: Any) -> None:
        super().restore(state)
        self._homes[:] = state["homes"]
        self._sums, self._pairs = decode(list[ClusterSums], state["sums"]), decode(PairSums, state["pairs"])
        require(len(self._sums) == self.parameters.ways)
        for sums in (*self._sums, self._pairs):
            sums.check(self.parameters.width, self.parameters.columns)

    def matrix(self) -> Array:
        """Return the meat of the rows so far. With one column of clusters, there are no pairs to subtract."""
        return np.asarray(sum(sums.matrix() for sums in self._sums) - self._pairs.matrix())
