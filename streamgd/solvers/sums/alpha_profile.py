"""The negative binomial likelihood of a pass's rows as a function of alpha, at the means that the pass has given them.

But for a constant, a row's negative log-likelihood is

    (y + 1 / alpha) * (log(1 + alpha * mean) - log(1 + alpha * y)) + saturated(y, alpha)

Each term is a smooth function of log(mean) or of log(y), times 1 or y. So a row can be shared out among the four
nearest nodes of a fixed grid, by the weights of cubic interpolation, and the nodes stand for any number of rows to
about eight digits. Such a *table* does not depend on alpha, and adds up over batches, workers and warm starts.
"""

import math

import numpy as np

from streamgd.batches.batch import TARGET, WEIGHT, Batch
from streamgd.core.arrays import Array
from streamgd.core.search import golden_section
from streamgd.jit import helper, kernel
from streamgd.objective.regression import LEAST_ALPHA, MOST_ALPHA, NegativeBinomial

_LOWEST, _SPACING, _NODES = -20.0, 1 / 32, 2048  # of the grid of logarithms, which reaches from 2e-9 to 1e19
_MEANS, _TARGETS = 0, 1  # the halves of a table
_STEP = 0.01  # of alpha, for the second difference

TABLE_SHAPE = (2, 2, _NODES)
"""A table has, for the means and then the targets, the sums of the weights and then of the weighted targets."""


def tabulate(batch: Batch, margins: Array) -> Array:
    """Return the table of a batch whose rows have these margins."""
    table = np.zeros(TABLE_SHAPE)
    _tabulate(batch.values, margins, table)
    return table


class AlphaProfile:
    """The negative log-likelihood that a table stands for."""

    def __init__(self, table: Array, spent: float = 0.0) -> None:
        """`spent` is the share of the degrees of freedom that fitting the means has taken, if it is to be made up for.

        Fitted means hide that share of the noise. Cox and Reid (1987) add half the log determinant of the information.
        With equal leverages, that is -spent / 2 * sum(log(1 + alpha * mean)).
        """
        self._nodes = np.exp(_LOWEST + _SPACING * np.arange(_NODES))
        self._weights, self._targets = table[_MEANS] - table[_TARGETS]
        self._targets -= spent / 2 * table[_MEANS, 0]
        has_targets = table[_TARGETS, 0] != 0
        self._counts, self._frequencies = self._nodes[has_targets], table[_TARGETS, 0, has_targets]

    def loss(self, alpha: float) -> float:
        """Return the negative log-likelihood at this alpha, but for a constant."""
        deviance = (self._targets + self._weights / alpha) @ np.log1p(alpha * self._nodes)
        return float(deviance + self._frequencies @ NegativeBinomial(alpha).saturated(self._counts))

    def best_alpha(self) -> float:
        """Return the likeliest alpha. It is `LEAST_ALPHA` if the counts vary no more than Poisson's."""
        log_alpha = golden_section(lambda log: self.loss(math.exp(log)), math.log(LEAST_ALPHA), math.log(MOST_ALPHA))
        alpha = math.exp(log_alpha)
        return alpha if alpha > 2 * LEAST_ALPHA else LEAST_ALPHA  # so near the bound, only rounding decides

    def information(self, alpha: float) -> float:
        """Return the loss's second derivative by alpha, from central differences."""
        step = _STEP * alpha
        return (self.loss(alpha - step) - 2 * self.loss(alpha) + self.loss(alpha + step)) / step**2


@kernel
def _tabulate(values: Array, margins: Array, table: Array) -> None:
    """Add the rows to the table. A target of 0 is left out of its half, since its terms there are 0."""
    for i in range(len(values)):
        weight, target = values[i, WEIGHT], values[i, TARGET]
        if weight > 0:
            _share_out(table, _MEANS, margins[i], weight, target)
            if target > 0:
                _share_out(table, _TARGETS, math.log(target), weight, target)


@helper
def _share_out(table: Array, half: int, logarithm: float, weight: float, target: float) -> None:
    """Add a row to the four nodes around this logarithm, in the shares of Lagrange's cubic."""
    place = (logarithm - _LOWEST) / _SPACING
    place = min(place, _NODES - 3.0) if place > 1 else 1.0  # a step that went too far may have left NaN
    node = int(place)
    t = place - node
    shares = (
        -t * (t - 1) * (t - 2) / 6,
        (t + 1) * (t - 1) * (t - 2) / 2,
        -(t + 1) * t * (t - 2) / 2,
        (t + 1) * t * (t - 1) / 6,
    )
    for k in range(4):
        table[half, 0, node - 1 + k] += shares[k] * weight
        table[half, 1, node - 1 + k] += shares[k] * weight * target
