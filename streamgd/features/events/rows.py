"""Dicts to batches of one row. This reads any row, and `walker` the usual ones faster."""

import math
from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streamgd.batches.batch import TARGET, Batch, Sparse
from streamgd.core.arrays import from_strings
from streamgd.core.errors import DataError
from streamgd.core.messages import shown
from streamgd.core.schema import LARGEST, Column, Sample, name_key
from streamgd.features.encoder import Encoder, free_name
from streamgd.features.inputs import Event
from streamgd.features.terms import terms_of
from streamgd.features.terms.crossings import crossing_from_row
from streamgd.features.terms.keys import Keys
from streamgd.features.terms.term import Entries, Term, TermContext
from streamgd.features.text.sentences import has_sentences
from streamgd.options.settings import Settings
from streamgd.values.events import EventReader, column_for, is_blank, too_large
from streamgd.values.text import NO_VALUE

Row = Mapping[Any, Any]
MOST_COLUMNS = 1000
LARGEST_COUNT = 100
"""Of a word in a bag."""
MOST_TABULAR = 100
"""With more columns than this, rows that lack most of them are bags, whatever their values."""
_FIRST_ENTRIES = 64
_MOST_CACHED = 1 << 16


class Parsed(NamedTuple):
    """A row that has been checked, before anything has changed."""

    event: Event
    offset: float
    columns: list[Column]
    """New keys that should become columns."""
    ignored: list[str]
    """The keys that a model which does not grow has no use for."""


def pairs_of(settings: Settings) -> list[tuple[str, str]]:
    """Return each way to read the crossings as two names, since a name may hold a colon itself."""
    return [(text[:n], text[n + 1 :]) for text in settings.interact for n, letter in enumerate(text) if letter == ":"]


