"""Terms, which say how columns become features. Start at `term.py`, which has the base classes.

Each kind of term is listed in TERMS, by the name that it has in the model file. `axes.py` and `grids.py` serve the
smooth terms, and `scales.py` and `pairs.py` the sparse ones.
"""

from typing import Any

from streamgd.core.schema import Column
from streamgd.features.terms.crossings import LevelPairs, LevelSlopes, Product
from streamgd.features.terms.keys import Keys
from streamgd.features.terms.levels import Levels
from streamgd.features.terms.numbers import Absent, Clipped, Numbers
from streamgd.features.terms.smooths import Smooth
from streamgd.features.terms.sparse import EntryPairs, SparseColumn
from streamgd.features.terms.term import Term, TermContext
from streamgd.features.terms.words import Words

_KINDS = (
    Numbers,
    Clipped,
    Absent,
    Levels,
    Product,
    LevelPairs,
    LevelSlopes,
    Keys,
    SparseColumn,
    EntryPairs,
    Words,
    Smooth,
)
TERMS: dict[str, type[Term]] = {term.kind: term for term in _KINDS}


def terms_of(name: str, columns: list[Column], context: TermContext) -> list[Term]:
    """Return the terms for one column, or for a crossing of two: one of each kind that accepts them."""
    return [term for kind in TERMS.values() if (term := kind.learn(name, columns, context))]


def restore_term(state: dict[str, Any]) -> Term:
    """Return the term that gave this `state`."""
    fields = {key: value for key, value in state.items() if key != "kind"}
    fields["columns"] = [Column.restore(column) for column in state["columns"]]
    return TERMS[state["kind"]](**fields)
