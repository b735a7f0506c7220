"""The kernel that walks a dict, fills in a batch of one row, and runs a solver's kernel on it.

It takes plain numbers itself, and asks an `EventReader` what any other value means. Where a row would change the
model's shape, or be refused, it gives up before anything has changed. What other code reads or writes while it runs is
reached by address, since the compiler takes an array to be the kernel's alone.
"""

import math

import numpy as np

from streamgd.batches.batch import OFFSET, TARGET
from streamgd.core.schema import LARGEST
from streamgd.features.events.walk.naming import admit, look_up, name_levels
from streamgd.features.events.walk.parts import (
    Walk,
)
from streamgd.features.events.walk.reading import read_roles, read_row
from streamgd.features.events.walk.recent import remember
from streamgd.features.terms.keys import scale
from streamgd.jit import helper, kernel, pointer, reference
from streamgd.jit.kernel import Address
from streamgd.jit.primitives import call

HAD_STRAYS = 2
"""Is added to the solver's result."""


@kernel
def walk(parts: Walk, then: Address) -> float:
    """The result of the kernel `then`, or NaN if the row is not one for this path."""
    given, api, objects, plan, row, room, keys, store = parts
    whole = Walk(given, reference(api), reference(objects), reference(plan), row, reference(room), keys, store)
    w, tally = reference(whole), room.tally[0]
    tally.bytes = tally.columns = tally.strays = tally.new_keys = tally.new_names = 0
    tally.entries = len(plan.owners) - 1
    if not (read_roles(w) and read_row(w) and _fill_in_numbers(w) and name_levels(w)):
        return math.nan
    look_up(w)
    if plan.learning and not admit(w):
        return math.nan
    _fill_in_indices(w)
    if np.int32(call(then.entry, then.block, then.block + 8, then.block + 16, 0)):
        raise IndexError
    result = pointer(then.block, np.float64)[0]
    return float(result + HAD_STRAYS if plan.learning and tally.strays and result >= 0 else result)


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
                remember(w.keys.recent, entry.key_hash, entry.position, entry.index)
        pointer(row.indices, np.int32)[n] = entry.index
        pointer(row.amounts, np.float64)[n] = amount
    if w.plan.takes_keys:
        pointer(row.starts, np.int64)[1] = count