class Rows:
    """Holds until the encoder gets another term."""

    def __init__(self, encoder: Encoder, settings: Settings, grows: bool) -> None:
        self.encoder, self.settings, self.grows = encoder, settings, grows
        self.values = EventReader(settings.missing, settings.latest_year)
        self.sparse = not settings.standardize
        """A number that is absent counts as 0."""
        self.known = {column.name: column for column in encoder.columns}
        self.texts = {*settings.text, *settings.categorical}
        self.crossed = {name for pair in pairs_of(settings) for name in pair}
        self.declared = self.texts | self.crossed
        """The names that the settings give a role, which are therefore never sparse keys."""
        self.foreign = {*encoder.ignored, encoder.weight, encoder.offset} - self.known.keys()
        self.keys = next((term for term in encoder.terms if isinstance(term, Keys)), Keys(standardized=not self.sparse))
        # Names from a file are matched as they are in files. In a stream of words, letter case may matter.
        self._spellings = {name_key(name): name for name in (*self.foreign, *self.known) if name and encoder.ignored}
        names = [name_key(name) for name in (*self.foreign, *self.known) if name]
        self.parents = {name[:n] for name in names for n, letter in enumerate(name) if letter == "."}
        self.parents -= {name_key(term.name) for term in encoder.sparse}
        """The keys of inner objects whose own keys are columns, as `user` is for `user.age`."""
        self.has_keys = any(term is self.keys for term in encoder.terms)
        blank = encoder.no_rows()
        levels = np.zeros((1, blank.levels.shape[1]), np.int32)
        self.batch = Batch(np.zeros((1, blank.values.shape[1])), levels, blank.flags)
        self._indices: dict[str, dict[str, int]] = {}
        if encoder.has_entries:
            self._make_room(_FIRST_ENTRIES)

    def is_parent(self, name: str) -> bool:
        return bool(self.parents) and name_key(name) in self.parents

    def flattened(self, x: Row) -> Row:
        """Return a plain dict, in which each inner object that holds columns has given way to these.

        A row that is so already is returned itself.
        """
        if not hasattr(x, "items"):
            raise DataError(f"A row is a dict of column names and values, not {shown(x)}.")
        flat = dict(x.items())
        parents = [key for key in flat if self.parents and self.is_parent(str(key)) and self._is_object(key, flat[key])]
        for parent in parents:
            inner = flat.pop(parent)
            for key, value in inner.items() if isinstance(inner, Mapping) else ():
                if flat.get(name := f"{parent}.{key}") is None:
                    flat[name] = value
                elif value is not None:
                    raise DataError(f"The row has {shown(name)} twice: as a key, and inside {shown(parent)}.")
        return self.flattened(flat) if parents else x if type(x) is dict else flat

    def _is_object(self, key: Any, value: Any) -> bool:
        return isinstance(value, Mapping) or (value is None and key not in self.known)

    def names_of(self, keys: Iterable[Any]) -> list[str]:
        names = list(map(str, keys))
        if self._spellings:
            for n, name in enumerate(names):
                if name not in self.known and (own := self._spellings.get(name_key(name), name)) not in names:
                    names[n] = own
        return names

    def _make_room(self, entries: int) -> None:
        sparse = Sparse(np.zeros(2, np.int64), np.zeros(entries, np.int32), np.zeros(entries))
        self.batch = self.batch._replace(sparse=sparse)

    def hold(self, row: Batch) -> bool:
        """Put an encoded row into `batch`. Says whether that is still the same batch, and not a larger one."""
        count = len(row.sparse.indices)
        if not (fits := count <= len(self.batch.sparse.indices)):
            self._make_room(2 * count)
        self.batch.values[:], self.batch.levels[:] = row.values, row.levels
        starts, indices, values = self.batch.sparse
        starts[1:], indices[:count], values[:count] = count, row.sparse.indices, row.sparse.values
        return fits

    @property
    def most_shared(self) -> int:
        """A row with no more of the columns is from a sparse stream, where a column for each key would cost dearly."""
        if not (self.known or self.encoder.sparse):
            return -1
        return len(self.known) // 2 if len(self.known) < MOST_COLUMNS else len(self.known)

    @property
    def keys_may_be_new(self) -> bool:
        """Whether a key that is no column can only be a sparse key, and not another spelling of a column."""
        return self.grows and not self.encoder.ignored

    def column_for(self, name: str, value: Any) -> Column:
        if name in self.keys.known:
            return self.keys.column(name)
        return Column(name, "text") if name in self.texts else column_for(name, value)

    def tabular(self, names: set[str]) -> bool:
        """Whether rows with these keys can be encoded as one table, with the same result."""
        shared = len(names & self.known.keys())
        if names & self.keys.known.keys() or (self.sparse and shared < len(self.known)):
            return False
        return shared == len(names) or shared > self.most_shared

    def strays(self, names: Collection[str]) -> list[str]:
        """Return the names that a model which does not grow ignores."""
        if self.grows:
            return []
        return [n for n in names if n not in self.known and n not in self.foreign and n not in self.keys.known]

    def is_no_value(self, name: str, value: Any) -> bool:
        """Return whether a value cannot begin a column, since it says nothing of its kind."""
        if isinstance(value, str | Real) and not isinstance(value, bool) and value in self.values.marks:
            return True
        is_word = type(value) is str and value in NO_VALUE
        return is_blank(value) or (is_word and name not in self.keys.known and name not in self.texts)

    def parse(self, x: Row, learning: bool) -> Parsed:
        items = list(x.items())  # at once, since another thread may change the row
        named = dict(zip(self.names_of(key for key, _ in items), (value for _, value in items), strict=True))
        parsed = self.values.value
        values = {
            name: parsed(column, named.get(name, 0 if self.sparse and column.kind == "number" else None))
            for name, column in self.known.items()
        }
        ignored = self.strays(named)
        others = [name for name in named if name not in self.known and name not in self.foreign and name not in ignored]
        others = [name for name in others if not self.is_no_value(name, named[name])]
        shared = sum(name in self.known for name in named)
        columns, keys, new = [], {}, [named[name] for name in others]
        tabular = shared > self.most_shared or not (self.has_keys or self._are_words(new))
        for name in others:
            if not (learning or name in self.keys.known or self._is_late_key(named[name])):
                continue
            column = self.column_for(name, named[name])
            value = parsed(column, named[name])
            if column.kind == "sparse" and not value:
                continue
            is_no_key = name in self.declared or column.kind in ("time", "vector", "sparse")
            if name not in self.keys.known and (tabular or is_no_key):
                columns.append(column)
                values[name] = value
            elif value and not is_blank(value := value if column.kind == "text" else value[0]):
                keys[name] = value
        row = Parsed(Event(values, keys), self._offset(named), columns, ignored)
        for place, value in enumerate(self._numbers(row.event) if len(self.encoder.terms) > len(self.known) else ()):
            if abs(value) > LARGEST:
                raise too_large(self.encoder.name_of(TARGET + 1 + place), value)
        return row

    def _are_words(self, new: list[Any]) -> bool:
        """Whether the new keys of a row that lacks most columns are 0 where absent. In a table they are missing."""
        if self.sparse or len(self.known) + len(new) > MOST_TABULAR:
            return True
        sizes = [1 if isinstance(value, str) else value for value in new if isinstance(value, str | Real | np.bool_)]
        counts = [size for size in sizes if size in range(1, LARGEST_COUNT + 1)]
        return len(counts) == len(sizes) and 2 * counts.count(1) >= len(counts)

    def _is_late_key(self, value: Any) -> bool:
        """Whether the model may have learned a key with this value, though it is not among the known ones."""
        return self.keys.is_full and isinstance(value, str | Real)

    def _offset(self, named: dict[str, Any]) -> float:
        if not (name := self.encoder.offset):
            return 0.0
        if math.isnan(offset := self.values.number(Column(name, "number"), named.get(name))):
            raise DataError(f"The model needs its offset, {name!r}.")
        return offset

    def _numbers(self, event: Event) -> list[float]:
        dense = [value for term in self.encoder.dense for value in term.of_event(event)]
        return dense + [term.formula().value(event) for term in self.encoder.multiplied]

    def terms_for(self, columns: list[Column], first: Mapping[str, Any], keys: Collection[str] = ()) -> list[Term]:
        """The terms that the encoder lacks for these columns and sparse keys. `first` has the columns' first values."""
        texts = [c.name for c in columns if c.kind == "text" and self.is_prose(c.name, first)]
        alone = len(texts) == len(columns) and not self.encoder.terms and not self.settings.text
        sample = Sample(columns, [], complete=False, spread=False, estimated_rows=None)
        context = TermContext(self.settings, sample, free_text=texts if alone else self.settings.text)
        terms = [term for column in columns for term in terms_of(column.name, [column], context)]
        new = {column.name: column for column in columns}
        known = self.known | new
        for pair in dict.fromkeys(pairs_of(self.settings)):
            if known.keys() >= {*pair} and new.keys() & pair:
                name = free_name(":".join(pair), [term.name for term in (*self.encoder.terms, *terms)])
                terms.append(crossing_from_row(name, [known[part] for part in pair], first))
        return [*terms, self.keys] if keys and not self.has_keys else terms

    def is_prose(self, name: str, first: Mapping[str, Any]) -> bool:
        return name not in self.declared and has_sentences([first.get(name, "")])

    def as_free_text(self, texts: list[str]) -> list[Term]:
        """Terms for the model's one column, if these values of it are sentences."""
        if not has_sentences(texts):
            return []
        [column] = self.known.values()
        sample = Sample([column], [], complete=False, spread=False, estimated_rows=None)
        return terms_of(column.name, [column], TermContext(self.settings, sample, free_text=[column.name]))

    def encode(self, row: Parsed, y: float, weight: float, insert: bool) -> Batch:
        encoder, event = self.encoder, row.event
        values = np.array([[weight, row.offset, y, *self._numbers(event)]])
        if insert and math.isnan(values.sum()):
            encoder.insert_flags(np.flatnonzero(np.isnan(values[0, TARGET:])))
        found = [self._indices_of(term.name, [term.formula().level(event)], insert)[0] for term in encoder.factors]
        levels = np.array([found], np.int32)
        indices, amounts = [], []
        for term in sorted(encoder.sparse, key=lambda term: term is not self.keys):  # as the kernel meets them
            if insert:
                term.observe(event)
            entries = term.entries_of_event(event)
            if isinstance(entries, Entries):
                indices += self._looked_up(term.name, entries.names, insert)
                amounts += entries.values.tolist()
            else:
                indices += self._indices_of(term.name, [name for name, _ in entries], insert)
                amounts += [amount for _, amount in entries]
        if insert:
            encoder.check_size()
        if smooth := encoder.smooth_entries([[*np.array(term.position(event))[:, None]] for term in encoder.smooths]):
            indices += smooth.indices.tolist()
            amounts += smooth.values.tolist()
        sparse = Sparse(np.array([0, len(indices)]), np.array(indices, np.int32), np.array(amounts, float))
        return Batch(values, levels, encoder.flags, sparse if encoder.has_entries else Sparse())

    def _looked_up(self, owner: str, names: Any, insert: bool) -> list[int]:
        lookup = self.encoder.vocabulary.find(owner, names)
        if insert:
            self.encoder.vocabulary.insert(lookup)
        return lookup.found[lookup.codes].tolist()  # type: ignore[no-any-return]

    def _indices_of(self, owner: str, names: list[str], insert: bool) -> list[int]:
        if len(cached := self._indices.setdefault(owner, {})) >= _MOST_CACHED:
            cached.clear()
        if others := [name for name in names if name not in cached]:
            found = zip(others, self._looked_up(owner, from_strings(others), insert), strict=True)
            cached.update((name, index) for name, index in found if index >= 0)
        return [cached.get(name, -1) for name in names]
