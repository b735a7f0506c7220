"""Whether letter case tells the levels of a text column apart, by the sample and `--keep-case`, and the note on it.

Features, class labels and clusters all follow this one decision.
"""

from streamgd.core.notes import Note, join_names, note
from streamgd.core.schema import Sample, name_key
from streamgd.features.sample.case import Casing, find_casing
from streamgd.options.settings import Settings

_LONGEST_SHOWN = 40  # characters of a spelling in a note


def casing_of(name: str, sample: Sample, settings: Settings) -> Casing:
    """Return whether case matters in a text column, and which of its levels have several spellings."""
    casing = find_casing([run.column(name) for run in sample.runs])
    if name_key(name) in map(name_key, settings.keep_case):
        return casing._replace(matters=True)
    return casing


def case_notes(name: str, casing: Casing) -> list[Note]:
    """Return a note that says whether spellings which differ in case were merged, if the column has any."""
    if not casing.variants:
        return []
    groups = [" and ".join(repr(spelling[:_LONGEST_SHOWN]) for spelling in group) for group in casing.variants]
    code = "case kept" if casing.matters else "case merged"
    return [note(code, column=name, spellings=join_names(groups, between="; "))]
