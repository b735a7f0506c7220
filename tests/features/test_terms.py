"""The contract of a term: a table and its rows as dicts give the same features, also after being stored."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from samples import least_squares

import streamgd
from streamgd.features.terms import TERMS, restore_term


def mixed(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(2000, 5, rows),
            "bent": rng.lognormal(size=rows),
            "z": rng.normal(size=rows),
            "on": rng.random(rows) < 0.5,
            "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**7, size=rows), "s"),
            "v": list(rng.normal(size=(rows, 2))),
            "tags": [list(rng.choice(["red", "big", "É", f"only{seed}"], rng.integers(3))) for _ in range(rows)],
            "f": [{"age": rng.normal(40), rng.choice(["a", "b", "c", "d"]): rng.random()} for _ in range(rows)],
            "sums": [{"cents": 1e4 * rng.random()} if n % 9 == 0 else {str(n % 4): 2} for n in range(rows)],
            "remark": [" ".join(rng.choice(["Very", "bad!", "été", "北京", f"w{seed}"], n % 5)) for n in range(rows)],
            "town": rng.choice(["York", "york", "Évry", "ÉVRY", "Bath", f"Only{seed}"], rows),
            "id": rng.choice(["".join(rng.choice(list("abcABC"), 6)) for _ in range(15)], rows),
        }
    )
    holes = {name: frame[name].mask(rng.random(rows) < 0.1) for name in ("x", "bent", "z", "at", "town", "id")}
    return frame.assign(**holes, y=rng.normal(size=rows))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It has a term of every kind. A new kind needs its option here."""
    path, crossings = (
        tmp_path_factory.mktemp("terms") / "m",
        ["x:z", "town:x", "at:id", "town:id", "bent:town", "bent:z"],
    )
    crossings += ["tags:f", "tags:tags", "town:f", "sums:x"]
    first = mixed(400, 0).assign(late=np.nan)
    streamgd.train(
        first,
        "y",
        features=list(first.columns.drop("y")),
        interact=crossings,
        curves="at,bent",
        text="remark",
        model=path,
        l2=0.1,
    )
    model = streamgd.train(mixed(400, 1).assign(late=["a", "b"] * 200), "y", warm_start=path, grow=True)
    for n in range(20):
        model.learn_one({"count": 1 + n, "word": f"w{n % 3}"}, float(n))
    return pickle.loads(pickle.dumps(model))


def test_every_kind_of_term_is_under_the_contract(model):
    terms = model._state.encoder.terms
    assert {term.kind for term in terms} == TERMS.keys()
    assert [
        restore_term(json.loads(json.dumps(term.state(), allow_nan=False, default=np.ndarray.tolist))) for term in terms
    ] == terms


def test_a_table_and_its_dicts_give_equal_features(model):
    frame = mixed(60, 2).drop(columns="y").assign(late="a", count=[3.0, np.nan] * 30, word=["w1", None, "new"] * 20)
    encoder, events = model._state.encoder, model._event_encoder
    _, table = streamgd.data.conform(frame, encoder.reads(frame.columns))
    batch = encoder.finish(encoder.prepare(table), insert=False)
    for i, x in enumerate(frame.to_dict("records")):
        one = events.encode(events.schema.parse(x, learning=False), 1.0, 1.0, insert=False)
        row = batch.take(slice(i, i + 1))
        np.testing.assert_allclose(one.values, row.values, rtol=1e-15)
        np.testing.assert_equal((one.levels, tuple(one.sparse)), (row.levels, tuple(row.sparse)))
        assert sum(value * weight for _, value, weight in model.explain_one(x)) == pytest.approx(model.predict_one(x))


@pytest.mark.parametrize("other", ["group", "z"])
def test_a_missing_number_is_its_mean_in_a_crossing_too(other):
    rng = np.random.default_rng(0)
    year, z = rng.integers(1990, 2010, 2000).astype(float), rng.normal(size=2000)
    frame = pd.DataFrame({"year": year, "z": z, "group": np.where(z > 0, "a", "b"), "w": rng.random(2000)})
    factor = z if other == "z" else 1.0 * (z > 0)
    frame["y"] = (year - 2000) * (1 + 2 * factor) + rng.normal(size=2000)
    options = {"features": ["year", other], "interact": f"year:{other}"}
    whole, row = streamgd.train(frame, "y", weight="w", **options), {"z": 1.5, "group": "b"}
    mean = np.average(year, weights=frame["w"])
    assert whole.predict_one(row | {"year": None}) == pytest.approx(whole.predict_one(row | {"year": mean}))
    frame.loc[::50, "year"] = np.nan
    filled = frame["year"].fillna(frame["year"].mean())
    expected = least_squares(np.column_stack([filled, factor, filled * factor, frame["year"].isna()]), frame["y"])
    np.testing.assert_allclose(streamgd.train(frame, "y", **options).predict(frame), expected, atol=1e-6)
