"""The files that belong to a model path while its job runs: the lock, the checkpoint and the spool."""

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
from streamgd.options.settings import Settings, flag
from streamgd.training import storage
from streamgd.training.progress import JobProgress
from streamgd.training.state import State


class Checkpoints:
    def __init__(self, model: Path, temp_dir: Path | None) -> None:
        self.model, self.path = model, Path(f"{model}.ckpt")
        self._folders = {temp_dir or model.absolute().parent}
        # Models with one name may share a temporary folder.
        self._prefix = f"{model.name[:100]}.{hashlib.sha256(bytes(model.resolve())).hexdigest()[:8]}."

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the model path, which also shows that its folder can be written."""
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

    def protect(self, source: Source, settings: Settings) -> None:
        """Refuse to write over the data, or over anything else that is no model."""
        for path in (self.model, self.path):
            protect_inputs(path, source.paths)
        if not settings.start_over and is_foreign(self.model):
            raise ModelFileError(f"{self.model} is not a streamgd model. Choose another --model, or give --start-over.")

    def found(self, settings: Settings) -> State | None:
        """The checkpoint that an earlier job has left. One that is set aside stays for now."""
        for path in (self.model, self.path):
            remove_drafts(path.resolve())
        try:
            state = storage.load(self.path) if self.path.exists() else None
        except ModelFileError as error:
            if not settings.start_over:
                raise CheckpointError(f"{error.message} To set the checkpoint aside, give --start-over.") from None
            state = None
        progress = decode(JobProgress, state.job) if state and state.job else None
        if progress and progress.place.spool_path:
            self._folders.add(Path(progress.place.spool_path).parent)
        self._sweep_spools(progress)
        return None if settings.start_over else state

    def resumed(self, state: State, settings: Settings, source: Source) -> JobProgress | None:
        """Where the checkpoint's job stands, if this one repeats it."""
        progress = decode(JobProgress, state.job) if state.job else None
        obstacle = self._obstacle(progress, settings, source)
        if progress and not obstacle:
            progress.fingerprint = source.fingerprint()
            source.by_block = progress.place.by_block
            return progress
        if settings.warm_start and settings.warm_start.resolve() == self.path.resolve():
            return None
        raise CheckpointError(f"Cannot resume from {self.path}: {obstacle} give --start-over.")

    def _obstacle(self, progress: JobProgress | None, settings: Settings, source: Source) -> str | None:
        if progress is None:
            return "it is a finished model. To replace it,"
        if progress.fingerprint is None or not source.resumable:
            return (
                "a job on standard input or on data in Python cannot find its place again. To carry it on with "
                f"the rows that it has not read, give --warm-start {self.path}. To begin again,"
            )
        now, defaults = settings.binding(), Settings(target="").binding()
        before = defaults | progress.options
        if changed := [name for name in now if now[name] != before[name]]:
            said = [
                f"{flag(name)} was {_told(before[name], defaults[name])} and is now {_told(now[name], defaults[name])}"
                for name in changed
            ]
            return f"{'; '.join(said)}. Repeat the first command, or"
        if settings.on_cluster != progress.on_cluster:
            return f"it was made {'with' if progress.on_cluster else 'without'} --scheduler. Repeat that, or"
        if change := source.describe_change(progress.fingerprint, trust_times=not settings.same_data):
            maybe = not source.describe_change(progress.fingerprint, trust_times=False)
            return f"{change}. {'If it was only touched or copied, give --same-data. ' * maybe}To begin again,"
        return None

    def new_spool(self, folder: Path) -> Path:
        return folder.absolute() / (self._prefix + secrets.token_hex(4))

    def owns(self, spool: Path) -> bool:
        return spool.name.startswith(self._prefix)

    def _sweep_spools(self, keeping: JobProgress | None) -> None:
        kept = (
            {p.name for p in spool_files(Path(keeping.place.spool_path))}
            if keeping and keeping.place.spool_path
            else set()
        )
        for folder in self._folders:
            for path in folder.glob(glob.escape(self._prefix) + "*.spool"):
                if path.name not in kept:
                    path.unlink(missing_ok=True)

    def save(self, state: State, progress: JobProgress) -> None:
        storage.save(replace(state, job=encode(progress)), self.path, whole=False)
        self._sweep_spools(progress)

    def finish(self, state: State) -> None:
        storage.save(state, self.model)
        self.path.unlink(missing_ok=True)
        self._sweep_spools(None)


def _told(value: object, default: object) -> str:
    if isinstance(value, bool):
        return "not given" if value == default else "given"
    return "not given" if value in (None, []) else ",".join(value) if isinstance(value, list) else str(value)
