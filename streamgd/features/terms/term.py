"""The base classes of terms. A term alone knows how its columns become features, from a table and from an event.

A `DenseTerm` has a fixed place in every row of a batch. A `Factor` has one level in each row, and a `SparseTerm` any
number of entries; both get their feature indices from the vocabulary. The encoder calls all three.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array
from streamgd.core.schema import Column, Sample
from streamgd.features.formula import Formula
from streamgd.features.inputs import Event, Table
from streamgd.options.settings import Settings

Feature = dict[str, Any]
"""An entry of `features` in `show --json`, without its weights. It has at least a `name` and a `kind`."""


class TermContext(NamedTuple):
    """What a new term may learn from."""

    settings: Settings
    sample: Sample
    """The sampled rows. There are none when the column comes with an event."""
    caseless: Collection[str] = ()
    """The text columns in which letter case means nothing."""
    free_text: Collection[str] = ()
    """The text columns that are taken as words, and not as levels."""

    def numbers(self, column: Column) -> Array:
        """Return a column's sampled values, without the missing ones."""
        values = np.concatenate([np.zeros(0), *(Table(run).numbers(column)[0] for run in self.sample.runs)])
        return np.asarray(values[np.isfinite(values)])


@dataclass
class Term:
    """A part of a model that makes features of one column or two.

    Its fields are stored in the model file under their names, so they are JSON values.
    """

    kind: ClassVar[str]
    """Its name in the model file."""

    name: str
    columns: list[Column]
    optional: bool = field(default=False, kw_only=True)
    """Whether it joined a model that had learned without it, so data may lack its columns."""

    @classmethod
    def learn(cls, name: str, columns: list[Column], context: TermContext) -> Self | None:
        """Return the term of this kind for one column or a crossing of two, or None if they should have none."""
        return None

    def reads(self, available: Collection[str]) -> list[Column]:
        """Return the columns to ask of data that has the `available` names."""
        return [column for column in self.columns if not self.optional or column.name in available]

    @property
    def keeps_selectors(self) -> bool:
        """Whether its levels keep their variation selectors in lower case, as those of older models do."""
        return any(column.notation.keeps_selectors for column in self.columns)

    def may_read(self) -> list[str]:
        """Return the names of all the columns that it can use."""
        return [column.name for column in self.columns]

    def formula(self) -> Formula | None:
        """Return its definition if it is one value or one level, and otherwise None.

        A term without one reads tables and events by methods of its own.
        """
        return None

    def _required_formula(self) -> Formula:
        """Return the formula, for a method that a term without one must override."""
        formula = self.formula()
        assert formula is not None
        return formula

    @property
    def rows_to_measure(self) -> int:
        """How many more events with entries may still change its scales."""
        return 0

    def end_training(self, means: Mapping[str, float]) -> None:
        """Take note that training has ended. `means` has the mean of each column in which no value was missing."""

    def summary(self) -> dict[str, Any] | None:
        """Return its item among the summary's `columns`, or None if it is not listed there."""
        return {"name": self.name, "kind": self.columns[0].kind if len(self.columns) == 1 else "interaction"}

    def state(self) -> dict[str, Any]:
        """Return the term as a model file keeps it."""
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        return {"kind": self.kind} | own | {"columns": [column.state() for column in self.columns]}

    def _origin(self) -> Feature:
        """Return the keys of a `Feature` that say which columns it comes from."""
        if len(self.columns) < 2:
            return {"column": self.name}
        texts_first = sorted(self.columns, key=lambda column: column.kind != "text")
        return {"column": self.name, "parts": [column.name for column in texts_first]}


@dataclass
class DenseTerm(Term):
    """A term with a fixed number of features.

    Solvers standardise them, and give one that is NaN its mean and a flag.
    """

    @property
    def is_plain(self) -> bool:
        """Whether its one feature is a number column as it is, which can be read together with others of the sort."""
        return False

    def features(self) -> list[Feature]:
        """Return the description of each feature."""
        raise NotImplementedError

    def of_table(self, table: Table) -> list[Array]:
        """Return each feature's values in all rows, with NaN where one is missing."""
        return [self._required_formula().values(table)]

    def of_event(self, event: Event) -> list[float]:
        """Return each feature's value in one row, or NaN."""
        return [self._required_formula().value(event)]

    def common_entries(self) -> list[str] | None:
        """Return the names of its features if they are entries of a sparse column, and otherwise None."""
        return None


@dataclass
class NamedTerm(Term):
    """A term whose features are known by a name, and get an index from the vocabulary as they turn up."""

    caseless: bool = field(default=False, kw_only=True)
    """Whether names that differ only by letter case are one feature."""

    def feature(self, level: str) -> Feature:
        """Return the description of the feature that has this name in the vocabulary."""
        raise NotImplementedError

    def legible(self, levels: pa.Array) -> Array:
        """Return a mask of the names that mean enough to a reader to be in a short table."""
        return np.ones(len(levels), bool)

    def scale_of(self, level: str) -> float:
        """Return what a feature's value is divided by before solvers see it."""
        return 1.0


@dataclass
class Factor(NamedTerm):
    """A term with one level in every row. A level that the model has not met counts as an average one."""

    multiplied: ClassVar[bool] = False
    """Whether the feature's value is not 1 but a multiplier."""

    def formula(self) -> Formula:
        """Return the definition of its level, and of the multiplier if it has one."""
        raise NotImplementedError

    def unseen(self) -> Feature:
        """Return the description of the feature that stands for any level that the model has not met."""
        return {"name": f"{self.name} is new", "kind": "unseen level", **self._origin(), "scale": self.scale_of("")}


class Entries(NamedTuple):
    """The named features of each row, as in a CSR matrix."""

    starts: Array
    """Where each row's entries start, and where the last row's end."""
    names: Any
    """A text array, or `Slices`."""
    values: Array


@dataclass
class SparseTerm(NamedTerm):
    """A term with any number of features in a row. One that is absent, or that the model has not met, counts as 0."""

    most_features: ClassVar[int] = 1 << 21
    """More names, or more buckets, than this would not be worth their time and memory."""
    favours_rare: ClassVar[bool] = False
    """Whether the fewer rows a feature has, the larger its effect is expected to be."""

    def entries(self, table: Table) -> Entries:
        """Return the entries of all rows, with their values scaled."""
        raise NotImplementedError

    def entries_of_event(self, event: Event) -> list[tuple[str, float]] | Entries:
        """Return the entries of one row, with their values scaled."""
        raise NotImplementedError

    def usual_names(self, sample: Sample, most: int) -> Any:
        """Return at `most` so many names to keep before all others, as in `Entries`, or None if any will do."""

    def update_scales(self, event: Event) -> dict[str, float]:
        """Adjust the scales to one more event, and return new scale / old for each earlier name whose scale changed."""
        return {}

    def observe(self, event: Event) -> None:
        """Take note of an event that is about to be learned."""


def typical_values(terms: list[Term], sample: Sample) -> list[float]:
    """Return the sample's median of each dense feature of these terms, or 0 if it has no value."""
    dense = [term for term in terms if isinstance(term, DenseTerm)]
    by_run = [[values for term in dense for values in term.of_table(Table(run))] for run in sample.runs]
    columns = [np.concatenate(parts) for parts in zip(*by_run, strict=True)]
    return [0.0 if np.isnan(values).all() else float(np.nanmedian(values)) for values in columns]
