"""Manages a job's spool: when it is made, taken up again after a checkpoint, made again, or done without.

`spool.py` has the files themselves. The job's `Place` records what they hold, so that a checkpoint names them.
"""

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
from streamgd.engine.spool import DiskFullError, Spool, check_free_space, fixed_bytes, spool_exists


class SpoolOwner(Protocol):
    """Whoever names the spools that must outlive the process, because a checkpoint refers to them."""

    def new_spool(self, folder: Path) -> Path:
        """Return the path for a new spool in this folder."""

    def owns(self, spool: Path) -> bool:
        """Return whether a spool belongs to this model path, so that the job may write to it and remove it."""


class Spooler:
    """Opens, fills and closes the spool of a job. Without an `owner`, the spool vanishes with the process."""

    def __init__(
        self, reader: BatchReader, place: Place, supervisor: Supervisor, owner: SpoolOwner | None = None
    ) -> None:
        self.reader = reader
        self.place = place
        self.supervisor = supervisor
        self.owner = owner
        self.spool: Spool | None = None
        self._path_in_checkpoint = place.spool_path

    @property
    def folder(self) -> Path:
        """Where a new spool goes: `--temp-dir` if this machine has it, beside the model, or the system's folder."""
        settings = self.reader.settings
        if settings.temp_dir and settings.temp_dir.is_dir():
            return settings.temp_dir
        if settings.model and self.owner:
            return settings.model.absolute().parent
        return Path(tempfile.gettempdir())

    def open(self, rows: int = 0) -> None:
        """Start a spool for about this many more rows, or take up the one that the place names."""
        try:
            spool = self._open_files(rows)
        except DiskFullError as error:
            self._do_without(error)
            return
        with self.supervisor.uninterrupted():
            self.place.spool = self.place.spool or []
            self.place.spool_path = str(spool.path) if spool.path else None

    def _open_files(self, more_rows: int) -> Spool:
        """Open the spool, with all the rows that the place says it has. Another model's spool is copied."""
        place, encoder, owner = self.place, self.reader.encoder, self.owner
        earlier = Path(place.spool_path) if place.spool_path and spool_exists(Path(place.spool_path)) else None
        path: Path | None
        if earlier and owner and owner.owns(earlier):
            path, folder = earlier, earlier.parent
        else:
            path, folder = owner.new_spool(self.folder) if owner else None, self.folder
            more_rows += place.spooled_rows
        needed = more_rows * fixed_bytes(encoder.no_rows())
        check_free_space(folder, needed if place.needs_spool else 2 * needed)  # only to save time, leave more free
        self.spool = spool = Spool(encoder, folder, path)
        if earlier and earlier != path:
            spool.copy_from(earlier)
        if not spool.holds(place.spooled_rows):
            self._refill()
        return spool

    def _refill(self) -> None:
        """Write the rows that the spool should have again from the source, after its files were removed or cut."""
        if not self.reader.source.resumable or self.place.adopted:
            raise CheckpointError(f"The job's temporary data has gone from {self.folder}. Give --start-over.")
        log.info("The job's temporary data has gone, so it is made again.")
        self.fill([WHOLE], self.place.spooled_rows)

    def fill(self, shards: list[Shard], rows: float = math.inf) -> list[int]:
        """Write these shards, or their first rows, whose levels are known. Return the rows written after each batch."""
        assert self.spool
        ends = [0]
        with closing(self.reader.read(shards, Accumulator(), first_read=False)) as batches:
            while ends[-1] < rows and (prepared := next(batches, None)):
                self.spool.write(ends[-1], prepared.batch)
                ends.append(ends[-1] + prepared.batch.rows)
        return ends[1:]

    def append(self, batch: Batch) -> None:
        """Add a batch to the end of the spool, if there is one."""
        place = self.place
        if self.spool is None or place.spool is None:
            return
        try:
            self.spool.write(place.spooled_rows, batch)
        except DiskFullError as error:
            self._do_without(error)
        else:
            place.spool.append(place.spooled_rows + batch.rows)

    def _do_without(self, error: DiskFullError) -> None:
        """Remove a spool that only saves time, and go on from the source. Raise the error if the job needs it."""
        place = self.place
        if place.needs_spool:
            raise error
        with self.supervisor.uninterrupted():
            if self.spool:
                self.spool.remove()
            if not place.first_read and place.batch and place.spool:  # the executor then finds the batch's cursor
                place.cursor = []
                place.row = place.spool[place.batch - 1]
            self.spool = place.spool = place.spool_path = None

    def windows(self) -> Windows:
        """Return the division of the spooled rows into shuffle windows."""
        assert self.spool
        rows = self.place.spooled_rows
        return Windows(rows, self.spool.row_bytes(rows))

    def sync(self) -> None:
        """Flush the spool to disk, before a checkpoint names it."""
        if self.spool:
            self.spool.sync()

    def mark_saved(self) -> None:
        """Note that a checkpoint now names the spool, so that `close` leaves its files."""
        self._path_in_checkpoint = self.place.spool_path

    def close(self) -> None:
        """Close the spool, and remove its files unless a checkpoint names them."""
        if self.spool is None:
            return
        if str(self.spool.path) == self._path_in_checkpoint:
            self.spool.close()
        else:
            self.spool.remove()
