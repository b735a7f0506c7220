"""Training from start to finish: lock, plan or resume, run, save."""

import time
from contextlib import ExitStack, suppress
from typing import Any

import pyarrow as pa
from threadpoolctl import threadpool_limits

from streamgd.data import Source, open_source
from streamgd.errors import DivergenceError, Interrupted, StreamgdError, UsageError
from streamgd.files import occupy_standard_descriptors
from streamgd.model import recipe, storage
from streamgd.model.fit import Fit
from streamgd.model.model import Model
from streamgd.settings import Settings
from streamgd.training import local, stages
from streamgd.training.checkpoints import Checkpoints
from streamgd.training.job import Job, Watch, log
from streamgd.training.plan import Plan, from_scratch
from streamgd.training.signals import Signals
from streamgd.training.warm import inherited, unchanged, unlearned, warm_started

_WORTH_SAVING = 5.0  # seconds. A checkpoint of less work would only be in the way once the data is mended.


def train(data: Any, target: str, *, client: Any = None, **options: Any) -> Model:
    """Train a linear model on files, URLs, tables or an iterable of tables.

    The options are those of `streamgd train`, as keywords: `solver="sgd"`, `shuffle=False`. With `model=PATH`
    the job checkpoints, resumes and saves. With a Dask `client` it runs on that cluster.
    """
    model = run(data, Settings.of(target, client=client, **options))
    for note in model.summary()["notes"]:
        log.warning("%s", note)
    return model


def opened(data: Any, settings: Settings) -> Source:
    return open_source(data, recipe.read_options(settings), [settings.target], settings.temp_dir)


def run(data: Any, settings: Settings, watch: Watch = lambda _: None) -> Model:
    occupy_standard_descriptors()
    if not settings.warm_start:
        recipe.check(settings)
    if settings.temp_dir and not settings.temp_dir.is_dir():
        raise UsageError(f"--temp-dir {settings.temp_dir} is not a folder.")
    checkpoints, signals = Checkpoints(settings.model, settings.temp_dir) if settings.model else None, Signals()
    with ExitStack() as stack:
        # Each thread has its own batch, and the number of threads must not change a sum.
        stack.enter_context(threadpool_limits(1, "blas"))
        if checkpoints:
            stack.enter_context(signals.caught())
            stack.enter_context(checkpoints.locked())
        found = checkpoints.found(settings) if checkpoints else None
        earlier = storage.load(settings.warm_start) if settings.warm_start and not _resumes(found, settings) else found
        reading = inherited(settings, earlier, settings.warm_start) if earlier and settings.warm_start else settings
        everything = stack.enter_context(opened(data, reading))
        if checkpoints:
            checkpoints.protect(everything, settings)
        source, files, notes = unlearned(everything, settings, earlier)
        if source is None:
            assert earlier and settings.warm_start
            if checkpoints and found:  # another job's work is not to be lost
                checkpoints.resumed(found, settings, everything)
            fit = unchanged(earlier, settings, settings.warm_start)
            if checkpoints and settings.warm_start.resolve() != checkpoints.model.resolve():
                checkpoints.finish(fit)
            fit.notes += notes
            return Model.of(fit)
        passes: stages.Passes = local
        if settings.on_cluster:
            from streamgd.training.cluster import connected

            passes = stack.enter_context(connected(settings, source, settings.client))
        plan = _plan(source, settings, checkpoints, found, earlier)
        plan.progress.files = files
        job = stack.enter_context(Job(plan, source, settings, checkpoints, signals, watch))
        _work(job, plan, passes)
        if checkpoints:
            pa.default_memory_pool().release_unused()  # the file system can use these pages for the model
            checkpoints.finish(job.fit)
    job.fit.notes += notes
    return Model.of(job.fit)


def _resumes(found: Fit | None, settings: Settings) -> bool:
    return bool(found and found.job and found.job["options"].get("warm_start") == settings.binding()["warm_start"])


def _plan(
    source: Source, settings: Settings, checkpoints: Checkpoints | None, found: Fit | None, earlier: Fit | None
) -> Plan:
    if checkpoints and found and (progress := checkpoints.resumed(found, settings, source)):
        log.info("Resuming from %s, after %s rows read.", checkpoints.path, f"{found.tally.rows_read:,}")
        return Plan(found, progress, None if progress.spool is None else 0)
    if earlier and settings.warm_start:
        return warm_started(source, settings, earlier, settings.warm_start)
    return from_scratch(source, settings)


def _work(job: Job, plan: Plan, passes: stages.Passes) -> None:
    began, before = time.monotonic(), job.fit.tally.rows_read
    try:
        if plan.spool_rows is not None:
            job.open_spool(plan.spool_rows)
        stages.run(job, passes)
    except Interrupted as stop:
        job.signals.silence()
        if job.checkpoints is None or not job.fit.tally.rows_read:
            raise
        job.save()
        raise Interrupted(f"{stop} {_how_to_go_on(job, job.checkpoints)}", stop.signal) from None
    except DivergenceError:
        raise
    except Exception:
        job.signals.silence()
        if job.fit.tally.rows_read > before and time.monotonic() - began > _WORTH_SAVING and not job.signals.torn:
            with suppress(StreamgdError):
                job.save()
        raise


def _how_to_go_on(job: Job, checkpoints: Checkpoints) -> str:
    saved = f"The work so far is in {checkpoints.path}."
    if job.source.resumable:
        return f"{saved} Run the same command again{' without --start-over' * job.given.start_over} to carry on."
    rows = f"{job.progress.rows:,}"
    return f"{saved} It has read {rows} rows. To carry on with later ones, give --warm-start {checkpoints.path}."
