"""Column names: finding one however it is typed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from streamgd.core.errors import DataError, suggestion
from streamgd.core.messages import shown
from streamgd.core.schema import name_key

INDEX_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|__null_dask_index__")
MAX_COLUMNS = 100_000
LISTED = 12


def listed(names: Sequence[str], separator: str = ", ") -> str:
    more = f" and {len(names) - LISTED:,} more" if len(names) > LISTED else ""
    return separator.join(map(shown, names[:LISTED])) + more


def check_width(owner: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(f"{owner} has more than {MAX_COLUMNS:,} columns, which is the limit.")


@lru_cache(maxsize=4)
def _indexed(names: tuple[str, ...]) -> tuple[dict[str, list[str]], set[str]]:
    """The names by their folded form, and those that no other is like. Most files of a folder share these."""
    alike: dict[str, list[str]] = defaultdict(list)
    for name in names:
        alike[name_key(name)].append(name)
    return dict(alike), {found[0] for found in alike.values() if len(found) == 1}


class ColumnNames:
    """The columns of a file or table, which messages call `owner`."""

    def __init__(self, owner: str, names: Iterable[str]) -> None:
        self.owner = owner
        self.names = list(names)
        self._alike, self.unique = _indexed(tuple(self.names))

    def __contains__(self, name: str) -> bool:
        return name in self.unique or name_key(name) in self._alike

    def resolve(self, name: str) -> str:
        """The column of exactly this name, or else the one that differs only in letter case and spaces."""
        if name in self.unique:
            return name
        alike = self._alike.get(name_key(name), [])
        found = [other for other in alike if other == name] or alike
        if len(found) > 1:
            raise DataError(
                f"{self.owner} has {len(found)} columns named {shown(name)}. "
                "Rename the duplicates, or leave them out with --ignore."
            )
        if not found:
            hint = suggestion(name, self.names) or f" Its columns are {listed(self.names) or 'none'}."
            raise DataError(f"{self.owner} has no column {shown(name)}.{hint}")
        return found[0]
