"""Training from start to finish: lock, plan or resume, run, save."""

import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
from threadpoolctl import threadpool_limits

from streamgd.data import ReadOptions, Source, open_source
from streamgd.errors import DivergenceError, Interrupted, StreamgdError, UsageError
from streamgd.model import recipe
from streamgd.model.model import Model
from streamgd.settings import READING, Settings
from streamgd.training import local, stages
from streamgd.training.checkpoints import Checkpoints
from streamgd.training.job import Job, Watch, log
from streamgd.training.plan import Plan, from_scratch
from streamgd.training.signals import Signals
from streamgd.training.warm import warm_started

_WORTH_SAVING = 5.0  # seconds. A checkpoint of less work would only be in the way once the data is mended.


def train(data: Any, target: str, *, client: Any = None, **options: Any) -> Model:
    """Train a linear model on files, URLs, tables or an iterable of tables.

    The options are those of `streamgd train`, as keywords: `solver="sgd"`, `shuffle=False`. With `model=PATH`
    the job checkpoints, resumes and saves. With a Dask `client` it runs on that cluster.
    """
    model = run(data, Settings.of(target=target, **options), client=client)
    for note in model.summary()["notes"]:
        log.warning("%s", note)
    return model


def opened(data: Any, settings: Settings) -> Source:
    options = ReadOptions(**{name: getattr(settings, name) for name in READING})
    return open_source(data, options, [settings.target], settings.temp_dir)


def run(data: Any, settings: Settings, watch: Watch = lambda _: None, client: Any = None) -> Model:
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
        source = stack.enter_context(opened(data, settings))
        passes: stages.Passes = local
        if client or settings.scheduler:
            from streamgd.training.cluster import connected

            settings = replace(settings, scheduler=settings.scheduler or "client")
            passes = stack.enter_context(connected(settings, source, client))
        plan = _plan(source, settings, checkpoints)
        job = stack.enter_context(Job(plan, source, settings, checkpoints, signals, watch))
        _work(job, plan, passes)
        if checkpoints:
            pa.default_memory_pool().release_unused()  # the file system can use these pages for the model
            checkpoints.finish(job.fit)
    return Model.of(job.fit)


def _plan(source: Source, settings: Settings, checkpoints: Checkpoints | None) -> Plan:
    if checkpoints and (resumed := checkpoints.resume(settings, source)):
        fit, progress = resumed
        log.info("Resuming from %s, after %s rows read.", checkpoints.path, f"{fit.tally.rows_read:,}")
        return Plan(fit, progress, None if progress.spool is None else 0)
    return (
        warm_started(source, settings, settings.warm_start) if settings.warm_start else from_scratch(source, settings)
    )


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
