"""What other programs write reads back equal at any block size, and damage is never read as fewer rows."""

import bz2
import csv
import gzip
import io
import lzma
import random
from contextlib import suppress

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from data.reading import kinds, read, rows_of, saved, score

from streamgd.core.errors import DataError
from streamgd.core.schema import Column
from streamgd.data import ReadOptions, open_source

COLUMNS = [Column("amount", "number"), Column("note", "text"), Column("other note", "text")]
NAMES = [column.name for column in COLUMNS]
SIGNS = ["a", "b c", ",", ";", "\t", "|", '"', '""', "\n", "\r\n", "é", "'", "1,2", '\\"', "\\"]


def random_rows(rng, count, signs=SIGNS):
    def note():
        middle = "".join(rng.choices(signs, k=rng.choice([0, 0, 1, 4])))
        return rng.choice('<<"') + middle + rng.choice([">", ">", '"', signs[-1]])

    return [(rng.choice([rng.gauss(0, 10.0 ** rng.randint(-9, 9)), 7.0]), note(), note()) for _ in range(count)]


def by_csv(rows, delimiter, **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows([NAMES, *rows])
    return text.getvalue()


def by_arrow(rows, delimiter):
    sink = io.BytesIO()
    table = pa.table(list(zip(*rows, strict=True)), NAMES)
    pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(delimiter=delimiter))
    return sink.getvalue()


def by_spark(rows, delimiter):
    def field(value):
        needs_quotes = any(sign in value for sign in (delimiter, '"', "\n"))
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"' if needs_quotes else value

    return "".join(delimiter.join(field(str(value)) for value in row) + "\n" for row in [NAMES, *rows])


WRITERS = {
    "csv": by_csv,
    "csv, all quoted": lambda rows, delimiter: by_csv(rows, delimiter, quoting=csv.QUOTE_ALL),
    "pandas": lambda rows, delimiter: pd.DataFrame(rows, columns=NAMES).to_csv(sep=delimiter),
    "polars": lambda rows, delimiter: pl.DataFrame(rows, NAMES, orient="row").write_csv(separator=delimiter),
    "arrow": by_arrow,
    "spark": by_spark,
}


def sharded(path, **options):
    source = open_source(path, ReadOptions(**options), NAMES)
    shards = source.shards(options["block_bytes"])
    assert len(shards) > 2
    return [row for start, stop in shards for row in rows_of(source.blocks(COLUMNS, start, stop))]


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("seed", range(2))
def test_any_table_reads_back_equal(seed, writer, delimiter, tmp_path):
    rng = random.Random(f"{seed}{writer}{delimiter}")
    rows = random_rows(rng, rng.choice([1, 5, 60]), SIGNS[:-2] if writer == "spark" else SIGNS)
    path = saved(tmp_path, WRITERS[writer](rows, delimiter))
    for block_bytes in (rng.choice([1, 40, 300]), 1 << 20):
        assert score(path, COLUMNS, block_bytes=block_bytes) == rows


def test_stated_backslashes_also_escape_themselves(tmp_path):
    rows = random_rows(random.Random(0), 80)
    text = by_csv(rows, ",", doublequote=False, escapechar="\\", quoting=csv.QUOTE_NONNUMERIC)
    assert score(saved(tmp_path, text), COLUMNS, quotes="backslash", block_bytes=100) == rows


@pytest.mark.parametrize("value", ['5"', 'a 5", bent', '"', 'say "a"\nand "b",c', '{"a":1,"b":"c"}'])
def test_a_first_escaped_quote_below_the_first_lines_needs_the_option(value, tmp_path):
    rows = [(1.0, "plain", "row")] * 12_000
    rows[7_000] = (2.0, value, "x")
    path = saved(tmp_path, by_spark(rows, ","))
    with pytest.raises(DataError, match=r"line 7002: .*--quotes backslash"):
        score(path, COLUMNS, on_bad_rows="skip")
    assert sharded(path, quotes="backslash", block_bytes=9_000) == rows
    rows[3] = rows[7_000]
    assert sharded(saved(tmp_path, by_spark(rows, ",")), block_bytes=9_000) == rows


def test_a_value_may_end_with_a_backslash(tmp_path):
    rows = [(1.0, "C:\\a,b\\", "x"), (2.0, "y", "D:\\,\\")]
    assert score(saved(tmp_path, by_csv(rows, ",")), COLUMNS) == rows


