"""Which columns a job uses, and for what."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamgd import configure
from streamgd.core.errors import DataError, UsageError
from streamgd.core.notes import Note, join_names, note
from streamgd.core.schema import Column, Sample, name_key
from streamgd.data import Source
from streamgd.features.budget import set_budget
from streamgd.features.encoder import Encoder
from streamgd.features.sample.case import Casing, find_casing
from streamgd.features.sample.columns import count_levels, why_useless
from streamgd.features.sample.ids import id_notes
from streamgd.features.target import Target, looks_binary, missing_labels
from streamgd.features.terms import terms_of
from streamgd.features.terms.term import Term, TermContext
from streamgd.features.text.sentences import is_better_as_words, is_free_text
from streamgd.features.vocabulary.vocabulary import NO_BUDGET
from streamgd.options.settings import Settings

_FEW_CLASSES = 3


class Roles(NamedTuple):
    target: str
    weight: str | None
    offset: str | None
    features: list[Column]
    pairs: list[tuple[str, str]]
    sample: Sample
    notes: list[Note]
    spellings: dict[str, list[str]]
    """For a text column, the usual spelling of each level that has several. `new_terms` finds them."""
    free_text: list[str]
    group: str | None = None
    absorbed: Sequence[tuple[str, ...]] = ()
    """Columns, or pairs of them."""
    curved: Sequence[str] = ()
    curved_pairs: Sequence[tuple[str, str]] = ()
    """The named crossings that have a curve in them. They are not among the `pairs`."""
    find_pairs: bool = False

    def column(self, name: str) -> Column:
        return next(column for column in self.sample.columns if column.name == name)


def assign_roles(source: Source, settings: Settings, taken: Collection[str] = ()) -> Roles:
    """`taken` are the columns that a model has already."""
    target = source.resolve(settings.target)
    pairs = list(dict.fromkeys(_pair(source, text) for text in settings.interact if text != "auto"))
    curved = [source.resolve(name) for name in settings.curves if name != "all"]
    ignored, text, _ = ({*map(source.resolve, n)} for n in (settings.ignore, settings.categorical, settings.keep_case))
    group = settings.cluster_by and source.resolve(settings.cluster_by)
    references = references_of(source, settings)
    if target in references:
        raise UsageError(
            f"--reference is for features, not the target {target!r}. Of two labels, --positive picks one."
        )
    absorbed = list(dict.fromkeys(_absorbed(source, name) for name in settings.absorb))
    named = [*map(source.resolve, settings.features), *chain(*pairs), *references, *curved]
    named = list(dict.fromkeys([*named, *(parts[0] for parts in absorbed if len(parts) == 1)]))
    codes = [name for parts in absorbed for name in parts] + ([group] if group and group not in named else [])
    text |= {*codes, *references}
    weight = _role(source, settings.weight, source.headers.weight, {target, *ignored, *named})
    offset = _role(source, settings.offset, source.headers.offset, {target, weight, *ignored, *named})
    crossed = {name for pair in pairs for name in pair}
    free_text = list(dict.fromkeys(map(source.resolve, settings.text)))
    if both := {*free_text} & (text | crossed):
        raise UsageError(f"{min(both)!r} is given to --text, so it cannot be --categorical or crossed too.")
    named = list(dict.fromkeys([*named, *free_text]))
    special = [name for name in (target, weight, offset) if name]
    if both := {target} & {*named} | {name for name in special if name in codes or special.count(name) > 1}:
        raise UsageError(f"A column cannot have two roles: look at {', '.join(map(repr, sorted(both)))}.")
    if both := ignored & {*named}:
        raise UsageError(f"{min(both)!r} is to be both used and ignored.")
    others = [] if settings.features else [n for n in source.names if n not in {*special, *ignored, *codes}]
    left_out = dict.fromkeys(source.headers.index_names & {*others} - {*named, *taken}, "a saved row index")
    names = [name for name in dict.fromkeys([*others, *named]) if name not in left_out and name not in taken]
    sample = source.sample(list(dict.fromkeys([*special, *names, *codes])), {*text, *free_text})
    columns = {column.name: column for column in sample.columns}
    for name in filter(None, (weight, offset)):
        if columns[name].kind not in ("number", "boolean"):
            raise DataError(f"A weight or an offset must be a number, but {name!r} is {columns[name].kind}.")
    left_out |= {name: why for name in names if name not in named and (why := why_useless(columns[name], sample))}
    undecided = [name for name in names if name not in {*text, *crossed, *free_text}]
    sentences = [name for name in undecided if is_free_text(columns[name], sample)]
    rest = [name for name in names if name not in sentences and name not in left_out]
    if not (taken or sentences) and len(rest) <= 1:
        sentences = [n for n in rest or names if n in undecided and is_better_as_words(columns[n], sample)]
    if not taken and {*rest} <= {*sentences}:
        free_text = sentences
    notes = [
        note("left out", column=name, reason=why) for name, why in sorted(left_out.items()) if name not in sentences
    ]
    for name in sentences:
        if name in free_text:
            left_out.pop(name, None)
        else:
            notes.append(note("free text", column=name, treated="left out" if name in left_out else "taken as levels"))
    features = [columns[name] for name in names if name not in left_out]
    roles = Roles(target, weight, offset, features, pairs, sample, notes, {}, free_text, group, absorbed)
    return _with_curves(roles, settings, curved)


def references_of(source: Source, settings: Settings) -> dict[str, str]:
    return {source.resolve(name): level for name, _, level in (text.partition("=") for text in settings.reference)}


def _absorbed(source: Source, text: str) -> tuple[str, ...]:
    return _pair(source, text) if ":" in text and text not in source.names else (source.resolve(text),)


def _with_curves(roles: Roles, settings: Settings, named: list[str]) -> Roles:
    able = [column.name for column in roles.features if column.kind in ("number", "time")]
    for name in named:
        if name not in able:
            raise UsageError(f"--curves takes numbers and times, but {name!r} is {roles.column(name).kind}.")
    curved = [name for name in able if name in named or "all" in settings.curves]
    smooth = [pair for pair in roles.pairs if _is_smooth([*map(roles.column, pair)], curved)]
    plain = [pair for pair in roles.pairs if pair not in smooth]
    return roles._replace(pairs=plain, curved=curved, curved_pairs=smooth, find_pairs="auto" in settings.interact)


def _is_smooth(pair: list[Column], curved: list[str]) -> bool:
    single = all(column.kind not in ("vector", "sparse") for column in pair)
    return single and pair[0] != pair[1] and any(column.name in curved for column in pair)


def _role(source: Source, given: str | None, usual: str | None, taken: set[str | None]) -> str | None:
    """The column that is given, or else the one that the files' format means, unless it has another use."""
    return source.resolve(given) if given else None if usual in taken else usual


