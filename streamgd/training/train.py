"""Training from start to finish: lock the model's path, open the data, plan or resume a job, run it, and save.

The command, `streamgd.train` and the estimators all call `run`. A job that a signal or an error stops leaves a
checkpoint, from which the same command carries on.
"""

import math
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streamgd import configure
from streamgd.core.errors import DivergenceError, Interrupted, StreamgdError, UsageError
from streamgd.core.files import occupy_standard_descriptors
from streamgd.core.messages import log
from streamgd.core.notes import note
from streamgd.core.threads import single_threaded_blas
from streamgd.data import Source, open_source
from streamgd.engine.signals import Signals
from streamgd.engine.workers import connect
from streamgd.interval import Interval
from streamgd.options.settings import Settings
from streamgd.training import storage
from streamgd.training.checkpoints import Checkpoints
from streamgd.training.job import Job, Resources, Watch
from streamgd.training.planning.inherited_options import check_nothing_to_refit, inherit_options
from streamgd.training.planning.learned_files import files_to_learn
from streamgd.training.planning.new_model import plan_new_model
from streamgd.training.planning.warm_start import plan_warm_start
from streamgd.training.stages.sequence import run_stages
from streamgd.training.state import State

_WORTH_SAVING = 5.0  # seconds. A checkpoint of less work would only be in the way once the data is mended.
_MOST_PATIENCE = 60.0  # seconds for which the rows of a slow pipe may wait, and would be lost if the job were killed


def run(data: Any, settings: Settings, watch: Watch = lambda _: None, earlier: State | None = None) -> State:
    """Train a model, save it if it has a path, and return it. `earlier` is the model of a warm start, if in memory."""
    occupy_standard_descriptors()
    _check_settings(settings)
    checkpoints = Checkpoints(settings.model, settings.temp_dir) if settings.model else None
    signals = Signals()
    with ExitStack() as stack:
        stack.enter_context(single_threaded_blas())
        checkpoint = None
        if checkpoints:
            stack.enter_context(signals.caught())
            stack.enter_context(checkpoints.locked())
            checkpoint = checkpoints.recover(settings)
        earlier = _model_to_carry_on(settings, checkpoint, earlier)

        reading = _settings_for_reading(settings, earlier, checkpoint)
        everything = stack.enter_context(open_data(data, reading, earlier, _patience(settings)))
        signals.defer = everything.request_stop
        while not earlier and everything.is_too_early():
            everything = everything.wait_for_more()
        if checkpoints:
            checkpoints.check_overwriting(everything, settings)
        files = files_to_learn(everything, settings, earlier)
        source, progress = files.source, None
        if checkpoints and checkpoint:
            progress = checkpoints.progress_to_resume(checkpoint, settings, source or everything)

        if source is None:
            assert earlier
            state = _keep_unchanged(earlier, settings, checkpoints)
        else:
            if progress:
                source.by_block = progress.place.by_block
            workers = stack.enter_context(connect(settings, source)) if settings.on_cluster else None
            resources = Resources(settings, source, checkpoints, workers, signals, watch)
            if checkpoint and progress:
                rows = f"{checkpoint.results.rows_read:,}"
                log.info("Resuming from %s, after %s rows read.", f"{settings.model}.ckpt", rows)
                job = Job(checkpoint, progress, resources)
            else:
                job = plan_warm_start(earlier, resources) if earlier else plan_new_model(resources)
            stack.callback(job.spooler.close)
            state = _run_job(job, files.records)
    state.results.notes += files.notes
    return state


def open_data(data: Any, settings: Settings, earlier: State | None = None, patience: float | None = None) -> Source:
    """Open the data of a job, which may carry an `earlier` model on, and may wait so many seconds for a pipe."""
    crossed = [name for pair in settings.interact for name in pair.split(":") if ":" in pair]
    roles = filter(None, (settings.target, settings.weight, settings.offset, settings.exposure))
    options = configure.read_options(settings, earlier.encoder if earlier else None)
    named = [*roles, *settings.features, *crossed, *settings.categorical, *settings.text]
    if earlier:
        named += [column.name for column in earlier.encoder.reads(())]
    return open_source(data, replace(options, patience=patience or options.patience), named, settings.temp_dir)


