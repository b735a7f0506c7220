"""JSON Lines give the rows that were written, whichever way a block is parsed."""

import gzip
import io
import json
import random
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from data.reading import kinds, read, rows_of, saved, score

import streamgd
from streamgd.core.errors import DataError
from streamgd.core.schema import Column
from streamgd.data import ReadOptions, open_source


def lines(*records):
    return "".join((record if isinstance(record, str) else json.dumps(record)) + "\n" for record in records)


def random_records(rng, count):
    def record():
        note = "<" + "".join(rng.choices(["a", '"', "\\", "\n", "é", "}", "\u2028", "😀"], k=3)) + ">"
        return {
            "x": rng.choice([rng.randrange(-999, 999) / 8, 3, None]),
            "note": note,
            "flag": rng.random() < 0.5,
            "items": [rng.randrange(9), rng.randrange(9) / 2],
        }

    return [record() for _ in range(count)]


WRITERS = {
    "json": lambda records: lines(*records),
    "no nulls, CRLF": lambda records: "\r\n\r\n".join(
        json.dumps({k: v for k, v in record.items() if v is not None}, ensure_ascii=False) for record in records
    ),
    "indented, with a byte-order mark": lambda records: "\ufeff" + lines(*records).replace("\n", "\n \n  "),
    "gzip": lambda records: gzip.compress(lines(*records).encode()),
    "pandas": lambda records: pd.DataFrame(records).to_json(orient="records", lines=True),
    "polars": lambda records: pl.DataFrame(records, strict=False).write_ndjson(),
}


@pytest.mark.parametrize("block_bytes", [1, 500, 1 << 20])
@pytest.mark.parametrize("writer", WRITERS)
def test_any_records_read_back_equal(writer, block_bytes, tmp_path):
    records = random_records(random.Random(block_bytes), 40)
    for record in records:
        record["items"] = list(map(float, record["items"])) if writer == "polars" else record["items"]
    path = saved(tmp_path, WRITERS[writer](records))
    assert read(path, list(records[0]), block_bytes=block_bytes) == [tuple(record.values()) for record in records]


def test_from_a_pipe(monkeypatch):
    data = gzip.compress(lines({"x": 1}, {"x": 2.5}).encode())
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(data), isatty=lambda: False))
    assert read("-") == [(1,), (2.5,)]


def test_reading_can_begin_at_any_block_or_shard(tmp_path):
    records = random_records(random.Random(0), 3000)
    source = open_source(saved(tmp_path, lines(*records)), ReadOptions(block_bytes=20_000))
    columns = [Column("note", "text")]
    rows = [(record["note"],) for record in records]
    blocks = list(source.blocks(columns))
    assert rows_of(blocks[:4]) + rows_of(source.blocks(columns, blocks[3].end)) == rows
    shards = source.shards(40_000)
    assert len(shards) > 4
    assert [row for shard in shards for row in rows_of(source.blocks(columns, *shard))] == rows


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
@pytest.mark.parametrize("last", [3.5, "3.5"])
def test_kinds_go_by_spelling(last, block_bytes, tmp_path):
    first = {"n": 1, "day": "1970-01-02", "zip": "02134", "id": 2**62 + 1, "user": None}
    second = {"n": last, "day": "1970-01-01T00:00:01Z", "zip": "94110", "id": 5, "user": {"home": {"size": "7"}}}
    path = saved(tmp_path, lines(first, second))
    assert open_source(path, ReadOptions()).names == ["n", "day", "zip", "id", "user.home.size"]
    assert kinds(path) == ["number", "time", "text", "text", "number"]
    assert read(path, block_bytes=block_bytes) == [
        (1, 86_400, "02134", str(2**62 + 1), None),
        (3.5, 1, "94110", "5", 7),
    ]


def test_spark_vectors(tmp_path):
    dense, sparse = {"type": 1, "values": [1.0, 2.0]}, {"type": 0, "size": 2, "indices": [1], "values": [3.0]}
    assert read(saved(tmp_path, lines({"v": dense}, {"v": sparse}))) == [([1, 2],), ([0, 3],)]


