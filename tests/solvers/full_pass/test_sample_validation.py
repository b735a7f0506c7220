"""The penalty of text and tags, where rows are few or words overlap, beside a ridge that is tuned in hindsight."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss

import streamgd

STATES = ["closed", "reset", "kept", "refused", "opened"]


def messages(rows, seed=0, noise=0.5):
    """Most of their words are in every row."""
    rng = np.random.default_rng(seed)
    state, tries = rng.integers(5, size=(2, rows))
    texts = [f"the link to the main server was {STATES[s]} after {n} tries" for s, n in zip(state, tries, strict=True)]
    return {"t": texts, "y": state + rng.normal(0, noise, rows)}


def error(predictions, rows):
    return np.mean((predictions - rows["y"]) ** 2)


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize("rows", [30, 100, 700, 3000])
def test_one_telling_word_is_learned(rows, solver):
    data, test = messages(rows), messages(2000, seed=1)
    words = TfidfVectorizer(ngram_range=(1, 2)).fit(data["t"])
    X, unseen = words.transform(data["t"]), words.transform(test["t"])
    best = min(error(Ridge(alpha).fit(X, data["y"]).predict(unseen), test) for alpha in np.logspace(-3, 2, 6))
    assert error(streamgd.train(data, "y", text="t", solver=solver).predict(test), test) < 1.25 * best


def test_a_handful_of_sentences():
    texts = ["I loved this film", "what a great story", "great acting, loved it", "I hated this film", "a dull story"]
    model = streamgd.train({"t": [*texts, "dull acting, hated it"], "y": ["good"] * 3 + ["bad"] * 3}, "y")
    assert model.predict_proba_one({"t": "loved the great ending"})["good"] > 0.7
    assert model.predict_proba_one({"t": "hated the dull ending"})["good"] < 0.3


def test_noise_is_not_learned():
    data, test = messages(200, noise=100), messages(2000, seed=1, noise=100)
    assert error(streamgd.train(data, "y", text="t").predict(test), test) < 1.03 * error(data["y"].mean(), test)


def test_a_warm_start_outgrows_a_penalty_from_few_rows(tmp_path):
    path, test = tmp_path / "m.sgd", messages(2000, seed=1)
    streamgd.train(messages(40) | {"y": np.random.default_rng(0).normal(2, 1, 40)}, "y", text="t", model=path)
    assert error(streamgd.train(messages(1000, seed=2), "y", warm_start=path).predict(test), test) < 0.3


def test_a_few_dozen_tags_are_shrunk_while_rows_are_few():
    rng = np.random.default_rng(0)
    present = rng.random((2100, 60)) < 0.06
    rows = {"tags": [[f"t{j}" for j in np.flatnonzero(row)] for row in present], "y": rng.random(2100) < 0.5}
    model = streamgd.train({name: values[:100] for name, values in rows.items()}, "y")
    assert log_loss(rows["y"][100:], model.predict_proba({"tags": rows["tags"][100:]})) < 1.1 * np.log(2)


def test_a_few_tags_beside_curves():
    rng = np.random.default_rng(0)
    present, (a, b) = rng.random((2100, 12)) < 0.06, rng.normal(size=(2, 2100))
    rows = {"tags": [[f"t{j}" for j in np.flatnonzero(row)] for row in present], "a": a, "b": b}
    rows["y"] = rng.normal(np.sin(2 * a) + b**2 + present[:, 0], 0.5)
    model = streamgd.train({name: values[:150] for name, values in rows.items()}, "y", curves="all")
    assert error(model.predict(rows), rows) < 0.5


def test_a_penalty_that_chooses_itself_leaves_the_telling_word():
    data, test = messages(100, noise=1), messages(2000, seed=1, noise=1)
    assert error(streamgd.train(data, "y", text="t", l1="auto").predict(test), test) < 1.3


def test_repeated_rows_are_held_out_together_by_their_cluster():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{n}" for n in row) for row in rng.integers(2000, size=(1150, 6))]
    y = rng.normal(size=1150)
    rows, test = (
        {"t": texts[:150] * 4, "y": np.tile(y[:150], 4), "g": [*range(150)] * 4},
        {"t": texts[150:], "y": y[150:]},
    )
    apart, together = (streamgd.train(rows, "y", features="t", text="t", cluster_by=g) for g in (None, "g"))
    assert error(together.predict(test), test) < 1.02 * error(0, test) < error(apart.predict(test), test)


def test_the_seed_deals_the_rows_into_folds():
    rng = np.random.default_rng(0)
    words = rng.integers(60, size=(80, 4))
    data = {
        "t": [" ".join(f"w{n}" for n in row) for row in words],
        "y": rng.normal(rng.normal(size=60)[words].mean(axis=1)),
    }
    assert len({streamgd.train(data, "y", text="t", seed=seed).intercept for seed in range(8)}) > 1


def test_the_unit_of_the_weights_does_not_matter():
    rng = np.random.default_rng(0)
    words = rng.zipf(1.3, (4000, 8)) % 3000
    rows = {"t": [" ".join(f"w{n}" for n in row) for row in words], "y": rng.normal(words[:, 0] == 1, 1)}
    light, heavy = (streamgd.train(rows | {"w": np.full(4000, w)}, "y", text="t", weight="w") for w in (1.0, 1e6))
    np.testing.assert_allclose(heavy.predict(rows), light.predict(rows), atol=0.02)
