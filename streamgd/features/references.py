"""The levels that the user wants others to be measured against."""

import numpy as np

from streamgd.core.arrays import Array
from streamgd.core.errors import UsageError, suggestion
from streamgd.features.formula import JOINT
from streamgd.features.terms.term import Factor
from streamgd.features.vocabulary.vocabulary import Vocabulary

_MOST_SUGGESTED = 10_000


def reference_indices(references: dict[str, str], factors: list[Factor], vocabulary: Vocabulary) -> Array:
    """Those of the levels, of their slopes, and of the crossed levels that they are part of."""
    indices: list[int] = []
    for term in factors if references else ():
        wanted = [references.get(column.name) for column in term.columns if column.kind == "text"]
        if len(wanted) == 1 and wanted[0] is not None:
            indices.append(vocabulary.index(term.name, wanted[0], insert=False))
        elif any(level is not None for level in wanted):
            [own], [names] = vocabulary.indices([term.name]), vocabulary.levels([term.name])
            fold = str.lower if term.caseless else str
            sought = {(part, fold(level)) for part, level in enumerate(wanted) if level is not None}
            pairs = zip(own.tolist(), names.to_pylist(), strict=True)
            indices += [index for index, name in pairs if sought & {*enumerate(fold(name).split(JOINT, 1))}]
    return np.array([index for index in indices if index >= 0], np.int64)


def check_references(references: dict[str, str], vocabulary: Vocabulary) -> None:
    """Once all levels are known."""
    for column, level in references.items():
        if vocabulary.index(column, level, insert=False) < 0:
            levels = vocabulary.levels([column])[0][:_MOST_SUGGESTED].to_pylist()
            raise UsageError(f"--reference: {column!r} has no level {level!r}.{suggestion(level, levels)}")
