"""A cache of the keys that events have had, by Python's own hash of each.

A hit spares the kernel a look into two dicts and the vocabulary. A key may lie in any of the four places of one
cache line, and takes another's place when they are full.
"""

from streamgd.core.arrays import Array
from streamgd.jit import helper, kernel


@helper
def place_in(cache: Array, key_hash: int) -> int:
    """Return the place that has the key, or else a free one in its line, or else the one that its hash points to."""
    own = free = key_hash & (len(cache) - 1)
    if cache[own].hash == key_hash:
        return own
    for n in range(3, -1, -1):
        if cache[own ^ n].hash == key_hash:
            return own ^ n
        free = free if cache[own ^ n].hash else own ^ n
    return free


@helper
def remember(cache: Array, key_hash: int, role: int, index: int) -> None:
    """Put a key into the cache."""
    cached = cache[place_in(cache, key_hash)]
    cached.hash = key_hash
    cached.role = role
    cached.index = index


@kernel
def copy_keys(cache: Array, larger: Array) -> None:
    """Put all keys of a cache into a larger one."""
    for n in range(len(cache)):
        if cache[n].hash:
            remember(larger, cache[n].hash, cache[n].role, cache[n].index)
