"""Binds the kernel to one model, as a function of a row that Python calls directly.

`training/online/learner.py` keeps a `Walker`, tells it of each key that Python has had to read, and asks for new
functions when the model's arrays have moved.
"""

import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from streamgd.batches.batch import Sparse
from streamgd.batches.buffers import grow_rows, zeros
from streamgd.core.arrays import Array
from streamgd.core.schema import Column
from streamgd.features.events.encoding import EventEncoder
from streamgd.features.events.walk import arguments
from streamgd.features.events.walk.arguments import FUTURE_COLUMN, LEFT_OUT, PARENT, SPARSE_KEY, UNKNOWN_KEY
from streamgd.features.events.walk.kernel import walk
from streamgd.features.events.walk.key_cache import copy_keys
from streamgd.features.events.walk.plan import can_walk, make_plans
from streamgd.features.terms.grids import describe_grids
from streamgd.features.terms.keys import MOST_KEYS
from streamgd.features.terms.words import Words
from streamgd.features.text import tokens
from streamgd.jit import Bound, address
from streamgd.jit.builtin import as_builtin
from streamgd.jit.cpython import api
from streamgd.values.events import MARKED_BY_TYPE

BoundWalk = Callable[..., float]
"""It takes a row, and for learning also a target and a weight. It returns NaN if the row is left to Python."""
_DICTS = (dict, Counter, defaultdict, OrderedDict)
_NUMBERS = (float, int, bool, np.float64, np.int64, np.float32, np.int32, np.bool_)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # a name that an event may give as an int
_MOST_ROLES = 4096  # beside the columns'. A stream whose keys are ever new must not fill the memory
_TEXT_BYTES, _BYTES_OF_A_NAME = 4096, 32  # the room for a row's text, and more for each entry