def test_keys_and_types_that_come_late(tmp_path, limits):
    limits(json_head_bytes=1 << 20, text_probes=2)
    filler = lines({"x": 1, "pad": "." * 1000}) * 1400
    path = saved(tmp_path, filler + lines({"x": 1.5, "rare": 2}) + filler + lines({"x": "2", "late": "a"}))
    assert open_source(path, ReadOptions()).names == ["x", "pad", "late"]
    rows = score(path, [Column("x", "number"), Column("rare", "number"), Column("late", "text")])
    assert (len(rows), rows[1400], rows[-1]) == (2802, (1.5, 2, None), (2, None, "a"))


def test_a_key_that_begins_after_the_sample_is_named(tmp_path, limits):
    limits(json_head_bytes=1 << 20)
    x, late = np.random.default_rng(0).normal(size=(2, 4000))
    rows = [{"x": a, "y": a, "pad": "." * 1000} for a in x]
    for row, b in zip(rows[2500:], late, strict=False):
        row |= {"user": {"age": b}, "never": None, "y": row["x"] + 3 * b}
    (path := tmp_path / "log.jsonl.gz").write_bytes(gzip.compress(lines(*rows).encode(), 1))
    assert any("Left out 'user.age', first met" in note for note in streamgd.train(path, "y").summary()["notes"])
    model = streamgd.train(path, "y", features=["x", "user.age"])
    assert model.coefficients["user.age"] == pytest.approx(3)
    assert not model.summary()["notes"]


BAD_LINES = [
    '{"x": 2',
    '{"x":\n2}',
    '{"x": 2} {"x": 3}',
    '{"x": 2} null',
    "null",
    "[1]",
    '{"x": "two"}',
    '{"x": Infinity}',
    '{"x": {"a": 1}}',
    '{"v": 7}',
    '{"v": [1, "a"]}',
    '{"v": [1]}',
    '{"x": ' + "[" * 100_000 + "]" * 100_000 + "}",
]


@pytest.mark.parametrize("line", BAD_LINES, ids=lambda line: line[:20])
def test_a_bad_line_is_named_or_skipped(line, tmp_path):
    good = {"x": 1, "v": [1, 2]}
    path = saved(tmp_path, lines(good, "", good, line, good), "data.jsonl")
    columns = [Column("x", "number"), Column("v", "vector", 2)]
    with pytest.raises(DataError, match=r"data\.jsonl, line 4: .*--on-bad-rows skip"):
        score(path, columns)
    skipped = [(None, None)] * (line.count("\n") + 1)
    assert score(path, columns, on_bad_rows="skip") == [(1, [1, 2])] * 2 + skipped + [(1, [1, 2])]


def test_a_damaged_byte_costs_no_other_rows(tmp_path):
    rng = random.Random(1)
    records = random_records(rng, 10)
    text = lines(*records).encode()
    columns = [Column("x", "number"), Column("note", "text"), Column("items", "vector", 2)]
    rows = score(saved(tmp_path, text), columns)
    for _ in range(150):
        at = rng.randrange(10, len(text))
        damaged = text[:at] + rng.choice([b"", b'"', b"\n", b"\0", b"\xff", b"\\", b"{", b"]"]) + text[at + 1 :]
        found = score(saved(tmp_path, damaged), columns, on_bad_rows="skip")
        assert sum(row not in found for row in rows) <= 2
        assert len(found) >= len(rows) - (text[at] == ord("\n"))


@pytest.mark.parametrize("options", [{}, {"orient": "records"}, {"orient": "values"}, {"orient": "split"}])
@pytest.mark.parametrize("indent", [0, 2])
def test_one_json_document_is_refused(options, indent, tmp_path):
    path = saved(tmp_path, pd.DataFrame({"x": [1, 2], "y": [3, 4]}).to_json(indent=indent, **options))
    with pytest.raises(DataError, match=r"one JSON document.*lines=True"):
        read(path, expected=["y"])


@pytest.mark.parametrize("header", ["[size],[price]", "{size},{price}"])
def test_brackets_in_a_header_are_not_json(header, tmp_path):
    assert read(saved(tmp_path, header + "\n1,2\n")) == [(1, 2)]


