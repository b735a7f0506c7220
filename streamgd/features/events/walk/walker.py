"""The arguments of the kernel, from a model's terms."""

import math
import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from streamgd.batches.buffers import grow_rows, zeros
from streamgd.core.arrays import Array
from streamgd.core.schema import Column
from streamgd.features.events.rows import Rows
from streamgd.features.events.walk import parts
from streamgd.features.events.walk.kernel import walk
from streamgd.features.events.walk.parts import (
    BOOLEAN,
    CASED_LEVEL,
    FOREIGN,
    LEVEL,
    NO_KEY,
    NUMBER,
    OTHER,
    PARENT,
    READ,
    STRAY,
)
from streamgd.features.events.walk.recent import carry_over
from streamgd.features.formula import Formula
from streamgd.features.terms.keys import MOST_KEYS
from streamgd.features.terms.term import NamedTerm
from streamgd.features.vocabulary.vocabulary import seed_of
from streamgd.jit import Bound, address
from streamgd.jit.builtin import as_builtin
from streamgd.jit.cpython import api
from streamgd.values.events import MARKED_BY_TYPE

Walk = Callable[..., float]
_DICTS = (dict, Counter, defaultdict, OrderedDict)
_NUMBERS = (float, int, bool, np.float64, np.int64, np.float32, np.int32, np.bool_)
_KINDS = {"number": NUMBER, "boolean": BOOLEAN, "time": READ, "text": LEVEL}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_MOST_PLACES = 4096
_TEXT_BYTES, _BYTES_OF_A_NAME = 4096, 32


