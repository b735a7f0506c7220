"""Levels and labels as people and programs spell them."""

import string

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import streamgd


def fitted(levels, effects, **options):
    frame = pd.DataFrame({"c": levels * 30, "y": effects * 30})
    frame["y"] += np.random.default_rng(0).normal(0, 0.01, len(frame))
    return streamgd.train(frame, "y", features="c", **options)


@pytest.mark.parametrize("solver", ["auto", "sgd"])
def test_spellings_that_differ_by_case_are_one_level_under_the_usual_one(solver, tmp_path):
    levels = ["new york", "New York", "New York", "ÉVRY", "Évry", "Évry", "de", "DE", "DE", "PayPal"]
    fitted(levels, [1.0] * 3 + [5.0] * 3 + [9.0] * 3 + [3.0], solver=solver, epochs=20, model=tmp_path / "m")
    model = streamgd.load(tmp_path / "m")
    assert model.coefficients.keys() == {"c=New York", "c=Évry", "c=DE", "c=PayPal"}
    unmet = ["NEW YORK", "évry", "De", "paypal"]
    assert model.predict({"c": unmet}) == pytest.approx([1, 5, 9, 3], abs=0.1)
    assert [model.predict_one({"c": level}) for level in unmet] == pytest.approx(model.predict({"c": unmet}))


def base_62(count, length, prefix=""):
    rng = np.random.default_rng(0)
    return [prefix + "".join(rng.choice(list(string.ascii_letters + string.digits), length)) for _ in range(count)]


@pytest.mark.parametrize(
    "levels",
    [["AA", "Aa", "aa"], list(string.ascii_letters), base_62(150, 2), base_62(60, 5, "user_")],
    ids=["genotypes", "letters", "short identifiers", "identifiers"],
)
def test_case_is_kept_where_the_column_shows_that_it_matters(levels):
    levels = list(dict.fromkeys(levels))
    model = fitted(levels, [float(n) for n in range(len(levels))])
    assert model.predict({"c": levels}) == pytest.approx(range(len(levels)), abs=0.02)
    assert not next(feature for feature in model.features() if feature["kind"] == "unseen level")["caseless"]


def test_case_is_kept_where_the_user_says_so():
    assert "give keep_case='c'" in " ".join(fitted(["Mb", "MB", "kB"], [0.0, 1.0, 2.0]).summary()["notes"])
    model = fitted(["Mb", "MB", "kB"], [0.0, 1.0, 2.0], keep_case="C")
    assert model.predict({"c": ["Mb", "MB", "kB"]}) == pytest.approx([0, 1, 2], abs=0.02)


def labelled(tmp_path, labels, **options):
    pd.DataFrame({"x": np.arange(30.0 * len(labels)) % 7, "y": labels * 30}).to_csv(tmp_path / "a.csv", index=False)
    return streamgd.train(tmp_path / "a.csv", "y", **options)


@pytest.mark.parametrize(
    ("written", "options", "labels", "skipped"),
    [
        (["Y", "N", "NA"], {}, ["N", "Y"], 30),
        (["YES", "NO", "NA", "NULL"], {}, ["NO", "YES"], 60),
        (["mild", "severe", "None", "NA"], {}, ["None", "mild", "severe"], 30),
        (["Y", "N", "NA"], {"categorical": "y"}, ["N", "NA", "Y"], 0),
        (["EU", "APAC", "NA"], {}, ["APAC", "EU", "NA"], 0),
        (["Yes", "yes", "yes", "No", "NO", "No"], {}, ["No", "yes"], 0),
        (["a", "b", "-1"], {"missing": -1}, ["a", "b"], 30),
    ],
)
def test_what_counts_as_a_label(tmp_path, written, options, labels, skipped):
    model = labelled(tmp_path, written, **options)
    assert sorted(model.labels) == labels
    assert sum(model.summary()["rows_skipped"].values()) == skipped
    assert model.evaluate(tmp_path / "a.csv")["rows"] == 30 * len(written) - skipped


@pytest.mark.parametrize("order", [True, False])
def test_proportions_with_weights_are_a_grouped_binomial(order):
    rng = np.random.default_rng(0)
    x, trials = rng.normal(size=300), rng.integers(1, 9, 300)
    frame = pd.DataFrame({"x": x, "n": trials, "y": rng.binomial(trials, 1 / (1 + np.exp(1 - x))) / trials})
    frame = frame.sort_values("y", ascending=order)
    model = streamgd.train([frame[:10], frame[10:]], "y", loss="logistic", weight="n")
    expected = sm.GLM(frame["y"], sm.add_constant(frame["x"]), sm.families.Binomial(), var_weights=frame["n"]).fit()
    assert [model.intercept, model.coefficients["x"]] == pytest.approx(list(expected.params), rel=1e-4)
    rows = frame.loc[frame.index.repeat(frame["n"])]
    single = rows.assign(y=1 * (rows.groupby(level=0).cumcount() < (rows["y"] * rows["n"]).round()), n=1)
    grouped, apart = model.evaluate(frame), model.evaluate(single)
    for metric in ("log_loss", "accuracy", "auc"):
        assert grouped[metric] == pytest.approx(apart[metric])
    model.learn_one({"x": 0.0}, 0.25, 4)
    with pytest.raises(streamgd.DataError, match="no proportion from 0 to 1"):
        streamgd.train(frame.assign(y=frame["y"] * 1.5), "y", loss="logistic", weight="n")
