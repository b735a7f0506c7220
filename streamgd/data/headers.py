"""The columns of all the files of a source, and which of the files have them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

from streamgd.core.errors import DataError
from streamgd.core.schema import name_key
from streamgd.data.names import INDEX_NAME, ColumnNames, check_width, listed


class Header(NamedTuple):
    """The columns of one file or table."""

    stored: tuple[str, ...]
    partitions: tuple[str, ...]
    above: tuple[str, ...]
    """Those that are read only if they are asked for, as of a folder run=3 above all the data."""
    declared: tuple[str, ...]
    """All the columns of the Delta table that it is in. Perhaps no file has some of them yet."""
    index_names: tuple[str, ...]
    """The stored columns that their writer marked as the row index."""
    weight: str | None
    offset: str | None
    any_offset: str | None
    sparse: bool
    cheap: bool
    maps: tuple[str, ...] | None
    """These six are the reader's own."""

    def with_maps(self, maps: Collection[str]) -> Self:
        """Return the header with each of these maps, by its folded name, in place of the columns of its keys."""
        if self.maps is None or not maps:
            return self
        return self._replace(stored=tuple(dict.fromkeys(enclosing(name, maps) or name for name in self.stored)))


class Headers:
    def __init__(self, owner: str, files: Iterable[tuple[str, Header]]) -> None:
        """`files` are the name and header of each."""
        self._files: dict[Header, list[int]] = defaultdict(list)
        first_names: dict[Header, str] = {}
        files = list(files)
        self.maps = {name_key(name) for _, header in files for name in header.maps or ()}
        """An object that is a map in one file is one in all."""
        for number, (name, own) in enumerate(files):
            self._files[header := own.with_maps(self.maps)].append(number)
            first_names.setdefault(header, name)
        self._check_related(first_names)
        self.count = sum(map(len, self._files.values()))
        present = [(*header.stored, *header.partitions) for header in self._files]
        self.names = _union([*present, *(header.declared for header in self._files)])
        check_width(owner, len(self.names))
        self.known = ColumnNames(owner, _union([self.names, *(header.above for header in self._files)]))
        marked = {name_key(name) for header in self._files for name in header.index_names}
        self.index_names = {name for name in self.names if INDEX_NAME.fullmatch(name) or name_key(name) in marked}
        """Saved row indexes, known by their headers or marked by their writers."""
        self.weight = next((header.weight for header in self._files if header.weight), None)
        self.offset = next((header.offset for header in self._files if header.offset), None)
        """The columns that the format means as the rows' weights and offsets."""
        self.sparse = all(header.sparse for header in self._files)
        self.any_offset = self.offset or (next(iter(self._files)).any_offset if self.sparse else None)
        """The column of offsets even if none has been seen, where all files can have one."""
        self.cheap = all(header.cheap for header in self._files)
        self._holders: dict[str, list[list[int]]] = defaultdict(list)
        if len(self._files) > 1:
            for header, numbers in self._files.items():
                for name in set(map(name_key, (*header.stored, *header.partitions, *header.above))):
                    self._holders[name].append(numbers)

    def holders(self, name: str) -> list[int]:
        """The files that have a column which other files lack. Empty if all have it, or none."""
        groups = self._holders.get(name_key(name), [])
        return [] if len(groups) == len(self._files) else sorted(number for files in groups for number in files)

    def _check_related(self, first_names: dict[Header, str]) -> None:
        """A file that shares no column with the usual one is not more of the same data, or has no header."""
        usual = max(self._files, key=lambda header: (bool(header.stored), len(self._files[header])))
        shared = set(map(name_key, usual.stored))
        for header, name in first_names.items():
            if header.stored and not header.declared and shared.isdisjoint(map(name_key, header.stored)):
                raise DataError(
                    f"{name} has no column in common with {first_names[usual]}. "
                    "Give each a header, or name only the files that hold the data, as with '*.csv'."
                )

    def notes(self, names: Iterable[str], noun: str) -> list[str]:
        if self.sparse:
            return []
        lacking: dict[int, list[str]] = defaultdict(list)
        for name in names:
            if (holders := self.holders(name)) or name not in self.known:
                lacking[self.count - len(holders)].append(name)
        return [
            f"{count:,} of {self.count:,} {noun} {'has' if count == 1 else 'have'} no column "
            f"{listed(columns, ' or ')}, so the values there are missing."
            for count, columns in sorted(lacking.items())
        ]


def enclosing(name: str, maps: Collection[str]) -> str | None:
    """Return the map that holds a key, as `cart` holds `cart.tea`, if its folded name is among these."""
    return next((name[:n] for n, mark in enumerate(name) if mark == "." and name_key(name[:n]) in maps), None)


def _union(headers: Iterable[Iterable[str]]) -> list[str]:
    """Each name as it is first spelt. The duplicates within one header stay, so that their use is refused."""
    names: list[str] = []
    seen: set[str] = set()
    for header in headers:
        fresh = [name for name in header if name_key(name) not in seen]
        names += fresh
        seen.update(map(name_key, fresh))
    return names
