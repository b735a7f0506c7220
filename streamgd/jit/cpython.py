"""Lets a kernel work on Python's own objects, through CPython's C API. An object is passed as its address.

Such a kernel needs the GIL, so it must be called through `as_builtin`. Once a call of the API has failed, the kernel
must return. Python then raises the exception that the call has set.
"""

import ctypes
import functools
from typing import NamedTuple

import numpy as np

from streamgd.jit.primitives import call, helper, pointer

_TYPE = object.__basicsize__ // 8 - 1  # the last word of an object's header


class Api(NamedTuple):
    """The addresses of the functions of CPython's C API that kernels call."""

    PyDict_GetItem: int
    PyDict_GetItemWithError: int
    PyDict_Items: int
    PyDict_Next: int
    PyDict_SetDefault: int
    PyDict_Size: int
    PyErr_Occurred: int
    PyFloat_AsDouble: int
    PyList_GetItem: int
    PyList_Size: int
    PyLong_AsDouble: int
    PyLong_AsSsize_t: int
    PyLong_FromSsize_t: int
    PyObject_CallOneArg: int
    PyObject_Hash: int
    PyObject_Str: int
    PySequence_List: int
    PyTuple_GetItem: int
    PyTuple_Size: int
    PyUnicode_AsUTF8AndSize: int
    PyUnicode_FromStringAndSize: int
    Py_DecRef: int
    Py_IncRef: int


@functools.cache
def api() -> Api:
    """Look up the functions' addresses in this process."""
    return Api(*(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0 for name in Api._fields))


@helper
def type_of(thing: int) -> int:
    """Return the address of an object's type, which is `id(type(thing))`."""
    return int(pointer(thing, np.int64)[_TYPE])


@helper
def call_1(function: int, first: int) -> int:
    """Call the C function at an address with one argument."""
    return call(function, first, 0, 0, 0)


@helper
def call_2(function: int, first: int, second: int) -> int:
    """Call the C function at an address with two arguments."""
    return call(function, first, second, 0, 0)
