"""What a term is: the one place that knows how its columns become features, from a table and from an event."""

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
    """It has no runs when the column comes with an event."""
    caseless: Collection[str] = ()
    """The text columns in which letter case means nothing."""
    free_text: Collection[str] = ()
    """The text columns that are taken as words, and not as levels."""

    def numbers(self, column: Column) -> Array:
        """The sampled values that are not missing."""
        values = np.concatenate([np.zeros(0), *(Table(run).numbers(column)[0] for run in self.sample.runs)])
        return np.asarray(values[np.isfinite(values)])


@dataclass
class Term:
    """Its fields are stored in the model file under their names, so they are JSON values."""

    kind: ClassVar[str]
    """Its name in the model file."""

    name: str
    columns: list[Column]
    optional: bool = field(default=False, kw_only=True)
    """It joined a model that had learned without it, so data may lack its columns."""

    @classmethod
    def learn(cls, name: str, columns: list[Column], context: TermContext) -> Self | None:
        """The term of this kind for one column or a crossing of two, if they should have one."""
        return None

    def reads(self, available: Collection[str]) -> list[Column]:
        """The columns to ask of data that has these."""
        return [column for column in self.columns if not self.optional or column.name in available]

    @property
    def keeps_selectors(self) -> bool:
        """Return whether its levels keep their variation selectors in lower case."""
        return any(column.notation.keeps_selectors for column in self.columns)

    def may_read(self) -> list[str]:
        return [column.name for column in self.columns]

    def formula(self) -> Formula | None:
        """Return its definition, if it is one value or one level.

        A term without one reads tables and events by methods of its own, and events take ten times as long.
        """
        return None

    def _defined(self) -> Formula:
        formula = self.formula()
        assert formula is not None
        return formula

    @property
    def rows_to_measure(self) -> int:
        """At most so many more events with entries may change its scales."""
        return 0

    def end_training(self, means: Mapping[str, float]) -> None:
        """Training has ended, and these columns, of which no value was missing, have these means."""

    def summary(self) -> dict[str, Any] | None:
        """Its entry among the summary's `columns`."""
        return {"name": self.name, "kind": self.columns[0].kind if len(self.columns) == 1 else "interaction"}

    def state(self) -> dict[str, Any]:
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        return {"kind": self.kind} | own | {"columns": [column.state() for column in self.columns]}

    def _where(self) -> Feature:
        texts_first = sorted(self.columns, key=lambda column: column.kind != "text")
        return {"column": self.name} | ({"parts": [c.name for c in texts_first]} if len(self.columns) > 1 else {})


@dataclass
class DenseTerm(Term):
    """A fixed number of features. Solvers standardise them, and give one that is NaN its mean and a flag."""

    @property
    def is_plain(self) -> bool:
        """Its one feature is a number column as it is, so it can be read together with its like."""
        return False

    def features(self) -> list[Feature]:
        raise NotImplementedError

    def of_table(self, table: Table) -> list[Array]:
        return [self._defined().values(table)]

    def of_event(self, event: Event) -> list[float]:
        return [self._defined().value(event)]

    def common_entries(self) -> list[str] | None:
        """If its features are entries of a sparse column, their names."""
        return None


@dataclass
class NamedTerm(Term):
    """Features that are known by a name, and get an index from the vocabulary as they turn up."""

    caseless: bool = field(default=False, kw_only=True)

    def feature(self, level: str) -> Feature:
        raise NotImplementedError

    def legible(self, levels: pa.Array) -> Array:
        """Which of these names mean enough to a reader to be in a short table."""
        return np.ones(len(levels), bool)

    def scale_of(self, level: str) -> float:
        """What the feature's value is divided by before solvers see it."""
        return 1.0


@dataclass
class Factor(NamedTerm):
    """One level in every row. A level that the model has not met counts as an average one."""

    multiplied: ClassVar[bool] = False
    """The feature's value is not 1 but a multiplier."""

    def formula(self) -> Formula:
        """Return the definition of its level, and of the multiplier if it has one."""
        raise NotImplementedError

    def unseen(self) -> Feature:
        return {"name": f"{self.name} is new", "kind": "unseen level", **self._where(), "scale": self.scale_of("")}


class Entries(NamedTuple):
    """The named features of each row, as in a CSR matrix."""

    starts: Array
    names: Any
    """A text array, or `Slices`."""
    values: Array


@dataclass
class SparseTerm(NamedTerm):
    """Any number of features in a row. One that is absent, or that the model has not met, counts as 0."""

    most_features: ClassVar[int] = 1 << 21
    """More names, or more buckets, than this would not be worth their time and memory."""
    favours_rare: ClassVar[bool] = False
    """The fewer rows a feature has, the larger its effect is expected to be."""

    def entries(self, table: Table) -> Entries:
        raise NotImplementedError

    def entries_of_event(self, event: Event) -> list[tuple[str, float]] | Entries:
        raise NotImplementedError

    def usual_names(self, sample: Sample, most: int) -> Any:
        """Where only so many features can keep their names, those that should, as in `Entries`. Or None."""

    def measure(self, event: Event) -> dict[str, float]:
        """Take the scales from this event too. Returns the factor by which each earlier feature's has changed."""
        return {}

    def observe(self, event: Event) -> None:
        """The event is about to be learned."""


def typical_values(terms: list[Term], sample: Sample) -> list[float]:
    """The median of each dense feature of these terms."""
    dense = [term for term in terms if isinstance(term, DenseTerm)]
    by_run = [[values for term in dense for values in term.of_table(Table(run))] for run in sample.runs]
    columns = [np.concatenate(parts) for parts in zip(*by_run, strict=True)]
    return [0.0 if np.isnan(values).all() else float(np.nanmedian(values)) for values in columns]
