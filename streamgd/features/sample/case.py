"""Decides whether letter case means anything in a text column: `york` is `York`, but the identifier `aB3` is not `Ab3`.

Training asks once, for a sample, and the answer is stored in the column's terms.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import to_numpy, validity
from streamgd.values.text import lower_case

_MOST_INSPECTED = 2000
"""Only so many distinct values are judged as identifiers, since that runs in Python."""
_SHORT = 3
"""In a code of so few characters, such as Mb, one capital may well mean something."""


class Casing(NamedTuple):
    """Whether letter case matters in a column, and which of its values differ only by that."""

    matters: bool
    variants: list[list[str]]
    """The spellings that differ only by case, each group with its most common one first."""


def find_casing(arrays: list[pa.Array]) -> Casing:
    """Return what a sample of a column shows of its letter case."""
    if not _has_capitals(arrays):
        return Casing(matters=False, variants=[])
    coded = pa.concat_arrays([array.cast(pa.string()) for array in arrays]).dictionary_encode()
    spellings, valid = coded.dictionary, validity(coded.indices)
    spelling_of_row = to_numpy(coded.indices)[slice(None) if valid is None else valid]
    group_of = to_numpy(lower_case(spellings).dictionary_encode().indices)
    counts, sizes = np.bincount(spelling_of_row, minlength=len(spellings)), np.bincount(group_of)
    groups: dict[int, list[str]] = {}
    for n in sorted(np.flatnonzero(sizes[group_of] > 1).tolist(), key=lambda n: -counts[n]):
        groups.setdefault(group_of[n], []).append(spellings[n].as_py())
    variants = list(groups.values())
    matters = _are_identifiers(spellings[:_MOST_INSPECTED].to_pylist()) or _are_symbols(variants, len(sizes))
    return Casing(matters, variants)


def _has_capitals(arrays: list[pa.Array]) -> bool:
    """Return whether any value has a capital, or is not ASCII. That is quick to tell, and spares most jobs the rest."""
    for array in arrays:
        strings = array.dictionary if pa.types.is_dictionary(array.type) else array
        text = np.frombuffer(strings.buffers()[2] or b"", np.uint8)
        if ((text - np.uint8(ord("A")) < 26) | (text > 127)).any():
            return True
    return False


def _are_identifiers(values: list[str]) -> bool:
    """Return whether the values mix cases at random, after any prefix that all share.

    In base 62, half of the letters that follow a small one are capitals. In words, even in camelCase, far fewer are.
    """
    words = [value for value in values if " " not in value]
    shortest = min(words, key=len, default="")
    prefix = next((n for n, letter in enumerate(shortest) if any(word[n] != letter for word in words)), 0)
    pairs = (pair for word in words for pair in pairwise(word[prefix:]))
    after_small = [second.isupper() for first, second in pairs if first.islower() and second.isalpha()]
    return sum(after_small) >= 10 and sum(after_small) > 0.3 * len(after_small)


def _are_symbols(variants: list[list[str]], levels: int) -> bool:
    """Return whether the variants are symbols in their own right, as an alphabet or the genotypes AA, Aa and aa are.

    `levels` is the number of distinct values in lower case.
    """
    letters = sum(len(group[0]) == 1 for group in variants)
    return letters > 8 or (levels == 1 and any(len(group[0]) <= _SHORT for group in variants))
