"""Free text, from its tokens to a served model."""

import json
import pickle
import random
import re
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import streamgd
from streamgd.features.text import tokens
from streamgd.sklearn import StreamClassifier

DOCUMENTED = {}
for block in re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/internals/model-format.md").read_text("utf-8"), re.S
):
    if "def names" in block or "def bucket" in block:
        exec(block, DOCUMENTED)


def corpus(rows, seed, classes=2):
    """Sorted by class. Each class makes some rare words likelier."""
    rng = np.random.default_rng(99)
    words = np.array(["".join(rng.choice(list("abcdefghé"), 5)) for _ in range(1500)])
    shares = np.exp(1.2 * rng.normal(size=(classes, len(words)))) / (20 + np.arange(len(words)))
    rng = np.random.default_rng(seed)
    labels = np.sort(rng.integers(classes, size=rows))
    texts = [" ".join(rng.choice(words, 8, p=shares[k] / shares[k].sum())) for k in labels]
    return pd.DataFrame({"text": texts, "y": [f"class {k}" for k in labels]})


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "streamgd", *map(str, arguments)], capture_output=True, encoding="utf-8", check=True
    )
    return done.stdout


def names_in(texts, pieces):
    starts, names = tokens.make_names(tokens.tokenize(texts), 1, pieces)
    spelt = [bytes(names.text[start:end]).decode() for start, end in names.extents]
    return [sorted(spelt[starts[n] : starts[n + 1]]) for n in range(len(texts))]


@pytest.mark.parametrize("pieces", [False, True])
def test_any_text_is_cut_as_documented(pieces):
    rng = random.Random(0)
    letters = "aB3 _\t\n.'éİßΣЖ\u0301\u00a0\u00ad\u200b\u200d北京がｶﾞก็한ﷺ½Ａ😀\ufe0f\U00020000\U0010ffff"
    texts = ["".join(rng.choices(letters, k=rng.randrange(30))) for _ in range(300)]
    texts += ["".join(chr(rng.randrange(0xD800)) for _ in range(20)) for _ in range(30)] + [None]
    expected = [sorted(DOCUMENTED["names"](text or "", pieces)) for text in texts]
    assert names_in(pa.array(texts), pieces) == expected
    assert names_in(pa.array(texts).dictionary_encode()[5:], pieces) == expected[5:]


def test_spellings_of_one_text_have_the_same_names():
    text = "Straße, ÉTÉ 한국 \uff21\uff22"
    others = [unicodedata.normalize(form, text) for form in ("NFD", "NFKC")] + [text.upper(), f"\t{text}  "]
    assert names_in(pa.array(others), True) == names_in(pa.array([text] * 4), True)


@pytest.mark.parametrize(
    ("classes", "options", "within"), [(2, {}, 1.1), (5, {}, 1.1), (2, {"solver": "sgd", "epochs": 10}, 1.25)]
)
@pytest.mark.slow
def test_defaults_come_near_a_tuned_fit(classes, options, within):
    rows, test = corpus(1500, 0, classes), corpus(1500, 1, classes)
    weighting = TfidfVectorizer(ngram_range=(1, 2)).fit(rows["text"])
    X, held_out = weighting.transform(rows["text"]), weighting.transform(test["text"])
    fits = [LogisticRegression(C=C).fit(X, rows["y"]) for C in (10, 100, 1000)]
    best = min(log_loss(test["y"], fit.predict_proba(held_out)) for fit in fits)
    assert streamgd.train(rows, "y", **options).evaluate(test)["log_loss"] < within * best


@pytest.mark.parametrize("options", [{}, {"solver": "sgd", "epochs": 5}])
def test_words_that_say_nothing_do_no_harm_beside_numbers(options):
    def data(seed):
        x, noise, weight = np.random.default_rng(seed).normal(size=(3, 1500))
        return corpus(1500, seed).assign(x=x, w=1 + (weight > 0), y=2 * x + noise)

    model = streamgd.train(data(0), "y", text="text", weight="w", **options)
    assert model.evaluate(data(1))["rmse"] < 1.05


@pytest.mark.parametrize("most", [1 << 18, 2048])
def test_json_scores_as_files_and_events_do(most, tmp_path, limits):
    limits(text_features=most)
    streamgd.train(corpus(400, 0), "y", model=tmp_path / "m")
    model, test = streamgd.load(tmp_path / "m"), corpus(10, 1)
    intercept, *features = json.loads(command("show", tmp_path / "m", "--json"))["features"]
    named = {feature["word"]: feature["weights"][0] for feature in features if feature["kind"] == "word"}
    table = features[-1]["weights"][0] if most == 2048 else [0]
    for text, margin in zip(test["text"], model._margin_many(test), strict=True):
        names = DOCUMENTED["names"](text, True)
        weights = [named.get(name, table[DOCUMENTED["bucket"]("text", name, len(table))]) for name in names]
        assert intercept["weights"][0] + sum(weights) / len(names) ** 0.5 == pytest.approx(margin)
        assert model.predict_proba_one({"text": text})["class 1"] == pytest.approx(1 / (1 + np.exp(-margin)))