def _check_settings(settings: Settings) -> None:
    """Refuse options that cannot work. Those of a warm start are checked once they are merged with its model's."""
    if not settings.warm_start:
        configure.check(settings)
    if settings.temp_dir and not settings.temp_dir.is_dir():
        raise UsageError(f"`--temp-dir {settings.temp_dir}` is not a folder.")


def _model_to_carry_on(settings: Settings, checkpoint: State | None, in_memory: State | None) -> State | None:
    """Return the model that a warm start begins with. A checkpoint of that same warm start stands in for it."""
    if not settings.warm_start:
        return None
    if checkpoint and checkpoint.job and checkpoint.job["options"].get("warm_start") == str(settings.warm_start):
        return checkpoint
    return in_memory or storage.load(settings.warm_start)


def _settings_for_reading(settings: Settings, earlier: State | None, checkpoint: State | None) -> Settings:
    """Return the settings under which values mean what they meant to the model that is carried on or resumed."""
    if earlier:
        return inherit_options(settings, earlier)
    if checkpoint:
        return replace(settings, latest_year=settings.latest_year or checkpoint.settings.latest_year)
    return settings


def _patience(settings: Settings) -> float:
    """Return the seconds for which rows of a slow pipe may wait for more, before they are handed on.

    More rows make a better sample and equal blocks, so they wait for as long as no checkpoint misses them.
    """
    if not settings.model:
        return math.inf
    return min(Interval(settings.checkpoint_every).seconds, _MOST_PATIENCE)


def _keep_unchanged(state: State, settings: Settings, checkpoints: Checkpoints | None) -> State:
    """Finish a warm start that has no file to learn. Its model is copied to the new path, if that is another."""
    assert settings.warm_start
    check_nothing_to_refit(settings, state)
    state.job = None
    if checkpoints and settings.warm_start.resolve() != checkpoints.model.resolve():
        checkpoints.finish(state)
    return state


def _run_job(job: Job, records: list[Any]) -> State:
    """Run a job to its end, and save and return its model. `records` are of the files that it will have learned."""
    if note("weights only") in job.state.results.notes:  # the earlier files have left only a place to start from
        records = job.resources.source.compare().records
    job.progress.files = records
    pa.default_memory_pool().release_unused()  # the sample's pages, which other threads cannot use
    _run_or_checkpoint(job)
    if checkpoints := job.resources.checkpoints:
        pa.default_memory_pool().release_unused()  # the file system can use these pages for the model
        job.spooler.close()  # Windows removes no file that is open
        checkpoints.finish(job.state)
    return job.state


def _run_or_checkpoint(job: Job) -> None:
    """Run the job's stages. If a signal or an error stops them, save the work so far where that is worth keeping."""
    signals, checkpoints = job.resources.signals, job.resources.checkpoints
    began, rows_before = time.monotonic(), job.state.results.rows_read
    try:
        if job.spooled and not job.spooler.spool:  # the spool of a checkpoint
            job.spooler.open()
        run_stages(job)
    except Interrupted as stop:
        signals.silence()
        if checkpoints is None or not job.state.results.rows_read:
            raise
        job.save_checkpoint()
        raise Interrupted(f"{stop} {_how_to_carry_on(job, checkpoints)}", stop.signal) from None
    except DivergenceError:  # resuming would only diverge again
        raise
    except Exception:
        signals.silence()
        worth_saving = job.state.results.rows_read > rows_before and time.monotonic() - began > _WORTH_SAVING
        if worth_saving and not signals.torn:
            with suppress(StreamgdError):
                job.save_checkpoint()
        raise


def _how_to_carry_on(job: Job, checkpoints: Checkpoints) -> str:
    """Return the words that tell the user where an interrupted job is saved, and how to go on from there."""
    saved = f"The work so far is in {checkpoints.path}."
    if job.resources.source.resumable:
        change = " without --start-over" if job.resources.given.start_over else ""
        return f"{saved} Run the same command again{change} to carry on."
    rows = f"{job.progress.place.rows:,}"
    return f"{saved} It has read {rows} rows. To carry on with later ones, give `--warm-start {checkpoints.path}`."
