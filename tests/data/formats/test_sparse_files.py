"""libsvm and Vowpal Wabbit text, and the other forms of a sparse column."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.reading import kinds, read, rows_of, saved, score
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import streamgd
from streamgd.core.errors import DataError
from streamgd.core.schema import Column
from streamgd.data import ReadOptions, open_source
from streamgd.values.vectors import SPARK_VECTOR


def matrix(rows=200, columns=3000):
    rng = np.random.default_rng(0)
    X = sparse.random_array((rows, columns), density=0.002, rng=rng, format="csr")
    X.data = rng.normal(size=X.nnz) * 10.0 ** rng.integers(-30, 30, X.nnz)
    return X


def dense(rows, columns, base=0):
    X = np.zeros((len(rows), columns))
    for row, entries in zip(X, rows, strict=True):
        for name, value in entries:
            row[int(name) - base] += value
    return X


@pytest.mark.parametrize("base", [0, 1])
def test_libsvm_is_read_as_scikit_learn_reads_it(tmp_path, base):
    path, y = tmp_path / "rows", np.random.default_rng(1).normal(size=200)
    dump_svmlight_file(matrix(), y, str(path), zero_based=not base, query_id=np.arange(200) // 7, comment="a: b")
    X, y, queries = load_svmlight_file(path, n_features=3000, zero_based=not base, query_id=True)
    labels, entries, found = zip(*read(path, ["label", "features", "qid"], ["label"], block_bytes=999), strict=True)
    np.testing.assert_allclose(dense(entries, 3000, base), X.toarray(), rtol=5e-16)
    np.testing.assert_allclose(labels, y, rtol=5e-16)
    assert list(map(int, found)) == list(queries)
    assert kinds(path) == ["number", "sparse"]


def test_libsvm_as_people_write_it(tmp_path):
    text = "\ufeff-1\r\n+1 \t007:1.  9:-.5E1 10:0 # doc 7\r\n\r\n  # a remark\r\n3:2#x\r\n+1 1:1e-400"
    assert read(saved(tmp_path, gzip.compress(text.encode()), "a.gz"), ["label", "features", "comment"]) == [
        (-1, [], None),
        (1, [("7", 1), ("9", -5)], "doc 7"),
        (None, [("3", 2)], "x"),
        (1, [], None),
    ]
    assert read(saved(tmp_path, "cat 1:1\ndog 2:1\n")) == [("cat", [("1", 1)]), ("dog", [("2", 1)])]


LINES = {
    "1 2 3 'row|a x:2 y": (1, 2, 3, "row", [("x", 2), ("y", 1)], [], []),
    "-1 0.5 row|a:2 x:3 y|b z |a x": (-1, 0.5, 0, "row", [("x", 6), ("y", 2), ("x", 1)], [("z", 1)], []),
    "1 2|b é": (1, 1, 0, "2", [], [("é", 1)], []),
    "1 'row |b\tx\ty:0 ": (1, 1, 0, "row", [], [("x", 1)], []),
    "1007\t1 2 |a x": (1, 2, 0, None, [("x", 1)], [], []),
    "a b:c\t -1\t2 'row|a x": (-1, 2, 0, "row", [("x", 1)], [], []),
    "1007\t|a x": (None, 1, 0, None, [("x", 1)], [], []),
    "| x #y |": (None, 1, 0, None, [], [], [("x", 1), ("#y", 1)]),
    "'row |a:2 town:york": (None, 1, 0, "row", [("town:york", 1)], [], []),
}


def test_vowpal_wabbit_lines(tmp_path):
    path = saved(tmp_path, "\n".join(LINES), "rows")
    assert read(path, ["label", "importance", "initial", "tag", "a", "b", "features"], text=["tag"]) == [
        *LINES.values()
    ]
    with open_source(path, ReadOptions()) as source:
        assert (source.names, source.headers.weight, source.headers.offset) == (
            ["label", "a", "b", "features"],
            "importance",
            "initial",
        )
    assert score(path, [Column("absent", "sparse")]) == [([],)] * len(LINES)
    assert read(saved(tmp_path, "1 'n|tag x |label y\n"), ["label", "|tag"]) == [(1, [("x", 1)])]


@pytest.mark.parametrize(
    ("good", "bad", "words"),
    [
        ("1 1:2", "1 1:2 3", "'3' is not an index and a finite number"),
        ("1 1:2", "1 1:nan", "'1:nan' is not"),
        ("1 1:2", "1 1:1e999", "'1:1e999' is not"),
        ("1 1:2", "1 qid:x 1:2", "'qid:x' is not"),
        ("1 1:2", "1 1:1e101", "1e\\+101 for '1'"),
        ("1 1:2", "1,2 1:2", "multilabel"),
        ("1 1:2", "-1:0.5 1:2", "label:weight is not read"),
        ("1 1:2", "one 1:2", "'one', which is not a number"),
        ("1 | x:2", "1 x:2", "no | before"),
        ("1 | x:2", "1 heavy | x", "'heavy' is no importance weight"),
        ("1 | x:2", "1 2 3 4 | x", "'4' is no importance weight"),
        ("1 | x:2", "1 | x:1.2.3", "'x:1.2.3' has no finite number"),
        ("1 | x:2", "1 | x:", "'x:' has no finite number"),
        ("1 | x:2", "1 | :3", "':3' has .* no name"),
        ("1 | x:2", "1 | x:inf", "'x:inf' has no finite number"),
        ("1 | x:2", "1 |:big x", "scale of its namespace"),
        ("1 | x:2", "1 | caf\xe9", "not UTF-8"),
        ("1 | x:2", "1:0.5 2:1 | x", "cost-sensitive"),
    ],
)
def test_a_bad_line_is_named_or_skipped(tmp_path, good, bad, words):
    path = saved(tmp_path, (f"{good}\n\n" * 20 + f"{bad}\n{good}\n").encode("latin-1"), "rows")
    with pytest.raises(DataError, match=f"rows, line 41: .*{words.replace('|', '.')}"):
        read(path, block_bytes=200)
    rows = read(path, on_bad_rows="skip")
    assert rows == [rows[0]] * 20 + [(None, None), rows[0]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1:2:0.4 | a c\n", "contextual bandit"),
        ("1:0 2:1 | a\n", "cost-sensitive"),
        ("shared |u tom\n0:1:0.5 |a x\n|a y\n|a z\n\n", "multi-line"),
        ("1,3 | a\n", "multilabel"),
    ],
)
def test_other_kinds_of_label_are_refused_by_name(tmp_path, text, words):
    with pytest.raises(DataError, match=f"line 1: .*{words}"):
        streamgd.train(saved(tmp_path, text * 3), "label")
    with pytest.raises(DataError):
        streamgd.train(saved(tmp_path, text * 3), "label", on_bad_rows="skip")


@pytest.mark.parametrize("row_id", ["100{}", "row-{}", "2024-01-01 10:{}"])
def test_a_row_id_before_a_tab_is_not_the_label(tmp_path, row_id):
    path = saved(tmp_path, "".join(f"{row_id.format(n)}\t{2 * n} |a x:{n}\n" for n in range(30)), "rows")
    assert streamgd.train(path, "label").predict(path) == pytest.approx(2 * np.arange(30), abs=1e-6)


@pytest.mark.parametrize("label", ["1", "-1", "2.5"])
def test_a_weight_after_a_libsvm_label_is_refused_by_name(tmp_path, label):
    path = saved(tmp_path, f"{label}:0.5 3:1\n0:2 4:1\n" * 9, "rows")
    with pytest.raises(DataError, match=r"line 1: .*label:weight"):
        streamgd.train(path, "label", on_bad_rows="skip")


@pytest.mark.parametrize(("width", "density"), [(6, 0.9), (40, 0.2), (3000, 0.002)])
def test_a_libsvm_file_and_its_matrix_are_scored_alike_or_refused(tmp_path, width, density):
    X = sparse.random_array((300, width), density=density, rng=0, format="csr")
    y, path, test = X @ np.random.default_rng(0).normal(size=width), str(tmp_path / "a"), str(tmp_path / "b")
    dump_svmlight_file(X, y, path, zero_based=False)
    dump_svmlight_file(X[:100], y[:100], test, zero_based=False)
    model = streamgd.train(path, "label")
    for file in (path, test):
        expected = model.predict(file)
        for zero_based in (False, True):
            loaded = load_svmlight_file(file, zero_based=zero_based)[0]
            assert model.predict(loaded) == pytest.approx(expected)
            assert model.predict(loaded.toarray()) == pytest.approx(expected)
    of_matrix = streamgd.train({"features": X, "label": y}, "label")
    assert of_matrix.predict(X[:100]) == pytest.approx(expected)
    with pytest.raises(DataError, match=r"from 1.*load_svmlight_file"):
        of_matrix.predict(path)
    dump_svmlight_file(X[:100], y[:100], test)
    assert of_matrix.predict(test) == pytest.approx(expected)


def test_a_matrix_that_may_count_either_way_needs_its_name(tmp_path):
    model = streamgd.train(saved(tmp_path, "1 1:1\n2 2:1\n3 3:1\n" * 20), "label")
    X = sparse.csr_array([[0, 1, 0]])
    with pytest.raises(DataError, match="zero_based=True"):
        model.predict(X)
    assert model.predict({"features": X}) == pytest.approx([1], abs=0.01)


@pytest.mark.parametrize("text", ["id | label\n1 | 2\n", "2020 | label\n1 | 2\n", "x y|label\n1|2\n"])
def test_a_table_with_bars_stays_a_table(tmp_path, text):
    assert read(saved(tmp_path, text), expected=["label"]) == [(1, 2)]


def test_a_namespace_that_comes_late_is_kept_unless_it_is_ignored(tmp_path):
    text = "1 |a a_rather_long_name_of_a_feature\n" * 40_000 + "2 5 |a x |late y:2 |id 7\n"
    path = saved(tmp_path, gzip.compress(text.encode(), 1))
    with open_source(path, ReadOptions(ignore=("id",))) as source:
        columns = source.sample([*source.names, source.headers.weight]).columns
        assert rows_of(source.blocks(columns))[-1] == (2, [("x", 1)], [("late^y", 2)], 5)
    assert read(path, ["late"], expected=["late"])[-1] == ([("y", 2)],)


@pytest.mark.parametrize("form", ["csr_matrix", "csc_array", "coo_array", "lil_matrix", "dok_array", "bsr_array"])
def test_scipy_matrices(form):
    X = getattr(sparse, form)(matrix())
    np.testing.assert_equal(dense([row for (row,) in read(X, block_bytes=999)], 3000), X.toarray())
    assert read({"f": getattr(sparse, form)(np.eye(2, dtype=bool)), "y": [3, 4]}) == [([("0", 1)], 3), ([("1", 1)], 4)]
    assert read(getattr(sparse, form)(np.array([[1, 2]])), expected=["x1"]) == [([("0", 1)], 2)]


def test_maps_and_tags_are_alike_in_every_source(tmp_path):
    maps = [{f"k{n}": n + 0.5, "zero": 0, "none": None, "mark": -9} for n in range(99)] + [{}, None]
    tags = [[], None, ["a", None, "-9", "a"]] + [["b"]] * 98
    table = pa.table({"f": pa.array(maps, pa.map_(pa.string(), pa.float32())), "tags": tags})
    pq.write_table(table, tmp_path / "rows.parquet")
    lines = "".join(json.dumps({"f": f, "tags": t}) + "\n" for f, t in zip(maps, tags, strict=True))
    expected = [[(f"k{n}", n + 0.5)] for n in range(99)] + [[], []], [[], [], [("a", 1)] * 2] + [[("b", 1)]] * 98
    columns = {"f": maps, "tags": tags}
    for data in (
        table,
        tmp_path / "rows.parquet",
        saved(tmp_path, lines),
        columns,
        pd.DataFrame(columns),
        table.to_pandas(),
    ):
        rows = read(data, missing="-9", block_bytes=400)
        assert ([f or [] for f, _ in rows], [t or [] for _, t in rows]) == expected
    assert score(saved(tmp_path, '{"f": {"a": 2, "b": "x"}}\n'), [Column("f", "sparse")]) == [([("a", 2), ("b=x", 1)],)]
    words = pa.array([{7: "x"}], pa.map_(pa.int8(), pa.string()))
    assert read({"f": words}) == [([("7=x", 1)],)]


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e101])
def test_an_entry_must_be_a_number_to_learn_from(value):
    for column in ([{"1": 1.0}, {"1": value}], sparse.csr_array([[0, 1], [0, value]])):
        with pytest.raises(DataError, match=r"row 2: column 'f' has .* for '?1'?, but an entry must be a finite"):
            read({"f": column})
        assert read({"f": column}, on_bad_rows="skip") == [([("1", 1)],), (None,)]


def test_wide_spark_vectors_stay_sparse(tmp_path):
    rows = [{"type": 0, "size": 1 << 24, "indices": [n, 9_000_000], "values": [1.0, 2.0]} for n in range(500)]
    pq.write_table(pa.table({"f": pa.array(rows, SPARK_VECTOR)}), tmp_path / "rows.parquet")
    with open_source(tmp_path / "rows.parquet", ReadOptions()) as source:
        [block] = source.blocks(source.sample(["f"]).columns)
        assert rows_of([block]) == [([(str(n), 1), ("9000000", 2)],) for n in range(500)]


def test_orc_is_refused_by_name(tmp_path):
    pytest.importorskip("pyarrow.orc").write_table(pa.table({"y": [1.0]}), tmp_path / "rows")
    with pytest.raises(DataError, match="is an ORC file"):
        read(tmp_path / "rows")
    assert read(saved(tmp_path, "ORCID,y\n1,2\n")) == [(1, 2)]


def test_floats_for_a_time_are_unix_times_like_integers():
    for seconds in (1_700_000_000, 1_700_000_000_000):
        assert score({"at": [float(seconds), None]}, [Column("at", "time")]) == [(1.7e9,), (None,)]


def test_an_initial_prediction_counts_though_training_had_none(tmp_path):
    model = streamgd.train(saved(tmp_path, "".join(f"{2 * n} | x:{n}\n" for n in range(1, 30))), "label")
    path = saved(tmp_path, "106 1 100 | x:3\n8 | x:4\n")
    assert np.asarray(model.predict(path)) == pytest.approx([106, 8], abs=1e-3)
    assert model.evaluate(path)["rmse"] < 1e-3


def test_long_names_numbers_and_namespaces(tmp_path):
    names = ["n" * length for length in (7, 8, 9, 55, 56, 57, 130)]
    numbers = ["0." + "0" * 30 + "125", "1" * 25, "-12345678901234567890.5e-3", "00000000000000000000007", ".5", "5."]
    line = "1 " + " ".join(f"|{name} {name}:{number}" for name, number in zip(names, numbers, strict=False))
    [(_, *columns)] = read(saved(tmp_path, f"{line} |last {names[-1]}\n"))
    expected = zip(names, [*map(float, numbers), 1], strict=True)
    assert columns == [[(name, pytest.approx(value, rel=1e-15))] for name, value in expected]
