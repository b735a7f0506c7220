"""Turns single Python objects into numbers and bytes, for `reading.py`.

An object is its address. A helper borrows the objects that it is given, and releases those that it has asked for.
Text is copied into the kernel's own space, so that nothing later depends on an object's life.
"""

import math

import numpy as np

from streamgd.core.arrays import Array
from streamgd.core.schema import LARGEST
from streamgd.features.events.walk.arguments import LENGTH, Walk
from streamgd.features.formula import JOINT
from streamgd.jit import helper, pointer
from streamgd.jit.cpython import call_1, call_2, type_of
from streamgd.jit.primitives import call_for_float

_JOINT = ord(JOINT)


@helper
def has_type(thing: int, types: Array) -> bool:
    """Return whether an object's exact type is one of these."""
    for n in range(len(types)):  # noqa: SIM110  (a kernel has no generators)
        if types[n] == type_of(thing):
            return True
    return False


@helper
def has_failed(w: Walk) -> bool:
    """Return whether Python has an exception set."""
    return call_1(w.api.PyErr_Occurred, 0) != 0


@helper
def plain_number(w: Walk, value: int) -> float:
    """Return a number that needs no reader, NaN for a missing value, or else infinity."""
    if value == w.objects.one:
        return 1.0
    if not has_type(value, w.objects.number_types):
        return math.nan if value == w.objects.none else math.inf
    is_int = type_of(value) == w.objects.int_type
    number = call_for_float(w.api.PyLong_AsDouble if is_int else w.api.PyFloat_AsDouble, value)
    if number == -1 and has_failed(w):
        return math.inf
    for n in range(len(w.reading.marks)):
        number = math.nan if number == w.reading.marks[n] else number
    return math.inf if abs(number) > LARGEST else number


@helper
def call_reader(w: Walk, reader: int, value: int) -> int:
    """Return a new reference to what a reader makes of a value, or 0 after an error."""
    return call_2(w.api.PyObject_CallOneArg, call_2(w.api.PyList_GetItem, w.objects.readers, reader), value)


@helper
def text_end(w: Walk) -> int:
    """Return the address at which the row's text goes on."""
    return int(w.scratch.text + w.scratch.tally[0].bytes)


@helper
def append_bytes(w: Walk, address: int, length: int) -> bool:
    """Add bytes to the row's text, if they leave room for a joint."""
    tally, end = w.scratch.tally[0], text_end(w)
    if tally.bytes + length + 1 >= w.scratch.text_size:
        return False
    for p in range(length):
        pointer(end, np.uint8)[p] = pointer(address, np.uint8)[p]
    tally.bytes += length
    return True


@helper
def append_joint(w: Walk) -> None:
    """Add the byte that stands between the parts of a name."""
    pointer(text_end(w), np.uint8)[0] = _JOINT
    w.scratch.tally[0].bytes += 1


@helper
def append_string(w: Walk, string: int) -> bool:
    """Add a Python string to the row's text, in UTF-8."""
    address = call_2(w.api.PyUnicode_AsUTF8AndSize, string, w.scratch.cells + 8 * LENGTH)
    return address != 0 and append_bytes(w, address, pointer(w.scratch.cells, np.int64)[LENGTH])


@helper
def append_level(w: Walk, reader: int, value: int) -> bool:
    """Add the string that a reader makes of a value to the row's text."""
    level = call_reader(w, reader, value)
    fits = level != 0 and append_string(w, level)
    call_1(w.api.Py_DecRef, level)
    return fits
