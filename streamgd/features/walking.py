"""The kernel that walks a dict, fills in a batch of one row, and runs a solver's kernel on it.

It takes plain numbers itself, and asks `Values` what any other value means. Where a row would change the model's
shape, or be refused, it gives up before anything has changed. What other code reads or writes while it runs is
reached by address, since the compiler takes an array to be the kernel's alone.
"""

import math
from typing import NamedTuple

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import OFFSET, TARGET, WEIGHT
from streamgd.features.hashing import Owner, key_of
from streamgd.features.lookup import BYTES, NAMES, Store, bucket, give_name, index_of
from streamgd.features.terms.keys import COUNT, MOST_KEYS, TEXT, add_value, scale
from streamgd.features.terms.term import JOINT
from streamgd.jit import helper, kernel, pointer, prefetch, reference
from streamgd.jit.cpython import Api, call_1, call_2, type_of
from streamgd.jit.kernel import Address
from streamgd.jit.marks import call, call_for_float
from streamgd.schema import LARGEST

FOREIGN, STRAY, OTHER, NO_KEY = -1, -2, -3, -4
"""In place of a column's number: one that the model left out, one that it ignores, one that may be a sparse key,
and one that may not."""
NUMBER, READ, LEVEL, CASED_LEVEL = range(4)
"""The kinds of column. All values of the second go to its reader, and the last is wanted in lower case too."""
HAD_STRAYS = 2
"""Is added to the solver's result."""
_JOINT = ord(JOINT)
_CURSOR, _KEY, _VALUE, _LENGTH = range(4)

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
        ("key", "i8"),  # the row's own object, if that is text and not yet known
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


@kernel
def walk(parts: Walk, then: Address) -> float:
    """The result of the kernel `then`, or NaN if the row is not one for this path."""
    given, api, objects, plan, row, room, keys, store = parts
    whole = Walk(given, reference(api), reference(objects), reference(plan), row, reference(room), keys, store)
    w, tally = reference(whole), room.tally[0]
    tally.bytes = tally.columns = tally.strays = tally.new_keys = tally.new_names = 0
    tally.entries = len(plan.owners) - 1
    if not (_read_roles(w) and _read_row(w) and _fill_in_numbers(w) and _name_levels(w)):
        return math.nan
    _look_up(w)
    if plan.learning and not _admit(w):
        return math.nan
    _fill_in_indices(w)
    if np.int32(call(then.entry, then.block, then.block + 8, then.block + 16, 0)):
        raise IndexError
    result = pointer(then.block, np.float64)[0]
    return float(result + HAD_STRAYS if plan.learning and tally.strays and result > 0 else result)


@helper
def _is_among(kind: int, kinds: Array) -> bool:
    for n in range(len(kinds)):  # noqa: SIM110  (a kernel has no generators)
        if kinds[n] == kind:
            return True
    return False


@helper
def _plain(w: Walk, value: int) -> float:
    """A number that needs no reading, NaN for None, or else infinity."""
    if not _is_among(type_of(value), w.objects.number_types):
        return math.nan if value == w.objects.none else math.inf
    is_int = type_of(value) == w.objects.int_type
    number = call_for_float(w.api.PyLong_AsDouble if is_int else w.api.PyFloat_AsDouble, value)
    for n in range(len(w.plan.marks)):
        number = math.nan if number == w.plan.marks[n] else number
    return math.inf if abs(number) > LARGEST or (number == -1 and _has_failed(w)) else number


@helper
def _has_failed(w: Walk) -> bool:
    return call_1(w.api.PyErr_Occurred, 0) != 0


@helper
def _read_roles(w: Walk) -> bool:
    values = pointer(w.row.values, np.float64)
    weight, y = 1.0, 0.0
    if w.plan.learning:
        target = pointer(w.given, np.int64)[1]
        if w.objects.labels:
            target = call_2(w.api.PyDict_GetItem, w.objects.labels, target)
            y = call_for_float(w.api.PyFloat_AsDouble, target) if target else math.nan
        else:
            y = _plain(w, target)
        if not w.plan.least_target <= y < math.inf:
            return False
        weight = _plain(w, pointer(w.given, np.int64)[2])
    values[WEIGHT] = weight
    values[TARGET] = y
    return 0 < weight < math.inf


@helper
def _next_item(w: Walk, x: int) -> bool:
    words = w.room.words
    return bool(np.int32(call(w.api.PyDict_Next, x, words + 8 * _CURSOR, words + 8 * _KEY, words + 8 * _VALUE)))


