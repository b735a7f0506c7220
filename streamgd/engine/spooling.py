"""A job's spool: when it is made, taken up again, made again or done without."""

import math
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Protocol

from streamgd.batches.accumulator import Accumulator
from streamgd.batches.batch import Batch
from streamgd.core.errors import CheckpointError
from streamgd.core.messages import log
from streamgd.engine.executor import Supervisor
from streamgd.engine.place import Place
from streamgd.engine.reading import WHOLE, BatchReader, Shard
from streamgd.engine.shuffle import Windows
from streamgd.engine.spool import NoRoom, Spool, check_room, exists, fixed_bytes


class Names(Protocol):
    """Of spools that must outlive the process."""

    def new_spool(self, folder: Path) -> Path: ...
    def owns(self, spool: Path) -> bool: ...


class Spooler:
    def __init__(self, reading: BatchReader, place: Place, supervisor: Supervisor, names: Names | None = None) -> None:
        self.reading = reading
        self.place = place
        self.supervisor = supervisor
        self.names = names
        self.spool: Spool | None = None
        self._saved = place.spool_path

    @property
    def folder(self) -> Path:
        """A worker may lack the driver's folder."""
        settings = self.reading.settings
        if settings.temp_dir and settings.temp_dir.is_dir():
            return settings.temp_dir
        return settings.model.absolute().parent if settings.model and self.names else Path(tempfile.gettempdir())

    def open(self, rows: int = 0) -> None:
        """Start a spool for about this many more rows, or take up the one that the place names."""
        place, encoder = self.place, self.reading.encoder
        old = Path(place.spool_path) if place.spool_path else None
        found = old if old and exists(old) else None
        own = found if found and self.names and self.names.owns(found) else None
        path = own or (self.names.new_spool(self.folder) if self.names else None)
        folder = own.parent if own else self.folder
        held = place.spool[-1] if place.spool else 0
        try:
            needed = (rows + held * (own is None)) * fixed_bytes(encoder.no_rows())
            check_room(folder, needed if place.needs_spool else 2 * needed)
            self.spool = Spool(encoder, folder, path)
            if found and not own:
                self.spool.copy_from(found)
            if not self.spool.holds(held):
                self._refill()
        except NoRoom:
            self._do_without()
            return
        with self.supervisor.held():
            place.spool = place.spool or []
            place.spool_path = str(path) if path else None

    def _refill(self) -> None:
        if not self.reading.source.resumable or self.place.adopted:
            raise CheckpointError(f"The job's temporary data has gone from {self.folder}. Give --start-over.")
        log.info("The job's temporary data has gone, so it is made again.")
        self.fill([WHOLE], self.place.spool[-1] if self.place.spool else 0)

    def fill(self, shards: list[Shard], rows: float = math.inf) -> list[int]:
        """Write these shards, or their first rows, whose levels are known. Returns the rows after each batch."""
        assert self.spool
        reading, ends = self.reading, [0]
        parts = reading.parts(shards, lambda block: reading.part(block, Accumulator(), False), lambda: None)
        with closing(parts):
            while ends[-1] < rows and (part := next(parts, None)):
                self.spool.write(ends[-1], part.batch)
                ends.append(ends[-1] + part.batch.rows)
        return ends[1:]

    def _do_without(self) -> None:
        """Called while NoRoom is being handled. A spool that only saves time is not worth failing for."""
        if self.place.needs_spool:
            raise
        with self.supervisor.held():
            if self.spool:
                self.spool.remove()
            if not self.place.first_read and self.place.batch and self.place.spool:
                self.place.cursor = []
                self.place.row = self.place.spool[self.place.batch - 1]
            self.spool = self.place.spool = self.place.spool_path = None

    def keep(self, batch: Batch) -> None:
        if self.spool and (ends := self.place.spool) is not None:
            try:
                self.spool.write(ends[-1] if ends else 0, batch)
                ends.append((ends[-1] if ends else 0) + batch.rows)
            except NoRoom:
                self._do_without()

    def windows(self) -> Windows:
        assert self.spool
        rows = self.place.spool[-1] if self.place.spool else 0
        return Windows(rows, self.spool.row_bytes(rows))

    def sync(self) -> None:
        """A checkpoint is about to name the spool."""
        if self.spool:
            self.spool.sync()

    def saved(self) -> None:
        self._saved = self.place.spool_path

    def close(self) -> None:
        """The spool stays only for a checkpoint that needs it."""
        if self.spool and str(self.spool.path) == self._saved:
            self.spool.close()
        elif self.spool:
            self.spool.remove()
