"""Dates and numbers that Python writes read back equal, and damaged ones never read as something else."""

import datetime as dt
import random
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from data.reading import read, saved, score

from streamgd.core.errors import DataError, UsageError
from streamgd.core.schema import Column
from streamgd.data import ReadOptions
from streamgd.values import arrow, dates, numbers

ZONES = [dt.UTC, *map(ZoneInfo, ["America/New_York", "Europe/Berlin", "America/Sao_Paulo", "Asia/Kathmandu"])]
DAY, SECOND, MICROSECOND = 86_400, 1, 1e-6


def moments(zones=(dt.UTC,)):
    rng = random.Random(0)
    stamps = [rng.randrange(6 * 10**8, 18 * 10**8) + rng.randrange(10**6) / 10**6 for _ in range(500)]
    around_new_year = [
        dt.datetime(year, 1, 1, tzinfo=dt.UTC).timestamp() + days * DAY
        for year in range(2000, 2029)
        for days in range(-7, 8)
    ]
    return [dt.datetime.fromtimestamp(stamp, rng.choice(zones)) for stamp in stamps + around_new_year]


def parsed(words, date_format=None, day_first=None):
    return dates.parse_times(arrow.strings(words), day_first, date_format)


@pytest.mark.parametrize(
    ("date_format", "unit"),
    [
        ("%Y%m%d %H:%M:%S.%f", MICROSECOND),
        ("%Y%m%d%H%M%S%f", MICROSECOND),
        ("%d/%b/%Y:%T,%f %z", MICROSECOND),
        ("%a %b %e %H:%M:%S %Z %Y", SECOND),
        ("%A (%d %B %y) %I.%M.%S %p %z %Z", SECOND),
        ("%Y%j", DAY),
        ("%G-W%V-%u", DAY),
        ("%G%V %a", DAY),
        ("%Y %U %w", DAY),
        ("%Y %W %u", DAY),
        ("%Y年%m月%d日", DAY),
    ],
)
def test_a_format_reads_what_strftime_writes(date_format, unit):
    times = moments(ZONES if "%z" in date_format else ZONES[:3] if "%Z" in date_format else [dt.UTC])
    expected = np.array([time.timestamp() for time in times])
    values = parsed([time.strftime(date_format) for time in times], date_format)
    assert values == pytest.approx(expected if unit == MICROSECOND else expected // unit * unit, rel=0, abs=1e-6)


@pytest.mark.parametrize(
    "spelling", ["%Y/%m/%d %T", "%d/%m/%y %T", "%d.%m.%Y %T", "%d-%b-%y %I:%M:%S %p", "%A, %B %d, %Y %T"]
)
def test_usual_spellings_need_no_format(spelling):
    times = moments()
    values = parsed([time.strftime(spelling) for time in times], day_first=True)
    assert values.tolist() == [time.timestamp() // 1 for time in times]


def test_a_damaged_date_is_read_as_python_reads_it_or_not_at_all():
    rng = random.Random(1)
    date_format = "%Y_%m_%d %H:%M"
    words = [time.strftime(date_format) for time in moments()]
    words = [word[:at] + rng.choice("0139x") + word[at + 1 :] for word in words for at in [rng.randrange(1, 16)]]
    values = parsed(words, date_format)
    assert 100 < np.isnan(values).sum() < len(words) - 100
    for word, value in zip(words, values, strict=True):
        if not np.isnan(value) and " 24:" not in word:
            assert value == dt.datetime.strptime(word, date_format).replace(tzinfo=dt.UTC).timestamp()


@pytest.mark.parametrize(
    ("word", "date_format"),
    [
        ("20230230", "%Y%m%d"),
        ("2023366", "%Y%j"),
        ("2023-W53", "%G-W%V"),
        ("2023 10h Europe/Berlin", "%Y %Hh %Z"),
        ("2023 10h XYZ", "%Y %Hh %Z"),
    ],
)
def test_what_does_not_exist_in_a_format(word, date_format):
    assert np.isnan(parsed([word], date_format)).all()


def test_zones_and_dates_without_a_year():
    assert parsed(["1970-01-02 09:30 ACST"], "%F %R %Z").tolist() == [DAY]
    assert parsed(["1970-01-02 00h Europe/Berlin"], "%F %Hh Europe/Berlin").tolist() == [DAY]
    assert parsed(["0130"], "%H%M").tolist() == [5400]
    assert parsed(["Feb 02"], "%b %d").tolist() == [32 * DAY]


@pytest.mark.parametrize("date_format", ["%Y-%q", "%Y-%M-%d %H:%M", "%G-%m-%d", "%Y%"])
def test_wrong_formats(date_format):
    with pytest.raises(UsageError, match="--date-format"):
        ReadOptions(date_format=date_format)


@pytest.mark.parametrize("options", [{}, {"date_format": "%d/%m/%y"}, {"date_format": "%d/%m/%Y"}])
def test_a_century_in_doubt_is_never_guessed(options, tmp_path):
    path = saved(tmp_path, "born\n13/01/29\n13/01/69\n13/01/45\n01/01/0001\n")
    with pytest.raises(DataError, match=r"line 4: .*'13/01/45'.*year.*--latest-year"):
        read(path, on_bad_rows="skip", **options)
    for latest, years in [(2029, [2029, 1969, 1945]), (2010, [1929, 1969, 1945]), (2099, [2029, 2069, 2045])]:
        expected = [dt.datetime(year, 1, 13, tzinfo=dt.UTC) for year in years] + [dt.datetime(1, 1, 1, tzinfo=dt.UTC)]
        rows = score(path, [Column("born", "time")], latest_year=latest, **options)
        assert rows == [(day.timestamp(),) for day in expected]


@pytest.mark.parametrize(("decimal", "thousands"), [".,", ",.", ", ", ".'", ",\u202f"])
@pytest.mark.parametrize("spelling", ["{!r}", "{:,.3f}", "{:+,.0f}", "{:.6E}", "${:,.2f}"])
def test_numbers_read_back_equal(decimal, thousands, spelling):
    rng = np.random.default_rng(2)
    words = [spelling.format(value) for value in (rng.normal(size=300) * 10.0 ** rng.integers(-6, 12, 300)).tolist()]
    local = [word.translate({ord("."): decimal, ord(","): thousands}) for word in words]
    expected = [float(word.strip("$").replace(",", "")) for word in words]
    assert numbers.parse_numbers(arrow.strings(local), decimal).tolist() == expected


def test_any_characters_are_a_number_as_python_reads_it_or_none():
    rng = random.Random(3)
    words = ["".join(rng.choices("0123456789.e+-x", k=rng.randint(1, 6))) for _ in range(5000)]
    for word, value in zip(words, numbers.parse_numbers(arrow.strings(words), "."), strict=True):
        if not np.isnan(value):
            assert value == (-float(word[:-1]) if word.endswith("-") else float(word))


@pytest.mark.parametrize("type", [int, str])
def test_a_number_for_a_time_is_a_unix_time_in_the_unit_that_its_size_shows(type):
    columns = [Column("at", "time")]
    table = pa.table({"at": [type(1_700_000_001 * 1000**power) for power in range(4)]})
    assert score(table, columns) == [(1_700_000_001,)] * 4
    for other in (45_000, 20240131, 202401311200):
        with pytest.raises(DataError, match=r"not a date.*--date-format"):
            score(pa.table({"at": [type(other)]}), columns)
    assert score(pa.table({"at": [type(19700102)]}), columns, date_format="%Y%m%d") == [(DAY,)]
