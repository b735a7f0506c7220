"""Column names: finding one however the user has typed it, and showing some in a message.

Names that differ only in letter case and surrounding spaces have the same `name_key`, and stand for each other.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from streamgd.core.errors import DataError, suggestion
from streamgd.core.messages import short_repr
from streamgd.core.schema import name_key

MAX_COLUMNS = 100_000
"""More columns than this suggest a file without line breaks, and would exhaust the memory."""
_MAX_SHOWN = 12  # a message stays readable with so many names


def show_names(names: Sequence[str], separator: str = ", ") -> str:
    """Return the first few names, quoted for a message, and how many more there are."""
    more = f" and {len(names) - _MAX_SHOWN:,} more" if len(names) > _MAX_SHOWN else ""
    return separator.join(map(short_repr, names[:_MAX_SHOWN])) + more


def check_width(owner: str, columns: int) -> None:
    """Raise DataError if the file or table that messages call `owner` has too many columns."""
    if columns > MAX_COLUMNS:
        raise DataError(f"{owner} has more than {MAX_COLUMNS:,} columns, which is the limit.")


@lru_cache(maxsize=4)
def _index_names(names: tuple[str, ...]) -> tuple[dict[str, list[str]], set[str]]:
    """Return the names by their name key, and those whose key no other has. Most files of a folder share these."""
    alike: dict[str, list[str]] = defaultdict(list)
    for name in names:
        alike[name_key(name)].append(name)
    return dict(alike), {found[0] for found in alike.values() if len(found) == 1}


class ColumnNames:
    """The columns of a file or table, which messages call `owner`."""

    def __init__(self, owner: str, names: Iterable[str]) -> None:
        self.owner = owner
        self.names = list(names)
        self._alike, self.unique = _index_names(tuple(self.names))
        """`unique` are the names that no other column has in any letter case."""

    def __contains__(self, name: str) -> bool:
        return name in self.unique or name_key(name) in self._alike

    def resolve(self, name: str) -> str:
        """Return the column of exactly this name, or else the one that differs only in letter case and spaces.

        Raises DataError if there is none, or several.
        """
        if name in self.unique:
            return name
        alike = self._alike.get(name_key(name), [])
        found = [other for other in alike if other == name] or alike
        if len(found) > 1:
            raise DataError(
                f"{self.owner} has {len(found)} columns named {short_repr(name)}. "
                "Rename the duplicates, or leave them out with --ignore."
            )
        if not found:
            hint = suggestion(name, self.names) or f" Its columns are {show_names(self.names) or 'none'}."
            raise DataError(f"{self.owner} has no column {short_repr(name)}.{hint}")
        return found[0]