class Walker:
    """Makes the kernel's functions for a model. It is valid for as long as the model's `EventSchema`."""

    def __init__(self, event_encoder: EventEncoder) -> None:
        self._event_encoder = event_encoder
        self._schema = schema = event_encoder.schema
        self._can_walk = can_walk(schema.encoder)
        self._columns = [*schema.encoder.columns, Column(schema.encoder.offset or "", "number")]
        self._column_numbers = {column.name: n for n, column in enumerate(schema.encoder.columns)}
        self._words = {term.columns[0]: term for term in schema.encoder.sparse if isinstance(term, Words)}
        self._readers = [self._reader(column, lowered) for column in self._columns for lowered in (False, True)]
        self._readers.append(self._reader(Column("", "text"), lowered=False))
        self._roles: dict[Any, int] = {}
        self._key_cache = np.zeros(0, arguments.CACHED_KEY)
        self._kept_alive: dict[bool, object] = {}
        """For predicting and for learning, what the function knows only by its address."""
        names = [*schema.declared, *filter(None, schema.left_out), *schema.parents, *schema.columns]
        self.add_keys([*names, *(int(name) for name in names if _INTEGER.fullmatch(name))])

    def _reader(self, column: Column, lowered: bool) -> Callable[[Any], Any]:
        """Return the function with which the kernel reads a column's values, where it does not do so itself."""
        values = self._schema.reader
        if column not in self._words:
            return values.quick_reader(column, lowered)
        if self._words[column].plain:
            return lambda value: tokens.plain_text(values.level(column, value))
        return lambda value: values.level(column, value)

    def add_keys(self, keys: Iterable[Any]) -> None:
        """Tell the kernel the roles of these keys."""
        if not self._can_walk or len(self._roles) >= _MOST_ROLES + 2 * len(self._columns):
            return
        for key in keys:
            if type(key) in (str, int) and key not in self._roles:
                role = self._role_of(*self._schema.names_of([key]))
                if role != SPARSE_KEY or not self._schema.keys_may_be_new:  # or else that is the default
                    self._roles[key] = role

    def _role_of(self, name: str) -> int:
        """Return the number of a key's column, or the code for what else the key is."""
        schema = self._schema
        if name in schema.columns or name == schema.encoder.offset:
            return self._column_numbers.get(name, len(self._columns) - 1)
        if schema.is_parent(name):
            return PARENT
        if name in schema.left_out:
            return LEFT_OUT
        if name in schema.keys.known:
            return SPARSE_KEY
        if not schema.grows:
            return UNKNOWN_KEY
        return FUTURE_COLUMN if name in schema.declared else SPARSE_KEY

    def unknown_among(self, keys: Iterable[Any]) -> list[str]:
        """Return the keys that the kernel has ignored, because the model has no such column."""
        return [str(key) for key in keys if self._roles.get(key) == UNKNOWN_KEY]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The sizes of what can grow. If anything but the kernel changes them, its functions are no longer valid."""
        if not self._can_walk:
            return ()
        vocabulary, keys = self._schema.encoder.vocabulary, self._schema.keys
        return len(vocabulary.names), vocabulary.hashed.start, len(keys.known), len(keys.moments)

    def bind(self, then: Bound, spare: int = 0, labels: dict[Any, float] | None = None) -> BoundWalk | None:
        """Return a function that encodes a row into the encoder's batch and runs `then`, or None if none can.

        With `spare` feature indices to hand out, it is for learning. `labels` are a classifier's, with their codes.
        """
        if not (self._can_walk and then.address):
            return None
        schema, encoder, vocabulary, learning = (
            self._schema,
            self._schema.encoder,
            self._schema.encoder.vocabulary,
            spare > 0,
        )
        if learning and (target := encoder.target.column.name) not in schema.keys.known:
            self._roles.setdefault(target, FUTURE_COLUMN if schema.grows else UNKNOWN_KEY)
        names, text_bytes = vocabulary.budget_left([term.name for term in encoder.named])
        names = min(names, spare)
        store = vocabulary.make_store(names, min(text_bytes, _TEXT_BYTES + names * _BYTES_OF_A_NAME) if learning else 0)
        reading, features = make_plans(schema, learning, len(vocabulary.names) + names)
        batch = self._event_encoder.batch
        most_entries = len(batch.sparse.indices)
        most_items = most_entries + 2 * (len(reading.absent) - len(reading.kinds))  # some go to dense features
        cells, positions = np.zeros(arguments.EXTENT + 1, np.int64), np.zeros(len(features.axes))
        text = np.zeros(_TEXT_BYTES + most_items * _BYTES_OF_A_NAME, np.uint8)
        self._kept_alive[learning] = then, labels, batch, cells, positions, text
        scratch = arguments.WalkScratch(
            numbers=np.zeros(len(reading.absent)),
            present=np.zeros(len(reading.kinds), np.int64),
            spans=np.zeros((2 * len(reading.kinds), 2), np.int64),
            items=np.zeros(most_items, arguments.ITEM),
            entries=np.zeros(features.factors + max(1, most_entries), arguments.ENTRY),
            tally=np.zeros(1, arguments.TALLY),
            cells=address(cells),
            text=address(text),
            text_size=len(text),
        )
        everything = arguments.Walk(
            given=0,
            api=api(),
            objects=self._objects(labels, has_marks=len(reading.marks) > 0),
            reading=reading,
            features=features,
            row=arguments.RowAddresses(most_entries, *map(address, (batch.values, batch.levels, *batch.sparse))),
            scratch=scratch,
            words=_word_scratch(len(self._words), len(text)),
            curves=self._curve_scratch(positions),
            keys=self._reserve_keys(spare),
            store=store,
        )
        return as_builtin(walk.bind(everything, then.address))

    def _objects(self, labels: dict[Any, float] | None, has_marks: bool) -> arguments.PythonObjects:
        """`has_marks` says whether some number stands for a missing value."""
        return arguments.PythonObjects(
            roles=id(self._roles),
            readers=id(self._readers),
            known_keys=id(self._schema.keys.known),
            labels=0 if labels is None else id(labels),
            none=id(None),
            one=0 if 1 in self._schema.reader.marks else id(1),
            text_type=id(str),
            int_type=id(int),
            list_type=id(list),
            tuple_type=id(tuple),
            dict_types=np.array([*map(id, _DICTS)]),
            number_types=np.array([id(kind) for kind in _NUMBERS if not (has_marks and kind in MARKED_BY_TYPE)]),
        )

    def _reserve_keys(self, spare: int) -> arguments.KeyState:
        """Make room for so many more sparse keys, also in the cache, and return both arrays."""
        keys = self._schema.keys
        if self._schema.has_keys:
            keys.moments = grow_rows(keys.moments, min(MOST_KEYS, len(keys.known) + spare))
        if len(self._key_cache) < (wanted := len(keys.moments) + 8 * len(self._columns)):
            smaller, self._key_cache = self._key_cache, zeros((1 << wanted.bit_length(),), arguments.CACHED_KEY)
            copy_keys(smaller, self._key_cache)
        return arguments.KeyState(keys.moments, self._key_cache)

    def _curve_scratch(self, positions: Array) -> arguments.CurveScratch:
        """`positions` has a place for each axis of each smooth term."""
        encoder, places = self._schema.encoder, iter(positions[:, None])
        by_term = [[next(places) for _ in term.axes] for term in encoder.smooths]
        grids = describe_grids(encoder.starts, [term.shape for term in encoder.smooths], by_term)
        corners = 2 * len(positions) + 1
        entries = Sparse(np.zeros(2, np.int64), np.zeros(corners, np.int32), np.zeros(corners))
        return arguments.CurveScratch(address(positions), grids, entries)


def _word_scratch(texts: int, text_bytes: int) -> arguments.WordScratch:
    """Return the tokeniser's arrays for so many texts, which have at most so many bytes together."""
    if texts:
        tokens.describe_ascii()
    size = text_bytes if texts else 0
    names = 2 * size  # enough for words, pairs and pieces, unless the text is mostly punctuation
    places = 1 << names.bit_length()
    text = np.empty((tokens.GROWTH + 1) * size + texts + 16, np.uint8)  # as `tokenize` allows
    return arguments.WordScratch(
        characters=tokens.CHARACTERS,
        first_entry=np.zeros(1, np.int32),
        first_row=np.zeros(1, np.int64),
        tokens=tokens.Tokens(text, np.empty(size + 2, np.int32), np.zeros(2, np.int64)),
        extents=np.empty((names, 2), np.int32),
        keys=np.empty(names, np.int64),
        name_starts=np.zeros(2, np.int64),
        seen=tokens.Seen(np.empty(places, np.int64), np.empty(places, np.int32)),
    )
