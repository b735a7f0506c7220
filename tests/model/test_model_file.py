"""Model files: those of released formats keep opening, and no other file is taken for one."""

import json
import pickle
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from databases import ENGINES, TABLE
from samples import FEATURES, houses

import streamgd
from streamgd.model import file

STORED = Path(__file__).parents[1] / "stored" / "1"
EXPECTED = json.loads((STORED / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("name", EXPECTED)
def test_stored_models_and_checkpoints_open_whole(name):
    model = streamgd.load(STORED / name)
    np.testing.assert_allclose(model.margins(STORED / "houses.csv")[:5], EXPECTED[name]["margins"], rtol=1e-9)
    assert model.describe()["rows_seen"] == EXPECTED[name]["rows_seen"]
    model.learn_one({"size": 1000, "age": 0.01, "town": "Rye"}, model.predict_one({"size": 1000}))
    assert model.summary()["rows_seen"] == EXPECTED[name]["rows_seen"] + 1


@pytest.mark.parametrize("name", [name.removesuffix(".ckpt") for name in EXPECTED if name.endswith(".ckpt")])
def test_stored_checkpoints_resume(tmp_path, name):
    shutil.copy(STORED / f"{name}.ckpt", tmp_path)
    finished = streamgd.load(STORED / name)
    options = finished.options | {"latest_year": None}  # as they were given
    finished = streamgd.train(STORED / "houses.csv", **options)  # today's fits are not the stored ones to the digit
    model = streamgd.train(STORED / "houses.csv", **options, model=tmp_path / name, same_data=True)
    data = STORED / "houses.csv"
    if finished.summary()["solver"] == "sgd":  # its first steps were those of its release
        assert model.summary()["holdout_loss"] < 1.01 * finished.summary()["holdout_loss"]
    else:
        np.testing.assert_allclose(model.margins(data), finished.margins(data), atol=1e-6)
    assert model.summary()["rows_read"] == finished.summary()["rows_read"]


@pytest.mark.parametrize("name", ["logistic.sgd", "softmax.sgd", "least-squares.sgd"])
def test_a_released_model_predicts_an_unseen_level_as_it_did(name, tmp_path):
    expected = json.loads((STORED / "unseen.json").read_text("utf-8"))[name]
    streamgd.load(STORED / name).save(tmp_path / name)
    for model in (streamgd.load(STORED / name), streamgd.load(tmp_path / name)):
        assert model.margins({"size": [900], "age": [0.01], "town": ["Rye"]}).tolist() == [pytest.approx(expected)]


FORMAT_2 = STORED.parent / "2"
EXPECTED_2 = json.loads((FORMAT_2 / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("name", EXPECTED_2)
def test_files_of_format_2_open_whole_and_learn_on(name, tmp_path):
    data, expected = FORMAT_2 / "houses.csv", EXPECTED_2[name]
    if name == "curves.sgd":  # it had no errors then, and now has those of the same job today
        today = streamgd.train(data, **streamgd.load(FORMAT_2 / name)._state.settings.binding())
        expected = expected | {"error": today.describe()["standard_errors"]["size"]}
    streamgd.load(FORMAT_2 / name).save(tmp_path / name)
    for model in (streamgd.load(FORMAT_2 / name), streamgd.load(tmp_path / name)):
        found = model.describe()
        np.testing.assert_allclose(model.margins(data)[:5], expected["margins"], rtol=1e-9)
        assert found["rows_seen"] == expected["rows_seen"]
        assert found.get("standard_errors", {}).get("size", 0) == pytest.approx(expected["error"] or 0, rel=1e-3)
    if found["finished"] and not found["absorbed"]:
        warm = streamgd.train(pd.read_csv(data), found["target"], warm_start=model)
        assert np.abs(warm.margins(data) - model.margins(data)).mean() < 0.2 * model.margins(data).std()
        model.learn_one(row := {"size": 1000, "age": 0.01, "town": "Rye"}, model.predict_one(row))
        assert model.summary()["rows_seen"] == expected["rows_seen"] + 1


def test_levels_of_format_2_that_differ_by_a_variation_selector_stay_apart(dialect, tmp_path):
    streamgd.load(FORMAT_2 / "hearts.sgd").save(tmp_path / "m")
    rows = pa.table({"c": ["\u2764\ufe0f", "\u2764", "YORK"] * 2, "x": [0.0] * 3 + [1.0] * 3})
    model = streamgd.load(tmp_path / "m")
    in_sql = ENGINES[dialect](model.to_sql(TABLE, dialect), rows)["prediction"]
    for found in model.predict(rows), [*map(model.predict_one, rows.to_pylist())], in_sql:
        np.testing.assert_allclose(found, [1, 5, 9, 2, 7, 12], atol=1e-6)


def test_a_tweedie_model_of_format_2_keeps_its_level_in_a_warm_start():
    rows = pd.read_csv(FORMAT_2 / "houses.csv")
    warm = streamgd.train(rows[:40], "cost", warm_start=FORMAT_2 / "tweedie.sgd")
    assert warm.predict(rows).mean() == pytest.approx(rows["cost"].mean(), rel=0.1)


@pytest.mark.parametrize("name", [name.removesuffix(".ckpt") for name in EXPECTED_2 if name.endswith(".ckpt")])
def test_checkpoints_of_format_2_resume(name, tmp_path, monkeypatch, small_blocks):
    for part in (f"{name}.ckpt", "houses.csv"):
        shutil.copy(FORMAT_2 / part, tmp_path)
    monkeypatch.chdir(tmp_path)
    model = streamgd.train("houses.csv", **streamgd.load(f"{name}.ckpt").options, model=name, same_data=True)
    expected = streamgd.load(FORMAT_2 / name).margins("houses.csv").clip(-10)
    assert model.summary()["converged"] and model.summary()["rows"] == 840
    assert (
        np.abs(model.margins("houses.csv").clip(-10) - expected).max()
        < (0.2 if "shrunk" in name else 0.01) * expected.std()
    )


def test_a_released_pickle_opens():
    model = pickle.loads((STORED / "logistic.pickle").read_bytes())
    assert model.coefficients == streamgd.load(STORED / "logistic.sgd").coefficients


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("folder", [STORED, FORMAT_2])
def test_released_pickles_of_estimators_predict_and_learn_on(folder):
    frame = pd.read_csv(folder / "houses.csv")
    X = frame[FEATURES]
    for estimator, target, expected in pickle.loads((folder / "estimators.pickle").read_bytes()):
        in_river = hasattr(estimator, "learn_one")
        predicted = estimator.predict_many(X[:20]) if in_river else estimator.predict(X[:20])
        assert predicted.tolist() == pytest.approx(expected)
        (estimator.learn_many if in_river else estimator.partial_fit)(X, frame[target])
        assert (estimator.model if in_river else estimator.model_).summary()["rows_seen"] >= 2 * len(X)
        assert type(estimator).__name__ in repr(estimator)


def resealed(data):
    return data[:-4] + struct.pack("<I", zlib.crc32(data[:-4]))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: b"", "not a streamgd model"),
        (lambda data: b"\x80\x04pickle", "not a streamgd model"),
        (lambda data: data[:10], "cut off"),
        (lambda data: data[:-1], "cut off"),
        (lambda data: data[:-50] + bytes([data[-50] ^ 1]) + data[-49:], "damaged"),
        (lambda data: resealed(data[:8] + b"\x04" + data[9:]), "newer"),
        (lambda data: resealed(data.replace(b'"name":"squared"', b'"name":"exec(1)"')), "damaged"),
        (lambda data: resealed(data.replace(b'"shape":[3,3]', b'"shape":[3,2]')), "damaged"),
    ],
)
def test_other_files_are_refused_by_name(frame, tmp_path, spoil, words):
    streamgd.train(frame, "price", features=FEATURES, model=(path := tmp_path / "houses.sgd"))
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(streamgd.ModelFileError, match=f"houses.sgd .*{words}"):
        streamgd.load(path)


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_any_contents_read_back_equal(compact, seed):
    rng = np.random.default_rng(seed)
    arrays = [
        (rng.normal(size=shape) * scale * (rng.random(shape) < share)).astype(through).astype(dtype)
        for shape in [(0, 3), (5,), (700,), (300, 2)]
        for scale, through, dtype in [
            (1, "f8", "f8"),
            (1, "f4", "f8"),
            (9, "i8", "f8"),
            (1e6, "i8", "i8"),
            (99, "i4", "i4"),
        ]
        for share in rng.random(2)
    ]
    contents = {"a": {"arrays": [*arrays, arrays[-1].copy()], "path": [np.inf, -np.inf, np.nan, None, 1.5, "é\ud800"]}}
    data = b"".join(file.pieces(contents, compact))
    found = file.ModelFile(data, "m").take_section("a")
    np.testing.assert_equal(found, contents["a"])
    assert [array.dtype for array in found["arrays"]] == [array.dtype for array in contents["a"]["arrays"]]
    json.loads(data[20:][: struct.unpack_from("<Q", data, 12)[0]], parse_constant=pytest.fail)


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from leaves(value[key], (*path, key))
    else:
        yield path


@pytest.mark.parametrize("options", [{}, {"solver": "lbfgs"}, {"solver": "sgd", "batch_size": 4}])
def test_a_header_that_does_not_fit_its_arrays_is_refused_or_harmless(frame, tmp_path, options):
    """Each change has a checksum that holds, as after a faulty program."""
    streamgd.train(frame, "style", features=FEATURES, interact="town:size", model=(path := tmp_path / "m"), **options)
    data, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    [length] = struct.unpack_from("<Q", data, 12)
    places = [place for place in leaves(json.loads(data[20:][:length])) if place[0] == "arrays"]
    for n in rng.permutation(len(places))[:120]:
        holder = header = json.loads(data[20:][:length])
        for key in places[n][:-1]:
            holder = holder[key]
        holder[places[n][-1]] = [0, -1, 1, 7, 10**12, "int32", None][rng.integers(7)]
        text = json.dumps(header).encode()
        path.write_bytes(resealed(data[:12] + struct.pack("<Q", len(text)) + text + data[20 + length :]))
        try:
            with np.errstate(all="ignore"):
                model = streamgd.load(path)
                assert len(model.predict(frame[:5])) == 5
                model.learn_one({"size": 900.0, "town": "Rye"}, "flat")
        except streamgd.StreamgdError:
            refused += 1
    assert refused > 40


@pytest.mark.parametrize("seed", range(3))
def test_any_damage_is_refused(frame, tmp_path, seed):
    streamgd.train(frame, "price", features=FEATURES, model=(path := tmp_path / "m"))
    data, rng = path.read_bytes(), np.random.default_rng(seed)
    for place in rng.integers(len(data), size=60):
        flipped = data[:place] + bytes([data[place] ^ 1 << rng.integers(8)]) + data[place + 1 :]
        for damaged in (data[:place], flipped, data[:place] + data[place + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(streamgd.ModelFileError):
                streamgd.load(path)


def test_a_thousand_coefficients_take_little_room(tmp_path):
    rng = np.random.default_rng(0)
    frame = houses(20_000).assign(**{f"c{n}": rng.integers(200, size=20_000).astype(str) for n in range(5)})
    model = streamgd.train(frame, "price", ignore="sold,visits,cost,style", model=tmp_path / "m")
    assert len(model.coefficients) > 1000
    assert (tmp_path / "m").stat().st_size < 400_000
