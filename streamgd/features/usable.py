"""Decides which encoded rows can be learned from or scored, for the encoder.

A row without a target, weight or exposure is left out and counted. A bad row stops the job, unless it is to be skipped.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import OFFSET, TARGET, WEIGHT
from streamgd.batches.columns import TOO_LARGE
from streamgd.core.arrays import Array
from streamgd.core.errors import RowError
from streamgd.core.schema import LARGEST
from streamgd.features import exposure
from streamgd.features.target import Target

INCOMPLETE = "with a missing value"
"""The reason under which `--drop-missing` counts its rows."""


class RowRules(NamedTuple):
    """What a row must satisfy, and what happens if it does not."""

    target: Target
    weighted: bool
    has_exposure: bool
    """Whether the values hold an exposure in the offset's place."""
    skip: bool
    """Whether a bad row is dropped, and does not stop the job."""
    name_of: Callable[[int], str]
    """It returns the name of a column of the values, for a message."""


def usable_rows(
    values: Array, irregular: Array, bad: Array | None, rules: RowRules, lacking: dict[str, Array]
) -> tuple[Array | None, dict[str, int]]:
    """Return a mask of the usable rows, or None if all are, and how many others there are for each reason.

    `irregular` is what `as_rows` says of each column. `bad` marks the rows that could not be read, and `lacking` has
    by reason those that are left out for a value which they lack. A further bad row raises RowError, unless the rules
    skip it.
    """
    has_limits = rules.weighted or rules.has_exposure or rules.target.least is not None
    if bad is None and not lacking and not has_limits and not np.count_nonzero(irregular):
        return None, {}
    none = np.zeros(len(values), bool)
    bad = none if bad is None else bad
    no_target = np.isnan(values[:, TARGET]) if irregular[TARGET] else none
    unchecked = no_target | lacking.get(INCOMPLETE, none)
    for j, rows, why in _faults(values, irregular, rules):
        rows &= ~(bad | unchecked)
        if rows.any() and not rules.skip:
            row = int(rows.argmax())
            found = "is missing" if np.isnan(values[row, j]) else f"is {values[row, j]:g}"
            raise RowError(f"{rules.name_of(j)!r} {found}, {why}. Mend it, or give `--on-bad-rows skip`.", row)
        bad = bad | rows
    reasons = {"bad": bad, "without a target": no_target}
    if rules.weighted:
        reasons["with weight 0"] = values[:, WEIGHT] == 0
    if rules.has_exposure:
        reasons["with exposure 0"] = values[:, OFFSET] == 0
    dropped, skipped = none, {}
    for reason, rows in (reasons | lacking).items():  # a row counts under its first reason
        if count := int(np.count_nonzero(rows & ~dropped)):
            dropped, skipped[reason] = dropped | rows, count
    return ~dropped if skipped else None, skipped


def _faults(values: Array, irregular: Array, rules: RowRules) -> list[tuple[int, Array, str]]:
    """Return the ways in which rows may be bad, each as a column, a mask of the rows, and the reason in words."""
    suspects, target = np.flatnonzero(irregular & TOO_LARGE).tolist(), rules.target
    faults = [(j, np.abs(values[:, j]) > LARGEST, "which is too large to learn from") for j in suspects]
    faults += [(j, np.isnan(values[:, j]), "but every row needs one") for j in (WEIGHT, OFFSET) if irregular[j]]
    if rules.weighted:
        faults.append((WEIGHT, values[:, WEIGHT] < 0, "but a weight cannot be negative"))
    if rules.has_exposure:
        faults.append((OFFSET, values[:, OFFSET] < 0, exposure.NOT_NEGATIVE))
        faults.append((OFFSET, (values[:, OFFSET] == 0) & (values[:, TARGET] > 0), exposure.ABOVE_ZERO))
    if target.least is not None:
        faults.append((TARGET, values[:, TARGET] < target.least, f"but {target.needs}"))
    return faults
