"""The items of a dict, and the target and weight beside it."""

import math

import numpy as np

from streamgd.batches.batch import TARGET, WEIGHT
from streamgd.core.arrays import Array
from streamgd.core.schema import LARGEST
from streamgd.features.events.walk.naming import hash_entry
from streamgd.features.events.walk.parts import (
    BOOLEAN,
    CASED_LEVEL,
    CURSOR,
    KEY,
    LEVEL,
    NO_KEY,
    OTHER,
    PARENT,
    READ,
    STRAY,
    VALUE,
    Walk,
)
from streamgd.features.events.walk.recent import place_among, remember
from streamgd.features.events.walk.texts import append_joint, append_read, append_text, reading
from streamgd.features.terms.keys import COUNT, MOST_KEYS, TEXT
from streamgd.jit import helper, pointer, prefetch
from streamgd.jit.cpython import call_1, call_2, type_of
from streamgd.jit.primitives import call, call_for_float

_SPREAD = 0x2545F4914F6CDD1D  # makes a hash of an integer that no other has


@helper
def _is_among(kind: int, kinds: Array) -> bool:
    for n in range(len(kinds)):  # noqa: SIM110  (a kernel has no generators)
        if kinds[n] == kind:
            return True
    return False


@helper
def _plain(w: Walk, value: int) -> float:
    """A number that needs no reading, NaN for None, or else infinity."""
    if value == w.objects.one:
        return 1.0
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
def read_roles(w: Walk) -> bool:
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
    return bool(np.int32(call(w.api.PyDict_Next, x, words + 8 * CURSOR, words + 8 * KEY, words + 8 * VALUE)))


@helper
def read_row(w: Walk) -> bool:
    room, tally, words = w.room, w.room.tally[0], w.room.words
    x = pointer(w.given, np.int64)[0]
    if not _is_among(type_of(x), w.objects.dict_types):
        return False
    for c in range(len(room.numbers)):
        room.numbers[c] = w.plan.absent[c]
        room.present[c] = room.texts[2 * c, 1] = room.texts[2 * c + 1, 1] = 0
    pointer(words, np.int64)[CURSOR] = 0
    while _next_item(w, x):
        key, value = pointer(words, np.int64)[KEY], pointer(words, np.int64)[VALUE]
        # A reader runs Python code, in which the dict may drop its own references.
        call_1(w.api.Py_IncRef, key)
        call_1(w.api.Py_IncRef, value)
        taken = _read_item(w, key, value)
        call_1(w.api.Py_DecRef, key)
        call_1(w.api.Py_DecRef, value)
        if not taken:
            return False
    return not (tally.new_keys and tally.columns > w.plan.most_shared)


@helper
def _read_item(w: Walk, key: int, value: int) -> bool:
    is_text = type_of(key) == w.objects.text_type
    if not (is_text or type_of(key) == w.objects.int_type):
        return False
    key_hash = call_1(w.api.PyObject_Hash, key) if is_text else (call_1(w.api.PyLong_AsSsize_t, key) + 1) * _SPREAD
    if not key_hash and _has_failed(w):
        return False
    recent = w.keys.recent[place_among(w.keys.recent, key_hash)]
    place = recent.place
    if key_hash == 0 or recent.hash != key_hash:
        found = call_2(w.api.PyDict_GetItem, w.objects.places, key)
        if not (found or w.plan.meets_keys):
            return False
        place = call_1(w.api.PyLong_AsSsize_t, found) if found else OTHER
        if place != OTHER:
            remember(w.keys.recent, key_hash, place, -1)
    elif recent.index >= 0:
        prefetch(w.keys.moments, 2 * place)
        return _add_number(w, _plain(w, value), place, recent.index, 0)
    if place >= 0:
        return _read_column(w, place, value)
    if place == OTHER:
        name = call_1(w.api.PyObject_Str, key)
        taken = name != 0 and _read_key(w, name, value, key_hash)
        call_1(w.api.Py_DecRef, name)
        return taken
    w.room.tally[0].strays += place == STRAY
    return not (place == PARENT or (place == NO_KEY and w.plan.learning))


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
            if not append_read(w, text, value):
                return False
            room.texts[text, 1] = room.tally[0].bytes - room.texts[text, 0]
        return True
    number = math.inf if kind == READ else _plain(w, value)
    if number == math.inf or (kind == BOOLEAN and number != 0 and number != 1):
        read = 0 if _has_failed(w) else reading(w, 2 * c, value)
        if not read:
            return False
        number = call_for_float(w.api.PyFloat_AsDouble, read)
        call_1(w.api.Py_DecRef, read)
    room.numbers[c] = number
    return True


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
    if not append_text(w, name):
        return False
    if position >= 0 and w.keys.moments[position, COUNT] == TEXT:
        append_joint(w)
        joint = tally.bytes
        fits = append_read(w, 2 * len(w.plan.kinds), value)
        fits = fits and (tally.bytes == joint or _add_entry(w, math.nan, position, -1, 0))
    else:
        number = _plain(w, value)
        tally.new_keys += not (found or math.isnan(number))
        fits = _add_number(w, number, position, -1, key_hash)
    if tally.entries == n:
        return fits
    w.room.entries[n].start = start
    w.room.entries[n].length = tally.bytes - start
    hash_entry(w, n, start, tally.bytes - start)
    return bool(w.plan.takes_keys)
