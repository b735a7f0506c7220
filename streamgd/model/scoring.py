"""Predictions and metrics for data of any size, block by block."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.arrays import Array, from_numpy
from streamgd.batch import Batch
from streamgd.data import Block, ReadOptions, Source, open_source
from streamgd.errors import DataError, RowError
from streamgd.features.encoder import Draft
from streamgd.messages import log
from streamgd.model.fit import Fit
from streamgd.model.metrics import Metrics
from streamgd.threads import ahead, allowed_cores


class Scored(NamedTuple):
    draft: Draft
    batch: Batch
    margins: Array
    kept: pa.RecordBatch | None
    unseen: int
    """How many rows have a level that the model has not met."""


@contextmanager
def placed(place: Callable[[int], str]) -> Iterator[None]:
    """Say where in the data a faulty row is."""
    try:
        yield
    except RowError as error:
        raise DataError(f"{place(error.row)}: {error.message}") from None


def open_for(fit: Fit, data: Any, options: ReadOptions) -> Source:
    required = fit.encoder.reads(False, ())
    return open_source(data, options, [column.name for column in required])


def by_position(fit: Fit, data: Any) -> Any:
    """An array has no names, so its columns are taken for the model's, in order."""
    names = [column.name for column in fit.encoder.columns]
    if not (isinstance(data, np.ndarray) and data.ndim == 2 and names) or names[0] == "x0":
        return data
    if data.shape[1] != len(names):
        raise DataError(f"The array has {data.shape[1]} columns, but the model has {len(names)}.")
    return dict(zip(names, data.T, strict=True))


def scored(
    fit: Fit, source: Source, options: ReadOptions, target: bool, threads: int | None = None, keep: Sequence[str] = ()
) -> Generator[Scored, None, None]:
    encoder, weights = fit.encoder, fit.weights()
    columns = encoder.reads(target, source.names)

    def score(block: Block) -> Scored:
        table, bad, kept = block.decode()
        with placed(block.place):
            draft = encoder.draft(table, bad, options.on_bad_rows == "skip")
            batch = encoder.finish(draft, admit=False)
        texts = batch.levels[:, : len(encoder.factors)]
        unseen = int((texts < 0).any(axis=1).sum()) if draft.lookups else 0
        return Scored(draft, batch, weights.margins(batch), kept, unseen)

    yield from ahead(score, source.blocks(columns, keep=keep), threads or allowed_cores(), not source.in_python)
    for text in source.notes:
        log.warning("%s", text)


def predictions(fit: Fit, part: Scored) -> dict[str, pa.Array]:
    """The columns that `predict` writes. A row that was skipped has nulls."""
    loss, target, used = fit.loss, fit.encoder.target, part.draft.used
    margins = every_row(part)
    if not loss.classifies:
        return {"prediction": from_numpy(loss.expected(margins)[:, 0], used)}
    chosen = np.minimum(loss.chosen(margins), len(target.labels) - 1)
    columns = {"prediction": target.as_arrow().take(from_numpy(chosen, used))}
    with np.errstate(invalid="ignore"):
        probabilities = loss.expected(margins)
    if len(target.labels) <= 2:
        return columns | {"probability": from_numpy(probabilities[:, target.positive_position()], used)}
    names = {f"probability_{target.labels[n]}": n for n in target.sorted_labels()}
    return columns | {name: from_numpy(probabilities[:, n], used) for name, n in names.items()}


def every_row(part: Scored) -> Array:
    """Margins for all the rows that were read, with NaN for those that were skipped."""
    if (used := part.draft.used) is None:
        return part.margins
    margins = np.full((len(used), part.margins.shape[1]), np.nan)
    margins[used] = part.margins
    return margins


def evaluation(fit: Fit, parts: Iterable[Scored], name: str) -> dict[str, Any]:
    target, skipped, unseen = fit.encoder.target, Counter[str](), 0
    metrics, positive = None, target.positive_position() if len(target.labels) == 2 else None
    for part in parts:
        if part.batch.rows:
            metrics = metrics or Metrics(fit.loss, fit.baseline(part.batch), positive)
            metrics.update(part.batch, part.margins)
        skipped.update(part.draft.skipped)
        unseen += part.unseen
    if metrics is None:
        raise DataError(f"{name} has no rows with a target to evaluate.")
    return metrics.result() | {"skipped": dict(skipped), "with_unseen_levels": unseen}
