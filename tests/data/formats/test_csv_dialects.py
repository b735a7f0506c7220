"""Files as people save them give the clean file's rows, or a message that names the cause."""

import bz2
import gzip
import io
import lzma
import re
import zipfile

import pyarrow as pa
import pytest
from data.reading import read, saved, score

from streamgd.core.errors import DataError, UsageError
from streamgd.core.schema import Column
from streamgd.data import ReadOptions, open_source

CLEAN = "size,country,price\n1234.5,NA,3\n20,Côte,-4.25\n7,DE,5\n"
ROWS = [(1234.5, "NA", 3), (20, "Côte", -4.25), (7, "DE", 5)]
NAMES = ["size", "country", "price"]
COLUMNS = [Column("size", "number"), Column("country", "text"), Column("price", "number")]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def zipped(*contents):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, content in enumerate(contents):
            archive.writestr(f"{number}.csv", content)
    return buffer.getvalue()


PACKED = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": zipped,
}
SAME = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("-4.25", '"-4,25"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "spaces": CLEAN.replace(",", " , "),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "spaces before quotes": re.sub(r"[^,\n]+", r' "\g<0>" ', CLEAN),
    "titles": "Sales export,,\nMade on Monday\n\n" + CLEAN,
    "a title that names the target": "price,,\n" + CLEAN,
    "details": "Rows,3,\nYear,2024,\nPage,1,\n" + CLEAN,
    "sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "empty rows": CLEAN.replace("\n", '\n\n,,,,\n  \n"",""\n,\n'),
    "empty columns": re.sub(r"(?m)^(.+)$", r",\1,,", CLEAN),
    "only the rows end with a comma": CLEAN.replace("\n", ",\n").replace("price,", "price"),
    "only the header ends with a comma": CLEAN.replace("price", "price,"),
    "capitals": CLEAN.replace("size", " SIZE").replace("price", "Price"),
    "decomposed accent": CLEAN.replace("ô", "o\u0302"),
    **{name: pack(CLEAN.encode()) for name, pack in PACKED.items()},
}


@pytest.mark.parametrize("name", SAME)
def test_same_rows_as_the_clean_file(name, tmp_path):
    path = saved(tmp_path, SAME[name], "data")
    assert read(path, expected=["price"]) == ROWS
    assert score(path, COLUMNS, block_bytes=5) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, zipped])
def test_stated_encoding(encoding, pack, tmp_path):
    assert read(saved(tmp_path, pack(CLEAN.encode(encoding))), encoding=encoding, block_bytes=9) == ROWS


REFUSED = {
    "word": (CLEAN + "twelve,DE,1\n", "line 5: column 'size' has 'twelve'.*--on-bad-rows skip"),
    "infinity": (CLEAN + "inf,DE,1\n", "line 5: column 'size' has inf"),
    "short row": (CLEAN + "1,2\n1,DE,2\n", "line 5: the row '1,2'"),
    "long row": ("Title\n\n" + CLEAN + '1,"D\nE",2\n1,DE,2,3\n', "line 9: the row"),
    "first of two": (CLEAN + "1,DE,x\n1\n", "line 5: column 'price'"),
    "totals": ("country,size,price\nDE,1,2\nFR,3,4\nTotal,4,6\n\n", "line 4: .*totals"),
    "open quote": (CLEAN + '1,DE,"2\n3,DE,4\n', "line 5: a quote"),
    "stray quote": (CLEAN + '1,"DE,2\n3,"FR",4\n', "line 5: a quote"),
    "cp1252": (CLEAN.encode("cp1252"), "line 3: column 'country'.*--encoding"),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding"),
    "duplicate": ("size,size,country,price\n1,2,DE,3\n", "2 columns named 'size'"),
    "missing": ("sise,country,price\n1,DE,3\n", "no column 'size'. Did you mean 'sise'"),
    "header only": ("size,country,price\n,\n", "no rows"),
    "empty": ("", "is empty"),
    "either mark": ("size;country;price\n1.234;DE;3\n", "line 2: column 'size' has '1.234'.*--decimal"),
    "units": ("size,country,price\n1 kg,a,1\n2 kg,a,1\n3.5 kg,a,1\n", "line 2: column 'size' has '1 kg'"),
    "two files in a zip": (zipped(CLEAN, CLEAN), "holds 2 files"),
    **{f"cut-off {name}": (pack(CLEAN.encode())[:-9], "data.csv.*cut off") for name, pack in PACKED.items()},
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused_by_name(name, tmp_path):
    content, message = REFUSED[name]
    with pytest.raises(DataError, match=message):
        read(saved(tmp_path, content), NAMES, ["price"])


def test_limits(tmp_path):
    with pytest.raises(DataError, match="line 1 is longer than 16 MiB"):
        read(saved(tmp_path, b"x" * (17 << 20)))
    with pytest.raises(DataError, match="line 22: this row is longer than 16 MiB"):
        score(saved(tmp_path, b"a\n" + b"1\n" * 20 + b"x" * (17 << 20)), [Column("a", "text")], block_bytes=99)
    with pytest.raises(DataError, match="more than 100,000 columns"):
        read(saved(tmp_path, "a," * 100_001))


def test_skipping_keeps_one_row_for_each_input_row(tmp_path):
    path = saved(tmp_path, "size,country,price\n007,DE,1\nx,FR,2\n3\n\n4.0, IT,inf\n5,,NA\n")
    (block,) = open_source(path, ReadOptions(on_bad_rows="skip")).blocks(COLUMNS, keep=["Size", "country"])
    table, bad, kept = block.decode()
    assert bad.tolist() == [False, True, True, True, False]
    assert table.to_pydict() == {
        "size": [7, None, None, None, 5],
        "country": ["DE", None, None, None, None],
        "price": [1, None, None, None, None],
    }
    assert kept.to_pydict() == {"Size": ["007", "x", None, "4.0", "5"], "country": ["DE", "FR", None, " IT", ""]}


def test_a_level_named_total_is_a_level(tmp_path):
    assert len(read(saved(tmp_path, "sex,n\nMale,1\nTotal,2\nMale,3\nTotal,4\n"))) == 4


def test_a_value_is_not_taken_for_the_header(tmp_path):
    assert open_source(saved(tmp_path, CLEAN), ReadOptions(), ["DE"]).names == NAMES


def test_one_column(tmp_path):
    assert read(saved(tmp_path, 'price\n1,5\n\n""\n2,25\n'), expected=["price"]) == [(1.5,), (None,), (2.25,)]


def test_a_saved_index_is_known_by_its_header(tmp_path):
    source = open_source(saved(tmp_path, ",Unnamed: 0.1,id,y\n0,0,0,5\n1,1,1,6\n"), ReadOptions())
    assert source.headers.index_names == {"Unnamed: 0", "Unnamed: 0.1"}


@pytest.mark.parametrize(
    "option",
    [{"encoding": "x"}, {"delimiter": "ab"}, {"decimal": ";"}, {"date_format": "dmy"}, {"on_bad_rows": "x"}],
)
def test_wrong_options(option):
    with pytest.raises(UsageError, match="--" + next(iter(option)).replace("_", "-")):
        ReadOptions(**option)


def test_progress_in_a_zip_archive_follows_the_text(tmp_path):
    path = saved(tmp_path, zipped("size\n" + "1234\n" * 200_000))
    blocks = open_source(path, ReadOptions(block_bytes=250_000)).blocks(COLUMNS[:1])
    assert [block.fraction for block in blocks] == pytest.approx([0.25, 0.5, 0.75, 1], abs=0.02)
