"""What `evaluate` measures, against NumPy, pandas and scikit-learn."""

import json
import pickle
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from samples import FEATURES, houses
from sklearn import metrics

import streamgd
from streamgd.model.evaluation.histogram import Histogram, ordered_keys


def policies(rows=600, seed=0):
    """Houses with weights, and with claims over a number of years."""
    rng, frame = np.random.default_rng(seed + 100), houses(rows, seed)
    years = rng.uniform(0.1, 3, rows)
    return frame.assign(w=rng.uniform(0.2, 5, rows), years=years, claims=rng.poisson(years * frame["cost"] / 10))


def gini(actual, score, weight):
    """Over all pairs of rows: the difference in actual, signed as that in score is, over the absolute difference."""
    actual, score, weight = map(np.asarray, (actual, score, weight))
    differences = np.subtract.outer(actual, actual) * np.outer(weight, weight)
    return (differences * np.sign(np.subtract.outer(score, score))).sum() / abs(differences).sum()


def tenths(values, score, weight):
    """The weighted mean in each tenth of the weight. Tied rows are one block, of which a tenth takes its share."""
    blocks = pd.DataFrame({"total": values * weight, "weight": weight}).groupby(np.asarray(score)).sum()
    ends = blocks["weight"].cumsum().to_numpy() / weight.sum()
    starts = np.append(0, ends[:-1])
    overlaps = [(np.minimum(ends, (n + 1) / 10) - np.maximum(starts, n / 10)).clip(0) for n in range(10)]
    return [np.average(blocks["total"] / blocks["weight"], weights=overlap) for overlap in overlaps]


def calibration(report, key):
    return [tenth[key] for tenth in report["calibration"]]


@pytest.mark.parametrize("features", [FEATURES, ["town"]], ids=["distinct", "tied"])
@pytest.mark.parametrize(
    ("target", "options", "first"),
    [
        ("price", {}, "rmse"),
        ("visits", {"loss": "poisson"}, "poisson_loss"),
        ("claims", {"exposure": "years"}, "poisson_loss"),
        ("cost", {"loss": "gamma"}, "tweedie_loss"),
    ],
)
def test_a_number_is_judged_with_weights_exposure_and_ties(small_blocks, features, target, options, first):
    model, frame = streamgd.train(policies(), target, features=features, weight="w", **options), policies(seed=1)
    report, exposure = model.evaluate(frame), frame["years"] if "exposure" in options else 1
    actual, expected, weight = frame[target] / exposure, model.predict(frame.assign(years=1.0)), frame["w"] * exposure
    assert list(report)[:2] == ["rows", first]
    assert report["actual_over_expected"] == pytest.approx((weight @ actual) / (weight @ expected))
    assert report["gini"] == pytest.approx(gini(actual, expected, weight))
    assert calibration(report, "actual") == pytest.approx(tenths(actual, expected, weight))
    assert calibration(report, "expected") == pytest.approx(tenths(expected, expected, weight))
    assert sum(calibration(report, "rows")) == len(frame)


@pytest.mark.parametrize("features", [FEATURES, ["town"]], ids=["distinct", "tied"])
@pytest.mark.parametrize("options", [{}, {"positive": "no"}, {"loss": "softmax"}, {"loss": "hinge"}], ids=str)
def test_the_gini_of_two_labels_is_twice_auc_less_one(features, options):
    frame = policies().assign(sold=lambda rows: rows["sold"].map({0: "no", 1: "yes"}))
    model, positive = (
        streamgd.train(frame, "sold", features=features, weight="w", **options),
        options.get("positive", "yes"),
    )
    report, actual = model.evaluate(frame), frame["sold"] == positive
    expected = model.predict_proba(frame)[:, ["no", "yes"].index(positive)]
    auc = metrics.roc_auc_score(actual, expected, sample_weight=frame["w"])
    assert (report["auc"], report["gini"]) == pytest.approx((auc, 2 * auc - 1))
    assert calibration(report, "actual") == pytest.approx(tenths(actual, expected, frame["w"]))
    assert report["actual_over_expected"] == pytest.approx((frame["w"] @ actual) / (frame["w"] @ expected))


