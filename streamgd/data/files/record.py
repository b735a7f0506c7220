"""What is remembered of a file, and the one comparison that tells whether it has changed.

`file.py` uses it while a file is being read, and `changes.py` before a resume or a warm start.
"""

from typing import NamedTuple

from streamgd.data.files.partitions import Partition

EXCERPT_BYTES = 1 << 18  # four of these are quick to read, however large the file is


class FileRecord(NamedTuple):
    """A file at one moment. Models and checkpoints store these as lists, so new fields go last."""

    address: str
    """Where the file is. A model has `StoredFile.address`, and a checkpoint the relative path."""
    partition: Partition
    size: int | None
    modified: int | None
    """The time of the last change, in nanoseconds."""
    digest: str | None = None
    """A hash that stands for the contents, or None if they were not looked at."""
    excerpt_bytes: int = EXCERPT_BYTES
    """The size of each of the excerpts that were hashed."""

    def change(self, now: "FileRecord", trust_times: bool = True) -> str | None:
        """Return a clause that says how the file has changed, or None. Without `trust_times`, a touch is no change."""
        if self.size != now.size:
            return f"{now.address} changed in size from {self.size:,} to {now.size:,} bytes"
        edited = self.digest and now.digest and self.digest != now.digest
        if edited or (trust_times and self.modified != now.modified):
            return f"{now.address} was modified"
        return None
