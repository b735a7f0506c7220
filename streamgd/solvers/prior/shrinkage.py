"""What the data has decided of the prior: which blocks are shrunk, why, and with which variances.

This is the only part of the prior that is stored, and that passes between solvers. `prior.py` rebuilds the rest.
"""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array, require
from streamgd.solvers.prior.blocks import factor_name
from streamgd.solvers.prior.mundlak import Mundlak


class Reason(StrEnum):
    """Why a block is shrunk. Model files store these values."""

    CURVE = "curve"
    """It is a curve, which its prior keeps smooth."""
    SPARSE = "sparse"
    """It is text, or a sparse column whose entries add up to the intercept."""
    VALIDATED = "validated"
    """Held-out rows have chosen its variance, so empirical Bayes leaves that alone."""
    NO_EVENTS = "no events"
    """One of its levels lacks a label or has only targets of 0, so its classical estimate is infinite."""
    SEPARATION = "separation"
    """Some other combination of its features has no finite estimate."""
    WIDE = "wide"
    """The model has too many coefficients for a matrix."""
    APPROXIMATE = "approximate"
    """The earlier rows of a warm start are known only by a quadratic that is not exact."""
    THIN = "thin"
    """The rows are so few that shrinking lowers the held-out loss by more than a threshold."""


@dataclass(frozen=True)
class Shrinkage:
    """The estimated part of a prior. The keys of its dicts are the names of blocks."""

    reasons: dict[str, Reason] = field(default_factory=dict)
    variances: dict[str, Array] = field(default_factory=dict)
    """For each block that is shrunk, the variance of each component, divided by the dispersion."""
    degrees_of_freedom: dict[str, float] = field(default_factory=dict)
    """The edf of each shrunk block: the trace of its share of the hat matrix, summed over the outputs."""
    separating: list[int] = field(default_factory=list)
    """The dense features that have no finite estimate. They are a block, so that other numbers can stay classical."""
    mundlak: Mundlak | None = None
    """The correction for bias. It is None until the features have been tested, and empty if none needs it."""
    changes: int = 0
    """How many passes have changed the prior."""
    gain: float | None = None
    """The share of the held-out loss that shrinking saves. It is None until compared with the classical fit."""

    def large_factors(self, layout: Layout) -> list[int]:
        """Return the shrunk factors that have many levels and no multiplier."""
        return [factor for factor in layout.large_factors if factor_name(factor) in self.variances]

    def with_numbers(self, place: int, count: int) -> Self:
        """Return the shrinkage for a model in which `count` dense features have been inserted at `place`."""
        separating = [feature + count if feature >= place else feature for feature in self.separating]
        mundlak = self.mundlak.with_numbers(place, count) if self.mundlak else None
        return replace(self, separating=separating, mundlak=mundlak)

    def check(self, size: int) -> None:
        """Raise ValueError unless a restored shrinkage has positive variances and suits a model of `size` features."""
        require(*(variances.ndim == 1 and (variances > 0).all() for variances in self.variances.values()))
        if self.mundlak:
            self.mundlak.check(size)