@helper
def _read_row(w: Walk) -> bool:
    room, tally, words = w.room, w.room.tally[0], w.room.words
    x = pointer(w.given, np.int64)[0]
    if not _is_among(type_of(x), w.objects.dict_types):
        return False
    for c in range(len(room.numbers)):
        room.numbers[c] = w.plan.absent[c]
        room.present[c] = room.texts[2 * c, 1] = room.texts[2 * c + 1, 1] = 0
    pointer(words, np.int64)[_CURSOR] = 0
    while w.plan.takes_keys and not w.plan.learning and _next_item(w, x):  # so that the waits for memory overlap
        key = pointer(words, np.int64)[_KEY]
        if type_of(key) == w.objects.text_type:
            prefetch(w.keys.recent, call_1(w.api.PyObject_Hash, key) & (len(w.keys.recent) - 1))
    pointer(words, np.int64)[_CURSOR] = 0
    while _next_item(w, x):
        key, value = pointer(words, np.int64)[_KEY], pointer(words, np.int64)[_VALUE]
        if not _read_item(w, key, value):
            return False
    if tally.strays and tally.columns < len(room.numbers) - 2:  # one may be a misspelling
        return False
    return not (tally.new_keys and tally.columns > w.plan.most_shared)


@helper
def _read_item(w: Walk, key: int, value: int) -> bool:
    is_text = type_of(key) == w.objects.text_type
    if not (is_text or type_of(key) == w.objects.int_type):
        return False
    key_hash = call_1(w.api.PyObject_Hash, key) if is_text else 0
    recent = w.keys.recent[_among(w.keys.recent, key_hash)]
    place = recent.place
    if key_hash == 0 or recent.hash != key_hash:
        found = call_2(w.api.PyDict_GetItem, w.objects.places, key)
        if not (found or w.plan.meets_keys):
            return False
        place = call_1(w.api.PyLong_AsSsize_t, found) if found else OTHER
        if place != OTHER:
            _remember(w.keys.recent, key_hash, place, -1)
    elif recent.index >= 0:
        prefetch(w.keys.moments, 2 * place)
        return _add_number(w, 1.0 if value == w.objects.one else _plain(w, value), place, recent.index, 0)
    if place >= 0:
        return _read_column(w, place, value)
    if place == OTHER:
        if is_text:
            return _read_key(w, key, value, key_hash)
        name = call_1(w.api.PyObject_Str, key)
        taken = name != 0 and _read_key(w, name, value, key_hash)
        call_1(w.api.Py_DecRef, name)
        return taken
    w.room.tally[0].strays += place == STRAY
    return not (place == NO_KEY and w.plan.learning)


@helper
def _among(recent: Array, key_hash: int) -> int:
    """Of the four places in its cache line: the one that has it, or else a free one, or else its own."""
    own = free = key_hash & (len(recent) - 1)
    if recent[own].hash == key_hash:
        return own
    for n in range(3, -1, -1):
        if recent[own ^ n].hash == key_hash:
            return own ^ n
        free = free if recent[own ^ n].hash else own ^ n
    return free


@helper
def _remember(recent: Array, key_hash: int, place: int, index: int) -> None:
    entry = recent[_among(recent, key_hash)]
    entry.hash = key_hash
    entry.place = place
    entry.index = index


@kernel
def carry_over(recent: Array, larger: Array) -> None:
    for n in range(len(recent)):
        if recent[n].hash:
            _remember(larger, recent[n].hash, recent[n].place, recent[n].index)


@helper
def _reading(w: Walk, reader: int, value: int) -> int:
    """A new reference, or 0 after an error."""
    return call_2(w.api.PyObject_CallOneArg, call_2(w.api.PyList_GetItem, w.objects.readers, reader), value)


@helper
def _read_column(w: Walk, c: int, value: int) -> bool:
    room, kind = w.room, w.plan.kinds[c]
    if room.present[c]:  # under another spelling
        return False
    room.present[c] = 1
    room.tally[0].columns += c < len(room.numbers) - 2
    if kind >= LEVEL:
        for text in range(2 * c, 2 * c + 1 + (kind == CASED_LEVEL)):
            room.texts[text, 0] = room.tally[0].bytes
            if not _append_read(w, text, value):
                return False
            room.texts[text, 1] = room.tally[0].bytes - room.texts[text, 0]
        return True
    number = _plain(w, value) if kind == NUMBER else math.inf
    if number == math.inf:
        read = 0 if _has_failed(w) else _reading(w, 2 * c, value)
        if not read:
            return False
        number = call_for_float(w.api.PyFloat_AsDouble, read)
        call_1(w.api.Py_DecRef, read)
    room.numbers[c] = number
    return True


