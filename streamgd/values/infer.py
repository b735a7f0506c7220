"""The kind of a column and its notation, from its type or from how its values are written."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import from_numpy
from streamgd.core.errors import DataError
from streamgd.core.messages import shown
from streamgd.core.schema import Column, Kind, Notation
from streamgd.values import arrow, dates, numbers, sparse, text, vectors
from streamgd.values.arrow import is_number, is_time
from streamgd.values.missing import without_missing
from streamgd.values.stored import StoredColumn

JUDGED = 2_000
"""How many values of a column are looked at."""

POSTCODE, IDENTIFIER = r"0\d{2,}", r"\d{16,}"
"""Digits with a leading zero, and more of them than a float64 keeps."""
QUANTITY = rf"^[-+]?\d[\d.,]*{numbers.SPACE}(?P<unit>[^\d\s]{{1,8}})$"
FEW_LEVELS = 20


def infer(
    name: str,
    runs: Sequence[StoredColumn],
    date_format: str | None = None,
    missing: tuple[str, ...] = (),
    decimal: str | None = None,
) -> Column | None:
    """Return the column that these runs of values belong to, or None if all are missing."""
    runs = [cells._replace(values=without_missing(cells.values, missing)) for cells in runs]
    # Writers give a column without values whichever type they like.
    filled = [cells for cells in runs if cells.values.null_count < len(cells.values)]
    runs = filled or [cells for cells in runs if not pa.types.is_null(cells.values.type)]
    if not runs:
        return None
    type = runs[0].values.type
    if pa.types.is_dictionary(type):
        type = type.value_type
        if is_number(type):  # a category
            return as_levels(name, runs)
    if arrow.is_text(type):
        alike = [cells.values for cells in runs if arrow.is_text(cells.values.type)]
        if not runs[0].written:
            return Column(name, "time" if _hold_iso_dates(alike) else "text")
        words = some_words(alike)
        if not len(words):
            return None
        if (kind := written_kind(words, date_format)) != "number":
            return Column(name, kind)
        return Column(name, kind, notation=_number_notation(words, runs[0], decimal))
    if is_number(type):
        return Column(name, "number", notation=Notation(level_type=str(type) if pa.types.is_duration(type) else None))
    if type == pa.bool_() or is_time(type):
        return Column(name, "boolean" if type == pa.bool_() else "time")
    if any(sparse.is_sparse(cells.values.type) for cells in runs):  # lists that are all empty have any type
        return Column(name, "sparse")
    if vectors.is_vector(type):
        return _vector(name, [cells.values for cells in runs if vectors.is_vector(cells.values.type)])
    raise DataError(
        f"Column {shown(name)} holds values of type {type}, which cannot be learned. Leave it out with --ignore."
    )


def as_levels(name: str, runs: Sequence[StoredColumn]) -> Column:
    """Return the column that takes these values as text, whatever they are."""
    types = (cells.values.type for cells in runs if cells.values.null_count < len(cells.values))
    type = next(types, pa.string())
    type = type.value_type if pa.types.is_dictionary(type) else type
    if pa.types.is_timestamp(type):
        return Column(name, "text", notation=Notation(level_type=f"timestamp[{type.unit}]", zone=type.tz))
    typed = pa.types.is_floating(type) or pa.types.is_temporal(type) or type == pa.bool_()
    return Column(name, "text", notation=Notation(level_type=str(type) if typed else None))


def _number_notation(words: pa.Array, cells: StoredColumn, stated: str | None) -> Notation:
    currency = next(iter(numbers.currencies_in(words)), None)
    if cells.delimiter is None:
        return Notation(stated, currency=currency)
    decimal = cells.decimal or numbers.decimal_mark(words)
    return Notation(decimal, None if stated else cells.delimiter, currency)


def with_date_order(column: Column, stated: str | None, missing: tuple[str, ...], runs: Iterable[pa.Array]) -> Column:
    """Return a time column with the format and the order of day and month in which to read these values.

    A format that the user has `stated` comes first, and then the column's own if it fits most values. Otherwise the
    first date that can be read in only one way decides, and failing that the column's own order.
    """
    known, day_first = column.notation, dates.stated_order(stated)
    for run in runs:
        if day_first is not None or not (arrow.is_text(run.type) or is_number(run.type) or run.null_count == len(run)):
            break
        if not len(
            words := all_words(without_missing(run if arrow.is_text(run.type) else text.format_values(run), missing))
        ):
            continue
        if not stated and known.date_format and _fits_most(words, known.date_format):
            return column
        if not arrow.matches(words[:100], dates.EITHER_ORDER).any():
            break
        day_first = dates.is_day_first(words)
    notation = Notation(date_format=stated, day_first=known.day_first if day_first is None else day_first)
    return replace(column, notation=notation)


def _fits_most(words: pa.Array, date_format: str) -> bool:
    return bool(np.isfinite(dates.parse_format(words, date_format, dates.POSIX_LATEST)).mean() > 0.5)


def all_words(values: pa.Array) -> pa.Array:
    """The values that are not missing."""
    return text.without_missing_words(_plain(values)).drop_null()


def some_words(runs: Sequence[pa.Array]) -> pa.Array:
    """Evenly spaced values that are not missing. Only a column that is nearly empty is looked at whole."""
    values = pa.concat_arrays([_plain(run) for run in runs])
    step = max(1, len(values) // JUDGED)
    words = all_words(values.take(from_numpy(np.arange(0, len(values), step))))
    return all_words(values) if step > 1 and len(words) < JUDGED // 20 else words


def _plain(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        return _plain(array.dictionary).take(array.indices)
    if array.type == pa.binary():
        # Bytes that are not UTF-8 are still words, not missing values.
        words, bad = text.as_strings(array)
        return words if bad is None else arrow.compute().if_else(from_numpy(bad), arrow.strings(["x"])[0], words)
    return text.as_strings(array)[0]


def _hold_iso_dates(runs: Sequence[pa.Array]) -> bool:
    for run in runs:
        if run.null_count < len(run):
            first = run[int(arrow.present(run).argmax())].as_py()
            if not (isinstance(first, str) and first[:4].isdigit() and first[4:5] == "-"):
                return False
            words = some_words(runs)
            return bool(arrow.matches(words, dates.ISO).all())
    return False


def written_kind(words: pa.Array, date_format: str | None) -> Kind:
    """What most of the values are. The others will be bad rows: a stray word does not make a column text."""
    if date_format and _fits_most(words, date_format):
        return "time"
    if arrow.matches(words, r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?").all():
        return "number"
    if arrow.matches(words, r"\d+-").all():  # bands such as 50- and 55-, not a ledger's negative amounts
        return "text"
    if numbers.look_like_numbers(words).mean() >= 0.5:
        return "text" if _are_codes(words) else "number"
    if arrow.is_in(words, text.TRUE + text.FALSE).all():
        return "boolean"
    if dates.look_like_times(words).mean() > 0.5:
        return "time"
    return "number" if _are_quantities(words) else "text"


def _are_codes(words: pa.Array) -> bool:
    """Whether what looks like numbers is postcodes, identifiers, or diagnoses such as 004.2."""
    if arrow.matches(words, r"[-+].+").any():
        return False
    if not arrow.matches(words, r"0\d+\.\d+").any():
        long = arrow.matches(words, IDENTIFIER)
        lone = long.mean() < 0.5 and len(words.filter(from_numpy(long)).unique()) < 2  # an outlier, or a sentinel
        return bool((arrow.matches(words, POSTCODE).any() or not lone) and not arrow.matches(words, r".*[.,]\d+").any())
    # A program that pads measurements with zeros gives them all one shape, and they repeat less than codes do.
    if len(_decimal_places(words)) > 1:
        return True
    distinct = len(words.unique())
    varied = distinct > max(FEW_LEVELS, len(words) / 2)
    return bool(arrow.matches(words, r"0\d{2,}\.\d+").any()) and not varied


def _decimal_places(words: pa.Array) -> pa.Array:
    decimals = arrow.replace(words.filter(from_numpy(arrow.matches(words, r"[\d.]+"))), r"^\d+", "")
    return arrow.compute().binary_length(decimals).unique()


def _are_quantities(words: pa.Array) -> bool:
    """Many different numbers with one unit, such as 12.5 kg: as levels, they would be misread in silence."""
    units = arrow.compute().extract_regex(words, QUANTITY).flatten()[0]
    if units.null_count or len(units.unique()) > 1:
        return False
    distinct = len(words.unique())
    return distinct > FEW_LEVELS or distinct == len(words) > 2


def _vector(name: str, runs: Sequence[pa.Array]) -> Column | None:
    sizes = np.concatenate([vectors.sizes(run) for run in runs])
    sizes = sizes[~np.isnan(sizes)].astype(np.int64)
    if not len(sizes):
        return None
    size = int(np.median(sizes))
    if any(vectors.is_wide(run, size) for run in runs) or all(run.type.field(0).type == pa.null() for run in runs):
        return Column(name, "sparse")
    if size == 0 or (sizes == size).mean() < 0.9:
        raise DataError(
            f"Column {shown(name)} holds lists of {sizes.min()} to {sizes.max()} numbers, but only lists of "
            "one length can be learned. Leave it out with --ignore."
        )
    return Column(name, "vector", size)
