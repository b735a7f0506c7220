"""Finds the columns that the options name, and refuses a column that is given two roles which exclude each other.

This needs only the source's names. `roles.py` then looks at a sample, to decide on the columns that no option names.
"""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple, TypeVar

from streamgd.core.errors import UsageError
from streamgd.data import Source
from streamgd.options.settings import Settings

T = TypeVar("T")
Pair = tuple[str, str]


class NamedColumns(NamedTuple):
    """The columns that the options name, as the source spells them."""

    target: str
    weight: str | None
    offset: str | None
    """The column of offsets, or of exposures."""
    features: list[str]
    """Those that must be features, because some option asks for them."""
    ignored: set[str]
    categorical: set[str]
    """Those that are read as levels, whatever they hold."""
    free_text: list[str]
    curved: list[str]
    monotone: dict[str, int]
    """Those in which the prediction may only rise, with 1, or only fall, with -1."""
    pairs: list[Pair]
    absorbed: list[tuple[str, ...]]
    """The fixed effects, each of which is a column or a crossing of columns."""
    cluster_by: list[str]
    identifiers: list[str]
    """The columns of fixed effects and clusters, which are read but are features only if they are named as such."""

    @property
    def special(self) -> list[str]:
        """The target, and the weight and the offset if there are any."""
        return [name for name in (self.target, self.weight, self.offset) if name]

    @property
    def crossed(self) -> set[str]:
        """The columns that are in some named pair."""
        return {name for pair in self.pairs for name in pair}


def resolve_names(source: Source, settings: Settings) -> NamedColumns:
    """Return the columns that the settings name. It raises an error if one is missing, or has two roles."""
    target = source.resolve(settings.target)
    pairs = unique(_split_pair(source, text) for text in settings.interact if text != "auto")
    curved = [source.resolve(name) for name in settings.curves if name != "all"]
    monotone = _resolve_monotone(source, settings)
    ignored = set(map(source.resolve, settings.ignore))
    categorical = set(map(source.resolve, settings.categorical))
    for name in settings.keep_case:
        source.resolve(name)  # only to refuse a name that the source lacks
    cluster_by = unique(map(source.resolve, settings.cluster_by))
    references = resolve_references(source, settings)
    if target in references:
        raise UsageError(
            f"--reference is for features, not the target {target!r}. Of two labels, --positive picks one."
        )
    absorbed = unique(_split_absorbed(source, text) for text in settings.absorb)
    absorbed_alone = [parts[0] for parts in absorbed if len(parts) == 1]
    features = [*map(source.resolve, settings.features), *chain(*pairs), *references, *curved, *absorbed_alone]
    features += monotone
    identifiers = list(chain(*absorbed))
    identifiers += [name for name in cluster_by if name not in features]
    weight = _given_or_usual(source, settings.weight, source.headers.weight, {target, *ignored, *features})
    given_offset = settings.offset or settings.exposure
    offset = _given_or_usual(source, given_offset, source.headers.offset, {target, weight, *ignored, *features})
    free_text = unique(map(source.resolve, settings.text))
    named = NamedColumns(
        target=target,
        weight=weight,
        offset=offset,
        features=unique([*features, *free_text]),
        ignored=ignored,
        categorical={*categorical, *identifiers, *references},
        free_text=free_text,
        curved=curved,
        monotone=monotone,
        pairs=pairs,
        absorbed=absorbed,
        cluster_by=cluster_by,
        identifiers=identifiers,
    )
    _check_conflicts(named)
    return named


def resolve_references(source: Source, settings: Settings) -> dict[str, str]:
    """Return the reference level of each column that `--reference COLUMN=LEVEL` names."""
    return {source.resolve(name): level for name, _, level in (text.partition("=") for text in settings.reference)}


def _resolve_monotone(source: Source, settings: Settings) -> dict[str, int]:
    """Return 1 for each column of `--increasing`, and -1 for each of `--decreasing`."""
    increasing = dict.fromkeys(map(source.resolve, settings.increasing), 1)
    decreasing = dict.fromkeys(map(source.resolve, settings.decreasing), -1)
    if both := increasing.keys() & decreasing.keys():
        raise UsageError(f"{min(both)!r} is given to both --increasing and --decreasing.")
    return increasing | decreasing


def unique(items: Iterable[T]) -> list[T]:
    """Return the items in their order, without repeats."""
    return list(dict.fromkeys(items))


def _check_conflicts(named: NamedColumns) -> None:
    """Raise UsageError if a column has two roles that exclude each other."""
    if both := set(named.free_text) & (named.categorical | named.crossed):
        raise UsageError(f"{min(both)!r} is given to --text, so it cannot be --categorical or crossed too.")
    both = {name for name in named.special if name in named.identifiers or named.special.count(name) > 1}
    if named.offset in named.monotone:  # it would move the prediction beside its own terms
        both.add(named.offset)
    if named.target in named.features:
        both.add(named.target)
    if both:
        raise UsageError(f"A column cannot have two roles: look at {', '.join(map(repr, sorted(both)))}.")
    if both := named.ignored & set(named.features):
        raise UsageError(f"{min(both)!r} is to be both used and ignored.")


def _given_or_usual(source: Source, given: str | None, usual: str | None, taken: set[str | None]) -> str | None:
    """Return the column that an option gives, or else the one that the files' format means, unless it is taken."""
    if given:
        return source.resolve(given)
    return None if usual in taken else usual


def _split_pair(source: Source, text: str) -> Pair:
    """Return the two columns of `first:second`."""
    if ":" not in text:
        raise UsageError(f"--interact takes pairs of columns such as origin:dest, or auto, not {text!r}.")
    first, second = _cut_at_colon(source, text)
    return source.resolve(first), source.resolve(second)


def _cut_at_colon(source: Source, text: str) -> Pair:
    """Return the text before and after a colon. Names may hold colons, so it cuts at the first that ends a name."""
    cuts = [n for n, letter in enumerate(text) if letter == ":"]
    cut = next((n for n in cuts if text[:n] in source.names), cuts[0])
    return text[:cut], text[cut + 1 :]


def _split_absorbed(source: Source, text: str) -> tuple[str, ...]:
    """Return the column, or the crossed columns, that a value of `--absorb` names."""
    if ":" in text and text not in source.names:
        first, rest = _cut_at_colon(source, text)
        return (source.resolve(first), *_split_absorbed(source, rest))
    return (source.resolve(text),)