def with_strays(strays, delimiter, count):
    rows = [(float(n), strays.get(n, "plain"), "x") for n in range(count)]
    return rows, "".join(delimiter.join(map(str, row)) + "\n" for row in [NAMES, *rows])


@pytest.mark.parametrize("delimiter", "\t|")
@pytest.mark.parametrize(
    "strays", [{100: '"tall', 4500: 'of 5"'}, {0: '"'}, {9: '"Al" Y', 5999: '"tall'}, {7: '"a', 8: '"b', 20: 'c" d'}]
)
def test_stray_quotes_between_tabs_are_part_of_their_values(strays, delimiter, tmp_path):
    rows, text = with_strays(strays, delimiter, 6000)
    path = saved(tmp_path, text)
    assert read(path) == rows
    assert sharded(path, block_bytes=7_000) == rows


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("late", [['"tall'], ['"Al" Y'], ['"tall', *["a"] * 50, 'of 5"']])
def test_stray_quotes_below_the_first_lines_need_the_option(late, delimiter, tmp_path):
    rows, text = with_strays(dict(enumerate(late, 5900)), delimiter, 6000)
    path = saved(tmp_path, text)
    with pytest.raises(DataError, match=r"line 5902: a quote .*--quotes none"):
        read(path, on_bad_rows="skip")
    assert read(path, quotes="none") == rows


def test_a_file_that_quotes_its_values_may_not_swallow_many_rows(tmp_path):
    text = with_strays({1: '"a, b"', 10: '"tall', 50: 'of 5"'}, ",", 60)[1]
    with pytest.raises(DataError, match=r"line 12: .*look like rows"):
        read(saved(tmp_path, text))


@pytest.mark.parametrize("last", [30, 450])
def test_stray_quotes_between_commas_are_refused_until_explained(last, tmp_path):
    rows, text = with_strays({10: '"tall', last: 'of 5"'}, ",", 600)
    path = saved(tmp_path, text)
    with pytest.raises(DataError, match=r"line 12: a quote .*--quotes none"):
        read(path, on_bad_rows="skip", block_bytes=500)
    assert read(path, quotes="none", block_bytes=500) == rows
    assert len(read(path, quotes="doubled")) == 600 - (last - 10)


@pytest.mark.parametrize("delimiter", ",\t")
def test_prose_may_look_like_rows_by_chance(delimiter, tmp_path):
    verse = "\n".join(["Tyger", *[f"burning{delimiter} bright"] * 6])
    rows = [(1.0, verse), (2.0, "two\nlines")]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([NAMES[:2], *rows])
    assert read(saved(tmp_path, text.getvalue())) == rows


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("text_first", [False, True])
@pytest.mark.parametrize("plain_rows", [0, 9000])
@pytest.mark.parametrize(
    "value", ["1 Main St\nTown, ST", "Well, fine.\nAgain", "la, la\nla la\n" * 30 + "la, la"], ids=len
)
def test_valid_values_that_span_lines_are_read(value, plain_rows, text_first, delimiter, tmp_path):
    rows = [("y", "note"), *[(1.0, "plain")] * plain_rows, *[(2.0, value.replace(",", delimiter))] * 3]
    rows, text = [row[::-1] if text_first else row for row in rows], io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    assert read(saved(tmp_path, text.getvalue())) == rows[1:]


R_TABLES = {
    "write.table": '"size" "the name"\n"1" 1.5 "a \\"b\\""\n"2" NA "c"\n"3" 4 "d"\n',
    "tabs, no quotes": 'size\tthe name\nMazda RX4\t1.5\ta "b"\nFiat\tNA\tc\nVolvo\t4\td\n',
    "write.csv": '"","size","the name"\n"1",1.5,"a ""b"""\n"2",NA,"c"\n"3",4,"d"\n',
}


@pytest.mark.parametrize("expected", [[], ["size"]])
@pytest.mark.parametrize("form", R_TABLES)
def test_row_names_from_r_are_a_saved_index(form, expected, tmp_path):
    path = saved(tmp_path, R_TABLES[form])
    assert open_source(path, ReadOptions(), expected).headers.index_names == {"Unnamed: 0"}
    assert read(path, ["size", "the name"], expected) == [(1.5, 'a "b"'), (None, "c"), (4, "d")]


