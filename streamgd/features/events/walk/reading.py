"""The kernel's first step: reading the items of a dict, and the target and weight beside it.

A column's value goes into the scratch space as a number, as text or as a list of items, and a sparse key becomes an
entry at once. No later step touches the row's objects.
"""

import math

import numpy as np

from streamgd.batches.batch import TARGET, WEIGHT
from streamgd.features.events.walk.arguments import (
    BOOLEAN,
    CURSOR,
    FUTURE_COLUMN,
    KEY,
    LEVEL,
    LEVEL_IN_BOTH_CASES,
    PARENT,
    SPARSE,
    SPARSE_KEY,
    TIME,
    UNKNOWN_KEY,
    VALUE,
    Walk,
)
from streamgd.features.events.walk.indices import add_entry, hash_name, name_entry
from streamgd.features.events.walk.key_cache import place_in, remember
from streamgd.features.events.walk.objects import (
    append_joint,
    append_level,
    append_string,
    call_reader,
    has_failed,
    has_type,
    plain_number,
    text_end,
)
from streamgd.features.terms.keys import COUNT, MOST_KEYS, TEXT
from streamgd.jit import helper, pointer, prefetch
from streamgd.jit.cpython import call_1, call_2, type_of
from streamgd.jit.primitives import call, call_for_float

_SPREAD = 0x2545F4914F6CDD1D  # it is odd, so its product with an integer is a hash that no other integer has


@helper
def read_target_and_weight(w: Walk) -> bool:
    """Put the target and the weight into the batch. It gives up on a new label, and on any that is not plain."""
    values, given = pointer(w.row.values, np.float64), pointer(w.given, np.int64)
    weight, y = 1.0, 0.0
    if w.reading.learning:
        if w.objects.labels:
            code = call_2(w.api.PyDict_GetItem, w.objects.labels, given[1])
            y = call_for_float(w.api.PyFloat_AsDouble, code) if code else math.nan
        else:
            y = plain_number(w, given[1])
        if not w.reading.least_target <= y < math.inf:
            return False
        weight = plain_number(w, given[2])
    values[WEIGHT] = weight
    values[TARGET] = y
    return 0 < weight < math.inf


@helper
def read_row(w: Walk) -> bool:
    """Read each item of the row. It gives up if new keys should become columns."""
    scratch, tally, cells = w.scratch, w.scratch.tally[0], pointer(w.scratch.cells, np.int64)
    x = pointer(w.given, np.int64)[0]
    if not has_type(x, w.objects.dict_types):
        return False
    for slot in range(len(scratch.numbers)):
        scratch.numbers[slot] = w.reading.absent[slot]
    for c in range(len(scratch.present)):
        scratch.present[c] = scratch.spans[2 * c, 1] = scratch.spans[2 * c + 1, 1] = 0
    cells[CURSOR] = 0
    while _next_item(w, x):
        if not _read_item(w, cells[KEY], cells[VALUE]):
            return False
    tally.keys_end = tally.entries
    return not (tally.new_keys and tally.columns > w.reading.most_shared)


@helper
def _next_item(w: Walk, x: int) -> bool:
    """Put the dict's next key and value into their cells, and return whether there was one."""
    cells = w.scratch.cells
    return bool(np.int32(call(w.api.PyDict_Next, x, cells + 8 * CURSOR, cells + 8 * KEY, cells + 8 * VALUE)))


@helper
def _read_item(w: Walk, key: int, value: int) -> bool:
    """Find a key's role, in the cache if it is there, and read its value as that says.

    Both are borrowed from the dict, which is safe for as long as no Python code runs.
    """
    is_text = type_of(key) == w.objects.text_type
    if not (is_text or type_of(key) == w.objects.int_type):
        return False
    key_hash = call_1(w.api.PyObject_Hash, key) if is_text else (call_1(w.api.PyLong_AsSsize_t, key) + 1) * _SPREAD
    if not key_hash and has_failed(w):
        return False
    cached = w.keys.cache[place_in(w.keys.cache, key_hash)]
    role = cached.role
    if key_hash == 0 or cached.hash != key_hash:
        found = call_2(w.api.PyDict_GetItemWithError, w.objects.roles, key)
        if not (found or w.reading.keys_may_be_new):
            return False
        role = call_1(w.api.PyLong_AsSsize_t, found) if found else SPARSE_KEY
        if role != SPARSE_KEY:
            remember(w.keys.cache, key_hash, role, -1)
    elif cached.index >= 0:
        prefetch(w.keys.moments, 2 * role)
        return _add_number_key(w, plain_number(w, value), role, cached.index, 0)
    if role >= 0 or role == SPARSE_KEY:
        call_1(w.api.Py_IncRef, value)  # a reader runs Python code, in which the dict may drop its own reference
        if role >= 0:
            taken = _read_column(w, role, value)
        else:
            name = call_1(w.api.PyObject_Str, key)
            taken = name != 0 and _read_sparse_key(w, name, value, key_hash)
            call_1(w.api.Py_DecRef, name)
        call_1(w.api.Py_DecRef, value)
        return taken
    w.scratch.tally[0].unknown_keys += role == UNKNOWN_KEY
    return not (role == PARENT or (role == FUTURE_COLUMN and w.reading.learning))


