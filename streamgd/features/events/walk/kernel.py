"""The kernel that walks a dict, fills in a batch of one row, and runs a solver's kernel on it.

It takes plain values itself, and asks an `EventReader` what any other means. Where a row would change the model's
shape, be refused, or overflow the scratch space, it gives up before anything has changed. So its helpers return
whether the walk can go on.
"""

import math

import numpy as np

from streamgd.batches.batch import OFFSET, TARGET
from streamgd.core.schema import LARGEST
from streamgd.features.events.walk.arguments import Walk
from streamgd.features.events.walk.curves import place_on_grids
from streamgd.features.events.walk.indices import insert_new_names, look_up_entries
from streamgd.features.events.walk.key_cache import remember
from streamgd.features.events.walk.naming import name_levels, name_sparse_terms
from streamgd.features.events.walk.reading import read_row, read_target_and_weight
from streamgd.features.terms.keys import scale
from streamgd.jit import helper, kernel, pointer, reference
from streamgd.jit.kernel import Address, run_at

HAD_UNKNOWN_KEYS = 2
"""This is added to the result of learning a row in which the model has ignored keys."""


@kernel
def walk(arguments: Walk, then: Address) -> float:
    """Encode the row and return the result of the kernel `then`, or return NaN if the row is left to Python."""
    given, api, objects, reading, features, row, scratch, words, curves, keys, store = arguments
    w = reference(
        Walk(
            given,
            reference(api),
            reference(objects),
            reference(reading),
            reference(features),
            row,
            reference(scratch),
            reference(words),
            reference(curves),
            keys,
            store,
        )
    )
    tally = scratch.tally[0]
    tally.bytes = tally.token_bytes = tally.items = tally.columns = 0
    tally.unknown_keys = tally.new_keys = tally.new_names = tally.new_bytes = 0
    tally.entries = features.factors
    if not (read_target_and_weight(w) and read_row(w) and name_levels(w) and name_sparse_terms(w)):
        return math.nan
    place_on_grids(w)
    if tally.entries - features.factors + tally.grid_entries > row.most_entries or not _write_numbers(w):
        return math.nan
    look_up_entries(w)
    if reading.learning and not insert_new_names(w):
        return math.nan
    _write_indices(w)
    result = run_at(then)
    return float(result + HAD_UNKNOWN_KEYS if reading.learning and tally.unknown_keys and result >= 0 else result)


@helper
def _write_numbers(w: Walk) -> bool:
    """Put the offset, the dense features and the multipliers into the batch.

    It gives up on a value that is too large, on learning a missing one that has no flag yet, and without exposure.
    """
    values, numbers, flags = pointer(w.row.values, np.float64), w.scratch.numbers, w.features.flags
    values[OFFSET] = numbers[len(w.reading.kinds) - 1]
    if w.reading.has_exposure:
        values[OFFSET] = math.log(values[OFFSET]) if values[OFFSET] > 0 else math.nan
    is_usual = not math.isnan(values[OFFSET])
    for j in range(len(w.features.products)):
        product, value = w.features.products[j], 1.0
        for part in range(2):
            number = numbers[product.slots[part]]
            value *= product.fills[part] if math.isnan(number) else number
        value /= product.scale
        value = product.low if value < product.low else value
        value = product.high if value > product.high else value
        values[TARGET + 1 + j] = value
        is_usual &= not abs(value) > LARGEST
        if math.isnan(value) and w.reading.learning:
            is_usual &= j + 1 < len(flags) and flags[j + 1] >= 0
    return is_usual


@helper
def _write_indices(w: Walk) -> None:
    """Put the levels, the sparse entries and the curves' entries into the batch, and cache the sparse keys."""
    factors, entries, tally = w.features.factors, w.scratch.entries, w.scratch.tally[0]
    indices, amounts = pointer(w.row.indices, np.int32), pointer(w.row.amounts, np.float64)
    for n in range(factors):
        pointer(w.row.levels, np.int32)[n] = entries[n].index
    count = tally.entries - factors
    for n in range(count):
        entry = entries[factors + n]
        amount = 1.0 if math.isnan(entry.value) else entry.value
        if entry.position >= 0 and not math.isnan(entry.value):
            amount /= scale(w.keys.moments[entry.position])
            if entry.key_hash and entry.index >= 0:
                remember(w.keys.cache, entry.key_hash, entry.position, entry.index)
        indices[n] = entry.index
        amounts[n] = amount
    for n in range(tally.grid_entries):
        indices[count + n] = w.curves.entries.indices[n]
        amounts[count + n] = w.curves.entries.values[n]
    if w.row.most_entries:
        pointer(w.row.starts, np.int64)[1] = count + tally.grid_entries
