"""The arguments of the kernel."""

from typing import NamedTuple

import numpy as np

from streamgd.core.arrays import Array
from streamgd.features.vocabulary.lookup import Store
from streamgd.jit.cpython import Api

FOREIGN, STRAY, OTHER, NO_KEY, PARENT = -1, -2, -3, -4, -5
"""In place of a column's number: one that the model left out, one that it ignores, one that may be a sparse key,
one that may not, and one whose value may hold columns."""
NUMBER, BOOLEAN, READ, LEVEL, CASED_LEVEL = range(5)
"""The kinds of column. All values of READ go to its reader, and the last is wanted in lower case too."""
CURSOR, KEY, VALUE, LENGTH = range(4)
"""The words in which CPython leaves what it finds."""

PRODUCT = np.dtype([("columns", "i8", 2), ("fills", "f8", 2), ("scale", "f8")])
OWNER = np.dtype([("number", "i8"), ("seed", "i8"), ("caseless", "i8"), ("hashed", "i8"), ("texts", "i8", 2)])
"""Text 2 c is column c's, 2 c + 1 the same in lower case, and -1 none. The last owner has the sparse keys."""
ENTRY = np.dtype(
    [
        ("owner", "i8"),
        ("index", "i8"),
        ("hash", "i8"),
        ("start", "i8"),
        ("length", "i8"),
        ("position", "i8"),  # among the known keys, or -1
        ("key_hash", "i8"),
        ("value", "f8"),  # NaN for text
    ]
)
RECENT = np.dtype([("hash", "i8"), ("place", "i4"), ("index", "i4")])
"""A key with a number has its feature index, and its position for a place. Any other has an index of -1."""
TALLY = np.dtype([(name, "i8") for name in ("bytes", "entries", "columns", "strays", "new_keys", "new_names")])


class Objects(NamedTuple):
    places: int
    """A dict from a key to its column."""
    readers: int
    """A list with two functions for each column, and a last one for the text of sparse keys."""
    known: int
    labels: int
    """A dict of their codes, or 0."""
    none: int
    one: int
    """The usual value in a bag of words, or 0 if it means that a value is missing."""
    text_type: int
    int_type: int
    dict_types: Array
    number_types: Array


class Plan(NamedTuple):
    learning: bool
    kinds: Array
    absent: Array
    """Each column's number where a row lacks it. Then come the offset's, and a 1."""
    marks: Array
    least_target: float
    products: Array
    flags: Array
    owners: Array
    meets_keys: bool
    """A key that has no place is `OTHER`."""
    takes_keys: bool
    most_shared: int
    """In a row with more of the columns, a new key becomes one."""
    standardized: bool
    steady: bool
    buckets: int
    most_names: int


class Row(NamedTuple):
    """The addresses of the batch's arrays."""

    values: int
    levels: int
    starts: int
    indices: int
    amounts: int


class Room(NamedTuple):
    numbers: Array
    present: Array
    texts: Array
    """The start and the length of each."""
    entries: Array
    """One for each factor, then one for each sparse key."""
    tally: Array
    words: int
    text: int
    text_size: int


class Keys(NamedTuple):
    moments: Array
    recent: Array
    """A cache by Python's own hash of the key, which saves looking into two dicts and the vocabulary."""


class Walk(NamedTuple):
    given: int
    """The address of the row, and for learning of the target and the weight after it. `as_builtin` fills it in."""
    api: Api
    objects: Objects
    plan: Plan
    row: Row
    room: Room
    keys: Keys
    store: Store