def _pair(source: Source, text: str) -> tuple[str, str]:
    """Column names may hold colons themselves."""
    cuts = [n for n, letter in enumerate(text) if letter == ":"]
    if not cuts:
        raise UsageError(f"--interact takes pairs of columns such as origin:dest, or auto, not {text!r}.")
    cut = next((n for n in cuts if text[:n] in source.names), cuts[0])
    return source.resolve(text[:cut]), source.resolve(text[cut + 1 :])


def new_encoder(source: Source, settings: Settings, roles: Roles) -> Encoder:
    """It adds to the notes of the roles."""
    used = {feature.name for feature in roles.features}
    ignored = [name for name in source.names if name not in used]
    encoder = Encoder(_target(settings, roles), new_terms(settings, roles), roles.weight, roles.offset, ignored)
    encoder.group = roles.column(roles.group) if roles.group else None
    if encoder.group and encoder.group.kind == "text":
        encoder.group_caseless = not _casings(settings, roles, [encoder.group.name])[encoder.group.name].matters
    encoder.references = references_of(source, settings)
    if roles.absorbed:
        encoder.absorbed = [t.name for t in encoder.factors if tuple(c.name for c in t.columns) in roles.absorbed]
        encoder.vocabulary.budget = NO_BUDGET  # a hashed level would share its effect
    encoder.insert_spellings(roles.spellings)
    if encoder.sparse and roles.sample.runs:
        set_budget(encoder, *_classes(encoder.target, roles.sample))
    return encoder


