"""The target: a number, or one of several labels."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.arrays import Array, from_numpy, from_strings, to_numpy, validity
from streamgd.errors import DataError, RowError, suggestion
from streamgd.schema import PADDING, Column

MOST_CLASSES = 1000


def spelt(value: Any) -> str:
    """A value as a level: 7, 7.0 and "7.0" are the same one. The readers do the same to whole columns."""
    if isinstance(value, str):
        text = value.strip(PADDING)
        if text in ("True", "TRUE", "False", "FALSE"):
            return text.lower()
        if re.fullmatch(r"-?[0-9]+\.0", text):
            return text[:-2]
        return unicodedata.normalize("NFC", text).replace("\u00a0", " ")
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def quoted(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def looks_binary(labels: set[Any]) -> bool:
    return labels <= {0, 1} or labels <= {-1, 1}


@dataclass
class Target:
    column: Column
    most_labels: int = 0
    """0 for a target that is a number."""
    labels: list[Any] = field(default_factory=list)
    """In the order of their arrival, by which batches refer to them."""
    positive: str | None = None
    guessed: bool = False
    """Numbers were taken for labels because the first looked like yes and no."""
    closed: bool = False
    """A warm start is under way whose solver cannot take another label."""
    least: float | None = None
    needs: str = ""
    """Why a number cannot be less than `least`."""

    def distinct(self, array: pa.Array) -> tuple[list[Any], Array]:
        """The labels in an array, and each row's position among them, or NaN."""
        coded = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
        labels = [int(x) if isinstance(x, float) and x.is_integer() else x for x in coded.dictionary.to_pylist()]
        positions = [np.nan if x is None or x == "" or x != x else n for n, x in enumerate(labels)]
        indices, valid = to_numpy(coded.indices), validity(coded.indices)
        return labels, np.array([*positions, np.nan])[indices if valid is None else np.where(valid, indices, -1)]

    def numbered(self, array: pa.Array) -> tuple[list[Any] | None, Array]:
        """As `distinct`, unless no label is new: then None, and positions among all labels."""
        labels, positions = self.distinct(array)
        if not {*labels} <= {*self.labels} or np.isnan(positions).any():
            return labels, positions
        self.number(labels, positions, admit=False)
        return None, positions

    def number(self, labels: list[Any], positions: Array, admit: bool) -> None:
        """Turn positions among a batch's own labels into positions among all."""
        codes, known = positions.astype(np.intp), {label: n for n, label in enumerate(self.labels)}
        new = [n for n in np.flatnonzero(np.bincount(codes)) if labels[n] not in known]
        for row in sorted(int(np.argmax(codes == n)) for n in new[: self.most_labels + 1]):
            label = labels[codes[row]]
            if fault := self.fault(label, [*known], admit):
                raise RowError(fault, row)
            known.setdefault(label, len(known))
        if new:
            self.labels = list(known)
        positions[:] = np.array([known.get(label, -1) for label in labels])[codes]

    def fault(self, label: Any, known: list[Any], admit: bool = True) -> str | None:
        """Why a new label cannot join the known ones."""
        found = f"the target {self.column.name!r} is {quoted(label)}"
        if not admit or self.closed:
            return f"{found}, a label that the model was not trained on.{' To add it, give --solver sgd.' * admit}"
        if self.guessed and not looks_binary({*known, label}):
            return f"{found}, but its first values looked like yes and no. Give --loss squared, or the loss you want."
        if len(known) < self.most_labels:
            return None
        if self.most_labels == 2:
            return f"{found}, a third label after {quoted(known[0])} and {quoted(known[1])}. Give --loss softmax."
        return f"{found}, and a model has at most {MOST_CLASSES:,} classes. If it is a quantity, make it a number."

    def as_arrow(self) -> pa.Array:
        if len(kinds := {type(label) for label in self.labels}) == 1 and str not in kinds:
            return from_numpy(np.array(self.labels))
        return from_strings([spelt(label) for label in self.labels])

    def sorted_labels(self) -> list[int]:
        """The positions of the labels, in sorted order."""
        try:
            return sorted(range(len(self.labels)), key=self.labels.__getitem__)
        except TypeError:
            return sorted(range(len(self.labels)), key=lambda n: spelt(self.labels[n]))

    def positive_position(self) -> int:
        """Which of two labels is positive. Until the second has come, that may be its place."""
        if self.positive is None:
            return self.sorted_labels()[-1] if len(self.labels) > 1 else 1
        names = [spelt(label) for label in self.labels]
        for spell in (str, str.casefold):
            if (wanted := spell(spelt(self.positive))) in (spellings := [spell(name) for name in names]):
                return spellings.index(wanted)
        if len(names) < 2:
            return 1
        raise DataError(
            f"--positive {self.positive!r} is not a label of {self.column.name!r}, which has "
            f"{quoted(names[0])} and {quoted(names[1])}.{suggestion(self.positive, names)}"
        )
