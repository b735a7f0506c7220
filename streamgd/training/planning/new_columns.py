"""Lets columns that a model lacks join it in a warm start. Their roles and terms are decided as for a new model."""

from streamgd.core.notes import Note, join_names, note
from streamgd.core.schema import name_key
from streamgd.data import Source
from streamgd.features.terms.term import typical_values
from streamgd.options.settings import Settings
from streamgd.solvers.statistics import TOTAL
from streamgd.training.planning.encoder import new_terms
from streamgd.training.planning.inherited_options import ERROR_OPTIONS, TERM_OPTIONS
from streamgd.training.planning.named_columns import unique
from streamgd.training.planning.roles import assign_roles
from streamgd.training.state import State

_MOST_NAMES_SHOWN = 12  # in the note on the columns that joined


def add_new_columns(state: State, source: Source, settings: Settings) -> list[Note]:
    """Add terms for the source's further columns to the model, and return the notes on them.

    A column that has been empty so far, and now turns out not to hold numbers, joins anew.
    """
    encoder, present = state.encoder, {name_key(name): name for name in source.names}
    lists = {
        option: [name for name in getattr(settings, option) if name_key(name) in present]
        for option in ("features", "ignore", "categorical", "keep_case", "text")
    }
    if settings.features and not lists["features"]:
        return []
    not_features = present.keys() - map(name_key, lists["features"])
    lists["ignore"] += [name for name in settings.cluster_by if name_key(name) in not_features]
    _retire_mistaken_numbers(state, source, as_text=lists["categorical"] + lists["text"])

    own = set(map(name_key, encoder.may_read()))
    for_new_columns = settings.but(**lists, **dict.fromkeys((*ERROR_OPTIONS, *TERM_OPTIONS)))
    roles = assign_roles(source, for_new_columns, taken=[name for key, name in present.items() if key in own])
    encoder.weight = encoder.weight or roles.weight  # a file may bring its own
    encoder.offset = encoder.offset or roles.offset
    new = new_terms(settings, roles)
    notes = roles.notes + new.notes
    if new.terms:
        state.add_terms(new.terms, typical_values(new.terms, roles.sample))
        encoder.insert_spellings(new.spellings)
        names = [repr(column.name) for column in roles.features]
        notes.append(note("joined", columns=join_names(names, _MOST_NAMES_SHOWN)))
    used = set(encoder.may_read())
    encoder.ignored = [name for name in unique([*encoder.ignored, *source.names]) if name not in used]
    return notes


def _retire_mistaken_numbers(state: State, source: Source, as_text: list[str]) -> None:
    """Retire each column that was taken for a number while it was empty, and has another kind in this source."""
    present = set(map(name_key, source.names))
    always_empty = state.encoder.empty_columns(state.solver.statistics.moments[TOTAL])
    names = [name for name in always_empty if name_key(name) in present]
    if not names:
        return
    for column in source.sample(names, [name for name in names if name in as_text]).columns:
        if column.kind != "number":
            state.encoder.retire(column.name)
