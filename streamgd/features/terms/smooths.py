"""The smooth term: a curve over one axis, or a surface over two.

It has a weight at each point of a grid, and is linear between them. What makes it smooth is its prior, a Gaussian
process that the solvers get through the `Layout`. `curves/planner.py` chooses its axes.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamgd.core.arrays import Array, require
from streamgd.features.inputs import Event, Table
from streamgd.features.terms.axes import AXES, Axis, Knots
from streamgd.features.terms.term import Feature, Term

_JITTER = 1e-4
"""This share of the variance is added to a covariance. It makes that invertible, and is too little to show."""


@dataclass
class Smooth(Term):
    """A grid with an axis for each of its columns. Its features are the points, with the last axis running fastest.

    A row shares a value of 1 among the points around it. Without a position on some axis, it has no feature.
    """

    kind = "smooth"

    axes: list[Axis]

    def __post_init__(self) -> None:
        self.axes = [_restore_axis(axis) if isinstance(axis, dict) else axis for axis in self.axes]
        require(len(self.axes) == len(self.columns) in (1, 2))
        for axis in self.axes:
            axis.keeps_selectors = self.keeps_selectors

    @property
    def number_axis(self) -> Knots | None:
        """Its axis if it is the curve of one number, and otherwise None."""
        [axis, *others] = self.axes
        return axis if not others and self.columns[0].kind == "number" and isinstance(axis, Knots) else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of points on each axis."""
        return tuple(axis.size for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def positions(self, table: Table) -> list[Array]:
        """Return the positions of all rows on each axis."""
        return [axis.positions(table, column) for axis, column in zip(self.axes, self.columns, strict=True)]

    def position(self, event: Event) -> list[float]:
        """Return the position of one row on each axis."""
        return [axis.position(event, column) for axis, column in zip(self.axes, self.columns, strict=True)]

    def prior(self) -> Array:
        """Return the components of its prior covariance, from smooth to rough. Each has a variance of 1 over the rows.

        Solvers estimate how much there is of each. A surface's components are Kronecker products of its axes'. It
        averages 0 along each axis, which leaves what one column does alone to that column's own terms.
        """
        first, last = self.axes[0], self.axes[-1]
        if len(self.axes) == 1:
            parts, shares = [first.center(part) for part in first.curve_covariances()], np.array(first.shares)
        else:
            pairs = zip(first.covariances(), last.covariances(), strict=True)
            parts = [np.kron(first.center(one), last.center(other)) for one, other in pairs]
            shares = np.kron(first.shares, last.shares)
        return np.array([part / (shares @ np.diag(part)) + _JITTER * np.eye(self.size) for part in parts])

    def basis(self, most: int) -> Array:
        """Return a surface's `most` likeliest functions as the columns of B, so that B B' is about its prior."""
        (first, first_sizes), (last, last_sizes) = (axis.modes for axis in self.axes)
        order = np.argsort(-np.outer(first_sizes, last_sizes).ravel(), kind="stable")[:most]
        outer, inner = np.divmod(order, len(last_sizes))
        return np.asarray(first[:, None, outer] * last[None, :, inner]).reshape(self.size, -1)

    def feature(self) -> Feature:
        """Return its one item in `show --json`."""
        pairs = [*zip(self.axes, self.columns, strict=True)]
        axes = [{"column": column.name, "time": column.kind == "time"} | axis.state() for axis, column in pairs]
        whole = ":".join(axis.label(column) for axis, column in pairs)
        return {"name": self.name, "kind": "curve" if len(axes) == 1 else "surface", "column": whole, "axes": axes}

    def summary(self) -> dict[str, Any] | None:
        return super().summary() if len(self.columns) == 2 else None

    def state(self) -> dict[str, Any]:
        return super().state() | {"axes": [axis.state() for axis in self.axes]}


def _restore_axis(state: dict[str, Any]) -> Axis:
    """Return the axis that gave this `state`, or raise ValueError if it is unsound."""
    axis = AXES[state["kind"]](**{key: value for key, value in state.items() if key != "kind"})
    axis.check()
    return axis
