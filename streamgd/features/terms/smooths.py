"""A curve over one axis, or a surface over two: a weight at each point of a grid, and straight lines between."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamgd.core.arrays import Array, require
from streamgd.features.inputs import Event, Table
from streamgd.features.terms.axes import AXES, Axis, Knots
from streamgd.features.terms.term import Feature, Term

_JITTER = 1e-4  # of the variance. It makes a covariance invertible, and is too little to show.


@dataclass
class Smooth(Term):
    """It has an axis for each of its columns. Its features are the grid's points, with the last axis running fastest.

    A row shares a value of 1 among the points around it. Without a position on some axis, it has no feature.
    """

    kind = "smooth"

    axes: list[Axis]

    def __post_init__(self) -> None:
        self.axes = [_restored(axis) if isinstance(axis, dict) else axis for axis in self.axes]
        require(len(self.axes) == len(self.columns) in (1, 2))
        for axis in self.axes:
            axis.keeps_selectors = self.keeps_selectors

    @property
    def number_axis(self) -> Knots | None:
        """Its axis, if it is the curve of one number."""
        [axis, *others] = self.axes
        return axis if not others and self.columns[0].kind == "number" and isinstance(axis, Knots) else None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def positions(self, table: Table) -> list[Array]:
        return [axis.positions(table, column) for axis, column in zip(self.axes, self.columns, strict=True)]

    def position(self, event: Event) -> list[float]:
        return [axis.position(event, column) for axis, column in zip(self.axes, self.columns, strict=True)]

    def prior(self) -> Array:
        """Covariances to be mixed, from smooth to rough. Each has a variance of 1 over the rows.

        A surface averages 0 along each axis, which leaves what one column does alone to that column's own terms.
        """
        first, last = self.axes[0], self.axes[-1]
        if len(self.axes) == 1:
            parts, shares = [first.centered(part) for part in first.curves()], np.array(first.shares)
        else:
            pairs = zip(first.shapes(), last.shapes(), strict=True)
            parts = [np.kron(first.centered(one), last.centered(other)) for one, other in pairs]
            shares = np.kron(first.shares, last.shares)
        return np.array([part / (shares @ np.diag(part)) + _JITTER * np.eye(self.size) for part in parts])

    def shapes(self, most: int) -> Array:
        """Of a surface, the likeliest functions, as columns whose products add up to about its prior."""
        (first, first_sizes), (last, last_sizes) = (axis.modes for axis in self.axes)
        order = np.argsort(-np.outer(first_sizes, last_sizes).ravel(), kind="stable")[:most]
        outer, inner = np.divmod(order, len(last_sizes))
        return np.asarray(first[:, None, outer] * last[None, :, inner]).reshape(self.size, -1)

    def feature(self) -> Feature:
        """Its one entry in `show --json`."""
        pairs = [*zip(self.axes, self.columns, strict=True)]
        axes = [{"column": column.name, "time": column.kind == "time"} | axis.state() for axis, column in pairs]
        whole = ":".join(axis.label(column) for axis, column in pairs)
        return {"name": self.name, "kind": "curve" if len(axes) == 1 else "surface", "column": whole, "axes": axes}

    def summary(self) -> dict[str, Any] | None:
        return super().summary() if len(self.columns) == 2 else None

    def state(self) -> dict[str, Any]:
        return super().state() | {"axes": [axis.state() for axis in self.axes]}


def _restored(state: dict[str, Any]) -> Axis:
    axis = AXES[state["kind"]](**{key: value for key, value in state.items() if key != "kind"})
    axis.check()
    return axis
