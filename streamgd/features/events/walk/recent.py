"""A cache of the keys that have been met, by Python's own hash of each."""

from streamgd.core.arrays import Array
from streamgd.jit import helper, kernel


@helper
def place_among(recent: Array, key_hash: int) -> int:
    """Of the four places in its cache line: the one that has it, or else a free one, or else its own."""
    own = free = key_hash & (len(recent) - 1)
    if recent[own].hash == key_hash:
        return own
    for n in range(3, -1, -1):
        if recent[own ^ n].hash == key_hash:
            return own ^ n
        free = free if recent[own ^ n].hash else own ^ n
    return free


@helper
def remember(recent: Array, key_hash: int, place: int, index: int) -> None:
    entry = recent[place_among(recent, key_hash)]
    entry.hash = key_hash
    entry.place = place
    entry.index = index


@kernel
def carry_over(recent: Array, larger: Array) -> None:
    for n in range(len(recent)):
        if recent[n].hash:
            remember(larger, recent[n].hash, recent[n].place, recent[n].index)
