"""What the kernel is given: the model's terms as tables of records, its scratch space, and some Python objects.

`walker.py` and `plan.py` fill these in. Memory that other code reads or writes while the kernel runs is given by its
address, since the compiler takes an array to be the kernel's alone.
"""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import Sparse
from streamgd.core.arrays import Array
from streamgd.features.text.tokens import Seen, Tokens
from streamgd.features.vocabulary.lookup import Store
from streamgd.jit.cpython import Api

# The role of an event's key is the number of its column, or else one of these.
LEFT_OUT = -1  # a column that the model has left out
UNKNOWN_KEY = -2  # a key that a model which does not grow ignores, and counts
SPARSE_KEY = -3  # it is one of the sparse keys, or may become one
FUTURE_COLUMN = -4  # the settings name it, so it becomes a column once it is learned
PARENT = -5  # its value may be an object that holds columns

NUMBER, BOOLEAN, TIME, SPARSE, LEVEL, LEVEL_IN_BOTH_CASES = range(6)
"""The kinds of column. The last is text that is wanted in lower case too."""
KNOTS, CYCLE, WEEK, LEVELS = range(4)
"""The kinds of axis."""
CURSOR, KEY, VALUE, LENGTH, EXTENT = range(5)
"""The cells in which CPython's functions leave their results, and one for the offsets of a text."""

PRODUCT = np.dtype([("slots", "i8", 2), ("fills", "f8", 2), ("scale", "f8"), ("low", "f8"), ("high", "f8")])
"""A dense feature or a multiplier: clip(x1 * x2 / scale, low, high), where a missing x counts as its fill."""
OWNER = np.dtype(
    [
        ("number", "i8"),  # in the vocabulary, or -1 while it has no name there
        ("seed", "i8"),
        ("caseless", "i8"),
        ("hashed", "i8"),  # the first index of the hashed table if its new names go there, or else 0
        ("spans", "i8", 2),  # the columns that it reads, as rows of `WalkScratch.spans`, or -1
        ("is_free_text", "i8"),
        ("pieces", "i8"),  # free text has pieces of words as well
        ("measuring", "i8"),  # a sparse column is still finding its scales, which Python does
        ("scale", "f8"),  # the usual one of a sparse column's entries
    ]
)
"""A term whose features have names."""
AXIS = np.dtype(
    [
        ("kind", "i8"),
        ("source", "i8"),  # the slot of its number, or the span of its text
        ("first_knot", "i8"),
        ("points", "i8"),  # how many knots it has, or how many points on its cycle
        ("seed", "i8"),  # of its levels among the special names
        ("if_missing", "f8"),
        ("points_in_a_day", "f8"),
    ]
)
SPECIAL = np.dtype([("place", "i8"), ("scale", "f8")])
"""A level's position on an axis, or an entry's own scale and its slot if it is a dense feature, or else -1."""

ITEM = np.dtype([("address", "i8"), ("length", "i8"), ("value", "f8")])
"""An entry of a sparse column, as it was read."""
ENTRY = np.dtype(
    [
        ("owner", "i8"),
        ("index", "i8"),  # of the feature, or -1
        ("hash", "i8"),  # the vocabulary's key for its name
        ("address", "i8"),  # of its name
        ("length", "i8"),
        ("position", "i8"),  # among the known sparse keys, or -1
        ("key_hash", "i8"),  # Python's hash of a sparse key that is yet to be cached, or 0
        ("value", "f8"),  # NaN for a sparse key that has text
    ]
)
"""A named feature of the row."""
CACHED_KEY = np.dtype([("hash", "i8"), ("role", "i4"), ("index", "i4")])
"""A sparse key with a number has its feature index, and its position for a role. Any other has an index of -1."""
TALLY = np.dtype(
    [
        ("bytes", "i8"),  # in use, of the row's text
        ("token_bytes", "i8"),
        ("items", "i8"),
        ("entries", "i8"),
        ("keys_end", "i8"),  # where the entries of the sparse keys end
        ("grid_entries", "i8"),
        ("columns", "i8"),  # of the model's, that the row has
        ("unknown_keys", "i8"),
        ("new_keys", "i8"),
        ("new_names", "i8"),  # that the vocabulary lacks
        ("new_bytes", "i8"),  # in those names
    ]
)
"""What has been counted of the row so far."""


