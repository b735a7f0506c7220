"""Kernels: Python functions that Numba compiles once, and that later processes run without importing it.

Importing Numba takes longer than training on millions of rows. So a kernel's machine code is kept on disk,
and is called through ctypes, which also releases the GIL.

Start at `kernel.py`, which has the decorator, and `primitives.py`, which lists what a kernel may call.
To find a fault, set NUMBA_BOUNDSCHECK=1, which checks indices, or NUMBA_DISABLE_JIT=1, which runs kernels as Python.
"""

from streamgd.jit.kernel import Bound, Kernel, Packed, address, kernel
from streamgd.jit.primitives import (
    LANES,
    Lanes,
    bytes_between,
    copy_record,
    count_ones,
    filled,
    gather,
    helper,
    if_above,
    local,
    pointer,
    prefetch,
    reference,
    scatter_add,
    spans,
    stream,
    switch,
    total,
    trailing_zeros,
    transpose,
    within,
)

__all__ = [
    "LANES",
    "Bound",
    "Kernel",
    "Lanes",
    "Packed",
    "address",
    "bytes_between",
    "copy_record",
    "count_ones",
    "filled",
    "gather",
    "helper",
    "if_above",
    "kernel",
    "local",
    "pointer",
    "prefetch",
    "reference",
    "scatter_add",
    "spans",
    "stream",
    "switch",
    "total",
    "trailing_zeros",
    "transpose",
    "within",
]
