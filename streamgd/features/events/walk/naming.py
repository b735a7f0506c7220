"""The feature indices of a row's levels and keys, and new ones for those that have none."""

import math

import numpy as np

from streamgd.core.arrays import Array
from streamgd.features.events.walk.parts import (
    Walk,
)
from streamgd.features.events.walk.texts import append, append_joint
from streamgd.features.terms.keys import MOST_KEYS, add_value, magnitude
from streamgd.features.vocabulary.hashing import Owner, key_of
from streamgd.features.vocabulary.lookup import BYTES, NAMES, bucket, give_name, index_of
from streamgd.jit import helper, prefetch
from streamgd.jit.cpython import call_1, call_2
from streamgd.jit.primitives import call


@helper
def hash_entry(w: Walk, n: int, start: int, length: int) -> None:
    entry = w.room.entries[n]
    entry.hash = key_of(Owner(w.plan.owners[entry.owner].seed, False), w.room.text + start, length)
    prefetch(w.store.table, 2 * (entry.hash & (len(w.store.table) - 1)))


@helper
def look_up(w: Walk) -> None:
    tally = w.room.tally[0]
    for n in range(tally.entries):
        entry = w.room.entries[n]
        if entry.index < 0:
            entry.index = index_of(w.store.table, entry.hash)
        if entry.index < 0 and w.plan.owners[entry.owner].hashed:
            entry.index = bucket(entry.hash, w.plan.owners[entry.owner].hashed, w.plan.buckets)
        tally.new_names += entry.index < 0


@helper
def _joined(w: Walk, texts: Array, lowered: int) -> tuple[int, int]:
    """The start and the length of a level's name, or a length of -1."""
    room, first, second = w.room, texts[0] | lowered, texts[1] | lowered
    if second < 0:
        return room.texts[first, 0], room.texts[first, 1]
    start = room.tally[0].bytes
    if not append(w, room.text + room.texts[first, 0], room.texts[first, 1]):
        return 0, -1
    append_joint(w)
    fits = append(w, room.text + room.texts[second, 0], room.texts[second, 1])
    return start, room.tally[0].bytes - start if fits else -1


@helper
def name_levels(w: Walk) -> bool:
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
        hash_entry(w, n, start, length)
    return True


@helper
def admit(w: Walk) -> bool:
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
    usual = _mean_magnitude(w, factors) if tally.new_keys else 0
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
                add_value(w.keys.moments[entry.position], entry.value, usual, w.plan.standardized, w.plan.steady)
    return True


@helper
def _mean_magnitude(w: Walk, factors: int) -> int:
    summed = count = 0
    for n in range(factors, w.room.tally[0].entries):
        value = w.room.entries[n].value
        if not math.isnan(value):
            summed += magnitude(value)
            count += 1
    return summed // max(1, count)


@helper
def _add_key(w: Walk, n: int) -> int:
    """Of entry n. Returns its position, or -1 past the most."""
    entry, position = w.room.entries[n], call_1(w.api.PyDict_Size, w.objects.known)
    name = call_2(w.api.PyUnicode_FromStringAndSize, w.room.text + entry.start, entry.length)
    number = call_1(w.api.PyLong_FromSsize_t, position)
    added = False
    if name != 0 and number != 0 and position < MOST_KEYS and not call_2(w.api.PyDict_GetItem, w.objects.known, name):
        added = not np.int32(call(w.api.PyDict_SetItem, w.objects.known, name, number, 0))
    call_1(w.api.Py_DecRef, name)
    call_1(w.api.Py_DecRef, number)
    return position if added else -1
