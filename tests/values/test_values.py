"""Numbers, dates and levels in their many spellings, and the kinds that columns get."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from data.reading import kinds, read, saved, score

from streamgd.core.errors import DataError
from streamgd.core.schema import Column
from streamgd.values import numbers, text


def column(folder, values, delimiter=","):
    return saved(folder, f"v{delimiter}y\n" + "".join(f'"{value}"{delimiter}1\n' for value in values))


def values_of(path, kind, **options):
    return [value for (value,) in score(path, [Column("v", kind)], **options)]


def utc(*parts):
    return dt.datetime(*parts, tzinfo=dt.UTC).timestamp()


def test_numbers(tmp_path):
    spellings = {
        "1,234,567.5": 1234567.5,
        "12,34,567": 1234567,
        "1'234": 1234,
        "\u22123": -3,
        "(4.5)": -4.5,
        "6-": -6,
        "-$1,200": -1200,
        "15%": 0.15,
        "+1E3": 1000,
        " n/a ": None,
        "?": None,
        "NaN": None,
    }
    assert values_of(column(tmp_path, spellings), "number") == list(spellings.values())


@pytest.mark.parametrize("value", ["1,23", "1.2.3", "1e999", "€5", "12 34", "--1"])
def test_what_is_not_a_number(value, tmp_path):
    with pytest.raises(DataError, match="line 4: column 'v'"):
        values_of(column(tmp_path, ["$1.5", "$2.5", value]), "number")


def test_the_decimal_mark_comes_from_other_values_or_the_option(tmp_path):
    assert values_of(column(tmp_path, ["1.234", "0,5"], ";"), "number") == [1234, 0.5]
    assert values_of(column(tmp_path, ["1.234", "0.5"], ";"), "number") == [1.234, 0.5]
    assert values_of(column(tmp_path, ["1"] * 300 + ["1,234", "0,5"], ";"), "number")[-2:] == [1.234, 0.5]
    assert values_of(column(tmp_path, ["1,234"], "\t"), "number", decimal=",") == [1.234]
    with pytest.raises(DataError, match="--decimal"):
        values_of(column(tmp_path, ["1,234"], "\t"), "number", on_bad_rows="skip")


DATES = {
    "2024-01-31": utc(2024, 1, 31),
    "2024-01-31T10:20:30.5": utc(2024, 1, 31, 10, 20, 30, 500_000),
    "2024-01-31 10:20:30Z": utc(2024, 1, 31, 10, 20, 30),
    "2024-01-31T10:20-00:30": utc(2024, 1, 31, 10, 50),
    "2024-01-31 10:20:30 UTC": utc(2024, 1, 31, 10, 20, 30),
    "2024/1/31": utc(2024, 1, 31),
    "31/01/2024": utc(2024, 1, 31),
    "1/31/24 12:05 AM": utc(2024, 1, 31, 0, 5),
    "02.01.1969 13:00": utc(1969, 1, 2, 13),
    "31 Jan 2024": utc(2024, 1, 31),
    "31-MAR-99": utc(1999, 3, 31),
    "Monday, September 2nd, 2024 3:00 pm": utc(2024, 9, 2, 15),
    "01:30:15": 5415,
}


@pytest.mark.parametrize("text", DATES)
def test_dates(text, tmp_path):
    assert read(column(tmp_path, [text, "NA"]), ["v"]) == [(DATES[text],), (None,)]


@pytest.mark.parametrize("text", ["2023-02-29", "31/13/2024", "2024-01-01 25:00", "soon"])
def test_what_is_not_a_date(text, tmp_path):
    with pytest.raises(DataError, match=f"line 4: column 'v' has '{text}'"):
        read(column(tmp_path, ["2024-01-01", "2024-01-02", text]))


def test_day_or_month_first_is_never_guessed(tmp_path):
    path = column(tmp_path, ["01/01/2024", "01/02/2024", "3/4/24"])
    with pytest.raises(DataError, match=r"line 3: .*'01/02/2024'.*--date-format"):
        read(path, on_bad_rows="skip")
    assert values_of(path, "time", date_format="%d/%m/%Y")[1:] == [utc(2024, 2, 1), utc(2024, 4, 3)]
    assert values_of(path, "time", date_format="%m/%d/%Y")[1:] == [utc(2024, 1, 2), utc(2024, 3, 4)]


def test_a_later_file_settles_the_order(tmp_path):
    for number in range(30):
        saved(tmp_path, f"v\n{13 if number == 18 else 1}/02/2024\n", f"{number:02}.csv")
    assert values_of(tmp_path, "time")[0] == utc(2024, 2, 1)


def test_dates_in_both_orders_are_refused(tmp_path):
    with pytest.raises(DataError, match="line 3"):
        read(column(tmp_path, ["13/01/2024", "01/13/2024"]))


def test_a_date_format_finds_dates_among_numbers(tmp_path):
    path = saved(tmp_path, "day,n\n20240131,123411\n20240201,200012\n")
    assert read(path, date_format="%Y%m%d") == [(utc(2024, 1, 31), 123411), (utc(2024, 2, 1), 200012)]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["1", "2", "NA", "x"], "number"),
        (["01", "12"], "number"),
        (["", "NA"], "number"),
        (["NA", "NA", "NA", "DE"], "text"),
        (["02134", "94110"], "text"),
        (["004.2", "038.9", "250.00", "042"], "text"),
        (["004.2", "401.9", "V45.8"], "text"),
        (["01.24", "81.5"], "text"),
        ([f"{n / 7:06.2f}" for n in range(50)], "number"),
        (["05.2", "12.5"], "number"),
        (["004.2", "-03.1"], "number"),
        (["1234567890123456789", "2"], "text"),
        (["1234567890123456789", "1234567890123456788", "1", "2", "3"], "text"),
        (["9" * 30, "9" * 30, "1", "2", "3"], "number"),
        (["36 months", "60 months", "36 months"], "text"),
        (["1.2.3", "1.2.10"], "text"),
        (["yes", "no"], "text"),
        (["TRUE", "false", ""], "boolean"),
    ],
)
def test_kinds(values, kind, tmp_path):
    assert kinds(column(tmp_path, values))[0] == kind


@pytest.mark.parametrize(
    ("typed", "written", "levels"),
    [
        ([7, None], ["7", ""], ["7", None]),
        ([7.0, 0.1, 1e15, float("nan")], ["7.0", "0.1", 10**15, ""], ["7", "0.1", str(10**15), None]),
        ([Decimal("70.00"), Decimal("0.50")], ["70", "0.5"], ["70", "0.5"]),
        ([True, False], ["True", "FALSE"], ["true", "false"]),
        ([dt.date(2024, 1, 31)], ["2024-01-31"], ["2024-01-31"]),
        ([dt.datetime(2024, 1, 31, 1, 2)], ["2024-01-31 01:02:00"], ["2024-01-31 01:02:00"]),
        (["7.0", "True", "", "007"], ["7.0", "True", "", "007"], ["7", "true", None, "007"]),
    ],
)
def test_a_level_is_spelt_alike_in_every_format(typed, written, levels, tmp_path):
    assert values_of(column(tmp_path, written), "text") == levels
    assert values_of(pa.table({"v": typed}), "text") == levels
    assert values_of(pa.table({"v": pa.array(typed).dictionary_encode()}), "text") == levels


def test_a_category_of_numbers_is_text():
    table = pa.table({"v": pa.array([3, 1, None, 3]).dictionary_encode()})
    assert read(table) == [("3",), ("1",), (None,), ("3",)]


def test_uuids_are_spelt_as_in_a_text_file():
    ids = [uuid.UUID(int=n * 7**44) for n in range(3)]
    stored = pa.array([*(one.bytes for one in ids), None], pa.binary(16)).cast(pa.uuid())
    assert read(pa.table({"v": stored[1:]})) == [(str(ids[1]),), (str(ids[2]),), (None,)]


@pytest.mark.parametrize("empty", [pa.null(), pa.list_(pa.null()), pa.list_(pa.float32()), pa.int32(), pa.string()])
def test_lists_that_are_all_null_in_one_table(empty):
    tables = [pa.table({"v": pa.nulls(1, empty)}), pa.table({"v": [[1, 2]]})]
    assert read(tables) == [(None,), ([1, 2],)]


def test_spark_vectors():
    lists = {"indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    struct = pa.struct({"type": pa.int8(), "size": pa.int32(), **lists})
    rows = [(1, None, None, [1, 2, 3]), (0, 3, [0, 2], [4, -9]), None, (0, 3, [], [])]
    table = pa.table({"v": pa.array(rows, struct)})
    assert read(table) == [([1, 2, 3],), ([4, 0, -9],), (None,), ([0, 0, 0],)]
    assert read(table[1:], missing="-9")[0][0][:2] == [4, 0]
    for wrong in [(0, 3, [3], [1]), (0, 3, [0], [1, 2]), (0, 4, [0], [1]), (1, None, None, [1])]:
        with pytest.raises(DataError, match="row 5: column 'v'"):
            score(pa.table({"v": pa.array([*rows, wrong], struct)}), [Column("v", "vector", 3)])


def test_text_is_spared_tidying_only_if_that_would_change_nothing():
    rng, letters = np.random.default_rng(0), [*" \t.07aTF\u00a0\u0301", "rue", "RUE", "alse", "ALSE"]
    spared = 0
    for length in rng.integers(4, size=1500):
        words = pa.array(["ab", "".join(rng.choice(letters, length))])
        if text.are_levels(words):
            spared += 1
            assert text.normalize_levels(text.trim(words)).equals(words)
    assert spared > 300


@pytest.mark.parametrize(
    "type",
    [pa.decimal32(9, 2), pa.decimal64(18, 0), pa.decimal128(38, 18), pa.decimal128(30, 4), pa.decimal256(60, 25)],
)
def test_a_decimal_is_the_nearest_float(type):
    rng = np.random.default_rng(0)
    for digits in range(1, type.precision + 1, 2):
        spelt = [f"{'-' * (n % 2)}{''.join(map(str, rng.integers(10, size=digits)))}e-{type.scale}" for n in range(50)]
        found = numbers.as_float64(pa.array([1, None, *map(Decimal, spelt)], type)[1:])
        assert found.to_pylist() == [None, *map(float, spelt)]
