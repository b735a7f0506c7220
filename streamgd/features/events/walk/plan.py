"""Describes a model's terms to the kernel, as the tables of records that `arguments.py` defines.

`walker.py` asks for a new plan whenever the vocabulary or the scale of a sparse column has changed outside the kernel.
"""

import math
from collections import Counter
from typing import Any

import numpy as np

from streamgd.core.arrays import from_strings
from streamgd.core.schema import Column
from streamgd.features.encoder import Encoder
from streamgd.features.events.schema import EventSchema
from streamgd.features.events.walk import arguments
from streamgd.features.events.walk.arguments import FeaturePlan, ReadingPlan
from streamgd.features.formula import JOINT, Formula
from streamgd.features.terms.axes import PERIODS, Axis, CommonLevels, Cycle, Knots
from streamgd.features.terms.keys import Keys
from streamgd.features.terms.smooths import Smooth
from streamgd.features.terms.sparse import SparseColumn
from streamgd.features.terms.term import Factor, NamedTerm, Term
from streamgd.features.terms.words import Words
from streamgd.features.vocabulary.vocabulary import NO_BUDGET, Vocabulary, seed_of

_KINDS = {
    "number": arguments.NUMBER,
    "boolean": arguments.BOOLEAN,
    "time": arguments.TIME,
    "sparse": arguments.SPARSE,
    "text": arguments.LEVEL,
}
_Record = tuple[Any, ...]


def can_walk(encoder: Encoder) -> bool:
    """Return whether the kernel knows all of a model's terms. It lacks vectors and crossings of sparse columns."""
    if not all(type(term) in (Keys, Smooth, SparseColumn, Words) or term.formula() for term in encoder.terms):
        return False
    if any(len(term.columns) > 2 for term in encoder.factors):  # an OWNER has room for two
        return False
    uses = Counter(column.name for term in encoder.terms for column in term.columns)
    free_texts = [term.columns[0].name for term in encoder.sparse if isinstance(term, Words)]
    return encoder.offset not in uses and all(uses[name] == 1 for name in free_texts)  # each has one reader


def make_plans(schema: EventSchema, learning: bool, most_names: int) -> tuple[ReadingPlan, FeaturePlan]:
    """Return the kernel's description of a model whose vocabulary has room for `most_names`."""
    planner = _Planner(schema)
    features = planner.describe_terms(most_names)
    marks, least = schema.reader.marks, schema.encoder.target.least
    reading = ReadingPlan(
        learning=learning,
        kinds=np.array(planner.kinds),
        absent=np.array(planner.absent),
        has_marks=bool(marks),
        marks=np.array([mark for mark in marks if isinstance(mark, float)], float),
        least_target=-math.inf if least is None else float(least),
        has_exposure=schema.encoder.has_exposure,
        keys_may_be_new=schema.keys_may_be_new,
        has_keys=schema.has_keys,
        most_shared=schema.most_shared,
    )
    return reading, features


