"""Rows of every shape, from any mapping and any thread."""

import datetime as dt
import pickle
import random
import sys
from collections import ChainMap, Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import cache, partial
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest

import streamgd
from streamgd.features.events.walk.walker import Walker
from streamgd.features.vocabulary.lookup import Budget


def table_row(rng, n):
    at = dt.datetime(2024, 1, 1) + dt.timedelta(hours=n)
    row = {
        "x": rng.choice([rng.gauss(0, 1), rng.randrange(5), np.float32(0.5), Decimal("0.25"), "1.5", None, -999]),
        "Z": rng.gauss(3, 1),
        "at": rng.choice([at, at.isoformat(), at.date(), None]),
        "town": rng.choice(["York", "york", " Rye", "ÉVRY", "évry", "", None, 7, 7.0]),
        "id": f"u{rng.randrange(n + 1)}",
        "request": n,
    }
    return dict(rng.sample(list(row.items()), rng.choice([6, 6, 5])))


def bag(rng, n):
    names = [f"w{int(3000 ** rng.random())}" for _ in range(rng.choice([3, 9, 90]))]
    words = {name: rng.choice([1, 0, 2.5, None, rng.gauss(0, 1)]) for name in names}
    return {"first": 1} if n == 0 else words | {n % 5: 1.5, "tag": rng.choice(["a", "é", ""]), "y": 2}


def from_file():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 4)), columns=["x", "z", "y", "request"])
    frame["town"], frame["id"] = rng.choice(["York", "york", "Évry"], 300), rng.choice(["u0", "u1"], 300)
    options = {"interact": ["x:z", "town:x", "town:id"], "ignore": "request", "missing": -999}
    return streamgd.train(frame, "y", **options)


def text_row(rng, n):
    words = [f"w{int(300 ** rng.random())}" for _ in range(rng.choice([0, 3, 9, 60]))]
    odd = rng.choice(
        ["", "Don't", "a\nb\x01", "İz \u0131z ☺\ufe0f", "e\u0301 É\u00a0", "東京に行く", chr(0x1200 + n), "!" * 900]
    )
    return {"body": " ".join([*words, odd]), "title": rng.choice(["Re: w1", "7.0", None, 5]), "x": rng.random()}


def tag_row(rng, n):
    tags = [f"t{int(300 ** rng.random())}" for _ in range(rng.choice([0, 3, 9, 90]))]
    amounts = [1, 0, 2.5, np.float32(0.1), True, *rng.choice([[], [None, "a", Decimal(2), -999]])]
    cart = {tag: rng.choice(amounts) for tag in tags} | {"total": rng.gauss(5, 1)} | rng.choice([{}, {}, {"rare": 5e4}])
    return {"cart": cart, "tags": rng.choice([list, list, tuple, set, lambda _: None])(["é", *tags])}


def tags_and_keys(rng, n):
    """The sparse keys join the model between two sparse columns."""
    keys = {f"k{rng.randrange(50)}": 1}
    if n < 40:
        return tag_row(rng, n)
    if n < 60 or n % 4 == 0:
        return keys | {"often": 1}
    return {"late": ["a"], "often": 2} | tag_row(rng, n)


def curve_row(rng, n):
    at = dt.datetime(2024, 1, 1) + dt.timedelta(minutes=rng.randrange(-9000, 1_200_000))
    town = rng.choice(["York", "york", "Évry", None, f"t{n}"])
    row = {"x": rng.gauss(0, 2), "z": rng.choice([rng.random(), 1, None]), "at": at, "town": town}
    return dict(rng.sample(list(row.items()), rng.choice([4, 4, 3, 0])))


def trained_on(row, rows=400, **options):
    rng = random.Random(1)
    events = [row(rng, n) for n in range(rows)]
    if row is tag_row:  # as a file has them
        events = [{"tags": list(x["tags"] or "a"), "cart": numbers_in(x["cart"])} for x in events]
    frame = pd.DataFrame(events).assign(y=[rng.random() for _ in events])
    if row is curve_row:
        frame["y"] += np.sin(frame["x"].fillna(0)) * (1 + frame["z"].fillna(0)) + frame["at"].dt.hour.fillna(0) / 9
    return streamgd.train(frame, "y", **options)


def numbers_in(cart):
    return {name: float(amount) for name, amount in cart.items() if type(amount) in (int, float)}


@cache
def pickled_curves():
    return pickle.dumps(trained_on(curve_row, 1000, curves="all", interact=["x:z", "town:x"], l2=0.01))


STREAMS = {
    "table": (from_file, table_row),
    "bag": (streamgd.Model, bag),
    "text": (partial(streamgd.Model, text=["body", "title"]), text_row),
    "tags": (streamgd.Model, tags_and_keys),
    "tags with marks": (partial(streamgd.Model, missing=[-999, "t1"]), tag_row),
    "tags from a file": (partial(trained_on, tag_row), tag_row),
    "curves": (lambda: pickle.loads(pickled_curves()), curve_row),
}