def test_many_classes_are_judged_by_the_likeliest_in_slices_too(limits):
    frame = policies().assign(band=lambda rows: "b" + (rows["price"].rank() // 50).astype(str))
    model = streamgd.train(frame, "band", features=FEATURES, weight="w")
    limits(measured_cells=1000)
    report, right = model.evaluate(frame, by="town"), model.predict(frame) == frame["band"]
    confidence, hull = model.predict_proba(frame).max(axis=1), frame["town"] == "Hull"
    assert "gini" not in report
    assert calibration(report, "actual") == pytest.approx(tenths(right, confidence, frame["w"]))
    assert calibration(report, "expected") == pytest.approx(tenths(confidence, confidence, frame["w"]))
    assert report["by"]["Hull"]["accuracy"] == pytest.approx(np.average(right[hull], weights=frame["w"][hull]))


def test_a_quantile_is_judged_by_the_share_below_it(frame):
    model = streamgd.train(frame, "price", features=FEATURES, loss="quantile", quantile=0.9)
    report = model.evaluate(later := houses(seed=1))
    assert (report["actual"], report["expected"]) == pytest.approx(
        ((later["price"] <= model.predict(later)).mean(), 0.9)
    )


def test_more_predictions_than_bins_lose_next_to_nothing():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100_000)
    rows = {"x": x, "sold": x + rng.logistic(size=len(x)) > 3, "half": x > 0}
    report = streamgd.train(rows, "sold", features=["x"]).evaluate(rows, by="half")
    assert report["auc"] == pytest.approx(metrics.roc_auc_score(rows["sold"], x), abs=1e-5)
    assert report["by"]["true"]["auc"] == pytest.approx(metrics.roc_auc_score(rows["sold"][x > 0], x[x > 0]), abs=1e-4)


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_a_histogram_is_bounded_and_the_same_however_rows_are_shared(scale):
    values = scale * np.random.default_rng(0).standard_cauchy(5000)
    terms = np.column_stack([np.ones(len(values)), values.argsort().argsort()])
    whole, merged = Histogram(2, 256), Histogram(2, 256)
    whole.add(ordered_keys(values), terms)
    for rows in np.split(np.argsort(abs(values)), [10, 400, 4990]):
        part = Histogram(2, 256)
        part.add(ordered_keys(values[rows]), terms[rows])
        merged.merge(pickle.loads(pickle.dumps(part)))
    np.testing.assert_array_equal(merged.sums(), whole.sums())
    counts, ranks = whole.sums().T
    assert 128 < len(counts) <= 256
    np.testing.assert_array_equal(ranks / counts, np.cumsum(counts) - (counts + 1) / 2)  # each bin is a run of ranks


def test_standard_errors_cover_a_right_model():
    def draw(rows):
        x, years = rng.normal(size=rows), rng.uniform(0.1, 2, rows)
        claims = rng.poisson(years * np.exp(x / 2) * rng.gamma(4, 1 / 4, rows))
        return {"x": x, "years": years, "claims": claims, "lot": rng.integers(0, 190, rows).astype(str)}

    rng = np.random.default_rng(0)
    model = streamgd.train(draw(50_000), "claims", features=["x"], exposure="years")
    lots = pd.DataFrame(model.evaluate(draw(20_000), by="lot")["by"].values())
    assert ((lots["actual"] - lots["expected"]) / lots["standard_error"]).std() == pytest.approx(1, abs=0.15)


@pytest.fixture(scope="module")
def model():
    return streamgd.train(policies(), "claims", features=FEATURES, exposure="years", weight="w")


def test_each_level_has_the_report_of_its_own_rows(model, small_blocks, tmp_path):
    frame = policies(seed=1).assign(agent=np.resize(["10", "9", "Ann", None, "(missing)"], 600))
    frame.loc[::7, "claims"], frame.loc[::11, "w"], frame.loc[::13, "town"] = np.nan, 0, "Rye"
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    report = model.evaluate(path, by="agent")
    *levels, missing = report["by"]
    assert levels == ["9", "10", "(missing)", "Ann"]
    assert model.evaluate(path, by="agent", threads=1) == report
    assert model.evaluate(path).items() <= report.items()
    for name, group in report["by"].items():
        alone = model.evaluate(frame[frame["agent"].isna() if name == missing else frame["agent"] == name])
        for key in ["rows", "poisson_loss", "r2", "gini", "actual_over_expected", "with_unseen_levels"]:
            assert group[key] == pytest.approx(alone[key])
        assert calibration(group, "actual") == pytest.approx(calibration(alone, "actual"))


@pytest.mark.parametrize("column", ["age", "size", "mostly_zero"])
def test_the_bins_of_a_number_hold_the_rows_that_their_names_say(model, column):
    frame = policies(seed=1).assign(mostly_zero=lambda rows: (rows["size"] - 1700).clip(0))
    groups, values = model.evaluate(frame, by=column)["by"], frame[column]
    assert groups.pop("(missing)", {"rows": 0})["rows"] == values.isna().sum()
    assert sum(group["rows"] for group in groups.values()) == values.count()
    for name, group in groups.items():
        low, high = name.replace("< ", "-inf, ").replace(">= ", "").strip("[)").partition(", ")[::2]
        rows = frame[(values >= float(low)) & (values < float(high or "inf"))]
        assert group["actual"] == pytest.approx((rows["w"] @ rows["claims"]) / (rows["w"] @ rows["years"]))
        assert group["rows"] < 0.12 * len(frame) or (rows[column] == 0).mean() > 0.99


def test_a_number_with_few_values_has_a_group_for_each(model):
    frame = policies().assign(rooms=np.resize([10, 2.5, -0.0, 0, np.nan], 600))
    groups = model.evaluate(frame, by="rooms")["by"]
    assert [(name, group["rows"]) for name, group in groups.items()] == [
        ("0", 240),
        ("2.5", 120),
        ("10", 120),
        ("(missing)", 120),
    ]


@pytest.mark.parametrize("in_blocks", [False, True])
def test_too_many_levels_keep_the_commonest_whole_and_the_missing_apart(model, request, tmp_path, in_blocks):
    if in_blocks:
        request.getfixturevalue("small_blocks")
    frame = policies(1000).assign(agent=[f"a{n % 120 if n % 2 else n + 1000}" for n in range(1000)])
    frame.loc[998, "agent"] = None
    frame[[*FEATURES, "claims", "years", "w", "agent"]].round(2).to_csv(path := tmp_path / "a.csv", index=False)
    rows = {name: group["rows"] for name, group in model.evaluate(path, by="agent")["by"].items()}
    assert sum(rows.values()) == 1000
    assert rows.pop("(missing)") == 1
    assert rows.pop("(other)") > 499
    assert rows.items() <= dict(frame["agent"].value_counts()).items()
    assert len(rows) == 50 and min(rows.values()) >= 8


def test_what_is_not_defined_is_null(model):
    report = model.evaluate(policies().assign(claims=0), by="town")
    assert (report["gini"], report["r2"], report["actual_over_expected"]) == (None, None, 0)
    json.dumps(report, allow_nan=False)


def test_the_command_prints_and_draws_the_report(cli, model, tmp_path):
    model.save(tmp_path / "m")
    policies().assign(agent=np.resize(["$a^$", "<b>\x1b[2J"], 600)).to_csv("a.csv", index=False)
    status, text, _ = cli("evaluate m a.csv --by agent --plot p.svg")
    assert status == 0 and text.splitlines()[2].startswith("poisson loss")
    assert "$a^$" in text and "\x1b" not in text
    assert "By agent" in (tmp_path / "p.svg").read_text("utf-8")
    ElementTree.parse("p.svg")
    assert json.loads(cli("evaluate m a.csv --by agent --json")[1]) == model.evaluate("a.csv", by="agent")
    for options, words in {"--by agnt": "'agent'", "--plot p.gif": ".png", "--plot no/p.png": "folder"}.items():
        status, text, message = cli(f"evaluate m a.csv {options}")
        assert status and not text and words in message
