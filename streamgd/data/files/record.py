"""What is remembered of a file, and the one comparison that tells whether it has changed."""

from typing import NamedTuple

PIECE_BYTES = 1 << 18


class FileRecord(NamedTuple):
    """A file at one moment. Models and checkpoints store these as lists, so new fields go last."""

    place: str
    partition: dict[str, str | None]
    size: int | None
    modified: int | None
    digest: str | None = None
    """It stands for the contents. None means that they were not looked at."""
    piece_bytes: int = PIECE_BYTES
    """The size of the pieces that were digested."""

    def change(self, now: "FileRecord", trust_times: bool = True) -> str | None:
        """Return a clause that says how the file has changed, or None. Without `trust_times`, a touch is no change."""
        if self.size != now.size:
            return f"{now.place} changed in size from {self.size:,} to {now.size:,} bytes"
        edited = self.digest and now.digest and self.digest != now.digest
        if edited or (trust_times and self.modified != now.modified):
            return f"{now.place} was modified"
        return None