@helper
def _append(w: Walk, address: int, length: int) -> bool:
    """To the row's text, which always keeps room for a joint."""
    tally = w.room.tally[0]
    if tally.bytes + length + 1 >= w.room.text_size:
        return False
    for p in range(length):
        pointer(w.room.text + tally.bytes, np.uint8)[p] = pointer(address, np.uint8)[p]
    tally.bytes += length
    return True


@helper
def _append_joint(w: Walk) -> None:
    pointer(w.room.text, np.uint8)[w.room.tally[0].bytes] = _JOINT
    w.room.tally[0].bytes += 1


@helper
def _append_text(w: Walk, text: int) -> bool:
    address = call_2(w.api.PyUnicode_AsUTF8AndSize, text, w.room.words + 8 * _LENGTH)
    return address != 0 and _append(w, address, pointer(w.room.words, np.int64)[_LENGTH])


@helper
def _append_read(w: Walk, reader: int, value: int) -> bool:
    text = _reading(w, reader, value)
    fits = text != 0 and _append_text(w, text)
    call_1(w.api.Py_DecRef, text)
    return fits


@helper
def _add_entry(w: Walk, value: float, position: int, index: int, key_hash: int) -> bool:
    tally = w.room.tally[0]
    if tally.entries == len(w.room.entries):
        return False
    entry = w.room.entries[tally.entries]
    entry.owner = len(w.plan.owners) - 1
    entry.position = position
    entry.value = value
    entry.index = index
    entry.key_hash = key_hash
    tally.entries += 1
    return True


@helper
def _add_number(w: Walk, number: float, position: int, index: int, key_hash: int) -> bool:
    """One that is missing needs no entry."""
    return number != math.inf and (math.isnan(number) or _add_entry(w, number, position, index, key_hash))


@helper
def _read_key(w: Walk, name: int, value: int, key_hash: int) -> bool:
    tally = w.room.tally[0]
    found = call_2(w.api.PyDict_GetItem, w.objects.known, name)
    position = call_1(w.api.PyLong_AsSsize_t, found) if found else -1
    if not (found or w.plan.learning or call_1(w.api.PyDict_Size, w.objects.known) >= MOST_KEYS):
        return True
    start, n = tally.bytes, tally.entries
    if not _append_text(w, name):
        return False
    if position >= 0 and w.keys.moments[position, COUNT] == TEXT:
        _append_joint(w)
        joint = tally.bytes
        fits = _append_read(w, 2 * len(w.plan.kinds), value)
        fits = fits and (tally.bytes == joint or _add_entry(w, math.nan, position, -1, 0))
    else:
        number = _plain(w, value)
        tally.new_keys += not (found or math.isnan(number))
        fits = _add_number(w, number, position, -1, key_hash)
    if tally.entries == n:
        return fits
    w.room.entries[n].key = name if key_hash else 0
    w.room.entries[n].start = start
    w.room.entries[n].length = tally.bytes - start
    _hash(w, n, start, tally.bytes - start)
    return bool(w.plan.takes_keys)


@helper
def _hash(w: Walk, n: int, start: int, length: int) -> None:
    entry = w.room.entries[n]
    entry.hash = key_of(Owner(w.plan.owners[entry.owner].seed, False), w.room.text + start, length)
    prefetch(w.store.table, 2 * (entry.hash & (len(w.store.table) - 1)))


@helper
def _look_up(w: Walk) -> None:
    tally = w.room.tally[0]
    for n in range(tally.entries):
        entry = w.room.entries[n]
        if entry.index < 0:
            entry.index = index_of(w.store.table, entry.hash)
        if entry.index < 0 and w.plan.owners[entry.owner].hashed:
            entry.index = bucket(entry.hash, w.plan.owners[entry.owner].hashed, w.plan.buckets)
        tally.new_names += entry.index < 0


@helper
def _fill_in_numbers(w: Walk) -> bool:
    values, numbers, flags = pointer(w.row.values, np.float64), w.room.numbers, w.plan.flags
    values[OFFSET] = numbers[len(numbers) - 2]
    usual = not math.isnan(values[OFFSET])
    for j in range(len(w.plan.products)):
        product, value = w.plan.products[j], 1.0
        for part in range(2):
            number = numbers[product.columns[part]]
            value *= product.fills[part] if math.isnan(number) else number
        values[TARGET + 1 + j] = value = value / product.scale
        usual &= not abs(value) > LARGEST
        if math.isnan(value) and w.plan.learning:
            usual &= j + 1 < len(flags) and flags[j + 1] >= 0
    return usual


