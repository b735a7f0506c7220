"""Warns of columns of whole numbers that are named like ids, and would be better learned as levels.

Their values alone cannot tell them from ages, counts or years, so they stay numbers and the summary gets a note.
"""

import re
from collections.abc import Callable

import numpy as np

from streamgd.core.arrays import Array
from streamgd.core.notes import Note, join_names, note
from streamgd.core.schema import Column

_ID_WORDS = {"id", "code", "key", "zip", "zipcode", "postcode", "sku", "uid", "userid", "itemid", "movieid"}
_THINGS = {"user", "item", "customer", "product", "shop", "store", "movie", "film", "account", "category"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def id_notes(columns: list[Column], values_of: Callable[[Column], Array]) -> list[Note]:
    """Return a note on the columns that are named like ids, and whose sampled values are whole numbers."""
    named = {column.name: values_of(column) for column in columns if column.kind == "number" and _is_id(column.name)}
    names = [repr(name) for name, values in named.items() if len(values) and not np.any(values % 1)]
    return [note("ids", columns=join_names(names))] if names else []


def _is_id(name: str) -> bool:
    """Return whether a name is like `userId`, `zip_code` or `shop`, and not like `paid` or `price_per_item`."""
    words = [word.lower() for word in _WORD.findall(name)]
    return bool(words) and (words[-1] in _ID_WORDS or words[0] == "id" or "".join(words) in _THINGS)
