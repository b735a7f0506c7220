"""What a stream's first events do and do not settle."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import streamgd
from streamgd.river import SGDClassifier
from streamgd.sklearn import StreamClassifier


def learned(events, model=None):
    model = model or streamgd.Model()
    for x, y in events:
        model.learn_one(x, y)
    return model


def bags(count, words=3000, size=12, weigh=lambda rng: 1):
    rng = np.random.default_rng(0)
    rows = [{f"w{n}": weigh(rng) for n in rng.choice(words, size, replace=False)} for _ in range(count)]
    return [(x, float(sum(value * (int(word[1:]) % 5) for word, value in x.items()))) for x in rows]


def messages(count):
    rng = np.random.default_rng(0)
    filler = (" ".join(f"w{n}" for n in rng.integers(300, size=8)) for _ in range(count))
    return [({"t": f"{text} {('bad', 'good')[n % 2]}"}, n % 2 == 1) for n, text in enumerate(filler)]


@pytest.mark.parametrize("seed", range(8))
def test_an_absent_number_is_a_missing_one_from_the_first_row(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(10, 1, (300, 12))
    frame = pd.DataFrame(np.where(rng.random(X.shape) < 0.5, np.nan, X)).add_prefix("x")
    model = learned((row.dropna().to_dict(), y) for (_, row), y in zip(frame.iterrows(), X.sum(axis=1), strict=True))
    design = np.c_[np.ones(len(X)), frame.fillna(0), frame.isna()]
    best = design @ np.linalg.lstsq(design, X.sum(axis=1))[0]
    np.testing.assert_allclose(model._margin_many(frame)[:, 0], best, atol=1e-4)


def test_the_words_of_a_first_bag_are_like_all_others():
    events = [*bags(200, 30, 4), *bags(200, 30, 5)]
    assert learned(events).coefficients == pytest.approx({f"w{n}": n % 5 for n in range(30)}, abs=1e-4)


def test_counts_of_words_give_the_batch_fit():
    events = [*bags(2, 30, 4), *bags(300, 30, 5, lambda rng: int(rng.integers(1, 5)))]
    X, y = pd.DataFrame([x for x, _ in events]).fillna(0), np.cos(np.arange(len(events)))
    model = learned((x, target) for (x, _), target in zip(events, y, strict=True))
    best = np.linalg.lstsq(np.c_[np.ones(len(X)), X], y)[0]
    assert model.coefficients == pytest.approx(dict(zip(X, best[1:], strict=True)), abs=1e-6)


def test_weighted_words_show_by_their_number_and_no_event_is_lost():
    events = bags(36, size=4, weigh=lambda rng: rng.random())
    model = learned(events, streamgd.Model(l2=0))
    assert model.summary()["columns"] == []
    assert [model.predict_one(x) for x, _ in events] == pytest.approx([y for _, y in events], abs=1e-4)


@pytest.mark.parametrize("events", [bags(60), [({"t": "Thanks!"}, True), *messages(60)]], ids=["bags", "text"])
def test_a_pause_or_a_table_at_the_start_changes_nothing(events):
    whole = learned(events, streamgd.Model(rule="adaptive"))
    paused = pickle.loads(pickle.dumps(learned(events[:1], streamgd.Model(rule="adaptive"))))
    tabled = streamgd.Model(rule="adaptive")
    tabled.learn_many(pd.DataFrame([events[0][0]]), [events[0][1]])
    for model in (paused, tabled):
        assert learned(events[1:], model).coefficients == whole.coefficients
        assert model.step == len(events)


def test_labels_and_the_step_outlast_a_new_start():
    (first, _), (second, _) = bags(2)
    model = learned([(first, "a")])
    model.rename_labels(["z"])
    model.step = 500
    model.learn_one(second, "z")
    assert (model.labels, model.step, model.summary()["columns"]) == (["z"], 501, [])


def test_a_short_first_message_does_not_rule_out_words():
    events = [({"t": "Thanks!"}, True), *messages(400)]
    frame, labels = pd.DataFrame([x for x, _ in events]), [y for _, y in events]
    fitted = StreamClassifier().partial_fit(frame, labels, classes=[False, True])
    assert fitted.predict(pd.DataFrame({"t": ["so good", "so bad"]})).tolist() == [True, False]
    assert [learned(events).predict_one({"t": text}) for text in ("so good", "so bad")] == [True, False]


def test_text_beside_a_number_can_be_named():
    events = [(x | {"n": 1.5}, y) for x, y in messages(400)]
    assert "looks like free text" in " ".join(learned(events[:3]).summary()["notes"])
    model = learned(events, SGDClassifier(text="t"))
    assert [model.predict_one({"t": text, "n": 1.5}) for text in ("so good", "so bad")] == [True, False]


def test_a_frame_of_sparse_columns_is_its_bags():
    events = bags(80)
    rows = [dict(sorted(x.items())) for x, _ in events]
    frame = pd.DataFrame(rows).fillna(0).sort_index(axis=1).astype(pd.SparseDtype(float, 0))
    model, targets = streamgd.Model(), [y for _, y in events]
    model.learn_many(frame, targets)
    expected = learned(zip(map(Counter, rows), targets, strict=True))
    assert model.coefficients == pytest.approx(expected.coefficients)
    assert model._margin_many(frame)[:, 0] == pytest.approx([*map(expected.margin_one, rows)])


def test_a_first_batch_may_have_very_many_features():
    X = sparse.random_array((1500, 200_000), density=5e-4, rng=0).tocsr()
    y = np.arange(1500) % 3
    assert StreamClassifier().partial_fit(X, y, classes=[0, 1, 2]).score(X, y) > 0.9


def test_large_targets_that_keep_coming_are_believed():
    rng = np.random.default_rng(0)
    y = rng.normal(10, 1, 10_000)
    y[200::100] = rng.uniform(3000, 7000, 98)
    model = learned(({"x": x}, target) for x, target in zip(rng.normal(size=len(y)), y, strict=True))
    assert model.predict_one({"x": 0}) == pytest.approx(y.mean(), rel=0.05)
