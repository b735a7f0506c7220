"""Which columns a job uses, and for what."""

from typing import NamedTuple

import numpy as np

from streamgd.data import Source
from streamgd.errors import DataError, UsageError
from streamgd.features.columns import count_levels, numbers_of, typical_size, uselessness
from streamgd.features.encoder import Encoder
from streamgd.features.target import looks_binary
from streamgd.features.terms import Interaction
from streamgd.model import recipe
from streamgd.schema import Column, Sample
from streamgd.settings import Settings


class Roles(NamedTuple):
    target: str
    weight: str | None
    offset: str | None
    features: list[Column]
    pairs: list[tuple[str, str]]
    sample: Sample
    notes: list[str]

    def column(self, name: str) -> Column:
        return next(column for column in self.sample.columns if column.name == name)


def roles_of(source: Source, settings: Settings) -> Roles:
    target = source.resolve(settings.target)
    weight, offset = (name and source.resolve(name) for name in (settings.weight, settings.offset))
    pairs = list(dict.fromkeys(_pair(source, text) for text in settings.interact))
    ignored, text = ({*map(source.resolve, names)} for names in (settings.ignore, settings.categorical))
    named = list(dict.fromkeys([*map(source.resolve, settings.features), *(name for pair in pairs for name in pair)]))
    special = [name for name in (target, weight, offset) if name]
    if target in named or len(set(special)) < len(special):
        raise UsageError(f"A column cannot have two roles: look at {', '.join(map(repr, dict.fromkeys(special)))}.")
    if both := ignored & {*named}:
        raise UsageError(f"{min(both)!r} is to be both used and ignored.")
    others = [] if settings.features else [n for n in source.names if n not in {*special, *ignored}]
    left_out = dict.fromkeys(source.index_names & {*others} - {*named}, "a saved row index")
    names = [name for name in dict.fromkeys([*others, *named]) if name not in left_out]
    sample = source.sample(list(dict.fromkeys([*special, *names])), text)
    columns = {column.name: column for column in sample.columns}
    for name in filter(None, (weight, offset)):
        if columns[name].kind not in ("number", "boolean"):
            raise DataError(f"A weight or an offset must be a number, but {name!r} is {columns[name].kind}.")
    left_out |= {name: why for name in names if name not in named and (why := uselessness(columns[name], sample))}
    notes = [f"Left out {name!r}: it is {why}. To use it, name it in --features." for name, why in left_out.items()]
    features = [columns[name] for name in names if name not in left_out]
    return Roles(target, weight, offset, features, pairs, sample, notes)


def _pair(source: Source, text: str) -> tuple[str, str]:
    """Column names may hold colons themselves."""
    cuts = [n for n, letter in enumerate(text) if letter == ":"]
    if not cuts:
        raise UsageError(f"--interact takes pairs of columns such as origin:dest, not {text!r}.")
    cut = next((n for n in cuts if text[:n] in source.names), cuts[0])
    return source.resolve(text[:cut]), source.resolve(text[cut + 1 :])


def new_encoder(source: Source, settings: Settings, roles: Roles) -> Encoder:
    column, sample = roles.column(roles.target), roles.sample
    target = recipe.target(settings, column, _has_labels(column, sample))
    if column.kind == "text" and sample.runs and not settings.loss:
        rows, labels = sum(run.num_rows for run in sample.runs), count_levels([r.column(0) for r in sample.runs])
        if labels > max(50, rows / 2):
            raise DataError(
                f"The target {column.name!r} is text, with {labels:,} different values in {rows:,} rows. "
                "If it is a quantity, make it a number. If they are classes, give --loss softmax."
            )
    interactions = []
    for pair in roles.pairs:
        parts = [roles.column(name) for name in pair]
        if any(part.kind == "vector" for part in parts):
            raise UsageError(f"--interact cannot cross a column of lists, as in {':'.join(pair)}.")
        numbers = [part for part in parts if part.kind != "text"]
        interactions.append(Interaction(*pair, typical_size(numbers[0], sample) if len(numbers) == 1 else 1.0))
    used = {feature.name for feature in roles.features}
    ignored = [name for name in source.names if name not in used]
    return Encoder(target, roles.features, interactions, roles.weight, roles.offset, ignored)


def _has_labels(column: Column, sample: Sample) -> bool:
    if column.kind != "number":
        return column.kind in ("text", "boolean")
    values = numbers_of(column, sample)
    if not np.isin(values, (-1, 0, 1)).all():
        return False
    seen = {label for label in (-1, 0, 1) if label in values} | {*sample.ranges.get(column.name, ())}
    return looks_binary(seen) and len(seen) >= 1 + (sample.complete or column.name in sample.ranges)


def case_notes(encoder: Encoder) -> list[str]:
    """Levels that differ only by letter case are often one level, typed twice."""
    vocabulary = encoder.vocabulary
    texts = [c.name for c in encoder.columns if c.name in vocabulary.owners]
    few = [name for name in texts if vocabulary.sizes[vocabulary.owners[name]] <= 10_000]
    levels = {name: array.to_pylist() for name, array in zip(few, vocabulary.levels(few), strict=True)}
    levels[encoder.target.column.name] = [label for label in encoder.target.labels if isinstance(label, str)]
    notes = []
    for name, texts in levels.items():
        spellings: dict[str, list[str]] = {}
        for text in texts:
            spellings.setdefault(text.casefold(), []).append(repr(text[:40]))
        if groups := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
            listed = "; ".join(groups[:3]) + f"; and {len(groups) - 3:,} more" * (len(groups) > 3)
            notes.append(f"{name!r} has levels that differ only by letter case, and are kept apart: {listed}.")
    return notes
