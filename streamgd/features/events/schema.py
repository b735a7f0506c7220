"""What the keys of an event are to a model: columns, sparse keys, new columns, or nothing.

`training/online/` has each dict parsed here before anything changes, and asks for the terms that its new keys need.
`values/events.py` reads the single values. docs/reference/data.md gives the rules for users.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streamgd.batches.batch import TARGET
from streamgd.core.errors import DataError
from streamgd.core.messages import short_repr
from streamgd.core.schema import LARGEST, Column, Sample, name_key
from streamgd.features import exposure
from streamgd.features.encoder import Encoder, free_name
from streamgd.features.inputs import Event
from streamgd.features.terms import terms_of
from streamgd.features.terms.crossings import crossing_from_row
from streamgd.features.terms.keys import Keys
from streamgd.features.terms.term import Term, TermContext
from streamgd.features.text.sentences import has_sentences
from streamgd.options.settings import Settings
from streamgd.values.events import EventReader, column_for, is_blank, too_large
from streamgd.values.text import NO_VALUE

Row = Mapping[Any, Any]
MOST_COLUMNS = 1000
"""Further keys are sparse, since every event pays for every column."""
MOST_TABLE_COLUMNS = 100
"""With more columns than this, rows that lack most of them are bags of words, whatever their values."""
_LARGEST_COUNT = 100  # of one word in a bag. A larger number is more likely a measurement


class ParsedEvent(NamedTuple):
    """An event whose values have been read and checked, before anything has changed."""

    event: Event
    offset: float
    new_columns: list[Column]
    """New keys that should become columns."""
    ignored: list[str]
    """The keys that a model which does not grow has no use for."""


def crossed_pairs(settings: Settings) -> list[tuple[str, str]]:
    """Return each way to read the crossings as two names, since a name may hold a colon itself."""
    return [(text[:n], text[n + 1 :]) for text in settings.interact for n, letter in enumerate(text) if letter == ":"]


class EventSchema:
    """The roles of an event's keys in one model. It is valid until the encoder gets another term."""

    def __init__(self, encoder: Encoder, settings: Settings, grows: bool) -> None:
        """If the model `grows`, new keys join it. Otherwise they are ignored."""
        self.encoder, self.settings, self.grows = encoder, settings, grows
        self.reader = EventReader(settings.missing, settings.latest_year)
        self.absent_is_zero = not settings.standardize
        """A number that is absent counts as 0, and not as missing."""
        self.columns = {column.name: column for column in encoder.columns}
        self.text_names = {*settings.text, *settings.categorical}
        """The names that the settings make text, whatever their values."""
        self.crossed = {name for pair in crossed_pairs(settings) for name in pair}
        self.declared = self.text_names | self.crossed
        """The names that the settings give a role, which are therefore never sparse keys."""
        self.left_out = {*encoder.ignored, encoder.weight, encoder.offset} - self.columns.keys()
        """The names that the model knows, but that are no features."""
        own_keys = [term for term in encoder.terms if isinstance(term, Keys)]
        self.has_keys = bool(own_keys)
        self.keys = own_keys[0] if own_keys else Keys(standardized=settings.standardize)
        """The term for sparse keys, which joins the model with the first of them."""
        spellings = {name_key(name): name for name in (*self.left_out, *self.columns) if name}
        # Names from a file are matched as they are in files. In a stream of words, letter case may matter.
        self._spellings = spellings if encoder.ignored else {}
        prefixes = {name[:n] for name in spellings for n, letter in enumerate(name) if letter == "."}
        self.parents = prefixes - {name_key(term.name) for term in encoder.sparse}
        """The keys of inner objects whose own keys are columns, as `user` is for `user.age`."""

    @property
    def most_shared(self) -> int:
        """A row that has no more than so many of the columns may be a bag of words, whose new keys are sparse."""
        if not (self.columns or self.encoder.sparse):
            return -1
        return len(self.columns) // 2 if len(self.columns) < MOST_COLUMNS else len(self.columns)

    @property
    def keys_may_be_new(self) -> bool:
        """Whether a key that is no column can only be a sparse key, and not another spelling of a column."""
        return self.grows and not self.encoder.ignored

    def is_parent(self, name: str) -> bool:
        """Return whether an inner object under this key would hold columns."""
        return bool(self.parents) and name_key(name) in self.parents

    def flatten(self, x: Row) -> Row:
        """Return a plain dict, in which each inner object that holds columns has given way to these.

        A row that is so already is returned itself.
        """
        if not hasattr(x, "items"):
            raise DataError(f"A row is a dict of column names and values, not {short_repr(x)}.")
        flat = dict(x.items())
        parents = [key for key in flat if self.parents and self._holds_columns(key, flat[key])]
        if not parents:
            return x if type(x) is dict else flat
        for parent in parents:
            for key, value in (flat.pop(parent) or {}).items():
                if flat.get(name := f"{parent}.{key}") is None:
                    flat[name] = value
                elif value is not None:
                    raise DataError(f"The row has {short_repr(name)} twice: as a key, and inside {short_repr(parent)}.")
        return self.flatten(flat)

    def _holds_columns(self, key: Any, value: Any) -> bool:
        """Return whether an item is an inner object whose keys are columns, or None in place of one."""
        is_object = isinstance(value, Mapping) or (value is None and key not in self.columns)
        return is_object and self.is_parent(str(key))

    def names_of(self, keys: Iterable[Any]) -> list[str]:
        """Return keys as strings, and as the model spells those that it knows from a file."""
        names = list(map(str, keys))
        if self._spellings:
            for n, name in enumerate(names):
                if name not in self.columns and (own := self._spellings.get(name_key(name), name)) not in names:
                    names[n] = own
        return names

    def fits_a_table(self, names: set[str]) -> bool:
        """Return whether rows with these keys can be encoded as one table, with the same result."""
        shared = len(names & self.columns.keys())
        if names & self.keys.known.keys() or (self.absent_is_zero and shared < len(self.columns)):
            return False
        return shared == len(names) or shared > self.most_shared

    def unknown_names(self, names: Collection[str]) -> list[str]:
        """Return the names that a model which does not grow ignores."""
        if self.grows:
            return []
        return [n for n in names if n not in self.columns and n not in self.left_out and n not in self.keys.known]

    def is_no_value(self, name: str, value: Any) -> bool:
        """Return whether a value cannot begin a column, since it says nothing of its kind."""
        if isinstance(value, str | Real) and not isinstance(value, bool) and value in self.reader.marks:
            return True
        is_word = type(value) is str and value in NO_VALUE
        return is_blank(value) or (is_word and name not in self.keys.known and name not in self.text_names)

    def parse(self, x: Row, learning: bool) -> ParsedEvent:
        """Read and check a flat row, or raise DataError. Only for `learning` do new keys count."""
        items = list(x.items())  # at once, since another thread may change the row
        named = dict(zip(self.names_of(key for key, _ in items), (value for _, value in items), strict=True))
        event = Event({}, {})
        for name, column in self.columns.items():
            absent = 0 if self.absent_is_zero and column.kind == "number" else None
            event.values[name] = self.reader.value(column, named.get(name, absent))
        ignored, new_columns = [], []
        if others := {name: value for name, value in named.items() if name not in self.columns}:
            ignored = self.unknown_names(others)
            passed_over = {*ignored, *self.left_out}
            wanted = {n: v for n, v in others.items() if n not in passed_over and not self.is_no_value(n, v)}
            is_bag = len(named) - len(others) <= self.most_shared and self._are_words(list(wanted.values()))
            new_columns = self._read_others(wanted, event, is_bag, learning)
        offset = self._offset(named)
        if len(self.encoder.terms) > len(self.columns):  # a product may be too large, though its parts are not
            for place, value in enumerate(self.dense_values(event), start=TARGET + 1):
                if abs(value) > LARGEST:
                    raise too_large(self.encoder.name_of(place), value)
        return ParsedEvent(event, offset, new_columns, ignored)

    def _read_others(self, others: dict[str, Any], event: Event, is_bag: bool, learning: bool) -> list[Column]:
        """Add the values that no column has to the event, and return the columns that some of them call for."""
        new_columns = []
        for name, given in others.items():
            is_key = name in self.keys.known
            may_be_hashed = self.keys.is_full and isinstance(given, str | Real)
            if not (learning or is_key or may_be_hashed):
                continue
            column = self._column_for(name, given)
            value = self.reader.value(column, given)
            if column.kind == "sparse" and not value:
                continue
            needs_a_column = name in self.declared or column.kind in ("time", "vector", "sparse")
            if not is_key and (needs_a_column or not is_bag):
                new_columns.append(column)
                event.values[name] = value
            elif not is_blank(single := value if column.kind == "text" else value[0]):
                event.keys[name] = single
        return new_columns

    def _column_for(self, name: str, value: Any) -> Column:
        """Return how to read a key that is no column yet."""
        if name in self.keys.known:
            return self.keys.column(name)
        return Column(name, "text") if name in self.text_names else column_for(name, value)

    def _are_words(self, new: list[Any]) -> bool:
        """Return whether the new values of a row that lacks most columns are like counts, and so 0 where absent."""
        if self.has_keys or self.absent_is_zero or len(self.columns) + len(new) > MOST_TABLE_COLUMNS:
            return True
        sizes = [1 if isinstance(value, str) else value for value in new if isinstance(value, str | Real | np.bool_)]
        counts = [size for size in sizes if size in range(1, _LARGEST_COUNT + 1)]
        return len(counts) == len(sizes) and 2 * counts.count(1) >= len(counts)

    def _offset(self, named: dict[str, Any]) -> float:
        """Return the row's offset, which it must have if the model has one."""
        if not (name := self.encoder.offset):
            return 0.0
        value = self.reader.number(Column(name, "number"), named.get(name))
        if math.isnan(value):
            raise DataError(f"The model needs its {self.encoder.offset_role}, {name!r}.")
        if not self.encoder.has_exposure:
            return value
        if value < 0:
            raise DataError(f"{name!r} is {value:g}, {exposure.NOT_NEGATIVE}.")
        return math.log(value) if value else exposure.UNEXPOSED

    def teaches(self, row: ParsedEvent, y: float) -> bool:
        """Return whether a row is to be learned. Raise DataError if its exposure rules out the target `y`."""
        is_unexposed = self.encoder.has_exposure and row.offset == exposure.UNEXPOSED
        if is_unexposed and y > 0:
            raise DataError(f"{self.encoder.offset!r} is 0, {exposure.ABOVE_ZERO}.")
        return not is_unexposed

    def dense_values(self, event: Event) -> list[float]:
        """Return an event's dense features, and then its factors' multipliers."""
        dense = [value for term in self.encoder.dense for value in term.of_event(event)]
        return dense + [term.formula().value(event) for term in self.encoder.multiplied]

    def terms_for(self, columns: list[Column], first: Mapping[str, Any], keys: Collection[str] = ()) -> list[Term]:
        """Return the terms that the model lacks for new columns and sparse keys, given the columns' first values."""
        prose = [c.name for c in columns if c.kind == "text" and self.is_prose(c.name, first)]
        is_only_prose = len(prose) == len(columns) and not self.encoder.terms and not self.settings.text
        terms = self._own_terms(columns, free_text=prose if is_only_prose else self.settings.text)
        new = {column.name: column for column in columns}
        known = self.columns | new
        for pair in dict.fromkeys(crossed_pairs(self.settings)):
            if known.keys() >= {*pair} and new.keys() & pair:
                name = free_name(":".join(pair), [term.name for term in (*self.encoder.terms, *terms)])
                terms.append(crossing_from_row(name, [known[part] for part in pair], first))
        return [*terms, self.keys] if keys and not self.has_keys else terms

    def is_prose(self, name: str, first: Mapping[str, Any]) -> bool:
        """Return whether a text column's first value is a sentence, and the settings give the column no other role."""
        return name not in self.declared and has_sentences([first.get(name, "")])

    def free_text_terms(self, texts: list[str]) -> list[Term]:
        """Return terms that take the model's one column as free text, if these values of it are sentences."""
        return self._own_terms(list(self.columns.values()), list(self.columns)) if has_sentences(texts) else []

    def _own_terms(self, columns: list[Column], free_text: Collection[str]) -> list[Term]:
        """Return the terms of each column by itself. There is no sample for them to look at."""
        sample = Sample(columns, [], complete=False, spread=False, estimated_rows=None)
        context = TermContext(self.settings, sample, free_text=free_text)
        return [term for column in columns for term in terms_of(column.name, [column], context)]
