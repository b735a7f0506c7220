"""Turns a parsed event into a batch of one row, in Python.

It serves any model and any event. `walk/` gives the same bits for the usual ones, and writes into the same batch, to
which the solver's kernels are bound.
"""

import math
from typing import Any

import numpy as np

from streamgd.batches.batch import TARGET, Batch, Sparse
from streamgd.core.arrays import from_strings
from streamgd.features.events.schema import EventSchema, ParsedEvent
from streamgd.features.inputs import Event
from streamgd.features.terms.term import Entries

_FIRST_ENTRIES = 64  # enough for most rows. A longer one makes more room
_MOST_CACHED = 1 << 16  # names of one term, which take a few megabytes


class EventEncoder:
    """Encodes the events of one model. It is valid for as long as its schema."""

    def __init__(self, schema: EventSchema) -> None:
        self.schema = schema
        blank = schema.encoder.no_rows()
        values, levels = np.zeros((1, blank.values.shape[1])), np.zeros((1, blank.levels.shape[1]), np.int32)
        self.batch = Batch(values, levels, blank.flags)
        """The row that kernels read. It is filled again for each event."""
        self._cached_indices: dict[str, dict[str, int]] = {}
        if schema.encoder.has_entries:
            self._make_room(_FIRST_ENTRIES)

    def _make_room(self, entries: int) -> None:
        """Replace `batch` by one with room for so many sparse entries."""
        sparse = Sparse(np.zeros(2, np.int64), np.zeros(entries, np.int32), np.zeros(entries))
        self.batch = self.batch._replace(sparse=sparse)

    def hold(self, row: Batch) -> bool:
        """Copy an encoded row into `batch`, and return whether it fitted. If not, `batch` is now a larger one."""
        count = len(row.sparse.indices)
        fits = count <= len(self.batch.sparse.indices)
        if not fits:
            self._make_room(2 * count)
        self.batch.values[:], self.batch.levels[:] = row.values, row.levels
        starts, indices, values = self.batch.sparse
        starts[1:], indices[:count], values[:count] = count, row.sparse.indices, row.sparse.values
        return fits

    def encode(self, row: ParsedEvent, y: float, weight: float, insert: bool) -> Batch:
        """Return an event as a batch. With `insert`, its new names and missing flags get feature indices."""
        encoder, event = self.schema.encoder, row.event
        values = np.array([[weight, row.offset, y, *self.schema.dense_values(event)]])
        if insert and math.isnan(values.sum()):
            encoder.insert_flags(np.flatnonzero(np.isnan(values[0, TARGET:])))
        levels = [self.indices_of(term.name, [term.formula().level(event)], insert)[0] for term in encoder.factors]
        sparse = self._entries(event, insert) if encoder.has_entries else Sparse()
        if insert:
            encoder.check_size()
        return Batch(values, np.array([levels], np.int32), encoder.flags, sparse)

    def _entries(self, event: Event, insert: bool) -> Sparse:
        """Return the entries of the sparse keys, of the other sparse terms and of the curves, in the kernel's order."""
        indices, amounts = [], []
        for term in self.schema.encoder.sparse_in_row_order:
            if insert:
                term.observe(event)
            entries = term.entries_of_event(event)
            if isinstance(entries, Entries):
                indices += self.look_up(term.name, entries.names, insert)
                amounts += entries.values.tolist()
            else:
                indices += self.indices_of(term.name, [name for name, _ in entries], insert)
                amounts += [amount for _, amount in entries]
        smooth = self.smooth_entries(event)
        indices += smooth.indices.tolist()
        amounts += smooth.values.tolist()
        return Sparse(np.array([0, len(indices)]), np.array(indices, np.int32), np.array(amounts, float))

    def smooth_entries(self, event: Event) -> Sparse:
        """Return the points of each curve and surface that lie around an event, with their shares."""
        encoder = self.schema.encoder
        positions = [[np.array([position]) for position in term.position(event)] for term in encoder.smooths]
        return encoder.smooth_entries(positions) or Sparse()

    def look_up(self, owner: str, names: Any, insert: bool) -> list[int]:
        """Return the feature index of each of a term's names, or -1. They are an Arrow array or `Slices`."""
        vocabulary = self.schema.encoder.vocabulary
        lookup = vocabulary.find(owner, names)
        if insert:
            vocabulary.insert(lookup)
        return lookup.found[lookup.codes].tolist()  # type: ignore[no-any-return]

    def indices_of(self, owner: str, names: list[str], insert: bool) -> list[int]:
        """Return the same for strings, most of which are found in a cache."""
        cached = self._cached_indices.setdefault(owner, {})
        if len(cached) >= _MOST_CACHED:
            cached.clear()
        if others := [name for name in names if name not in cached]:
            found = zip(others, self.look_up(owner, from_strings(others), insert), strict=True)
            cached.update((name, index) for name, index in found if index >= 0)
        return [cached.get(name, -1) for name in names]
