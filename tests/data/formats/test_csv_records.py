"""The block cutter against Python's own reader, which sees the text whole."""

import csv
import io
import random

import pytest
from data.reading import rows_of, saved, score

from streamgd.core.errors import DataError
from streamgd.core.schema import Column
from streamgd.data import ReadOptions, open_source
from streamgd.data.files.file import TextStream
from streamgd.data.formats.text import cutting

COLUMNS = [Column("n", "number"), Column("a", "text"), Column("b", "text")]


def parsed(data):
    return list(csv.reader(io.StringIO(data.decode(), newline=""), skipinitialspace=True))


@pytest.mark.parametrize("seed", range(40))
def test_any_bytes_are_cut_only_between_records(seed, limits):
    rng = random.Random(seed)
    limits(record_margin=rng.choice([1, 4, 30]))
    data = "".join(rng.choices('a,"\n\r ', [6, 3, rng.choice([0, 0.2, 3]), 2, 1, 1], k=500)).encode()
    size = rng.randint(1, 80)
    chunks = list(cutting.cut(TextStream(io.BytesIO(data).read, float), ",", size))
    assert b"".join(chunk.data for chunk in chunks) == data
    assert [row for chunk in chunks for row in parsed(chunk.data)] == parsed(data)
    for index, chunk in enumerate(chunks):
        rest = cutting.cut(TextStream(io.BytesIO(data[chunk.offset :]).read, float), ",", size, chunk.offset)
        assert [later[:3] for later in rest] == [later[:3] for later in chunks[index:]]


def random_table(rng, rows):
    """The text, its rows, and the line on which each starts."""

    def field():
        if rng.random() < 0.5:
            value = rng.choice(["x", '5" pipe', 'a""b', "é"])
            return value, value
        value = "<" + "".join(rng.choices(["a", ",", '"', "\n", "\r\n", ' "', "1,2,3"], k=4)) + ">"
        return rng.choice(["", " "]) + '"' + value.replace('"', '""') + '"', value

    text, values, lines = "n,a,b\n", [], []
    for number in range(rows):
        (first, a), (second, b) = field(), field()
        lines.append(len(text.splitlines()) + 1)
        text += f"{number},{first},{second}" + rng.choice(["\n", "\r\n", "\r", "\n\n", "\n,\n", "\n \n"])
        values.append((number, a, b))
    return text, values, lines


@pytest.mark.parametrize("seed", range(15))
def test_blocks_hold_the_rows_and_know_their_lines(seed, tmp_path):
    rng = random.Random(seed)
    text, values, lines = random_table(rng, 40)
    source = open_source(saved(tmp_path, text), ReadOptions(block_bytes=rng.choice([1, 30, 200, 9999])), ["n"])
    blocks = list(source.blocks(COLUMNS))
    assert rows_of(blocks) == values
    places = [block.place(row) for block in blocks for row in range(len(block.decode().table))]
    assert [int(place.rpartition(" ")[2]) for place in places] == lines


@pytest.mark.parametrize(("cell", "level"), [("x", "x"), ('"x\r\ny"', "x\r\ny"), ("x" * 200, "x" * 200)])
def test_the_steps_in_which_a_block_is_parsed_change_nothing(cell, level, tmp_path, limits):
    numbers = {"-1": -1, ".5": 0.5, "NA": None, "-nan": None, "2": 2}
    for last in ("3", "-", "."):
        lines = [f"{number},{cell},z\r\n" for number in [*numbers] * 4 + [last]]
        path = saved(tmp_path, "n,a,b\r\n" + "".join(lines))
        expected = [(n, level, "z") for n in [*numbers.values()] * 4 + [3 if last == "3" else None]]
        for step in range(20, 50):
            limits(csv_cached_bytes=step)
            assert score(path, COLUMNS) == expected


@pytest.mark.parametrize("seed", range(3))
def test_shards_begin_between_records_among_quoted_line_breaks(seed, tmp_path):
    body = random_table(random.Random(seed), 300)[0].removeprefix("n,a,b\n")
    source = open_source(saved(tmp_path, "n,a,b\n" + body * 25), ReadOptions(block_bytes=9_000), ["n"])
    shards = source.shards(18_000)
    assert len(shards) > 8
    together = [(b.start, b.end) for start, stop in shards for b in source.blocks(COLUMNS, start, stop)]
    assert together == [(b.start, b.end) for b in source.blocks(COLUMNS)]


def test_a_shard_that_would_begin_inside_a_huge_quoted_value_is_refused(tmp_path):
    text = "n,a,b\n" + "1,x,y\n" * 20 + '2,x,"' + "3,x,y\n" * 100_000 + '"\n4,x,y\n'
    source = open_source(saved(tmp_path, text), ReadOptions(block_bytes=300_000), ["n"])
    assert len(rows_of(source.blocks(COLUMNS))) == 22
    with pytest.raises(DataError, match="very long quoted value"):
        list(source.blocks(COLUMNS, *source.shards(300_000)[0]))
