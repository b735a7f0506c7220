"""Finds the levels that --reference names, against which the other levels of their factors are measured.

The encoder passes their indices to the solvers in the `Layout`.
"""

import numpy as np

from streamgd.core.arrays import Array
from streamgd.core.errors import UsageError, suggestion
from streamgd.features.formula import JOINT
from streamgd.features.terms.term import Factor
from streamgd.features.vocabulary.vocabulary import Vocabulary

_MOST_SUGGESTED = 10_000
"""A misspelt level is compared with only so many, since that is slow."""


def reference_indices(references: dict[str, str], factors: list[Factor], vocabulary: Vocabulary) -> Array:
    """Return the indices of the reference levels, of their slopes, and of the crossed levels that include them."""
    indices: list[int] = []
    for term in factors:
        wanted = [references.get(column.name) for column in term.columns if column.kind == "text"]
        if len(wanted) == 1 and wanted[0] is not None:
            indices.append(vocabulary.index(term.name, wanted[0], insert=False))
        elif any(level is not None for level in wanted):
            indices += _pairs_with(term, wanted, vocabulary)
    return np.array([index for index in indices if index >= 0], np.int64)


def _pairs_with(term: Factor, wanted: list[str | None], vocabulary: Vocabulary) -> list[int]:
    """Return the indices of a crossing's levels in which either part is the one that is wanted for its column."""
    [indices], [names] = vocabulary.indices([term.name]), vocabulary.levels([term.name])
    normalize = str.lower if term.caseless else str
    sought = {(part, normalize(level)) for part, level in enumerate(wanted) if level is not None}
    pairs = zip(indices.tolist(), names.to_pylist(), strict=True)
    cuts = len(wanted) - 1
    return [index for index, name in pairs if not sought.isdisjoint(enumerate(normalize(name).split(JOINT, cuts)))]


def check_references(references: dict[str, str], vocabulary: Vocabulary) -> None:
    """Raise UsageError if a reference level does not exist. Call it once all levels are known."""
    for column, level in references.items():
        if vocabulary.index(column, level, insert=False) < 0:
            levels = vocabulary.levels([column])[0][:_MOST_SUGGESTED].to_pylist()
            raise UsageError(f"--reference: {column!r} has no level {level!r}.{suggestion(level, levels)}")