def test_what_is_not_row_names(tmp_path):
    assert read(saved(tmp_path, "name\nAda King\nAl Turing\nEmmy Noether\n"), expected=["name"])[0] == ("Ada King",)
    for rows in ("1,2,3\n", "1,2,3\n1,4,5\n6,7,8\n", "1.5,2,3\n2.5,4,5\n3.5,7,8\n"):
        with pytest.raises(DataError, match="line 2: the row"):
            read(saved(tmp_path, "x,y\n" + rows))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("block_bytes", [1, 30, 1 << 20])
@pytest.mark.parametrize("header", ["size,dear,day\n", '\ufeff"size","dear","day"\r\n'])
def test_a_repeated_header_is_no_row(header, block_bytes, pack, tmp_path):
    parts = ["size,dear,day\n1,true,1970-01-01\n", header, header + "2,false,1970-01-02\n", header]
    path = saved(tmp_path, b"".join(pack(part.encode()) for part in parts))
    assert kinds(path) == ["number", "boolean", "time"]
    assert read(path, block_bytes=block_bytes) == [(1, True, 0), (2, False, 86_400)]
    assert read(path, ["dear"], text=["dear"], block_bytes=block_bytes) == [("true",), ("false",)]


def test_joined_files_keep_their_lines_and_need_one_order(tmp_path):
    with pytest.raises(DataError, match="line 5: column 'size'"):
        read(saved(tmp_path, "size,name\n1,a\nsize,name\n2,b\nx,c\n"))
    with pytest.raises(DataError, match=r"line 3: .*another order"):
        read(saved(tmp_path, "town,name\nc,a\nname,town\nb,d\n"), on_bad_rows="skip")


def test_a_row_may_equal_the_header(tmp_path):
    assert len(read(saved(tmp_path, "a,b\na,b\nb,a\na,a\nb,b\n"))) == 4
    assert len(read(saved(tmp_path, "a,b\na,a\nb,b\na,b\n"), block_bytes=1)) == 3
    assert len(read(saved(tmp_path, "0,1\n0,1\n5,6\n"))) == 2


PACKERS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("codec", PACKERS)
def test_several_streams_are_read_whole(codec, tmp_path):
    rows = random_rows(random.Random(1), 30) + [(1.0, "x" * 300_000, "y")] * 2
    text = by_csv(rows, ",").encode()
    streams = [PACKERS[codec](part) for part in (text[:9], b"", text[9:700], text[700:])]
    if codec == "zstd":
        streams.insert(1, b"\x50\x2a\x4d\x18\x02\x00\x00\x00hi")  # a skippable frame
    assert score(saved(tmp_path, b"".join(streams)), COLUMNS) == rows
    with pytest.raises(DataError, match="cut off or damaged"):
        score(saved(tmp_path, bytes(4).join(streams)), COLUMNS)


@pytest.mark.parametrize("codec", PACKERS)
def test_damage_to_a_later_stream_is_never_fewer_rows(codec, tmp_path):
    rng = random.Random(2)
    first, second = PACKERS[codec](b"amount\n1\n2\n"), PACKERS[codec](b"3\n4\n")
    for at in range(1, len(second)):
        with pytest.raises(DataError, match="cut off or damaged"):
            score(saved(tmp_path, first + second[:at]), COLUMNS[:1])
    for at in range(6 if codec == "zstd" else len(second)):  # Arrow writes zstd without a checksum
        damaged = bytearray(second)
        damaged[at] ^= rng.randrange(1, 256)
        with suppress(DataError):
            assert score(saved(tmp_path, first + damaged), COLUMNS[:1]) == [(1,), (2,), (3,), (4,)]


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_byte_costs_no_other_rows(seed, delimiter, tmp_path):
    rng = random.Random(seed)
    rows = random_rows(rng, 20, ["a", ",", "\n", '"'])
    text = by_csv(rows, delimiter).encode()
    for _ in range(40):
        at = rng.randrange(30, len(text))
        damaged = text[:at] + rng.choice([b"", b'"', b"\n", b"\0", b"\xff", b"\\", delimiter.encode()]) + text[at + 1 :]
        with suppress(DataError):
            found = score(saved(tmp_path, damaged), COLUMNS, block_bytes=rng.choice([90, 9999]))
            assert len(found) >= len(rows)
            assert len(set(rows) - set(found)) <= 1