class PythonObjects(NamedTuple):
    """The addresses of the objects and types that the kernel uses."""

    roles: int
    """A dict from a key to its role."""
    readers: int
    """A list of functions that read a value: one for each span, and a last one for the text of sparse keys."""
    known_keys: int
    """A dict from each sparse key to its position."""
    labels: int
    """A dict from each label to its code, or 0 if the target is a number."""
    none: int
    one: int
    """The usual value in a bag of words, or 0 if it means that a value is missing."""
    text_type: int
    int_type: int
    list_type: int
    tuple_type: int
    dict_types: Array
    number_types: Array


class ReadingPlan(NamedTuple):
    """How the values of an event are read."""

    learning: bool
    kinds: Array
    """The kind of each column, and last that of the offset."""
    absent: Array
    """The number in each slot while the row has not given one."""
    has_marks: bool
    """Whether the user has named further spellings of a missing value."""
    marks: Array
    """Those among them that are numbers."""
    least_target: float
    has_exposure: bool
    """Whether the offset is the logarithm of what is read for it."""
    keys_may_be_new: bool
    """Whether a key that has no role yet is a `SPARSE_KEY`."""
    has_keys: bool
    most_shared: int
    """In a row with more of the columns than this, a new key becomes a column."""


class FeaturePlan(NamedTuple):
    """How those values become features."""

    products: Array
    flags: Array
    owners: Array
    """The factors, then the sparse keys, then the other sparse terms."""
    factors: int
    axes: Array
    knots: Array
    """Those of all axes, one after another."""
    special_table: Array
    """A vocabulary's table, in which a name's index is its row in `specials`."""
    specials: Array
    standardized: bool
    steady: bool
    """This and `standardized` are the fields of `Keys` that have the same names."""
    buckets: int
    most_names: int
    """The vocabulary has room for so many."""


class RowAddresses(NamedTuple):
    """The batch that is filled in: its room for sparse entries, and the addresses of its arrays."""

    most_entries: int
    values: int
    levels: int
    starts: int
    indices: int
    amounts: int


class WalkScratch(NamedTuple):
    """The space in which the kernel gathers one row."""

    numbers: Array
    """A slot for each column, for the offset, for the constant 1, and for each dense feature of a sparse column."""
    present: Array
    """Whether each column has been read."""
    spans: Array
    """The start and length of column c's text, or of its `items`, in row 2c. Row 2c + 1 has the text in lower case."""
    items: Array
    entries: Array
    """They are in the order of their owners."""
    tally: Array
    cells: int
    text: int
    text_size: int


class WordScratch(NamedTuple):
    """The arguments of the tokeniser's kernels, for one text."""

    characters: Array
    first_entry: Array
    first_row: Array
    """These two hold a 0."""
    tokens: Tokens
    extents: Array
    keys: Array
    name_starts: Array
    seen: Seen


class CurveScratch(NamedTuple):
    """The arguments of `fill_grids`, for one row."""

    positions: int
    grids: Array
    entries: Sparse


class KeyState(NamedTuple):
    """The arrays of the sparse keys that the kernel updates."""

    moments: Array
    """As in `Keys`."""
    cache: Array


class Walk(NamedTuple):
    """All that the kernel works on."""

    given: int
    """The address of the row, and for learning of the target and the weight after it. `as_builtin` fills it in."""
    api: Api
    objects: PythonObjects
    reading: ReadingPlan
    features: FeaturePlan
    row: RowAddresses
    scratch: WalkScratch
    words: WordScratch
    curves: CurveScratch
    keys: KeyState
    store: Store
