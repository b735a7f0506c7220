"""The target, which is a number or one of several labels.

Batches refer to a label by its position in the order of arrival, so new labels can join during training. The encoder
and the events use this module to number them, and reports to sort them.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy, from_strings, to_numpy, validity
from streamgd.core.errors import DataError, RowError, suggestion
from streamgd.core.messages import short_repr
from streamgd.core.schema import Column
from streamgd.values.events import as_level
from streamgd.values.text import NO_VALUE

MOST_CLASSES = 1000
"""A target with more labels is most likely a quantity or an id."""


def _int_if_whole(label: Any) -> Any:
    """Return a float such as 1.0 as an int, and any other label as it is."""
    return int(label) if isinstance(label, float) and label.is_integer() else label


def looks_binary(labels: set[Any]) -> bool:
    """Return whether the labels are among 0 and 1, or among -1 and 1."""
    return labels <= {0, 1} or labels <= {-1, 1}


def missing_labels(sampled: set[str]) -> list[str]:
    """Return the words that stand for a missing label, in a target that has these values."""
    others = sampled - {*NO_VALUE}
    answers = {word.casefold() for word in others} <= {"yes", "no"}
    codes = bool(others) and all(re.fullmatch("[A-Z]{2,4}", word) for word in others) and not answers
    # Among EU and APAC, or DE and FR, NA is a place. Beside one other label, it must be the second.
    na_is_label = codes or ("NA" in sampled and len(others) == 1 and not answers)
    return [word for word in NO_VALUE if not (word == "NA" and na_is_label)]


@dataclass
class Target:
    """The target's column, its labels so far, and the values that the loss allows."""

    column: Column
    most_labels: int = 0
    """How many labels it may have, or 0 if it is a number."""
    labels: list[Any] = field(default_factory=list)
    """The labels in the order of their arrival."""
    positive: str | None = None
    """The label that the user has named as the positive one."""
    guessed: bool = False
    """Whether numbers were taken for labels because the first looked like yes and no."""
    least: float | None = None
    """The least number that the loss allows, if there is one."""
    needs: str = ""
    """For a message, why a number cannot be less than `least`."""
    caseless: bool = False
    """Whether labels that differ only by letter case are one."""
    missing: list[str] = field(default_factory=list)
    """Words that are no label."""
    proportions: bool = False
    """Whether a number between 0 and 1 is the share of the label 1."""

    def distinct(self, array: pa.Array) -> tuple[list[Any], Array]:
        """Return the labels in an array, and each row's position among them, or NaN if it has none.

        Proportions are returned as they are, as positions between the labels 0 and 1.
        """
        if self.proportions and pa.types.is_floating(array.type):
            shares, valid = to_numpy(array), validity(array)
            shares = shares.copy() if valid is None else np.where(valid, shares, np.nan)
            if ((shares > 0) & (shares < 1)).any() and not ((shares < 0) | (shares > 1)).any():
                return [0, 1], shares
        if pa.types.is_boolean(array.type) and not array.null_count:
            return [False, True], to_numpy(array).astype(float)
        if pa.types.is_floating(array.type) and len(array) and not array.null_count:
            values = to_numpy(array)  # there are two as a rule, and Arrow's hashing is slow to import
            low, high = float(values.min()), float(values.max())
            is_high = values == high
            if low != high and (is_high | (values == low)).all():
                return [_int_if_whole(low), _int_if_whole(high)], is_high.astype(float)
        coded = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
        labels = [_int_if_whole(x) for x in coded.dictionary.to_pylist()]
        positions = [np.nan if x in (None, "", *self.missing) or x != x else n for n, x in enumerate(labels)]
        indices, valid = to_numpy(coded.indices), validity(coded.indices)
        return labels, np.array([*positions, np.nan])[indices if valid is None else np.where(valid, indices, -1)]

    def usual_spellings(self, array: pa.Array) -> pa.Array:
        """Return text labels as the target spells them, with null for a word that is no label."""
        found, positions = self.distinct(array)
        usual, present = {self._key(label): label for label in self.labels}, ~np.isnan(positions)
        words = from_strings([usual.get(self._key(label), label or "") for label in found])
        return words.take(from_numpy(np.nan_to_num(positions).astype(np.int64), present))

    def encode(self, array: pa.Array) -> tuple[list[Any] | None, Array]:
        """Return None and each row's position among the known labels.

        If a label may be new or missing, return what `distinct` does instead, which `renumber` then completes.
        """
        labels, positions = self.distinct(array)
        if not {*labels} <= {*self.labels} or np.isnan(positions).any():
            return labels, positions
        if labels != self.labels:
            self.renumber(labels, positions, insert=False)
        return None, positions

    def renumber(self, labels: list[Any], positions: Array, insert: bool) -> None:
        """Change positions among a batch's own labels, in place, to positions among all.

        With `insert`, new labels join in the order of the rows. One that cannot join raises RowError.
        """
        below, known = positions.astype(np.intp), {self._key(label): n for n, label in enumerate(self.labels)}
        if all(self._key(label) in known for label in labels) and (below == positions).all():
            positions[:] = np.array([known[self._key(label)] for label in labels], float)[below]
            return
        above, joined = np.ceil(positions).astype(np.intp), list(self.labels)  # a proportion has both labels
        used = np.flatnonzero(np.bincount(below, minlength=len(labels)) + np.bincount(above, minlength=len(labels)))
        new = [n for n in used if self._key(labels[n]) not in known]
        new = new[: 4 * self.most_labels]  # enough to find one too many, even if some differ only by case
        for row, n in sorted((int(np.argmax((below == n) | (above == n))), n) for n in new):
            if self._key(labels[n]) not in known:
                if fault := self.fault(labels[n], joined, insert):
                    raise RowError(fault, row)
                known[self._key(labels[n])] = len(joined)
                joined.append(labels[n])
        if new:
            self.labels = joined
        codes = np.array([known.get(self._key(label), -1) for label in labels], float)
        positions[:] = codes[below] + (positions - below) * (codes[above] - codes[below])

    def _key(self, label: Any) -> Any:
        """Return the form in which labels are compared."""
        return label.lower() if self.caseless and isinstance(label, str) else label

    def position(self, label: Any, any_case: bool = False) -> int | None:
        """Return the position of a label, or None. An event may spell it otherwise, as "1" for 1."""
        keys: list[Callable[[Any], Any]] = [lambda x: x, as_level]
        if self.caseless or any_case:
            keys.append(lambda x: as_level(x).lower())
        for key in keys:
            if key(label) in (known := [key(own) for own in self.labels]):
                return known.index(key(label))
        return None

    def fault(self, label: Any, known: Sequence[Any], insert: bool = True) -> str | None:
        """Return why a new label cannot join the known ones, or None if it can."""
        found = f"the target {self.column.name!r} is {short_repr(label)}"
        if not insert:
            advice = suggestion(as_level(label), map(as_level, known))
            return f"{found}, a label that the model was not trained on.{advice}"
        if self.guessed and not looks_binary({*known, label}):
            return f"{found}, but its first values looked like yes and no. Give `--loss squared`, or the loss you want."
        if self.proportions and any(isinstance(x, float) for x in (label, *known)):
            if len(known) < 2:
                return None
            return f"{found}, a third label, and no proportion from 0 to 1. Give another --loss."
        if len(known) < self.most_labels:
            return None
        if self.most_labels == 2:
            first, second = map(short_repr, known[:2])
            return f"{found}, a third label after {first} and {second}. Give `--loss softmax`."
        return f"{found}, and a model has at most {MOST_CLASSES:,} classes. If it is a quantity, make it a number."

    def as_arrow(self) -> pa.Array:
        """Return the labels as an array: of their own type if they share one, and otherwise as text."""
        if len(kinds := {type(label) for label in self.labels}) == 1 and str not in kinds:
            return from_numpy(np.array(self.labels))
        return from_strings([as_level(label) for label in self.labels])

    def sorted_labels(self) -> list[int]:
        """Return the positions of the labels, in the labels' sorted order."""
        try:
            return sorted(range(len(self.labels)), key=lambda n: self._key(self.labels[n]))
        except TypeError:
            return sorted(range(len(self.labels)), key=lambda n: as_level(self.labels[n]))

    def positive_position(self) -> int:
        """Return the position of the positive one of two labels: the user's, or else the greater.

        Until the second label has come, that may be its place.
        """
        if self.positive is None:
            return self.sorted_labels()[-1] if len(self.labels) > 1 else 1
        if (position := self.position(self.positive, any_case=True)) is not None:
            return position
        if len(names := [as_level(label) for label in self.labels]) < 2:
            return 1
        raise DataError(
            f"--positive {self.positive!r} is not a label of {self.column.name!r}, which has "
            f"{short_repr(names[0])} and {short_repr(names[1])}.{suggestion(self.positive, names)}"
        )

    def state(self) -> dict[str, Any]:
        """Return the target as a model file keeps it."""
        return asdict(self) | {"column": self.column.state()}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        """Return the target that gave this `state`."""
        return replace(cls(**state), column=Column.restore(state["column"]))
