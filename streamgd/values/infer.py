"""Chooses a column's kind and notation, from its Arrow type or from how its values are written.

`data/` calls it once, on a sample, and events on a key's first value. The resulting `Column` is stored in the model,
and tells the parser how to read all later data.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import from_numpy
from streamgd.core.errors import DataError
from streamgd.core.messages import short_repr
from streamgd.core.schema import Column, Kind, Notation
from streamgd.values import arrow, dates, numbers, sparse, text, vectors
from streamgd.values.arrow import is_number, is_time
from streamgd.values.missing import without_missing
from streamgd.values.stored import StoredColumn

_INSPECTED = 2_000
"""About so many values of a column are looked at, since patterns are slow."""

POSTCODE, IDENTIFIER = r"0\d{2,}", r"\d{16,}"
"""Digits with a leading zero, and more digits than a float64 keeps."""
QUANTITY = rf"^[-+]?\d[\d.,]*{numbers.SPACE}(?P<unit>[^\d\s]{{1,8}})$"
"""A number with a unit, such as 12.5 kg."""
_FEW_LEVELS = 20
"""With no more distinct values than this, a column may well be a category."""


def infer(
    name: str,
    runs: Sequence[StoredColumn],
    date_format: str | None = None,
    missing: tuple[str, ...] = (),
    decimal: str | None = None,
) -> Column | None:
    """Return the column that these runs of values belong to, or None if all are missing.

    The other arguments are the user's --date-format, --missing and --decimal.
    """
    runs = [stored._replace(values=without_missing(stored.values, missing)) for stored in runs]
    # Writers give a column without values whichever type they like.
    filled = [stored for stored in runs if stored.values.null_count < len(stored.values)]
    runs = filled or [stored for stored in runs if not pa.types.is_null(stored.values.type)]
    if not runs:
        return None
    type = runs[0].values.type
    if pa.types.is_dictionary(type):
        type = type.value_type
        if is_number(type):  # a category
            return as_levels(name, runs)
    if arrow.is_text(type):
        return _column_of_text(name, runs, date_format, decimal)
    if is_number(type):
        return Column(name, "number", notation=Notation(level_type=str(type) if pa.types.is_duration(type) else None))
    if type == pa.bool_() or is_time(type):
        return Column(name, "boolean" if type == pa.bool_() else "time")
    if any(sparse.is_sparse(stored.values.type) for stored in runs):  # lists that are all empty have any type
        return Column(name, "sparse")
    if vectors.is_vector(type):
        return _vector_column(name, [stored.values for stored in runs if vectors.is_vector(stored.values.type)])
    raise DataError(
        f"Column {short_repr(name)} holds values of type {type}, which cannot be learned. Leave it out with --ignore."
    )


def as_levels(name: str, runs: Sequence[StoredColumn]) -> Column:
    """Return the column that takes these values as text, whatever they are."""
    types = (stored.values.type for stored in runs if stored.values.null_count < len(stored.values))
    type = next(types, pa.string())
    type = type.value_type if pa.types.is_dictionary(type) else type
    if pa.types.is_timestamp(type):
        return Column(name, "text", notation=Notation(level_type=f"timestamp[{type.unit}]", zone=type.tz))
    typed = pa.types.is_floating(type) or pa.types.is_temporal(type) or type == pa.bool_()
    return Column(name, "text", notation=Notation(level_type=str(type) if typed else None))


def _column_of_text(
    name: str, runs: Sequence[StoredColumn], date_format: str | None, decimal: str | None
) -> Column | None:
    """Return the column for values that are stored as text, or None if all are missing.

    In a format with types, text is text, unless all of it is ISO dates.
    """
    texts = [stored.values for stored in runs if arrow.is_text(stored.values.type)]
    if not runs[0].written:
        return Column(name, "time" if _hold_iso_dates(texts) else "text")
    words = _sample_words(texts)
    if not len(words):
        return None
    if (kind := _written_kind(words, date_format)) != "number":
        return Column(name, kind)
    return Column(name, kind, notation=_number_notation(words, runs[0], decimal))


def _number_notation(words: pa.Array, stored: StoredColumn, stated: str | None) -> Notation:
    """Return the decimal mark and the currency of numbers that are written as text. `stated` is --decimal."""
    currency = next(iter(numbers.currencies_in(words)), None)
    if stored.delimiter is None:
        return Notation(stated, currency=currency)
    decimal = stored.decimal or numbers.decimal_mark(words)
    return Notation(decimal, None if stated else stored.delimiter, currency)


def with_date_order(column: Column, stated: str | None, missing: tuple[str, ...], runs: Iterable[pa.Array]) -> Column:
    """Return a time column with the format and the order of day and month in which to read these values.

    A format that the user has `stated` comes first, and then the column's own if it fits most values. Otherwise the
    first date that can be read in only one way decides, and failing that the column's own order.
    """
    known, day_first = column.notation, dates.stated_order(stated)
    for run in runs:
        if day_first is not None or not (arrow.is_text(run.type) or is_number(run.type) or run.null_count == len(run)):
            break
        written = run if arrow.is_text(run.type) else text.format_values(run)
        words = _all_words(without_missing(written, missing))
        if not len(words):
            continue
        if not stated and known.date_format and _fits_most(words, known.date_format):
            return column
        if not arrow.matches(words[:100], dates.EITHER_ORDER).any():
            break
        day_first = dates.is_day_first(words)
    notation = Notation(date_format=stated, day_first=known.day_first if day_first is None else day_first)
    return replace(column, notation=notation)


def _fits_most(words: pa.Array, date_format: str) -> bool:
    """Return whether more than half of the values are dates in this format."""
    return bool(np.isfinite(dates.parse_format(words, date_format, dates.POSIX_LATEST)).mean() > 0.5)


def _all_words(values: pa.Array) -> pa.Array:
    """Return the values that are not missing, as trimmed strings."""
    return text.without_missing_words(_as_strings(values)).drop_null()


def _sample_words(runs: Sequence[pa.Array]) -> pa.Array:
    """Return evenly spaced values that are not missing, or all of them in a column that is nearly empty."""
    values = pa.concat_arrays([_as_strings(run) for run in runs])
    step = max(1, len(values) // _INSPECTED)
    words = _all_words(values.take(from_numpy(np.arange(0, len(values), step))))
    return _all_words(values) if step > 1 and len(words) < _INSPECTED // 20 else words


def _as_strings(array: pa.Array) -> pa.Array:
    """Return text of any layout as plain strings."""
    if pa.types.is_dictionary(array.type):
        return _as_strings(array.dictionary).take(array.indices)
    if array.type == pa.binary():
        # Bytes that are not UTF-8 are still words, not missing values.
        words, bad = text.as_strings(array)
        return words if bad is None else arrow.compute().if_else(from_numpy(bad), arrow.strings(["x"])[0], words)
    return text.as_strings(array)[0]


def _hold_iso_dates(runs: Sequence[pa.Array]) -> bool:
    """Return whether all sampled values are ISO dates. A look at the first spares other text the pattern."""
    for run in runs:
        if run.null_count < len(run):
            first = run[int(arrow.present(run).argmax())].as_py()
            if not (isinstance(first, str) and first[:4].isdigit() and first[4:5] == "-"):
                return False
            words = _sample_words(runs)
            return bool(arrow.matches(words, dates.ISO).all())
    return False


def _written_kind(words: pa.Array, date_format: str | None) -> Kind:
    """Return the kind that most of the values have.

    The others will be bad rows: one word among numbers does not make a column text.
    """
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
    """Return whether what looks like numbers is postcodes, identifiers, or diagnoses such as 004.2."""
    if arrow.matches(words, r"[-+].+").any():
        return False
    if arrow.matches(words, r"0\d+\.\d+").any():
        return _are_dotted_codes(words)
    long = arrow.matches(words, IDENTIFIER)
    # One long value among short ones is an outlier, or stands for a missing value.
    has_identifiers = long.mean() >= 0.5 or len(words.filter(from_numpy(long)).unique()) >= 2
    has_codes = has_identifiers or arrow.matches(words, POSTCODE).any()
    return bool(has_codes and not arrow.matches(words, r".*[.,]\d+").any())


def _are_dotted_codes(words: pa.Array) -> bool:
    """Return whether values such as 004.2 are codes, and not measurements."""
    # A program that pads measurements with zeros gives them all one shape, and they repeat less than codes do.
    if len(_decimal_places(words)) > 1:
        return True
    distinct = len(words.unique())
    varied = distinct > max(_FEW_LEVELS, len(words) / 2)
    return bool(arrow.matches(words, r"0\d{2,}\.\d+").any()) and not varied


def _decimal_places(words: pa.Array) -> pa.Array:
    """Return the different lengths that the values have from their decimal point on."""
    decimals = arrow.replace(words.filter(from_numpy(arrow.matches(words, r"[\d.]+"))), r"^\d+", "")
    return arrow.compute().binary_length(decimals).unique()


def _are_quantities(words: pa.Array) -> bool:
    """Return whether the values are many different numbers with one unit, such as 12.5 kg.

    As levels they would be misread in silence. As numbers they are refused.
    """
    units = arrow.compute().extract_regex(words, QUANTITY).flatten()[0]
    if units.null_count or len(units.unique()) > 1:
        return False
    distinct = len(words.unique())
    return distinct > _FEW_LEVELS or distinct == len(words) > 2


def _vector_column(name: str, runs: Sequence[pa.Array]) -> Column | None:
    """Return the column for lists of numbers, or None if all are missing.

    It is sparse if the vectors are too long to be made dense, or are all empty. Lists of many lengths raise DataError.
    """
    sizes = np.concatenate([vectors.sizes(run) for run in runs])
    sizes = sizes[~np.isnan(sizes)].astype(np.int64)
    if not len(sizes):
        return None
    size = int(np.median(sizes))
    if any(vectors.is_wide(run, size) for run in runs) or all(run.type.field(0).type == pa.null() for run in runs):
        return Column(name, "sparse")
    if size == 0 or (sizes == size).mean() < 0.9:
        raise DataError(
            f"Column {short_repr(name)} holds lists of {sizes.min()} to {sizes.max()} numbers, but only lists of "
            "one length can be learned. Leave it out with --ignore."
        )
    return Column(name, "vector", size)
