"""Cuts free text into words, pairs of words and pieces of words, for the term `Words`.

A text is first written again in one spelling, with a space on each side of every token: " don ' t go ! ". Each name is
a slice of that, such as " go ", " t go " or " don", so no string is built for it. The rules are part of the model
format: see docs/internals/model-format.md.
"""

import functools
import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array
from streamgd.features.vocabulary.hashing import SHORT, Owner, key_of, short_key, word_at
from streamgd.features.vocabulary.lookup import Slices, Strings, extent
from streamgd.features.vocabulary.vocabulary import addresses, strings_and_codes
from streamgd.jit import helper, kernel, pointer
from streamgd.values import arrow
from streamgd.values.text import VARIATION_SELECTORS

PIECE = 4
"""The characters in a piece of a word, where the spaces at its ends count."""
_UNSPACED = (
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u1950-\u19df\u1a00-\u1aaf\u1b00-\u1b7f\u3005-\u30ff\u3400-\u9fff"
    "\ua000-\ua4cf\ua980-\ua9ff\uaa60-\uaadf\uf900-\ufaff\uff66-\uff9d\U00020000-\U0003ffff]"
)
"""Scripts that put no spaces between words: Han, kana, Thai, Lao, Tibetan, Burmese, Khmer, Javanese and their like."""

_UNKNOWN, _SPACE, _LETTER, _ALONE, _MARK = range(5)
"""The kinds of character: not yet described, a separator, part of a word, a token by itself, and a combining mark."""
_KIND, _LENGTH, _SPELLING = range(3)
"""The places in a row of CHARACTERS: the kind, the bytes in the new spelling, and from there on the spelling."""
CHARACTERS = np.zeros((1 << 21, 16), np.uint8)
"""A row for each code point. Pages are filled in, and take memory, only when a text needs them."""
_PAGE = 128
"""So many code points are described together."""
GROWTH = 3
"""A character's new spelling has at most this many times its bytes."""
_BLANK = 32
_VARIANTS = {"\u0130": "i", "\u0131": "i", "i\u0307": "i"} | dict.fromkeys(VARIATION_SELECTORS, "")
"""What `Words.plain` replaces: the Turkish forms of i, and variation selectors."""


class Tokens(NamedTuple):
    """Texts in their new spelling, one after another, and where their tokens are."""

    text: Array
    bounds: Array
    """The places of the spaces in `text`. A row has one more than it has tokens."""
    starts: Array
    """Each row's first place in `bounds`."""


class Seen(NamedTuple):
    """An open-addressing set of the keys in a row. Marking each with its row saves clearing the set."""

    keys: Array
    rows: Array


@functools.cache
def unspaced() -> re.Pattern[str]:
    """Return the pattern for a character of a script that has no spaces between words."""
    return re.compile(_UNSPACED)  # it takes too long for an import


def _kind(character: str) -> int:
    """Return the kind of a character. In a script without spaces, each is a token by itself."""
    category = unicodedata.category(character)
    if category[0] == "Z" or category == "Cc" or character == "\u200b":
        return _SPACE
    if character.isascii():
        return _LETTER if character.isalnum() else _ALONE
    if category[0] == "M" or category == "Cf" or character in "\uff9e\uff9f":
        return _MARK
    return _LETTER if category[0] in "LN" and not unspaced().match(character) else _ALONE


def _spelling(character: str) -> bytes:
    """Return a character as it is written in names: decomposed and case-folded, or empty if it is invisible."""
    if unicodedata.category(character) in ("Cf", "Cs"):
        return b""
    own = character.encode()
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold()).encode()
    return folded if len(folded) <= GROWTH * len(own) and b" " not in folded else own


