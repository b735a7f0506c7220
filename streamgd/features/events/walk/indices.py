"""The row's entries, their feature indices, and new indices for the names that have none.

The lookups and insertions are the vocabulary's own helpers, and the scales of sparse keys those of `Keys`.
"""

import math

from streamgd.features.events.walk.arguments import Walk
from streamgd.features.terms.keys import MOST_KEYS, add_value, magnitude
from streamgd.features.vocabulary.hashing import Owner, key_of
from streamgd.features.vocabulary.lookup import BYTES, NAMES, bucket, give_name, index_of
from streamgd.jit import helper, prefetch
from streamgd.jit.cpython import call_1, call_2
from streamgd.jit.primitives import call


@helper
def hash_name(seed: int, address: int, length: int) -> int:
    """Return the vocabulary's key for a name, in its exact letter case."""
    return int(key_of(Owner(seed, caseless=False), address, length))


@helper
def add_entry(w: Walk, owner: int, value: float, position: int, index: int, key_hash: int) -> bool:
    """Add an entry if there is room. Unless it has an index, it must then be named."""
    tally = w.scratch.tally[0]
    if tally.entries == len(w.scratch.entries):
        return False
    entry = w.scratch.entries[tally.entries]
    entry.owner = owner
    entry.value = value
    entry.position = position
    entry.index = index
    entry.key_hash = key_hash
    tally.entries += 1
    return True


@helper
def name_entry(w: Walk, n: int, address: int, length: int, key: int) -> None:
    """Give entry n its name and that name's key, and start loading its place in the vocabulary."""
    entry = w.scratch.entries[n]
    entry.address = address
    entry.length = length
    entry.hash = key
    prefetch(w.store.table, 2 * (key & (len(w.store.table) - 1)))


@helper
def look_up_entries(w: Walk) -> None:
    """Give each entry the index of its name, or of its bucket if its owner overflows, and count the others."""
    tally, owners = w.scratch.tally[0], w.features.owners
    for n in range(tally.entries):
        entry = w.scratch.entries[n]
        if entry.index < 0:
            entry.index = index_of(w.store.table, entry.hash)
        if entry.index < 0 and owners[entry.owner].hashed:
            entry.index = bucket(entry.hash, owners[entry.owner].hashed, w.features.buckets)
        if entry.index < 0:
            tally.new_names += 1
            tally.new_bytes += entry.length


@helper
def insert_new_names(w: Walk) -> bool:
    """Insert the new names and sparse keys if there is room for them all, and update the keys' scales."""
    if not _has_room(w):
        return False
    tally, entries, plan = w.scratch.tally[0], w.scratch.entries, w.features
    for n in range(tally.entries if tally.new_names else 0):
        entry = entries[n]
        if entry.index < 0:
            entry.index = index_of(w.store.table, entry.hash)  # an earlier entry may have the same name
        if entry.index < 0:
            entry.index = give_name(w.store, plan.owners[entry.owner].number, entry.hash, entry.address, entry.length)
    usual = _mean_magnitude(w) if tally.new_keys else 0
    for n in range(plan.factors, tally.keys_end):
        entry = entries[n]
        if math.isnan(entry.value):
            continue
        if entry.position < 0:
            entry.position = _insert_key(w, n)
        if entry.position >= 0:
            add_value(w.keys.moments[entry.position], entry.value, usual, plan.standardized, plan.steady)
    return True


@helper
def _has_room(w: Walk) -> bool:
    """Return whether the new keys and names fit the arrays as they are, and the vocabulary knows their owners."""
    tally, counts = w.scratch.tally[0], w.store.counts
    known = call_1(w.api.PyDict_Size, w.objects.known_keys) if tally.new_keys else 0
    if min(known + tally.new_keys, MOST_KEYS) > len(w.keys.moments):
        return False
    if not tally.new_names:
        return True
    for n in range(tally.entries):
        entry = w.scratch.entries[n]
        if entry.index < 0 and w.features.owners[entry.owner].number < 0:
            return False
    fits = counts[NAMES] + tally.new_names <= w.features.most_names
    return bool(fits and counts[BYTES] + tally.new_bytes <= len(w.store.text))


@helper
def _mean_magnitude(w: Walk) -> int:
    """Return the mean `magnitude` of the numbers of the row's sparse keys."""
    summed = count = 0
    for n in range(w.features.factors, w.scratch.tally[0].keys_end):
        value = w.scratch.entries[n].value
        if not math.isnan(value):
            summed += magnitude(value)
            count += 1
    return summed // max(1, count)


@helper
def _insert_key(w: Walk, n: int) -> int:
    """Make the name of entry n a known sparse key, and return its position, or -1 if no more can be known."""
    entry, known = w.scratch.entries[n], w.objects.known_keys
    position = call_1(w.api.PyDict_Size, known)
    name = call_2(w.api.PyUnicode_FromStringAndSize, entry.address, entry.length)
    number = call_1(w.api.PyLong_FromSsize_t, position)
    added = False
    if name != 0 and number != 0 and position < MOST_KEYS:
        added = call(w.api.PyDict_SetDefault, known, name, number, 0) == number
    call_1(w.api.Py_DecRef, name)
    call_1(w.api.Py_DecRef, number)
    return position if added else -1
