"""Decides which columns a job uses, and for what.

The options have the first word (`named_columns.py`). Of the other columns, a sample shows which are useless and which
are free text. `encoder.py` turns the resulting `Roles` into terms.
"""

from collections.abc import Collection
from typing import NamedTuple

from streamgd.core.errors import DataError, UsageError
from streamgd.core.notes import Note, note
from streamgd.core.schema import LISTS, Column, Sample
from streamgd.data import Source
from streamgd.features.sample.columns import why_useless
from streamgd.features.text.sentences import is_better_as_words, is_free_text
from streamgd.options.settings import Settings
from streamgd.training.planning.named_columns import NamedColumns, Pair, resolve_names, unique


class Roles(NamedTuple):
    """What each column is for, and the sample that this was decided on."""

    sample: Sample
    target: str
    weight: str | None
    offset: str | None
    cluster_by: list[str]
    features: list[Column]
    free_text: list[str]
    """The features that are split into words."""
    curved: list[str]
    """The features that get a curve."""
    monotone: dict[str, int]
    """The features in which the prediction may only rise, with 1, or only fall, with -1."""
    pairs: list[Pair]
    """The named crossings that have no curve in them."""
    curved_pairs: list[Pair]
    """The named crossings that have one."""
    find_pairs: bool
    """Whether further crossings are to be searched for."""
    absorbed: list[tuple[str, ...]]
    """The fixed effects, each of which is a column or a pair of columns."""
    notes: list[Note]
    """Which columns were left out or look like free text, for the user."""

    def column(self, name: str) -> Column:
        """Return the sample's column of this name."""
        return next(column for column in self.sample.columns if column.name == name)


def assign_roles(source: Source, settings: Settings, taken: Collection[str] = ()) -> Roles:
    """Sample the source, and return the roles of its columns. Those in `taken`, which a model has, are left out."""
    named = resolve_names(source, settings)
    candidates, left_out = _candidates(source, settings, named, taken)
    to_read = unique([*named.special, *candidates, *named.identifiers])
    sample = source.sample(to_read, {*named.categorical, *named.free_text})
    columns = {column.name: column for column in sample.columns}
    for name in filter(None, (named.weight, named.offset)):
        if columns[name].kind not in ("number", "boolean"):
            raise DataError(
                f"A weight, an offset or an exposure must be a number, but {name!r} is {columns[name].kind}."
            )
    for name in named.monotone:
        if (kind := columns[name].kind) not in ("number", "boolean", "time"):
            raise UsageError(f"--increasing and --decreasing take numbers and times, but {name!r} is {kind}.")
    for name in candidates:
        if name not in named.features and (reason := why_useless(columns[name], sample)):
            left_out[name] = reason

    sentences, stand_alone = _find_sentences(named, sample, candidates, left_out, is_new_model=not taken)
    free_text = sentences if stand_alone else named.free_text
    notes = _notes(left_out, sentences, free_text)
    rescued = set(sentences) & set(free_text)  # useless as levels, but not as words
    features = [columns[name] for name in candidates if name not in left_out or name in rescued]

    curved = _curved(features, columns, named.curved, every="all" in settings.curves)
    curved_pairs = [pair for pair in named.pairs if _has_curve(columns[pair[0]], columns[pair[1]], curved)]
    return Roles(
        sample=sample,
        target=named.target,
        weight=named.weight,
        offset=named.offset,
        cluster_by=named.cluster_by,
        features=features,
        free_text=free_text,
        curved=curved,
        monotone=named.monotone,
        pairs=[pair for pair in named.pairs if pair not in curved_pairs],
        curved_pairs=curved_pairs,
        find_pairs="auto" in settings.interact,
        absorbed=named.absorbed,
        notes=notes,
    )


def _candidates(
    source: Source, settings: Settings, named: NamedColumns, taken: Collection[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the columns that may become features, and the reason for each that its name alone rules out."""
    busy = {*named.special, *named.ignored, *named.identifiers}
    others = [] if settings.features else [name for name in source.names if name not in busy]
    row_indices = (source.headers.index_names & set(others)) - {*named.features, *taken}
    candidates = [name for name in unique([*others, *named.features]) if name not in row_indices and name not in taken]
    return candidates, dict.fromkeys(row_indices, "a saved row index")


def _find_sentences(
    named: NamedColumns, sample: Sample, candidates: list[str], left_out: Collection[str], is_new_model: bool
) -> tuple[list[str], bool]:
    """Return the columns that look like free text though no option says so, and whether the model has nothing else.

    Only in that case are they split into words unasked. So a lone feature need look less like sentences.
    """
    columns = {column.name: column for column in sample.columns}
    decided = {*named.categorical, *named.crossed, *named.free_text}
    sentences = [name for name in candidates if name not in decided and is_free_text(columns[name], sample)]
    rest = [name for name in candidates if name not in sentences and name not in left_out]
    if is_new_model and not sentences and len(rest) <= 1:
        undecided = [name for name in rest or candidates if name not in decided]
        sentences = [name for name in undecided if is_better_as_words(columns[name], sample)]
    return sentences, is_new_model and set(rest) <= set(sentences)


def _notes(left_out: dict[str, str], sentences: list[str], free_text: list[str]) -> list[Note]:
    """Return a note on each column that is left out, and on each that looks like free text but is not used so."""
    notes = [
        note("left out", column=name, reason=why) for name, why in sorted(left_out.items()) if name not in sentences
    ]
    for name in sentences:
        if name not in free_text:
            notes.append(note("free text", column=name, treated="left out" if name in left_out else "taken as levels"))
    return notes


def _curved(features: list[Column], columns: dict[str, Column], named: list[str], every: bool) -> list[str]:
    """Return the features that get a curve: the named ones, or `every` number and time."""
    able = [column.name for column in features if column.kind in ("number", "time")]
    for name in named:
        if name not in able:
            raise UsageError(f"--curves takes numbers and times, but {name!r} is {columns[name].kind}.")
    return [name for name in able if every or name in named]


def _has_curve(first: Column, second: Column, curved: list[str]) -> bool:
    """Return whether the crossing of two columns is a smooth term: one has a curve, and neither holds lists."""
    if first == second or first.kind in LISTS or second.kind in LISTS:
        return False
    return first.name in curved or second.name in curved