def _describe_page(code: int) -> None:
    """Fill in the rows of CHARACTERS for the page that has this code point."""
    first = code - code % _PAGE
    characters = [chr(min(n, 0x10FFFF)) for n in range(first, first + _PAGE)]
    for row, spelling in zip(CHARACTERS[first:], map(_spelling, characters), strict=False):
        row[_LENGTH] = len(spelling)
        row[_SPELLING : _SPELLING + len(spelling)] = list(spelling)
    CHARACTERS[first : first + _PAGE, _KIND] = [*map(_kind, characters)]  # last, as other threads may be reading


def _replace_variants(texts: pa.Array) -> pa.Array:
    """Return the texts with `_VARIANTS` replaced. A search for one byte first spares most text the work."""
    raw = arrow.characters(texts.dictionary if pa.types.is_dictionary(texts.type) else texts).tobytes()
    for variant, usual in _VARIANTS.items():
        if variant.encode()[-1:] in raw and variant.encode() in raw:
            texts = arrow.compute().replace_substring(texts.cast(pa.string()), variant, usual)
    return texts


def plain_text(text: str) -> str:
    """Return one text with `_VARIANTS` replaced."""
    if not text.isascii():
        for variant, usual in _VARIANTS.items():
            text = text.replace(variant, usual)
    return text


def describe_ascii() -> None:
    """Fill in the page of ASCII, for which `cut_texts` never asks."""
    if CHARACTERS[0, _KIND] == _UNKNOWN:
        _describe_page(0)


def tokenize(texts: pa.Array, plain: bool = True) -> Tokens:
    """Return the tokens of each text. If `plain`, the variants of a letter or a symbol are one."""
    array, string_codes = strings_and_codes(_replace_variants(texts) if plain else texts)
    strings, rows = addresses(array), len(string_codes)
    size = int(_total_bytes(strings, string_codes))
    text = allocate(((GROWTH + 1) * size + rows + 16,), np.uint8)
    tokens = Tokens(text, allocate((size + rows + 1,), np.int32), np.zeros(rows + 1, np.int64))
    row = np.zeros(1, np.int64)
    describe_ascii()
    while code := int(cut_texts(strings, string_codes, CHARACTERS, row, tokens)):
        _describe_page(code)
    return tokens


@kernel
def _total_bytes(strings: Strings, string_codes: Array) -> int:
    """Return the length of all the rows' texts together."""
    size = 0
    for i in range(len(string_codes)):
        size += extent(strings, string_codes[i])[1]
    return size


@helper
def _decode(address: int, room: int) -> tuple[int, int]:
    """Return the code point of a character beyond ASCII, and its length in bytes, which is at most `room`."""
    data = pointer(address, np.uint8)
    lead = int(data[0])
    width = min(2 + (lead >= 0xE0) + (lead >= 0xF0), room)
    code = lead & (0x7F >> width)
    for p in range(1, width):
        code = code << 6 | (data[p] & 0x3F)
    return int(code), int(width)


@kernel
def cut_texts(strings: Strings, string_codes: Array, characters: Array, row: Array, tokens: Tokens) -> int:
    """Write the tokens of the rows from `row[0]` on, and return 0.

    At a code point that is not yet described, set `row[0]` to its row and return it, so that the caller can go on.
    """
    text, bounds, starts = tokens
    data = pointer(strings.data, np.uint8)
    t = starts[row[0]]
    end = bounds[t - 1] + 1 if t else 0
    for i in range(row[0], len(string_codes)):
        start, length = extent(strings, string_codes[i])
        p = start
        before = _SPACE
        while p < start + length:
            code = int(data[p])
            text[end] = _BLANK
            bounds[t] = end
            if code < 0x80:  # with no further branch, as where a word ends cannot be guessed
                kind = characters[code, _KIND]
                begins = (kind != _SPACE) & ((kind != _LETTER) | (before != _LETTER))
                text[end + begins] = characters[code, _SPELLING]
                end += int(begins) + (kind != _SPACE)
                t += begins
                before = kind
                p += 1
                continue
            code, width = _decode(strings.data + p, start + length - p)
            kind = characters[code, _KIND]
            p += width
            if kind == _UNKNOWN:
                row[0] = i
                return code
            if kind == _ALONE or (kind == _LETTER and before != _LETTER):
                end += 1
                t += 1
            before = before if kind == _MARK else kind
            if before == _SPACE:
                continue
            for n in range(min(characters[code, _LENGTH], GROWTH * width)):
                text[end] = characters[code, _SPELLING + n]
                end += 1
        text[end] = _BLANK
        bounds[t] = end
        end += 1
        t += 1
        starts[i + 1] = t
    return 0


