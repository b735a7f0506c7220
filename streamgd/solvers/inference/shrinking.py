"""The penalty on the levels of large factors, as the pass for errors needs it."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from streamgd.arrays import Array
from streamgd.buffers import grown

if TYPE_CHECKING:
    from streamgd.solvers.penalty import Penalty


class Shrinking(NamedTuple):
    """By feature index, and on the scale of the summed loss."""

    factors: list[int]
    ridge: Array
    gradient: Array
    directions: Array
    """The levels are shrunk towards free multiples of these columns, as `Confounding` explains."""
    precisions: Array

    @classmethod
    def none(cls, size: int, factors: list[int]) -> Self:
        return cls(factors, np.zeros(size), np.zeros(size), np.zeros((size, 0)), np.zeros(0))

    @classmethod
    def of(cls, penalty: "Penalty", coefficients: Array) -> Self:
        layout, confounding, weight = penalty.layout, penalty.confounding, penalty.statistics.weight
        gradient = penalty.gradient(penalty.frame.to_standard(coefficients))
        factors = [n for n, pool in enumerate(penalty.pools[: layout.plain]) if len(pool)]
        own = cls.none(layout.size, factors)._replace(
            ridge=weight * penalty.ridge[layout.width :, 0], gradient=weight * gradient[layout.width :, 0]
        )
        if not confounding:
            return own
        directions = grown(confounding.fits, len(coefficients))[layout.width :]
        return own._replace(directions=directions, precisions=confounding.precisions)
