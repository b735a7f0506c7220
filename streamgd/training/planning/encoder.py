"""Builds the encoder of a new model from the roles of its columns, and the terms for columns that join later.

Each kind of term in `features/terms/` decides for itself which columns it takes. Curves are added afterwards, by
`curves.py`.
"""

from typing import NamedTuple

from streamgd.core.errors import UsageError
from streamgd.core.notes import Note
from streamgd.data import Source
from streamgd.features.budget import set_budget
from streamgd.features.clusters import ClusterColumn
from streamgd.features.encoder import Encoder
from streamgd.features.sample.ids import id_notes
from streamgd.features.terms import terms_of
from streamgd.features.terms.term import Term, TermContext
from streamgd.features.vocabulary.vocabulary import NO_BUDGET
from streamgd.options.settings import Settings
from streamgd.training.planning.letter_case import case_notes, casing_of
from streamgd.training.planning.named_columns import resolve_references, unique
from streamgd.training.planning.roles import Roles
from streamgd.training.planning.target import expected_classes, new_target


class NewTerms(NamedTuple):
    """The terms for some columns, and what was learned of those columns on the way."""

    terms: list[Term]
    spellings: dict[str, list[str]]
    """For each text column, the usual spelling of each level that has several."""
    notes: list[Note]


def new_encoder(source: Source, settings: Settings, roles: Roles) -> tuple[Encoder, list[Note]]:
    """Return an encoder that has seen no row yet, and the notes on its target and its terms."""
    used = {feature.name for feature in roles.features}
    ignored = [name for name in source.names if name not in used]
    target, target_notes = new_target(roles.column(roles.target), roles.sample, settings)
    new = new_terms(settings, roles)
    encoder = Encoder(target, new.terms, roles.weight, roles.offset, ignored, has_exposure=bool(settings.exposure))
    for column in map(roles.column, roles.cluster_by):
        caseless = column.kind == "text" and not casing_of(column.name, roles.sample, settings).matters
        encoder.cluster_by.append(ClusterColumn(column, caseless))
    encoder.drops_missing = settings.drop_missing
    encoder.references = resolve_references(source, settings)
    if roles.absorbed:
        encoder.absorbed = [t.name for t in encoder.factors if tuple(c.name for c in t.columns) in roles.absorbed]
        encoder.vocabulary.budget = NO_BUDGET  # a hashed level would share its effect
    encoder.insert_spellings(new.spellings)
    if encoder.sparse and roles.sample.runs:
        set_budget(encoder, *expected_classes(encoder.target, roles.sample))
    return encoder, target_notes + new.notes


def new_terms(settings: Settings, roles: Roles) -> NewTerms:
    """Return the terms of the roles' features, and of the crossings that have no curve in them."""
    factors = [c.name for c in roles.features if c.kind == "text" and c.name not in roles.free_text]
    casings = {name: casing_of(name, roles.sample, settings) for name in factors}
    caseless = {name for name, casing in casings.items() if not casing.matters}
    context = TermContext(settings, roles.sample, caseless, roles.free_text)
    notes = [found for name, casing in casings.items() for found in case_notes(name, casing)]
    notes += id_notes([column for column in roles.features if column.name not in roles.curved], context.numbers)

    terms = [term for column in roles.features for term in terms_of(column.name, [column], context)]
    absorbed_crossings = [parts for parts in roles.absorbed if len(parts) > 1]
    for parts in unique([*roles.pairs, *absorbed_crossings]):
        columns, name = [roles.column(part) for part in parts], ":".join(parts)
        if any(column.kind == "vector" for column in columns):
            raise UsageError(f"--interact cannot cross a column of lists, as in {name}.")
        while any(term.name == name for term in terms):  # a column's own name may hold a colon
            name = f"({name})"
        terms += terms_of(name, columns, context)
    spellings = {name: [group[0] for group in casing.variants] for name, casing in casings.items()}
    return NewTerms(terms, spellings, notes)