def test_a_remark_above_the_objects_is_a_bad_line(tmp_path):
    with pytest.raises(DataError, match="line 1: the line '# export' is not one JSON object"):
        read(saved(tmp_path, lines("# export", {"x": 1, "y": 2})))


def test_a_key_in_two_spellings_is_one_column_unless_a_line_has_both(tmp_path):
    path = saved(tmp_path, '{"x": 1, "t": "a"}\n{"X": 2.5, "t": "b"}\n{"x": 3, "T ": 7}\n')
    assert read(path) == [(1, "a"), (2.5, "b"), (3, "7")]
    assert read(saved(tmp_path, '{"x": 1}\n{"X": 2, "x": 3}\n')) == [(1, None), (3, 2)]


def test_two_spellings_stay_apart_for_a_model_that_has_both(tmp_path):
    model = streamgd.train({"t": [0, 1, 0, 1, 2], "T": [0, 0, 1, 1, 5], "y": [0, 1, 100, 101, 502]}, "y")
    predicted = model.predict(saved(tmp_path, '{"t": 1}\n{"T": 1}\n'))
    assert list(predicted) == pytest.approx([model.predict_one({"t": 1}), model.predict_one({"T": 1})])


def test_a_line_with_both_spellings_beyond_the_sample_is_refused(tmp_path, limits):
    limits(json_head_bytes=1, json_probe_bytes=30)
    lines = '{"t": 1}\n{"T": 2}\n' * 80_000
    with pytest.raises(DataError, match=r"line 160001.*'t' and 'T'"):
        read(saved(tmp_path, lines + '{"t": 1, "T": 7}\n' + lines[:180_000]))


IDS = {
    "unsigned": [2**63 + 1, 2**63 + 2, 7],
    "beyond 64 bits": [10**30 + 1, 10**30 + 2, -1],
    "beside a fraction": [0.5, 2**53 + 1, 2**53 + 3],
}


@pytest.mark.parametrize("filler", [0, 1200])
@pytest.mark.parametrize("case", IDS)
def test_long_integers_keep_their_digits(case, filler, tmp_path, limits):
    limits(json_head_bytes=1)
    ids = [1] * filler + IDS[case]
    path = saved(tmp_path, gzip.compress(lines(*({"id": n, "pad": "." * 1000} for n in ids)).encode(), 1))
    assert read(path, ["id"], text=["id"]) == [(str(n),) for n in ids]
    [block] = open_source(path, ReadOptions()).blocks([], keep=["id"])
    assert block.decode().kept["id"].to_pylist() == list(map(str, ids))


def test_a_dotted_key_and_an_inner_key_are_one_column(tmp_path, limits):
    flat, inner = {"a.b": 1}, {"a": {"b": 2.5}}
    assert read(saved(tmp_path, lines(flat, inner))) == [(1,), (2.5,)]
    limits(json_head_bytes=1)
    for usual, before in [(flat, 0), (flat, 1200), (inner, 1200)]:
        text = lines(usual | {"pad": "." * 1000}) * before + lines(flat | inner)
        with pytest.raises(DataError, match=f"line {before + 1}: 'a.b' is both a key and a key inside an object"):
            read(saved(tmp_path, gzip.compress(text.encode(), 1)))


def bag(rng, keys):
    return {f"k{n}": rng.randrange(4) for n in rng.sample(range(keys), rng.randrange(4))}


@pytest.mark.parametrize("keys", [70, 5000])
@pytest.mark.parametrize("always", [{}, {"bias": 1}])
def test_bags_are_maps(keys, always, tmp_path):
    rng = random.Random(0)
    carts = [bag(rng, keys + 10 * len(always)) | always for _ in range(5000)] + [{"new": 2.5}]
    path = saved(tmp_path, lines(*({"cart": cart} for cart in carts)))
    found = [dict(cart) for (cart,) in read(path, ["cart"], block_bytes=30_000)]
    assert found == [{key: value for key, value in cart.items() if value} for cart in carts]


