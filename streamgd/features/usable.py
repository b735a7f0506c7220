"""Which rows can be learned from or scored, and why the others cannot."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import OFFSET, TARGET, WEIGHT
from streamgd.batches.columns import TOO_LARGE
from streamgd.core.arrays import Array
from streamgd.core.errors import RowError
from streamgd.core.schema import LARGEST
from streamgd.features.target import Target


class RowRules(NamedTuple):
    target: Target
    weighted: bool
    skip: bool
    """A row that falls short is dropped, and does not stop the job."""
    name_of: Callable[[int], str]


def usable_rows(
    values: Array, odd: Array, bad: Array | None, demands: RowRules, unplaced: Array | None
) -> tuple[Array | None, dict[str, int]]:
    """Those of a batch's rows, or None for all, and how many others there are for each reason.

    `odd` is what `as_rows` says of each column, and `bad` marks the rows that could not be read. `unplaced` marks
    those that lack an absorbed value.
    """
    none = np.zeros(len(values), bool)
    bad = none if bad is None else bad
    aimless = np.isnan(values[:, TARGET]) & ~bad if odd[TARGET] else none
    for j, rows, why in _faults(values, odd, demands):
        rows &= ~(bad | aimless)
        if rows.any() and not demands.skip:
            row = int(rows.argmax())
            found = "is missing" if np.isnan(values[row, j]) else f"is {values[row, j]:g}"
            raise RowError(f"{demands.name_of(j)!r} {found}, {why}. Mend it, or give --on-bad-rows skip.", row)
        bad = bad | rows
    weightless = (values[:, WEIGHT] == 0) & ~(bad | aimless) if demands.weighted else none
    unplaced = none if unplaced is None else unplaced & ~(bad | aimless | weightless)
    dropped = {
        "bad": bad,
        "without a target": aimless,
        "with weight 0": weightless,
        "without an absorbed value": unplaced,
    }
    skipped = {reason: count for reason, rows in dropped.items() if (count := int(np.count_nonzero(rows)))}
    return ~(bad | aimless | weightless | unplaced) if skipped else None, skipped


def _faults(values: Array, odd: Array, demands: RowRules) -> list[tuple[int, Array, str]]:
    """Each with its column, its rows and the reason."""
    suspects, target = np.flatnonzero(odd & TOO_LARGE).tolist(), demands.target
    faults = [(j, np.abs(values[:, j]) > LARGEST, "which is too large to learn from") for j in suspects]
    faults += [(j, np.isnan(values[:, j]), "but every row needs one") for j in (WEIGHT, OFFSET) if odd[j]]
    if demands.weighted:
        faults.append((WEIGHT, values[:, WEIGHT] < 0, "but a weight cannot be negative"))
    if target.least is not None:
        faults.append((TARGET, values[:, TARGET] < target.least, f"but {target.needs}"))
    return faults
