"""Training from start to finish: lock, plan or resume, run, save."""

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
from streamgd.training.job import Job, Means, Watch
from streamgd.training.planning import warm_start as warm
from streamgd.training.planning.new_model import from_scratch
from streamgd.training.stages.sequence import run_stages
from streamgd.training.state import State

_WORTH_SAVING = 5.0  # seconds. A checkpoint of less work would only be in the way once the data is mended.
_MOST_PATIENCE = 60.0  # seconds


def open_data(data: Any, settings: Settings, earlier: State | None = None, patience: float | None = None) -> Source:
    """Open the data of a job, which may carry an `earlier` model on, and may wait so many seconds for a pipe."""
    crossed = [name for pair in settings.interact for name in pair.split(":") if ":" in pair]
    roles = filter(None, (settings.target, settings.weight, settings.offset))
    options = configure.read_options(settings, earlier.encoder if earlier else None)
    named = [*roles, *settings.features, *crossed, *settings.categorical, *settings.text]
    if earlier:
        named += [column.name for column in earlier.encoder.reads(False, ())]
    return open_source(data, replace(options, patience=patience or options.patience), named, settings.temp_dir)


def run(data: Any, settings: Settings, watch: Watch = lambda _: None, earlier: State | None = None) -> State:
    """Train a model. `earlier` is the model of a warm start, if that is in memory."""
    occupy_standard_descriptors()
    if not settings.warm_start:
        configure.check(settings)
    if settings.temp_dir and not settings.temp_dir.is_dir():
        raise UsageError(f"--temp-dir {settings.temp_dir} is not a folder.")
    checkpoints, signals = Checkpoints(settings.model, settings.temp_dir) if settings.model else None, Signals()
    with ExitStack() as stack:
        stack.enter_context(single_threaded_blas())
        if checkpoints:
            stack.enter_context(signals.caught())
            stack.enter_context(checkpoints.locked())
        found = checkpoints.found(settings) if checkpoints else None
        earlier = _earlier(settings, found, earlier)
        # More rows make a better sample and equal blocks, so they wait for as long as no checkpoint misses them.
        patience = min(Interval(settings.checkpoint_every).seconds, _MOST_PATIENCE) if checkpoints else math.inf
        everything = stack.enter_context(open_data(data, _reading(settings, earlier, found), earlier, patience))
        signals.defer = everything.request_stop
        while not earlier and everything.is_too_early():
            everything = everything.wait_for_more()
        if checkpoints:
            checkpoints.protect(everything, settings)
        source, files, notes = warm.unlearned(everything, settings, earlier)
        progress = checkpoints and found and checkpoints.resumed(found, settings, source or everything)
        if source is None:
            assert earlier and settings.warm_start
            state = warm.unchanged(earlier, settings)
            if checkpoints and settings.warm_start.resolve() != checkpoints.model.resolve():
                checkpoints.finish(state)
        else:
            workers = stack.enter_context(connect(settings, source)) if settings.on_cluster else None
            means = Means(settings, source, checkpoints, workers, signals, watch)
            if found and progress:
                log.info(
                    "Resuming from %s, after %s rows read.", f"{settings.model}.ckpt", f"{found.results.rows_read:,}"
                )
                job = Job(found, progress, means)
            else:
                job = warm.warm_started(earlier, means) if earlier else from_scratch(means)
            stack.callback(job.spooler.close)
            # Files whose rows have left only a place to start are still to be learned.
            job.progress.files = source.compare().records if note("weights only") in job.state.results.notes else files
            pa.default_memory_pool().release_unused()  # the sample's pages, which other threads cannot use
            _work(job)
            state = job.state
            if checkpoints:
                pa.default_memory_pool().release_unused()  # the file system can use these pages for the model
                checkpoints.finish(state)
    state.results.notes += notes
    return state


def _earlier(settings: Settings, found: State | None, given: State | None) -> State | None:
    """The model that a warm start carries on. A checkpoint of that same warm start stands in for it."""
    if not settings.warm_start:
        return None
    same = found and found.job and found.job["options"].get("warm_start") == str(settings.warm_start)
    return found if same else given or storage.load(settings.warm_start)


def _reading(settings: Settings, earlier: State | None, found: State | None) -> Settings:
    """Values mean what they meant to the model that is carried on."""
    if earlier:
        return warm.inherited(settings, earlier)
    return replace(settings, latest_year=settings.latest_year or found.settings.latest_year) if found else settings


def _work(job: Job) -> None:
    began, before, signals = time.monotonic(), job.state.results.rows_read, job.means.signals
    try:
        if job.spooled and not job.spooler.spool:
            job.spooler.open()
        run_stages(job)
    except Interrupted as stop:
        signals.silence()
        if job.means.checkpoints is None or not job.state.results.rows_read:
            raise
        job.save()
        raise Interrupted(f"{stop} {_how_to_go_on(job, job.means.checkpoints)}", stop.signal) from None
    except DivergenceError:
        raise
    except Exception:
        signals.silence()
        if job.state.results.rows_read > before and time.monotonic() - began > _WORTH_SAVING and not signals.torn:
            with suppress(StreamgdError):
                job.save()
        raise


def _how_to_go_on(job: Job, checkpoints: Checkpoints) -> str:
    saved = f"The work so far is in {checkpoints.path}."
    if job.means.source.resumable:
        return f"{saved} Run the same command again{' without --start-over' * job.means.given.start_over} to carry on."
    rows = f"{job.progress.place.rows:,}"
    return f"{saved} It has read {rows} rows. To carry on with later ones, give --warm-start {checkpoints.path}."
