"""Decides from the sample whether the target is a quantity or a class label, and what its labels are like.

`encoder.py` puts the resulting `Target` into a new model's encoder.
"""

from dataclasses import replace

import numpy as np

from streamgd import configure
from streamgd.core.errors import DataError
from streamgd.core.notes import Note, note
from streamgd.core.schema import Column, Sample, name_key
from streamgd.features.sample.columns import count_levels
from streamgd.features.target import Target, looks_binary, missing_labels
from streamgd.features.terms.term import TermContext
from streamgd.options.settings import Settings
from streamgd.training.planning.letter_case import case_notes, casing_of

_PLAUSIBLE_CLASSES = 50  # so many labels may be classes even if most rows of the sample have their own
_FEW_CLASSES = 3  # so few are likely to be all that there are, even in sorted data
_CHANGES_IF_MIXED = 4  # of the label from one row to the next, for each class. Sorted data has about 1.
_UNSEEN_FACTOR = 4  # how many classes sorted data is expected to have for each one in its sample


def new_target(column: Column, sample: Sample, settings: Settings) -> tuple[Target, list[Note]]:
    """Return the target of a new model, and the notes on its labels."""
    target = configure.target(settings, column, _has_labels(column, sample, settings))
    if column.kind != "text" or not sample.runs:
        return target, []
    arrays = [run.column(column.name) for run in sample.runs]
    rows, count = sum(map(len, arrays)), count_levels(arrays)
    if count > max(_PLAUSIBLE_CLASSES, rows / 2) and not settings.loss:
        raise DataError(
            f"The target {column.name!r} is text, with {count:,} different values in {rows:,} rows. "
            "If it is a quantity, make it a number. If they are classes, give `--loss softmax`."
        )
    return with_labels(target, sample, settings)


def with_labels(target: Target, sample: Sample, settings: Settings) -> tuple[Target, list[Note]]:
    """Return a text target that knows which words are no label, and the usual spelling of each that has several.

    The notes say what was found. A target that is given to `--categorical` is taken as it is written.
    """
    name = target.column.name
    if name_key(name) in map(name_key, settings.categorical):
        return target, []
    sampled = {label for run in sample.runs for label in target.distinct(run.column(name))[0] if label}
    missing = [word for word in missing_labels(sampled) if word != settings.positive]
    casing = casing_of(name, sample, settings)
    notes = [note("no label", word=word, target=name) for word in missing if word in sampled]
    notes += case_notes(name, casing)
    usual = [] if casing.matters else [spellings[0] for spellings in casing.variants if spellings[0] not in missing]
    return replace(target, caseless=not casing.matters, missing=missing, labels=usual[: target.most_labels]), notes


def expected_classes(target: Target, sample: Sample) -> tuple[int, bool]:
    """Return how many classes to expect, and whether that is sure. It is 0 for a model that has only one output.

    In sorted data, most classes may lie between the sample's runs.
    """
    if target.most_labels <= 2:
        return 0, True
    found = [target.distinct(run.column(target.column.name)) for run in sample.runs]
    seen = len({label for labels, _ in found for label in labels})
    mixed = sum(np.count_nonzero(np.diff(codes)) for _, codes in found) > _CHANGES_IF_MIXED * seen
    if sample.complete or (sample.spread and (mixed or seen <= _FEW_CLASSES)):
        return seen, True
    return _UNSEEN_FACTOR * seen, False


def _has_labels(column: Column, sample: Sample, settings: Settings) -> bool:
    """Return whether the target holds class labels: text, booleans, or two of the numbers -1, 0 and 1."""
    if column.kind != "number":
        return column.kind in ("text", "boolean")
    values = TermContext(settings, sample).numbers(column)
    if not np.isin(values, (-1, 0, 1)).all():
        return False
    seen = {label for label in (-1, 0, 1) if label in values} | {*sample.ranges.get(column.name, ())}
    knows_all_values = sample.complete or column.name in sample.ranges  # or else the other label may be rare
    return looks_binary(seen) and len(seen) >= (2 if knows_all_values else 1)