@helper
def _read_column(w: Walk, c: int, value: int) -> bool:
    """Read the value of column c, or of the offset."""
    scratch, kind = w.scratch, w.reading.kinds[c]
    if scratch.present[c]:  # under another spelling
        return False
    scratch.present[c] = 1
    scratch.tally[0].columns += c < len(scratch.present) - 1
    if kind >= LEVEL:
        for span in range(2 * c, 2 * c + 1 + (kind == LEVEL_IN_BOTH_CASES)):
            scratch.spans[span, 0] = scratch.tally[0].bytes
            if not append_level(w, span, value):
                return False
            scratch.spans[span, 1] = scratch.tally[0].bytes - scratch.spans[span, 0]
        return True
    if kind == SPARSE:
        return value == w.objects.none or _read_sparse_column(w, 2 * c, value)
    number = math.inf if kind == TIME else plain_number(w, value)
    if number == math.inf or (kind == BOOLEAN and number != 0 and number != 1):
        parsed = 0 if has_failed(w) else call_reader(w, 2 * c, value)
        if not parsed:
            return False
        number = call_for_float(w.api.PyFloat_AsDouble, parsed)
        call_1(w.api.Py_DecRef, parsed)
    scratch.numbers[c] = number
    return True


@helper
def _read_sparse_column(w: Walk, span: int, value: int) -> bool:
    """Read a list of tags or a dict of numbers as items. A reader turns any other value into pairs."""
    tally, objects = w.scratch.tally[0], w.objects
    first, text_bytes = tally.items, tally.bytes
    is_list = type_of(value) == objects.list_type or type_of(value) == objects.tuple_type
    taken = False
    if (is_list or has_type(value, objects.dict_types)) and not w.reading.has_marks:
        taken = _take_items(w, call_1(w.api.PySequence_List if is_list else w.api.PyDict_Items, value))
    if not (taken or has_failed(w)):
        tally.items = first
        tally.bytes = text_bytes
        taken = _take_items(w, call_reader(w, span, value))
    w.scratch.spans[span, 0] = first
    w.scratch.spans[span, 1] = tally.items - first
    return taken


@helper
def _take_items(w: Walk, items: int) -> bool:
    """Add each tag or pair of a list, and release the list. It is a new one, which no other code can change."""
    if not items:
        return False
    n, count = 0, call_1(w.api.PyList_Size, items)
    while n < count and _add_item(w, call_2(w.api.PyList_GetItem, items, n)):
        n += 1
    call_1(w.api.Py_DecRef, items)
    return n == count


@helper
def _add_item(w: Walk, given: int) -> bool:
    """Add a tag, which has the value 1, or a pair of a name and a plain number. A 0 is left out."""
    tally, name, value = w.scratch.tally[0], given, 1.0
    if type_of(given) == w.objects.tuple_type and call_1(w.api.PyTuple_Size, given) == 2:
        name = call_2(w.api.PyTuple_GetItem, given, 0)
        value = plain_number(w, call_2(w.api.PyTuple_GetItem, given, 1))
    if type_of(name) != w.objects.text_type or not abs(value) < math.inf:
        return False
    if value == 0:
        return True
    address = text_end(w)
    if tally.items == len(w.scratch.items) or not append_string(w, name):
        return False
    item = w.scratch.items[tally.items]
    item.address = address
    item.length = text_end(w) - address
    item.value = value
    tally.items += 1
    return True


@helper
def _read_sparse_key(w: Walk, name: int, value: int, key_hash: int) -> bool:
    """Add the entry of a sparse key that is not in the cache. Its name is the key, and for text also the level."""
    tally, known = w.scratch.tally[0], w.objects.known_keys
    found = call_2(w.api.PyDict_GetItemWithError, known, name)
    position = call_1(w.api.PyLong_AsSsize_t, found) if found else -1
    if not (found or w.reading.learning or call_1(w.api.PyDict_Size, known) >= MOST_KEYS):
        return True
    address, n = text_end(w), tally.entries
    if not append_string(w, name):
        return False
    if position >= 0 and w.keys.moments[position, COUNT] == TEXT:
        append_joint(w)
        joint = tally.bytes
        taken = append_level(w, len(w.scratch.spans), value)
        taken = taken and (tally.bytes == joint or add_entry(w, w.features.factors, math.nan, position, -1, 0))
    else:
        number = plain_number(w, value)
        tally.new_keys += not (found or math.isnan(number))
        taken = _add_number_key(w, number, position, -1, key_hash)
    if tally.entries == n:
        return taken
    length = text_end(w) - address
    name_entry(w, n, address, length, hash_name(w.features.owners[w.features.factors].seed, address, length))
    return bool(w.reading.has_keys)


@helper
def _add_number_key(w: Walk, number: float, position: int, index: int, key_hash: int) -> bool:
    """Add the entry of a sparse key with a plain number, unless that is missing."""
    if number == math.inf:
        return False
    return math.isnan(number) or add_entry(w, w.features.factors, number, position, index, key_hash)