@pytest.mark.parametrize(("start", "row"), STREAMS.values(), ids=STREAMS)
def test_the_kernel_reads_rows_as_python_does(monkeypatch, start, row):
    rng = random.Random(0)
    events = [(row(rng, n), rng.random(), rng.choice([1, 0.5])) for n in range(400)]

    def results():
        model, parsed = start(), []
        parse = type(model._schema).parse
        with monkeypatch.context() as patch:
            patch.setattr(
                type(model._schema), "parse", lambda *given, **more: parsed.append(1) or parse(*given, **more)
            )
            margins = [(model.predict_one(x), model.learn_one(x, y, w))[0] for x, y, w in events]
        return len(parsed), margins, model.coefficients, model.summary()

    in_python, *walked = results()
    monkeypatch.setattr(Walker, "bind", lambda *_: None)
    parses, *parsed = results()
    assert parses >= 800 and parsed == walked
    assert in_python < 300 or streamgd.jit.flags.INTERPRETED


@pytest.mark.parametrize("stream", ["text", "tags from a file", "curves"])
def test_events_mean_what_a_table_of_them_does(stream):
    (start, row), rng = STREAMS[stream], random.Random(0)
    events, model = [row(rng, n) for n in range(200)], start()
    for n, x in enumerate(events):
        model.learn_one(x, n % 5)
    events = [x | {"title": str(x["title"] or "")} if "title" in x else x for x in events]
    np.testing.assert_allclose([*map(model.predict_one, events)], model.predict(pd.DataFrame(events)), atol=1e-9)


def test_the_kernel_keeps_no_reference():
    model, word, at = streamgd.Model(text="note"), "".join(["wo", "rd"]), dt.datetime(2024, 1, 1)
    x, counts = {"a": 1.5, "at": at, "town": word, "note": word}, []
    x |= {"tags": [word, "b"], "cart": {word: 2.5}, "mixed": [word, None], "pairs": [(word, 2.5)]}
    for _ in range(2):
        for n in range(100):
            model.predict_one(x)
            model.learn_one(x, n)
        counts.append([sys.getrefcount(thing) for thing in (x, *x.values(), *x["pairs"])])
    assert counts[0] == counts[1]


@pytest.mark.parametrize("mapping", [Counter, lambda x: defaultdict(float, x), MappingProxyType, ChainMap])
def test_any_mapping_is_read_like_a_dict_and_left_as_it_is(mapping):
    rng, ours, plain = random.Random(0), streamgd.Model(), streamgd.Model()
    for n in range(60):
        x = {key: rng.randrange(1, 9) for key in "abc" if rng.random() < 0.8}
        ours.learn_one(given := mapping(dict(x)), n)
        plain.learn_one(x, n)
        assert (ours.predict_one(given), dict(given)) == (plain.predict_one(x), x)


def test_threads_share_a_model():
    model = streamgd.Model()

    def serve(n):
        x = {"x": (n * 37 % 101) / 50, "user": f"u{n % 900}", "at": dt.date(2024, 1, 1 + n % 7)}
        model.learn_one(x, 2 * x["x"])
        return model.predict_one(x) if n % 500 else pickle.loads(pickle.dumps(model)).predict_one(x)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert np.isfinite(list(pool.map(serve, range(6000)))).all()
    finally:
        sys.setswitchinterval(interval)
    assert (model.step, model.coefficients["x"]) == (6000, pytest.approx(2, abs=0.01))


def test_keys_go_on_into_the_hashed_table(limits):
    limits(vocabulary=Budget(names=100, always_named=50, buckets=1 << 14))
    rng, model = random.Random(0), streamgd.Model()
    for _ in range(6000):
        words = rng.sample(range(300), 3)
        model.learn_one({f"w{n}": 1 for n in words}, sum(n % 2 for n in words))
    model = pickle.loads(pickle.dumps(model))
    effects = [model.predict_one({f"w{n}": 1}) - model.predict_one({f"w{n + 1}": 1}) for n in range(1, 299, 2)]
    assert len(model.coefficients) < 120
    assert np.median(effects) == pytest.approx(1, abs=0.1)


def test_a_large_checkpoint_is_a_copy_that_a_thread_writes(tmp_path, limits):
    limits(quick_save=0)
    events = [({"x": n % 7, "id": f"u{n}"}, n % 3) for n in range(450)]
    model, twin = streamgd.Model(), streamgd.Model()
    model.checkpoint(tmp_path / "m", every=300)
    for n, event in enumerate(events):
        for learner in (model, twin)[: 1 + (n < 300)]:
            learner.learn_one(*event)
    model.checkpoint(None)
    assert streamgd.load(tmp_path / "m").coefficients == twin.coefficients


def test_bytes_are_the_level_that_a_table_makes_of_them():
    model = streamgd.train(pd.DataFrame({"town": ["Évry", "Rye"] * 5, "y": [1.0, 5.0] * 5}), "y")
    row = {"town": "Évry".encode()}
    assert model.predict_one(row) == pytest.approx(1)
    assert model.predict_one(row) == pytest.approx(model.predict(pd.DataFrame([row]))[0])


def test_an_array_without_dimensions_is_refused_by_name():
    with pytest.raises(streamgd.DataError, match="'x' is"):
        streamgd.Model().learn_one({"x": np.array(2.0)}, 1)
