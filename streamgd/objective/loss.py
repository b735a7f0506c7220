"""The base class of the losses: what a loss tells solvers, readers and reports about itself.

A margin is a row's linear prediction. Solvers ask for a loss's traits, such as `smooth`, and never for its name.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamgd.batches.batch import TARGET, Batch
from streamgd.core.arrays import Array, require
from streamgd.objective.links import IDENTITY, MULTINOMIAL, Link

Derivatives = tuple[float, float, float, float]
"""A row's loss, its gradient and curvature by the margin, and its reach: how far the margin is from the row's
own optimum, which a safe step does not pass."""


@dataclass(frozen=True)
class Loss:
    """A function of a row's margins and target. A subclass gives `name`, `row` and any other trait that differs."""

    name: ClassVar[str]
    link: ClassVar[Link] = IDENTITY
    option: ClassVar[str | None] = None
    """The option that gives its parameter."""
    default: ClassVar[float] = 0.0
    """The parameter if that option is not given."""
    estimable: ClassVar[bool] = False
    """Whether the parameter is then estimated with the coefficients, so that `default` is only where it starts."""

    smooth: ClassVar[bool] = True
    """Whether it has no kink, so full-pass solvers can fit it."""
    quadratic: ClassVar[bool] = False
    """Whether its curvature is constant, so one pass of Newton's method is exact."""
    robust: ClassVar[bool] = False
    """Whether its gradient does not shrink with the error, and its best constant is not the mean."""
    likelihood: ClassVar[bool] = False
    """Whether it is a negative log-likelihood, so its curvature gives standard errors."""
    canonical: ClassVar[bool] = True
    """Whether its curvature does not depend on the target. If it does, `information` gives the expectation."""
    dispersed: ClassVar[bool] = False
    """Whether the variance of the noise is estimated, not implied by the mean."""

    parameter: float = 0.0
    """Huber's threshold, the quantile, Tweedie's power, alpha, or which of two labels is positive."""
    outputs: int = 1
    """How many margins a row has: one for each class of softmax, and otherwise one."""
    estimated: bool = False
    """Whether the parameter is an estimate, which full passes go on improving."""

    def __post_init__(self) -> None:
        """Raise ValueError unless the number of outputs suits the link, since it may come from a file."""
        require(self.outputs > 1 if self.link is MULTINOMIAL else self.outputs == 1)

    @staticmethod
    def row(margin: float, y: float, parameter: float) -> Derivatives:
        """Return a row's loss and derivatives. For a classifier, `y` is the label's position. Kernels compile this."""
        return 0.0, 0.0, 0.0, 0.0

    @staticmethod
    def information(margin: float, curvature: float, parameter: float) -> float:
        """Return a row's Fisher information, given its observed curvature. Kernels compile this."""
        return curvature

    @property
    def classifies(self) -> bool:
        """Whether the target is a label."""
        return self.link.classifies

    @property
    def curvature_growth(self) -> float:
        """Under a log link, the power p for which a row's expected curvature is prediction^p."""
        return 0.0

    def skew(self, curvatures: Array) -> Array:
        """Return the slope of a row's log curvature in its margin, under a log link, for rows of these curvatures."""
        return np.full(curvatures.shape, self.curvature_growth)

    @property
    def labels(self) -> int:
        """How many labels it tells apart, or 0 if the target is a number."""
        return max(2, self.outputs) if self.classifies else 0

    @property
    def free_outputs(self) -> int:
        """How many margins the data decides. Adding one number to those of all classes changes nothing."""
        return max(1, self.outputs - 1)

    def least_target(self) -> tuple[float | None, str]:
        """Return the smallest target that it can take, if there is one, and that rule in words."""
        return None, ""

    def constant(self, batch: Batch) -> Array:
        """Return the intercepts of about the best model that uses no column. They are finite whatever the rows."""
        rows = Batch.of_numbers(batch.values[batch.weight > 0, : TARGET + 1])
        return self._constant(rows) if rows.rows else np.zeros(self.outputs)

    def _constant(self, rows: Batch) -> Array:
        """Return `constant` for one or more rows that all have weight. The default is their mean."""
        return np.array([np.average(rows.target - rows.offset, weights=rows.weight)])

    def expected(self, margins: Array) -> Array:
        """Return predictions on the target's scale, or for classes the probability of each label."""
        return self.link.expected(margins, int(self.parameter))

    def margins_of(self, expected: Array) -> Array:
        """Return the margins at which the prediction is this, or each label as probable as its share of this."""
        return self.link.margins(expected, int(self.parameter))

    def chosen(self, margins: Array) -> Array:
        """Return the position of each row's likeliest label."""
        if self.outputs > 1:
            return np.asarray(margins.argmax(axis=-1))
        return np.asarray((margins[..., 0] > 0) == bool(self.parameter), np.int64)
