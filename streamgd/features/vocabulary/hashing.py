"""The key of a name: 63 bits that stand for it. docs/model-format.md gives the hash."""

from typing import Any, NamedTuple

import numpy as np

from streamgd.jit import helper, pointer

SHORT = 16
"""A name of fewer bytes lies within two words."""


class Owner(NamedTuple):
    """How a term's names are hashed."""

    seed: int
    caseless: bool


@helper
def _mix(x: np.uint64) -> np.uint64:
    x *= np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return x ^ (x >> np.uint64(32))


@helper
def _lowered(word: np.uint64) -> np.uint64:
    """Eight bytes, with the capitals of ASCII as small letters."""
    low = word & np.uint64(0x7F7F7F7F7F7F7F7F)
    from_a, past_z = low + np.uint64(0x3F3F3F3F3F3F3F3F), low + np.uint64(0x2525252525252525)
    return word | ((from_a ^ past_z) & ~word & np.uint64(0x8080808080808080)) >> np.uint64(2)


@helper
def _with_word(owner: Owner, state: np.uint64, word: Any) -> np.uint64:
    return _mix(state ^ (_lowered(np.uint64(word)) if owner.caseless else np.uint64(word)))


@helper
def word_at(address: int) -> int:
    return pointer(address, np.int64)[0]  # type: ignore[no-any-return]


@helper
def key_of(owner: Owner, address: int, length: int) -> np.int64:
    """It reads no byte outside the name."""
    state, whole, tail = np.uint64(owner.seed + length), length & -8, np.uint64(0)
    for p in range(0, whole, 8):
        state = _with_word(owner, state, word_at(address + p))
    if whole:
        tail = np.uint64(word_at(address + length - 8)) >> np.uint64(8) >> np.uint64(56 - 8 * (length & 7))
    for p in range(0 if whole else length):
        tail |= np.uint64(pointer(address, np.uint8)[p]) << np.uint64(8 * p)
    return np.int64(_with_word(owner, state, tail) >> np.uint64(1))


@helper
def short_key(owner: Owner, length: int, first: int, second: int) -> np.int64:
    """The same key for a short name, from its two words. With no branch, many are found at once."""
    state, tail = np.uint64(owner.seed + length), first
    onward, mask = _with_word(owner, state, first), (1 << 8 * (length & 7)) - 1
    if length >= 8:
        state, tail = onward, second
    return np.int64(_with_word(owner, state, tail & mask) >> np.uint64(1))