class Walker:
    """Holds as long as its `Rows`."""

    def __init__(self, rows: Rows) -> None:
        encoder = rows.encoder
        self._rows = rows
        self._formulas = {id(term): term.formula() for term in encoder.terms if term is not rows.keys}
        self._columns = [*encoder.columns, Column(encoder.offset or "", "number")]
        self._numbers = {column.name: n for n, column in enumerate(encoder.columns)}
        self._readers = [rows.values.quick_reader(c, lowered) for c in self._columns for lowered in (False, True)]
        self._readers.append(rows.values.quick_reader(Column("", "text")))
        self._places: dict[Any, int] = {}
        self._recent = np.zeros(0, parts.RECENT)
        self._kept: dict[bool, object] = {}
        simple = all(formula and not formula.bounds for formula in self._formulas.values())
        self._walks = simple and encoder.offset not in self._numbers
        names = [*rows.declared, *filter(None, rows.foreign), *rows.parents, *rows.known]
        self.meet([*names, *(int(name) for name in names if _INTEGER.fullmatch(name))])

    def meet(self, keys: Iterable[Any]) -> None:
        """Tell the kernel what these keys are."""
        rows = self._rows
        for key in keys if self._walks and len(self._places) < _MOST_PLACES + 2 * len(self._columns) else ():
            if type(key) not in (str, int) or key in self._places:
                continue
            [name] = rows.names_of([key])
            if name in rows.known or name == rows.encoder.offset:
                self._places[key] = self._numbers.get(name, len(self._columns) - 1)
            elif rows.is_parent(name):
                self._places[key] = PARENT
            elif name in rows.foreign:
                self._places[key] = FOREIGN
            elif name not in rows.keys.known and (name in rows.declared or not rows.grows):
                self._places[key] = NO_KEY if rows.grows else STRAY
            elif not self._meets_keys:
                self._places[key] = OTHER

    def strays(self, keys: Iterable[Any]) -> list[str]:
        return [str(key) for key in keys if self._places.get(key) == STRAY]

    @property
    def shape(self) -> tuple[int, ...]:
        """If anything but a bound call changes this, the calls no longer hold."""
        vocabulary, keys = self._rows.encoder.vocabulary, self._rows.keys
        return (len(vocabulary.names), vocabulary.hashed.start, len(keys.known), len(keys.moments)) * self._walks

    @property
    def _meets_keys(self) -> bool:
        """A key that is new to the kernel can only be a new one."""
        return self._rows.grows and not self._rows.encoder.ignored

    def bound(self, then: Bound, spare: int = 0, labels: dict[Any, float] | None = None) -> Walk | None:
        """A function of a row that fills in the rows' batch and runs `then`.

        With `spare` indices to hand out, it is for learning, and takes the target and the weight too.
        None if a term has no formula.
        """
        if not (self._walks and then.address):
            return None
        rows, encoder, learning = self._rows, self._rows.encoder, spare > 0
        if learning and (target := encoder.target.column.name) not in rows.keys.known:
            self._places.setdefault(target, NO_KEY if rows.grows else STRAY)
        names, text = encoder.vocabulary.budget_left([term.name for term in encoder.named])
        names = min(names, spare)
        store = encoder.vocabulary.make_store(names, min(text, _TEXT_BYTES + names * _BYTES_OF_A_NAME) * learning)
        plan = self._plan(learning, len(encoder.vocabulary.names) + names)
        if plan.takes_keys:
            rows.keys.moments = grow_rows(rows.keys.moments, min(MOST_KEYS, len(rows.keys.known) + spare))
        if len(self._recent) < (wanted := len(rows.keys.moments) + 8 * len(self._columns)):
            met, self._recent = self._recent, zeros((1 << wanted.bit_length(),), parts.RECENT)
            carry_over(met, self._recent)
        objects = parts.Objects(
            places=id(self._places),
            readers=id(self._readers),
            known=id(rows.keys.known),
            labels=0 if labels is None else id(labels),
            none=id(None),
            one=0 if 1 in plan.marks else id(1),
            text_type=id(str),
            int_type=id(int),
            dict_types=np.array([*map(id, _DICTS)]),
            number_types=np.array([id(kind) for kind in _NUMBERS if not (len(plan.marks) and kind in MARKED_BY_TYPE)]),
        )
        batch = rows.batch
        row = parts.Row(*(address(array) for array in (batch.values, batch.levels, *batch.sparse)))
        most_keys = len(batch.sparse.indices)
        words, scratch = np.zeros(4, np.int64), np.zeros(_TEXT_BYTES + most_keys * _BYTES_OF_A_NAME, np.uint8)
        room = parts.Room(
            numbers=np.zeros(len(plan.absent)),
            present=np.zeros(len(plan.absent), np.int64),
            texts=np.zeros((2 * len(plan.absent), 2), np.int64),
            entries=np.zeros(len(encoder.factors) + max(1, most_keys), parts.ENTRY),
            tally=np.zeros(1, parts.TALLY),
            words=address(words),
            text=address(scratch),
            text_size=len(scratch),
        )
        self._kept[learning] = then, labels, batch, words, scratch  # the call has only their addresses
        keys = parts.Keys(rows.keys.moments, self._recent)
        return as_builtin(walk.bind(parts.Walk(0, api(), objects, plan, row, room, keys, store), then.address))

    def _plan(self, learning: bool, most_names: int) -> parts.Plan:
        rows, encoder = self._rows, self._rows.encoder
        kinds = np.array([_KINDS[column.kind] for column in self._columns])
        owners = np.array([self._owner(term, kinds) for term in (*encoder.factors, rows.keys)], parts.OWNER)
        zero = 0.0 in rows.values.marks
        absent = [0.0 if rows.sparse and c.kind == "number" and not zero else math.nan for c in encoder.columns]
        products = [self._product(self._formulas[id(term)]) for term in (*encoder.dense, *encoder.multiplied)]
        return parts.Plan(
            learning=learning,
            kinds=kinds,
            absent=np.array([*absent, math.nan if encoder.offset else 0.0, 1.0]),
            marks=np.array([mark for mark in rows.values.marks if isinstance(mark, float)], float),
            least_target=-math.inf if encoder.target.least is None else float(encoder.target.least),
            products=np.array(products, parts.PRODUCT),
            flags=encoder.flags,
            owners=owners,
            meets_keys=self._meets_keys,
            takes_keys=bool(encoder.sparse),
            most_shared=rows.most_shared,
            standardized=rows.keys.standardized,
            steady=rows.keys.steady,
            buckets=encoder.vocabulary.budget.buckets,
            most_names=most_names,
        )

    def _product(self, formula: Formula | None) -> tuple[Any, ...]:
        assert formula
        factors = [(self._numbers[c.name], math.nan if fill is None else fill) for c, fill in formula.numbers]
        columns, fills = zip(*factors, *[(len(self._columns), 1.0)] * (2 - len(factors)), strict=True)
        return columns, fills, formula.scale

    def _owner(self, term: NamedTerm, kinds: Array) -> tuple[Any, ...]:
        """Also marks the columns that are wanted in lower case."""
        vocabulary, texts = self._rows.encoder.vocabulary, [-1, -1]
        for n, (column, lowered) in enumerate((self._formulas.get(id(term)) or Formula()).texts):
            texts[n] = 2 * self._numbers[column.name] + lowered
            if lowered or term.caseless:
                kinds[self._numbers[column.name]] = CASED_LEVEL
        hashed = vocabulary.hashed.start * vocabulary.overflows(term.name)
        return vocabulary.owners.get(term.name, -1), seed_of(term.name), term.caseless, hashed, texts
