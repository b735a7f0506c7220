"""The files that belong to a model path while its job runs: the lock, the checkpoint and the spool.

For the model `m.sgd` these are `m.sgd.lock`, `m.sgd.ckpt` and some `m.sgd.*.spool`. Each step leaves them so that a
job which is killed can be resumed, and what a killed job has left over is removed by the next.
"""

import glob
import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from streamgd.core.codec import decode, encode
from streamgd.core.errors import CheckpointError, ModelFileError
from streamgd.core.files import protect_inputs, remove_drafts
from streamgd.data import Source
from streamgd.engine.spool import spool_files
from streamgd.model.file import is_foreign
from streamgd.options.settings import Settings
from streamgd.training import storage
from streamgd.training.progress import TrainingProgress
from streamgd.training.state import State

_LONGEST_NAME = 100  # characters of the model's name in that of a spool, which must stay a valid file name


class Checkpoints:
    """Locks a model path, and writes its checkpoints and at last its model. It is the `SpoolOwner` of the job."""

    def __init__(self, model: Path, temp_dir: Path | None) -> None:
        self.model = model
        self.path = Path(f"{model}.ckpt")
        self._spool_folders = {temp_dir or model.absolute().parent}
        # Models with one name may share a temporary folder, so a hash of the path tells their spools apart.
        self._spool_prefix = f"{model.name[:_LONGEST_NAME]}.{hashlib.sha256(bytes(model.resolve())).hexdigest()[:8]}."

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other jobs away from the model path within the context. This also shows that it can be written."""
        import filelock

        if not self.model.absolute().parent.is_dir():
            raise ModelFileError(f"Cannot write {self.model}: the folder {self.model.parent} does not exist.")
        for path in (self.model, self.path):
            if path.exists() and not path.is_file():
                raise ModelFileError(f"Cannot write {path}: it is not a file. Give the model the name of one.")
        lock = filelock.FileLock(f"{self.model.resolve()}.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise CheckpointError(f"Another job is training {self.model}. Wait, or choose another path.") from None
        except OSError as error:
            raise ModelFileError(f"Cannot write {self.model}: {error.strerror}.") from None
        try:
            yield
        finally:
            with suppress(OSError):  # while it is held, so that nobody locks a file that is about to go
                Path(lock.lock_file).unlink()
            lock.release()

    def check_overwriting(self, source: Source, settings: Settings) -> None:
        """Refuse to write over the data, or over anything else that is no model."""
        for path in (self.model, self.path):
            protect_inputs(path, source.paths)
        if not settings.start_over and is_foreign(self.model):
            raise ModelFileError(f"{self.model} is not a streamgd model. Choose another --model, or give --start-over.")

    def recover(self, settings: Settings) -> State | None:
        """Remove what earlier jobs have left over, and return their checkpoint if there is one.

        With `--start-over` it returns None, but the checkpoint and its spool stay until this job saves its own.
        """
        for path in (self.model, self.path):
            remove_drafts(path.resolve())
        try:
            state = storage.load(self.path) if self.path.exists() else None
        except ModelFileError as error:
            if not settings.start_over:
                raise CheckpointError(f"{error.message} To set the checkpoint aside, give --start-over.") from None
            state = None
        spool = decode(TrainingProgress, state.job).place.spool_path if state and state.job else None
        if spool:
            self._spool_folders.add(Path(spool).parent)
        self._remove_spools(but=spool)
        return None if settings.start_over else state

    def progress_to_resume(self, checkpoint: State, settings: Settings, source: Source) -> TrainingProgress | None:
        """Return where the checkpoint's job stands, if this job repeats it.

        Otherwise it raises CheckpointError, or returns None if this job is a warm start from that checkpoint.
        """
        obstacle: str | None = "it is a finished model. To replace it,"
        if checkpoint.job:
            progress = decode(TrainingProgress, checkpoint.job)
            obstacle = progress.why_not_resumable(settings, source, self.path)
            if obstacle is None:
                return replace(progress, fingerprint=source.fingerprint())
        if settings.warm_start and settings.warm_start.resolve() == self.path.resolve():
            return None
        raise CheckpointError(f"Cannot resume from {self.path}: {obstacle} give --start-over.")

    def save(self, state: State, progress: TrainingProgress) -> None:
        """Write a checkpoint, and then remove any spool that only the one before it named."""
        storage.save_checkpoint(replace(state, job=encode(progress)), self.path)
        self._remove_spools(but=progress.place.spool_path)

    def finish(self, state: State) -> None:
        """Write the finished model, and then remove the checkpoint and the spool."""
        storage.save(state, self.model)
        self.path.unlink(missing_ok=True)
        self._remove_spools(but=None)

    def new_spool(self, folder: Path) -> Path:
        """Return a fresh path in the folder, for a spool that belongs to this model."""
        return folder.absolute() / (self._spool_prefix + secrets.token_hex(4))

    def owns(self, spool: Path) -> bool:
        """Return whether a job of this model has made the spool at this path."""
        return spool.name.startswith(self._spool_prefix)

    def _remove_spools(self, but: str | None) -> None:
        """Remove the files of this model's spools, but for the spool at the given path."""
        kept = {path.name for path in spool_files(Path(but))} if but else set()
        for folder in self._spool_folders:
            for path in folder.glob(glob.escape(self._spool_prefix) + "*.spool"):
                if path.name not in kept:
                    path.unlink(missing_ok=True)
