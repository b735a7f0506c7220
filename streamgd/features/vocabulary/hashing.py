"""The hash that turns a name into its *key*: 63 bits that stand for it in the vocabulary.

The state starts as seed + length, and takes in the name eight bytes (a *word*) at a time. Hashed indices depend on it,
so it is part of the model format: docs/internals/model-format.md gives it in Python.
"""

from typing import Any, NamedTuple

import numpy as np

from streamgd.jit import helper, pointer

SHORT = 16
"""A name of fewer bytes lies within two words."""


class Owner(NamedTuple):
    """How the names of one term are hashed."""

    seed: int
    caseless: bool


@helper
def _mix(x: np.uint64) -> np.uint64:
    """Return x with its bits mixed, by two rounds of multiplying and shifting."""
    x *= np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return x ^ (x >> np.uint64(32))


@helper
def _lower_ascii(word: np.uint64) -> np.uint64:
    """Return eight bytes with the capitals of ASCII as small letters.

    A byte's top bit is set by adding 0x3F if it is at least A, and by adding 0x25 if it is past Z.
    """
    low = word & np.uint64(0x7F7F7F7F7F7F7F7F)
    from_a, past_z = low + np.uint64(0x3F3F3F3F3F3F3F3F), low + np.uint64(0x2525252525252525)
    return word | ((from_a ^ past_z) & ~word & np.uint64(0x8080808080808080)) >> np.uint64(2)


@helper
def _mix_in(owner: Owner, state: np.uint64, word: Any) -> np.uint64:
    """Return the state after one more word."""
    return _mix(state ^ (_lower_ascii(np.uint64(word)) if owner.caseless else np.uint64(word)))


@helper
def word_at(address: int) -> int:
    """Return the eight bytes at an address as an integer."""
    return pointer(address, np.int64)[0]  # type: ignore[no-any-return]


@helper
def key_of(owner: Owner, address: int, length: int) -> np.int64:
    """Return the key of the name at this address, reading no byte outside it."""
    state, whole, tail = np.uint64(owner.seed + length), length & -8, np.uint64(0)
    for p in range(0, whole, 8):
        state = _mix_in(owner, state, word_at(address + p))
    if whole:
        tail = np.uint64(word_at(address + length - 8)) >> np.uint64(8) >> np.uint64(56 - 8 * (length & 7))
    else:
        for p in range(length):
            tail |= np.uint64(pointer(address, np.uint8)[p]) << np.uint64(8 * p)
    return np.int64(_mix_in(owner, state, tail) >> np.uint64(1))


@helper
def short_key(owner: Owner, length: int, first: int, second: int) -> np.int64:
    """Return what `key_of` would for a name shorter than SHORT, from the two words at its start.

    It compiles without a branch, so a loop finds several keys at once.
    """
    state, tail = np.uint64(owner.seed + length), first
    onward, mask = _mix_in(owner, state, first), (1 << 8 * (length & 7)) - 1
    if length >= 8:
        state, tail = onward, second
    return np.int64(_mix_in(owner, state, tail & mask) >> np.uint64(1))
