"""What a loss tells solvers, readers and reports about itself."""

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
    """A subclass gives `name` and `row`, and whatever else differs from these defaults."""

    name: ClassVar[str]
    link: ClassVar[Link] = IDENTITY
    option: ClassVar[str | None] = None
    """The option that gives its parameter."""
    default: ClassVar[float] = 0.0

    smooth: ClassVar[bool] = True
    """It has no kink, so full-pass solvers can fit it."""
    quadratic: ClassVar[bool] = False
    """Its curvature is constant, so one pass of Newton's method is exact."""
    robust: ClassVar[bool] = False
    """Its gradient does not shrink with the error, and its best constant is not the mean."""
    likelihood: ClassVar[bool] = False
    """It is a negative log-likelihood, so its curvature gives standard errors."""
    canonical: ClassVar[bool] = True
    """Its curvature does not depend on the target. If it does, `information` gives the expectation."""
    dispersed: ClassVar[bool] = False
    """The variance of the noise is estimated, not implied by the mean."""

    parameter: float = 0.0
    """Huber's threshold, the quantile, Tweedie's power, or which of two labels is positive."""
    outputs: int = 1

    def __post_init__(self) -> None:
        require(self.outputs > 1 if self.link is MULTINOMIAL else self.outputs == 1)

    @staticmethod
    def row(margin: float, y: float, parameter: float) -> Derivatives:
        """Compiled into kernels. For a classifier, `y` is the label's position."""
        return 0.0, 0.0, 0.0, 0.0

    @staticmethod
    def information(margin: float, curvature: float, parameter: float) -> float:
        """Fisher's information of a row. Compiled into kernels."""
        return curvature

    @property
    def classifies(self) -> bool:
        return self.link.classifies

    @property
    def curvature_growth(self) -> float:
        """Under a log link, the power of the prediction that a row's expected curvature is."""
        return 0.0

    @property
    def labels(self) -> int:
        return max(2, self.outputs) * self.classifies

    @property
    def free_outputs(self) -> int:
        """How many margins the data decides. Adding one number to those of all classes changes nothing."""
        return max(1, self.outputs - 1)

    def least_target(self) -> tuple[float | None, str]:
        """The smallest target that it can take, and the same in words."""
        return None, ""

    def constant(self, batch: Batch) -> Array:
        """The intercept of about the best model that uses no column. It is finite whatever the rows."""
        rows = Batch.of_numbers(batch.values[batch.weight > 0, : TARGET + 1])
        return self._constant(rows) if rows.rows else np.zeros(self.outputs)

    def _constant(self, rows: Batch) -> Array:
        return np.array([np.average(rows.target - rows.offset, weights=rows.weight)])

    def expected(self, margins: Array) -> Array:
        """Predictions on the target's scale, or for classes the probability of each label."""
        return self.link.expected(margins, int(self.parameter))

    def margins_of(self, expected: Array) -> Array:
        """The margins at which the prediction is this, or each label as probable as its share of this."""
        return self.link.margins(expected, int(self.parameter))

    def chosen(self, margins: Array) -> Array:
        """The position of the likeliest label."""
        if self.outputs > 1:
            return np.asarray(margins.argmax(axis=-1))
        return np.asarray((margins[..., 0] > 0) == bool(self.parameter), np.int64)
