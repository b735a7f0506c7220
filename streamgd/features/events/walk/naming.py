"""Turns the text and items that have been read into named entries: levels, a sparse column's entries, and words.

Free text goes through the tokeniser's own kernels, as a table of one row.
"""

import math

import numpy as np

from streamgd.core.arrays import Array
from streamgd.features.events.walk.arguments import EXTENT, Walk
from streamgd.features.events.walk.indices import add_entry, hash_name, name_entry
from streamgd.features.events.walk.objects import append_bytes, append_joint, text_end
from streamgd.features.text.tokens import Seen, Tokens, cut_texts, drop_repeats, name_tokens
from streamgd.features.vocabulary.lookup import Slices, Strings, index_of
from streamgd.jit import helper, pointer

_cut_texts, _name_tokens, _drop_repeats = cut_texts.as_helper(), name_tokens.as_helper(), drop_repeats.as_helper()


@helper
def name_levels(w: Walk) -> bool:
    """Name the entry of each factor. A caseless one keeps its spelling, but has the key of its lower case."""
    for n in range(w.features.factors):
        owner, entry = w.features.owners[n], w.scratch.entries[n]
        entry.owner = n
        entry.index = -1
        address, length = _level(w, owner.spans, 0)
        key_address, key_length = _level(w, owner.spans, 1) if owner.caseless else (address, length)
        if min(length, key_length) < 0:
            return False
        name_entry(w, n, address, length, hash_name(owner.seed, key_address, key_length))
    return True


@helper
def _level(w: Walk, own_spans: Array, lowered: int) -> tuple[int, int]:
    """Return the address and length of a level of one text or two. The length is -1 if there is no room for it."""
    text, spans, first, second = w.scratch.text, w.scratch.spans, own_spans[0] | lowered, own_spans[1] | lowered
    if second < 0:
        return text + spans[first, 0], spans[first, 1]
    address = text_end(w)
    if not append_bytes(w, text + spans[first, 0], spans[first, 1]):
        return address, -1
    append_joint(w)
    fits = append_bytes(w, text + spans[second, 0], spans[second, 1])
    return address, text_end(w) - address if fits else -1


@helper
def name_sparse_terms(w: Walk) -> bool:
    """Add the entries of each sparse column and each free text."""
    for number in range(w.features.factors + 1, len(w.features.owners)):
        owner = w.features.owners[number]
        start, length = w.scratch.spans[owner.spans[0], 0], w.scratch.spans[owner.spans[0], 1]
        if length == 0:
            continue
        if owner.is_free_text:
            added = _add_words(w, number, w.scratch.text + start, length)
        else:
            added = not (owner.measuring and w.reading.learning) and _add_items(w, number, start, length)
        if not added:
            return False
    return True


@helper
def _add_items(w: Walk, number: int, first: int, count: int) -> bool:
    """Add each item of a sparse column to its dense feature if it has one, and otherwise as a scaled entry."""
    plan, owner = w.features, w.features.owners[number]
    for n in range(first, first + count):
        item, slot, scale = w.scratch.items[n], -1, owner.scale
        key = hash_name(owner.seed, item.address, item.length)
        special = index_of(plan.special_table, key)
        if special >= 0:
            slot, scale = plan.specials[special].place, plan.specials[special].scale
        if slot >= 0:
            w.scratch.numbers[slot] += item.value
        elif add_entry(w, number, item.value / scale, -1, -1, 0):
            name_entry(w, w.scratch.tally[0].entries - 1, item.address, item.length, key)
        else:
            return False
    return True


@helper
def _add_words(w: Walk, number: int, address: int, length: int) -> bool:
    """Add the n different names of a text, each with the value 1 / sqrt(n), as `Words` does."""
    words, owner, tally = w.words, w.features.owners[number], w.scratch.tally[0]
    offsets = w.scratch.cells + 8 * EXTENT
    pointer(offsets, np.int32)[1] = length
    tokens = Tokens(words.tokens.text[tally.token_bytes :], words.tokens.bounds, words.tokens.starts)
    if _cut_texts(Strings(offsets, address, 1, 1), words.first_entry, words.characters, words.first_row, tokens):
        return False  # Python must first describe a character
    token_text, token_bytes = np.int64(tokens.text.ctypes.data), tokens.bounds[tokens.starts[1] - 1] + 1
    tally.token_bytes += token_bytes
    if 2 * tokens.starts[1] + token_bytes > len(words.keys):
        return False
    names = Slices(tokens.text, words.extents, words.keys)
    _name_tokens(tokens, token_text, owner.seed, owner.pieces, names, words.name_starts)
    _drop_repeats(names, words.name_starts, _empty_set(words.seen, words.name_starts[1]))
    count = words.name_starts[1]
    value = 1 / math.sqrt(max(count, 1))
    for n in range(count):
        if not add_entry(w, number, value, -1, -1, 0):
            return False
        start, stop = words.extents[n, 0], words.extents[n, 1]
        name_entry(w, tally.entries - 1, int(token_text + start), stop - start, words.keys[n])
    return True


@helper
def _empty_set(largest: Seen, names: int) -> Seen:
    """Clear and return as much of a set as so many names need, so that a short text costs little."""
    places = 2
    while places < min(4 * names, len(largest.rows)):
        places *= 2
    for place in range(places):
        largest.rows[place] = -1
    return Seen(largest.keys[:places], largest.rows[:places])