class _Planner:
    """Describes one term after another, and collects the slots, spans, knots and special names that they need."""

    def __init__(self, schema: EventSchema) -> None:
        self._schema, columns = schema, schema.encoder.columns
        self._column_numbers = {column.name: n for n, column in enumerate(columns)}
        self.kinds = [*(_KINDS[column.kind] for column in columns), arguments.NUMBER]
        number = 0.0 if schema.absent_is_zero and 0.0 not in schema.reader.marks else math.nan
        self.absent = [number if column.kind == "number" else math.nan for column in columns]
        self.absent += [math.nan if schema.encoder.offset else 0.0, 1.0]
        self._slot_of_one = len(self.absent) - 1
        self._knots: list[float] = []
        self._special_names = Vocabulary(NO_BUDGET)
        self._specials: list[tuple[int, float]] = []

    def describe_terms(self, most_names: int) -> FeaturePlan:
        """Return the model's terms as the tables from which the kernel computes their features."""
        encoder, keys = self._schema.encoder, self._schema.keys
        products = [product for term in (*encoder.dense, *encoder.multiplied) for product in self._add_products(term)]
        named = [*encoder.factors, keys, *(term for term in encoder.sparse if term is not keys)]
        owners = [self._add_owner(term) for term in named]
        axes = [
            self._add_axis(f"{term.name}{JOINT}{n}", axis, column)
            for term in encoder.smooths
            for n, (axis, column) in enumerate(zip(term.axes, term.columns, strict=True))
        ]
        return FeaturePlan(
            products=np.array(products, arguments.PRODUCT),
            flags=encoder.flags,
            owners=np.array(owners, arguments.OWNER),
            factors=len(encoder.factors),
            axes=np.array(axes, arguments.AXIS),
            knots=np.array(self._knots, float),
            special_table=self._special_names.make_store(0, 0).table,
            specials=np.array(self._specials, arguments.SPECIAL),
            standardized=keys.standardized,
            steady=keys.steady,
            buckets=encoder.vocabulary.budget.buckets,
            most_names=most_names,
        )

    def _add_products(self, term: Term) -> list[_Record]:
        """Return a PRODUCT for each dense feature of a term, or for a factor's multiplier."""
        if isinstance(term, SparseColumn):  # the kernel adds up each common name in a slot of its own
            slots = {name: len(self.absent) + n for n, name in enumerate(term.common)}
            self.absent += [0.0] * len(slots)
            specials = {name: (slots.get(name, -1), term.scale_of(name)) for name in (*slots, *term.scales)}
            self._add_specials(term.name, specials)
            return [self._product([(slot, math.nan)], Formula()) for slot in slots.values()]
        formula = term.formula()
        assert formula
        parts = [(self._column_numbers[c.name], math.nan if fill is None else fill) for c, fill in formula.numbers]
        return [self._product(parts, formula)]

    def _product(self, parts: list[tuple[int, float]], formula: Formula) -> _Record:
        """Return the PRODUCT of up to two slots, each with its fill, under a formula's scale and bounds."""
        slots, fills = zip(*parts, *[(self._slot_of_one, 1.0)] * (2 - len(parts)), strict=True)
        return slots, fills, formula.scale, *(formula.bounds or (-math.inf, math.inf))

    def _add_owner(self, term: NamedTerm) -> _Record:
        """Return the OWNER of a term."""
        vocabulary = self._schema.encoder.vocabulary
        if isinstance(term, Factor):
            spans = [self._add_span(column, lowered, term.caseless) for column, lowered in term.formula().texts]
        else:
            spans = [self._add_span(column, lowered=False) for column in term.columns]
        return (
            vocabulary.owners.get(term.name, -1),
            seed_of(term.name),
            term.caseless,
            vocabulary.hashed.start if vocabulary.overflows(term.name) else 0,
            [*spans, -1, -1][:2],
            isinstance(term, Words),
            isinstance(term, Words) and term.pieces,
            term.rows_to_measure > 0,
            term.scale if isinstance(term, SparseColumn) else 1.0,
        )

    def _add_axis(self, name: str, axis: Axis, column: Column) -> _Record:
        """Return the AXIS of one column of a smooth term."""
        slot = self._column_numbers[column.name]
        if isinstance(axis, Knots):
            self._knots += axis.knots
            return arguments.KNOTS, slot, len(self._knots) - len(axis.knots), len(axis.knots), 0, axis.if_missing, 0.0
        if isinstance(axis, Cycle):
            kind = arguments.WEEK if axis.stepwise else arguments.CYCLE
            return kind, slot, 0, axis.points, 0, math.nan, axis.points / PERIODS[axis.period]
        assert isinstance(axis, CommonLevels)
        self._add_specials(name, {level: (place, 1.0) for level, place in axis.places.items()})
        return arguments.LEVELS, self._add_span(column, axis.caseless), 0, 0, seed_of(name), math.nan, 0.0

    def _add_span(self, column: Column, lowered: bool, caseless: bool = False) -> int:
        """Return the span of a column's text or items, and have the text read in lower case too if that is needed."""
        number = self._column_numbers[column.name]
        if lowered or caseless:
            self.kinds[number] = arguments.LEVEL_IN_BOTH_CASES
        return 2 * number + lowered

    def _add_specials(self, owner: str, specials: dict[str, tuple[int, float]]) -> None:
        """Let the kernel find a SPECIAL by each of these names."""
        if specials:
            self._special_names.insert(self._special_names.find(owner, from_strings(list(specials))))
            self._specials += specials.values()
