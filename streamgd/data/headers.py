"""The columns of all the files of a source, and which of the files have them.

Each `SourceFile` gives a `Header`, and `Source` merges them into `Headers` before any row is read.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

from streamgd.core.errors import DataError
from streamgd.core.schema import name_key
from streamgd.data.names import ColumnNames, check_width, show_names

_INDEX_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|__null_dask_index__")
"""What pandas and Dask call a row index that has no name."""


class Header(NamedTuple):
    """The columns of one file or table."""

    stored: tuple[str, ...]
    """The columns that are in the file itself."""
    partitions: tuple[str, ...]
    """The columns that its folders add."""
    unlisted: tuple[str, ...]
    """The columns that are read only if they are asked for, as that of a folder run=3 above all the data."""
    declared: tuple[str, ...]
    """All the columns of the Delta table that it is in. Perhaps no file has some of them yet."""
    index_names: tuple[str, ...]
    """The stored columns that their writer marked as the row index."""
    # The rest are as in `Reader`.
    weight: str | None
    offset: str | None
    any_offset: str | None
    sparse: bool
    cheap: bool
    maps: tuple[str, ...] | None

    def with_maps(self, maps: Collection[str]) -> Self:
        """Return the header with each of these maps, given by name key, in place of the columns of its keys."""
        if self.maps is None or not maps:
            return self
        return self._replace(stored=tuple(dict.fromkeys(enclosing_map(name, maps) or name for name in self.stored)))


class Headers:
    """The columns of a source that messages call `owner`, from the name and header of each of its `files`."""

    def __init__(self, owner: str, files: Iterable[tuple[str, Header]]) -> None:
        files = list(files)
        self.count = len(files)
        self.maps = {name_key(name) for _, header in files for name in header.maps or ()}
        """The name keys of the inner objects that are maps. An object that is a map in one file is one in all."""
        self._files_by_header: dict[Header, list[int]] = defaultdict(list)
        for index, (_, header) in enumerate(files):
            self._files_by_header[header.with_maps(self.maps)].append(index)
        self._check_related([name for name, _ in files])
        headers = list(self._files_by_header)

        present = [(*header.stored, *header.partitions) for header in headers]
        self.names = _union_of_names([*present, *(header.declared for header in headers)])
        """The columns that are used unless the user chooses others."""
        check_width(owner, len(self.names))
        self.known = ColumnNames(owner, _union_of_names([self.names, *(header.unlisted for header in headers)]))
        """All columns that can be asked for."""
        marked = {name_key(name) for header in headers for name in header.index_names}
        self.index_names = {name for name in self.names if _INDEX_NAME.fullmatch(name) or name_key(name) in marked}
        """The columns that are saved row indexes, known by their names or marked by their writers."""

        self.weight = next((header.weight for header in headers if header.weight), None)
        self.offset = next((header.offset for header in headers if header.offset), None)
        """The columns that the format means as the rows' weights and offsets."""
        self.sparse = all(header.sparse for header in headers)
        """Any column that is not known is a sparse one without entries."""
        self.any_offset = self.offset or (headers[0].any_offset if self.sparse else None)
        """The column of offsets even if none has been seen, where all files can have one."""
        self.cheap = all(header.cheap for header in headers)
        """Reading the files again costs little."""

        self._groups_by_column: dict[str, list[list[int]]] = defaultdict(list)
        """For each name key, the groups of files with one header that have it. It is empty if all are alike."""
        if len(headers) > 1:
            for header, indices in self._files_by_header.items():
                for name in set(map(name_key, (*header.stored, *header.partitions, *header.unlisted))):
                    self._groups_by_column[name].append(indices)

    def files_with(self, name: str) -> list[int]:
        """Return the indices of the files that have a column, or none if all files have it."""
        groups = self._groups_by_column.get(name_key(name), [])
        if len(groups) == len(self._files_by_header):
            return []
        return sorted(index for group in groups for index in group)

    def _check_related(self, file_names: list[str]) -> None:
        """Refuse a file that shares no column with the most usual header: it is other data, or has no header."""
        first_names = {header: file_names[indices[0]] for header, indices in self._files_by_header.items()}
        usual = max(self._files_by_header, key=lambda header: (bool(header.stored), len(self._files_by_header[header])))
        shared = set(map(name_key, usual.stored))
        for header, name in first_names.items():
            if header.stored and not header.declared and shared.isdisjoint(map(name_key, header.stored)):
                raise DataError(
                    f"{name} has no column in common with {first_names[usual]}. "
                    "Give each a header, or name only the files that hold the data, as with '*.csv'."
                )

    def notes(self, names: Iterable[str], noun: str) -> list[str]:
        """Return sentences that say how many `noun`, such as "files", lack which of these columns."""
        if self.sparse:
            return []
        lacking: dict[int, list[str]] = defaultdict(list)
        for name in names:
            holders = self.files_with(name)
            if holders or name not in self.known:
                lacking[self.count - len(holders)].append(name)
        return [
            f"{count:,} of {self.count:,} {noun} {'has' if count == 1 else 'have'} no column "
            f"{show_names(columns, ' or ')}, so the values there are missing."
            for count, columns in sorted(lacking.items())
        ]


def enclosing_map(name: str, maps: Collection[str]) -> str | None:
    """Return the map that holds a column, as `cart` holds `cart.tea`, if its name key is among `maps`."""
    return next((name[:n] for n, mark in enumerate(name) if mark == "." and name_key(name[:n]) in maps), None)


def _union_of_names(headers: Iterable[Iterable[str]]) -> list[str]:
    """Return each name as it is first written. Duplicates within one header stay, so that their use is refused."""
    names: list[str] = []
    seen: set[str] = set()
    for header in headers:
        fresh = [name for name in header if name_key(name) not in seen]
        names += fresh
        seen.update(map(name_key, fresh))
    return names