def test_events_learn_text_as_tables_do():
    rows, test = corpus(600, 0).sample(frac=1, random_state=0), corpus(300, 1)
    rows.iloc[5, 0] = None
    one, many = streamgd.Model(), streamgd.Model()
    for text, label in zip(rows["text"], rows["y"], strict=True):
        one.learn_one({"text": text}, label)
    many.learn_many(rows[["text"]], rows["y"])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(one))._margin_many(test), many._margin_many(test))
    assert one.evaluate(test)["accuracy"] > 0.8


def test_beside_other_features_the_summary_names_the_option(tmp_path):
    corpus(300, 0).assign(x=np.arange(300) % 7).to_csv(tmp_path / "d.csv", index=False)
    command("train", tmp_path / "d.csv", "--target", "y", "--model", tmp_path / "m")
    assert "give --text 'text'" in command("show", tmp_path / "m")
    with pytest.raises(streamgd.UsageError, match="crossed"):
        streamgd.train(tmp_path / "d.csv", "y", text="text", interact="text:x")


def test_show_lists_the_words_of_each_class(tmp_path):
    rows = corpus(300, 0, 3).sample(frac=1, random_state=0).assign(y=["猫", "犬", "鳥"] * 100)
    streamgd.train(rows.assign(text=rows["text"] + "これは" + rows["y"]), "y", model=tmp_path / "m")
    tables = re.findall(r"\nclass (.).*\nintercept.*\n(.*)", command("show", tmp_path / "m"))
    assert len(tables) == 3 and all(label in first for label, first in tables)


def test_a_warm_start_adds_to_the_words(tmp_path):
    test, first = corpus(1000, 2), streamgd.train(corpus(600, 0), "y", model=tmp_path / "m")
    both = streamgd.train(pd.concat([corpus(600, 0), corpus(600, 1)]), "y")
    warm = streamgd.train(corpus(600, 1), "y", warm_start=tmp_path / "m")
    before, after, best = (model.evaluate(test)["log_loss"] for model in (first, warm, both))
    assert after < (before + best) / 2


def test_estimators_take_text():
    rows, test = corpus(600, 0).assign(x=1.0), corpus(300, 1).assign(x=1.0)
    fitted = StreamClassifier(text="text").fit(rows[["text", "x"]], rows["y"])
    assert fitted.score(test[["text", "x"]], test["y"]) > 0.8


def test_many_classes_share_a_table_and_their_common_words_keep_names(limits):
    limits(shared_text_weights=0, weights_for_passes=50_000)
    rows = corpus(1500, 0, 5)
    model = streamgd.train(rows.assign(text=rows["text"].where(rows.index < 1490, "the very last")), "y")
    assert model.summary()["solver"] == "sgd" and model.summary()["columns"][0]["levels"] == 8192
    assert "text[very last]" in model.coefficients["class 4"]
    assert model.evaluate(corpus(500, 1, 5))["accuracy"] > 0.8


def test_the_table_allows_for_classes_that_a_sample_of_sorted_data_misses(tmp_path, limits):
    limits(whole_sample_bytes=1, shared_text_weights=600_000, fewest_text_features=1)
    corpus(1500, 0, 30).to_parquet(tmp_path / "d.parquet", row_group_size=20)
    about = streamgd.train(tmp_path / "d.parquet", "y", solver="sgd").summary()
    assert 2 * about["columns"][0]["levels"] * len(about["labels"]) <= 600_000


def test_too_many_classes_times_words_are_refused(limits):
    limits(weights=10_000)
    with pytest.raises(streamgd.DataError, match=r"5 classes times [\d,]+ features are more than the 10,000"):
        streamgd.train(corpus(300, 0, 5), "y")


@pytest.mark.parametrize(("filler", "repeats"), [(1, 1), (9, 30)], ids=["two words", "often repeated"])
def test_phrases_are_words_where_there_is_nothing_else(filler, repeats):
    texts = [f"{f'w{n} ' * filler}{('bad', 'good')[n % 2]}" for n in range(300)] * repeats
    model = streamgd.train({"t": texts, "y": [text.endswith("good") for text in texts]}, "y")
    assert [model.predict_one({"t": text}) for text in ("new good", "new bad")] == [True, False]