@helper
def _joined(w: Walk, texts: Array, lowered: int) -> tuple[int, int]:
    """The start and the length of a level's name, or a length of -1."""
    room, first, second = w.room, texts[0] | lowered, texts[1] | lowered
    if second < 0:
        return room.texts[first, 0], room.texts[first, 1]
    start = room.tally[0].bytes
    if not _append(w, room.text + room.texts[first, 0], room.texts[first, 1]):
        return 0, -1
    _append_joint(w)
    fits = _append(w, room.text + room.texts[second, 0], room.texts[second, 1])
    return start, room.tally[0].bytes - start if fits else -1


@helper
def _name_levels(w: Walk) -> bool:
    for n in range(len(w.plan.owners) - 1):
        owner, entry = w.plan.owners[n], w.room.entries[n]
        entry.owner = n
        entry.index = -1
        start, length = _joined(w, owner.texts, 0)
        entry.start = start
        entry.length = length
        if owner.caseless:
            start, length = _joined(w, owner.texts, 1)
        if min(length, entry.length) < 0:
            return False
        _hash(w, n, start, length)
    return True


@helper
def _admit(w: Walk) -> bool:
    """Let new keys and levels join, if there is room for them all."""
    tally, counts, factors = w.room.tally[0], w.store.counts, len(w.plan.owners) - 1
    known = call_1(w.api.PyDict_Size, w.objects.known) if tally.new_keys else 0
    if min(known + tally.new_keys, MOST_KEYS) > len(w.keys.moments):
        return False
    if tally.new_names:
        if counts[NAMES] + tally.new_names > w.plan.most_names or counts[BYTES] + tally.bytes > len(w.store.text):
            return False
        for n in range(tally.entries):
            if w.room.entries[n].index < 0 and w.plan.owners[w.room.entries[n].owner].number < 0:
                return False
    for n in range(tally.entries):
        entry = w.room.entries[n]
        if entry.index < 0:
            entry.index = index_of(w.store.table, entry.hash)  # an earlier entry may have the same name
        if entry.index < 0:
            owner = w.plan.owners[entry.owner].number
            entry.index = give_name(w.store, owner, entry.hash, w.room.text + entry.start, entry.length)
        if n >= factors and not math.isnan(entry.value):
            if entry.position < 0:
                entry.position = _add_key(w, n)
            if entry.position >= 0:
                add_value(w.keys.moments[entry.position], entry.value, w.plan.standardized)
    return True


@helper
def _add_key(w: Walk, n: int) -> int:
    """Of entry n. Returns its position, or -1 past the most."""
    entry, position = w.room.entries[n], call_1(w.api.PyDict_Size, w.objects.known)
    if entry.key:
        name = call_1(w.api.PyObject_Str, entry.key)  # the same object, whose hash is known
    else:
        name = call_2(w.api.PyUnicode_FromStringAndSize, w.room.text + entry.start, entry.length)
    number = call_1(w.api.PyLong_FromSsize_t, position)
    added = False
    if name != 0 and number != 0 and position < MOST_KEYS and not call_2(w.api.PyDict_GetItem, w.objects.known, name):
        added = not np.int32(call(w.api.PyDict_SetItem, w.objects.known, name, number, 0))
    call_1(w.api.Py_DecRef, name)
    call_1(w.api.Py_DecRef, number)
    return position if added else -1


@helper
def _fill_in_indices(w: Walk) -> None:
    factors, entries, row = len(w.plan.owners) - 1, w.room.entries, w.row
    count = w.room.tally[0].entries - factors
    for n in range(factors):
        pointer(row.levels, np.int32)[n] = entries[n].index
    for n in range(count):
        entry = entries[factors + n]
        amount = 1.0 if math.isnan(entry.value) else entry.value
        if entry.position >= 0 and not math.isnan(entry.value):
            amount /= scale(w.keys.moments[entry.position])
            if entry.key_hash and entry.index >= 0:
                _remember(w.keys.recent, entry.key_hash, entry.position, entry.index)
        pointer(row.indices, np.int32)[n] = entry.index
        pointer(row.amounts, np.float64)[n] = amount
    if w.plan.takes_keys:
        pointer(row.starts, np.int64)[1] = count