def make_names(tokens: Tokens, seed: int, pieces: bool) -> tuple[Array, Slices]:
    """Return where each row's names start, and the names: words, pairs, and perhaps pieces. No row has one twice."""
    ends = np.append(0, tokens.bounds[tokens.starts[1:] - 1])
    most = 2 * np.diff(tokens.starts)  # a word and a pair for each token
    if pieces:
        most += np.diff(ends)
    room, places = int(most.sum()) + 1, 4 << int(most.max(initial=0)).bit_length()
    names = Slices(tokens.text[: ends[-1] + 1], allocate((room, 2), np.int32), allocate((room,), np.int64))
    starts = np.zeros(len(tokens.starts), np.int64)
    name_tokens(tokens, tokens.text.ctypes.data, seed, pieces, names, starts)
    drop_repeats(names, starts, Seen(np.empty(places, np.int64), np.full(places, -1, np.int32)))
    return starts, Slices(names.text, names.extents[: starts[-1]], names.keys[: starts[-1]])


@helper
def _add_name(address: int, seed: int, start: int, stop: int, names: Slices, count: int) -> int:
    """Write a slice of the text at `address`, and its key, as name number `count`. Return the new count."""
    names.extents[count, 0] = start
    names.extents[count, 1] = stop
    owner, at, length = Owner(seed, caseless=False), address + start, stop - start
    short = length < SHORT
    names.keys[count] = short_key(owner, length, word_at(at), word_at(at + 8)) if short else key_of(owner, at, length)
    return count + 1


@helper
def _next_character(text: Array, p: int) -> int:
    """Return the place after the UTF-8 character that starts at p."""
    lead = text[p]
    return int(p + 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0))


@kernel
def name_tokens(tokens: Tokens, address: int, seed: int, pieces: bool, names: Slices, starts: Array) -> None:
    """Write each row's words, pairs and pieces into `names`, and where its names end into `starts`.

    `address` is that of the tokens' text.
    """
    text, bounds, firsts = tokens
    count = 0
    for i in range(len(starts) - 1):
        for t in range(firsts[i], firsts[i + 1] - 1):
            start, stop = bounds[t], bounds[t + 1] + 1
            count = _add_name(address, seed, start, stop, names, count)
            if t > firsts[i]:
                count = _add_name(address, seed, bounds[t - 1], stop, names, count)
            end = start
            characters = 0
            while pieces and end < stop:
                end = _next_character(text, end)
                characters += 1
                if characters >= PIECE and end <= stop:
                    count = _add_name(address, seed, start, end, names, count)
                    start = _next_character(text, start)
        starts[i + 1] = count


@kernel
def drop_repeats(names: Slices, starts: Array, seen: Seen) -> None:
    """Remove from `names` each that its row has had already, and move `starts` to match."""
    _, extents, keys = names
    mask = len(seen.keys) - 1
    kept = 0
    first = 0
    for i in range(len(starts) - 1):
        for e in range(first, starts[i + 1]):
            key = keys[e]
            place = key & mask
            while (seen.rows[place] == i) & (seen.keys[place] != key):
                place = (place + 1) & mask
            keys[kept] = key
            extents[kept, 0] = extents[e, 0]
            extents[kept, 1] = extents[e, 1]
            kept += seen.rows[place] != i
            seen.keys[place] = key
            seen.rows[place] = i
        first = starts[i + 1]
        starts[i + 1] = kept
