"""The passes that sum the meat of the sandwich: the outer products of the gradients, of rows or of clusters.

A row's gradient by the coefficients is its row of the design times the gradient of its loss by the margin.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from streamgd.batches.accumulator import Extent, Renumbering
from streamgd.batches.batch import Batch, Sparse
from streamgd.core.arrays import Array, are_indices, require
from streamgd.objective.loss import Loss
from streamgd.solvers.inference.accumulators import NamedSums, without_levels
from streamgd.solvers.inference.derivatives import derivatives
from streamgd.solvers.sums.design import Design, DesignRows, slices, symmetric
from streamgd.solvers.sums.tally import Tally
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
    """A row stands for as many independent ones as its weight."""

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
        batch = without_levels(batch, self.factors, self.left_out)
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

    A cluster takes memory for its dense columns, and for those levels that its rows have.
    """

    parameters: MeatParameters

    def __init__(self, parameters: MeatParameters) -> None:
        super().__init__(parameters)
        self.tallies = {"clusters": Tally.empty(1, parameters.width), "entries": Tally.empty(2, 1, np.int32)}
        # For each factor, this is above 0 once a level has been met in two clusters.
        self.arrays = {"straddling": np.zeros(len(parameters.factors))}
        self._homes = np.full(len(parameters.design.columns) if parameters.factors else 0, _NO_CLUSTER)
        """By feature index, a cluster in which the level has a row."""

    @property
    def clusters(self) -> int:
        """How many clusters have been met."""
        return len(self.tallies["clusters"])

    @property
    def nested(self) -> Array:
        """For each of the factors, whether no level has rows in two clusters."""
        return np.asarray(self.arrays["straddling"] == 0)

    def measure(self, batch: Batch) -> list[tuple[Batch, DesignRows]] | None:
        """Return the gradients, or None if they are so wide that `update` had better take them a slice at a time."""
        if self.parameters.width > 4 * batch.values.shape[1]:
            return None
        return list(self.parameters.gradients(batch))

    def update(self, batch: Batch, measured: list[tuple[Batch, DesignRows]] | None, extent: Extent) -> None:
        for part, (dense, entries) in measured or self.parameters.gradients(batch):
            positions = self.tallies["clusters"].add(part.group[:, None], dense)
            keys = np.column_stack([np.repeat(positions, np.diff(entries.starts)), entries.indices])
            self.tallies["entries"].add(keys, entries.values[:, None])
            for n in np.flatnonzero(self.nested).tolist():
                self._check_nesting(n, part.levels[:, self.parameters.factors[n]], part.group)

    def _check_nesting(self, n: int, levels: Array, clusters: Array) -> None:
        """Record that these levels of the nth factor are in these clusters, and whether one was in another before."""
        new = self._homes[levels] == _NO_CLUSTER
        self._homes[levels[new]] = clusters[new]
        self.arrays["straddling"][n] += (self._homes[levels] != clusters).any()

    def merge(self, other: Self, renumbering: Renumbering | None, extent: Extent) -> None:
        clusters, entries = other.tallies["clusters"], other.tallies["entries"]
        positions = self.tallies["clusters"].add(clusters.keys, clusters.sums)
        self.tallies["entries"].add(np.column_stack([positions[entries.keys[:, 0]], entries.keys[:, 1]]), entries.sums)
        self.arrays["straddling"] += other.arrays["straddling"]
        for n in np.flatnonzero(self.nested).tolist():
            levels = self.parameters.levels[n]
            levels = levels[other._homes[levels] != _NO_CLUSTER]
            self._check_nesting(n, levels, other._homes[levels])

    def state(self) -> dict[str, Any]:
        return super().state() | {"homes": self._homes}

    def restore(self, state: Any) -> None:
        super().restore(state)
        self._homes[:] = state["homes"]
        positions, columns = self.tallies["entries"].keys.T
        require(
            are_indices(positions, 0, self.clusters),
            are_indices(columns, self.parameters.width, self.parameters.columns),
        )

    def matrix(self) -> Array:
        """Return the meat: the sum of g g' over the clusters' summed gradients g."""
        entries, matrix = self.tallies["entries"], np.zeros((self.parameters.columns, self.parameters.columns))
        order = np.argsort(entries.keys[:, 0], kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(entries.keys[:, 0], minlength=self.clusters)))
        sums = DesignRows(self.tallies["clusters"].sums, Sparse(starts, entries.keys[order, 1], entries.sums[order, 0]))
        sums.add_gram(matrix)
        return symmetric(matrix)
