"""A row's text values, as bytes in the kernel's own room."""

import numpy as np

from streamgd.features.events.walk.parts import (
    LENGTH,
    Walk,
)
from streamgd.features.formula import JOINT
from streamgd.jit import helper, pointer
from streamgd.jit.cpython import call_1, call_2

_JOINT = ord(JOINT)


@helper
def reading(w: Walk, reader: int, value: int) -> int:
    """A new reference, or 0 after an error."""
    return call_2(w.api.PyObject_CallOneArg, call_2(w.api.PyList_GetItem, w.objects.readers, reader), value)


@helper
def append(w: Walk, address: int, length: int) -> bool:
    """To the row's text, which always keeps room for a joint."""
    tally = w.room.tally[0]
    if tally.bytes + length + 1 >= w.room.text_size:
        return False
    for p in range(length):
        pointer(w.room.text + tally.bytes, np.uint8)[p] = pointer(address, np.uint8)[p]
    tally.bytes += length
    return True


@helper
def append_joint(w: Walk) -> None:
    pointer(w.room.text, np.uint8)[w.room.tally[0].bytes] = _JOINT
    w.room.tally[0].bytes += 1


@helper
def append_text(w: Walk, text: int) -> bool:
    address = call_2(w.api.PyUnicode_AsUTF8AndSize, text, w.room.words + 8 * LENGTH)
    return address != 0 and append(w, address, pointer(w.room.words, np.int64)[LENGTH])


@helper
def append_read(w: Walk, reader: int, value: int) -> bool:
    text = reading(w, reader, value)
    fits = text != 0 and append_text(w, text)
    call_1(w.api.Py_DecRef, text)
    return fits