def test_records_with_optional_keys_are_columns_and_names_decide(tmp_path):
    rng = random.Random(0)
    path = saved(tmp_path, lines(*({"user": {"k9": 1} | bag(rng, 6), "cart": bag(rng, 90)} for _ in range(200))))

    def names(*expected, **options):
        return {name.rstrip("0123456789") for name in open_source(path, ReadOptions(**options), expected).names}

    assert names() == {"user.k", "cart"}
    assert names("user", "cart.k1") == {"user", "cart.k"}
    assert names(ignore=("cart.k1",)) == {"user.k", "cart.k"}


def test_a_map_whose_first_line_stands_alone(tmp_path):
    rows = [{"cart": {f"k{n}": 1}, "pad": "." * 70_000} for n in range(70)]
    assert read(saved(tmp_path, lines(*rows)), ["cart"]) == [([(f"k{n}", 1)],) for n in range(70)]


def test_a_record_whose_keys_take_turns_keeps_its_columns(tmp_path):
    users = [[{"age": 20 + n % 50}, {"income": 1000 * (n % 37)}, {"page": "ab"[n % 2]}][n % 3] for n in range(300)]
    path = saved(tmp_path, lines(*({"user": user, "y": user.get("age", 45)} for user in users)))
    assert streamgd.train(path, "y").predict(path) == pytest.approx([user.get("age", 45) for user in users])


@pytest.mark.parametrize("small", ["a.jsonl", "c.jsonl"])
def test_an_object_that_is_a_map_in_one_file_is_one_in_all(small, tmp_path):
    rows = [{"cart": {f"k{n % 80}": 1 + n % 3}, "y": n % 80 * (1 + n % 3)} for n in range(400)]
    paths = sorted([saved(tmp_path, lines(*rows), "b.jsonl"), saved(tmp_path, lines(*rows[:5]), small)])
    model = streamgd.train(paths, "y", l2=0)
    assert model.coefficients == pytest.approx({f"cart[k{n}]": n for n in range(80)}, abs=1e-4)
    assert not any("no column" in note for note in model.summary()["notes"])
    assert model.predict(tmp_path / small) == pytest.approx([model.predict_one(row) for row in rows[:5]])


@pytest.mark.parametrize("own", [lambda n: {f"k{n}": 1}, lambda n: {"a": {f"k{n}": {"b": 1}}}])
def test_a_key_for_each_line_is_refused_unless_columns_are_chosen(own, tmp_path):
    path = saved(tmp_path, lines(*({"x": n, "y": 2 * n} | own(n) for n in range(1500))))
    with pytest.raises(DataError, match=r"keys of which a row has only a few.*limit is 1,000"):
        streamgd.train(path, "y")
    assert streamgd.train(path, "y", features="x").coefficients["x"] == pytest.approx(2)


def test_short_lines_with_many_absent_keys_come_in_small_chunks(tmp_path):
    full = {f"k{n}": 0 for n in range(100)}
    path = saved(tmp_path, lines(full, *({"k0": n} for n in range(1, 1000))))
    source, columns = open_source(path, ReadOptions(block_bytes=10_000)), [Column(name, "number") for name in full]
    blocks = list(source.blocks(columns))
    assert max(block.decode().table.nbytes for block in blocks) < 100_000
    rows = rows_of(blocks[:3]) + rows_of(source.blocks(columns, blocks[2].end))
    assert [row[0] for row in rows] == list(range(1000))


@pytest.mark.parametrize("option", ["categorical", "text"])
def test_an_option_that_names_a_key_makes_columns_of_its_object(option, tmp_path):
    rows = ({"user": {f"k{n % 70}": f"w{n % 3}"}, "y": n % 12} for n in range(420))
    model = streamgd.train(saved(tmp_path, lines(*rows)), "y", **{option: "user.k1"})
    assert "user.k0=w0" in model.coefficients or "user.k0=w1" in model.coefficients


def test_a_warm_start_reads_an_object_as_its_model_did(tmp_path):
    model = streamgd.train(saved(tmp_path, lines(*({"cart": {f"k{n % 70}": 1}, "y": n % 4} for n in range(140)))), "y")
    later = saved(tmp_path, lines(*({"cart": {"k1": n}, "y": n} for n in range(40))), "later.jsonl")
    assert streamgd.train(later, "y", warm_start=model).coefficients.keys() == model.coefficients.keys()
