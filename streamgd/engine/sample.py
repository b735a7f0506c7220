"""Reads a source's sample as an existing encoder expects it, and encodes a sample as one batch.

Planning, solvers and scoring use a sample where a whole pass is not worth its time.
"""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from streamgd.batches.batch import Batch
from streamgd.core.errors import DataError, RowError
from streamgd.core.schema import Column, Sample
from streamgd.data import conform
from streamgd.data.sampling import DECODED_BYTES
from streamgd.data.sizes import rows_decoded_in
from streamgd.engine.reading import BatchReader
from streamgd.features.encoder import Encoder


def read_sample(reader: BatchReader) -> Sample:
    """Return a sample of the encoder's columns, whose values have the encoder's kinds. It is empty if they cannot."""
    columns = reader.columns
    sample = reader.source.sample([c.name for c in columns], [c.name for c in columns if c.kind == "text"])
    if sample.columns == columns:
        return sample
    most = rows_decoded_in(DECODED_BYTES, columns)
    if sum(map(len, sample.runs)) > most:  # a column without a value in the sample may stand for long vectors
        runs = [run[: -(-most // len(sample.runs))] for run in sample.runs]
        sample = replace(sample, runs=runs, complete=False)
    try:
        return replace(sample, runs=[_convert(run, sample.columns, columns) for run in sample.runs])
    except DataError:  # the pass over the data can say where
        return replace(sample, runs=[])


def _convert(run: pa.RecordBatch, found: list[Column], wanted: list[Column]) -> pa.RecordBatch:
    """Return a run of rows with the `wanted` kinds of column, where the `found` ones differ."""
    others = [column for column, own in zip(wanted, found, strict=True) if column != own]
    changed = conform(run, others)[1]
    arrays = [(changed if column in others else run).column(column.name) for column in wanted]
    return pa.RecordBatch.from_arrays(arrays, [column.name for column in wanted])


def encode_sample(encoder: Encoder, sample: Sample, insert: bool = True) -> Batch:
    """Return the sample as one batch. With `insert`, its new levels and labels are added to the encoder.

    A faulty row is left to the pass over the data, which can say where it is.
    """
    batches = [encoder.no_rows()]
    for run in sample.runs:
        with suppress(RowError):
            batches.append(encoder.finish(encoder.prepare(run, skip=True), insert))
    return Batch.join(batches)