def _classes(target: Target, sample: Sample) -> tuple[int, bool]:
    """How many classes to expect, and whether that is sure. In sorted data, most may lie between the sample's runs."""
    if target.most_labels <= 2:
        return 0, True
    found = [target.distinct(run.column(target.column.name)) for run in sample.runs]
    seen = len({label for labels, _ in found for label in labels})
    mixed = sum(np.count_nonzero(np.diff(codes)) for _, codes in found) > 4 * seen
    sure = sample.complete or (sample.spread and (mixed or seen <= _FEW_CLASSES))
    return seen if sure else 4 * seen, bool(sure)


def new_terms(settings: Settings, roles: Roles) -> list[Term]:
    """Those of the roles' features and crossings."""
    texts = [column.name for column in roles.features if column.kind == "text" and column.name not in roles.free_text]
    casings = _casings(settings, roles, texts)
    roles.notes.extend(found for name in texts for found in _case_notes(name, casings[name]))
    context = TermContext(
        settings, roles.sample, {name for name in texts if not casings[name].matters}, roles.free_text
    )
    roles.notes.extend(id_notes([c for c in roles.features if c.name not in roles.curved], context.numbers))
    terms = [term for column in roles.features for term in terms_of(column.name, [column], context)]
    for pair in dict.fromkeys([*roles.pairs, *(parts for parts in roles.absorbed if len(parts) > 1)]):
        parts, name = [roles.column(name) for name in pair], ":".join(pair)
        if any(part.kind == "vector" for part in parts):
            raise UsageError(f"--interact cannot cross a column of lists, as in {name}.")
        while any(term.name == name for term in terms):
            name = f"({name})"
        terms += terms_of(name, parts, context)
    roles.spellings.update({name: [group[0] for group in found.variants] for name, found in casings.items()})
    return terms


def _casings(settings: Settings, roles: Roles, names: list[str]) -> dict[str, Casing]:
    kept = {*map(name_key, settings.keep_case)}
    found = {name: find_casing([run.column(name) for run in roles.sample.runs]) for name in names}
    return {name: own._replace(matters=True) if name_key(name) in kept else own for name, own in found.items()}


def _case_notes(name: str, found: Casing) -> list[Note]:
    groups = [" and ".join(repr(spelling[:40]) for spelling in group) for group in found.variants]
    code = "case kept" if found.matters else "case merged"
    return [note(code, column=name, spellings=join_names(groups, between="; "))] if groups else []


def _target(settings: Settings, roles: Roles) -> Target:
    column, sample = roles.column(roles.target), roles.sample
    target = configure.target(settings, column, _has_labels(column, TermContext(settings, sample)))
    if column.kind != "text" or not sample.runs:
        return target
    arrays = [run.column(column.name) for run in sample.runs]
    rows, count = sum(map(len, arrays)), count_levels(arrays)
    if count > max(50, rows / 2) and not settings.loss:
        raise DataError(
            f"The target {column.name!r} is text, with {count:,} different values in {rows:,} rows. "
            "If it is a quantity, make it a number. If they are classes, give --loss softmax."
        )
    return with_labels(target, settings, roles)


def with_labels(target: Target, settings: Settings, roles: Roles) -> Target:
    """Return a text target with the words that are no label, and the usual spelling of each label that has several."""
    name, arrays = roles.target, [run.column(roles.target) for run in roles.sample.runs]
    if name_key(name) in map(name_key, settings.categorical):
        return target
    sampled = {label for array in arrays for label in target.distinct(array)[0] if label}
    missing = [word for word in missing_labels(sampled) if word != settings.positive]
    roles.notes.extend(note("no label", word=word, target=name) for word in missing if word in sampled)
    found = _casings(settings, roles, [name])[name]
    roles.notes.extend(_case_notes(name, found))
    usual = [] if found.matters else [spellings[0] for spellings in found.variants if spellings[0] not in missing]
    return replace(target, caseless=not found.matters, missing=missing, labels=usual[: target.most_labels])


def _has_labels(column: Column, context: TermContext) -> bool:
    if column.kind != "number":
        return column.kind in ("text", "boolean")
    values, sample = context.numbers(column), context.sample
    if not np.isin(values, (-1, 0, 1)).all():
        return False
    seen = {label for label in (-1, 0, 1) if label in values} | {*sample.ranges.get(column.name, ())}
    return looks_binary(seen) and len(seen) >= 1 + (sample.complete or column.name in sample.ranges)
