"""A rating table, read back from its CSV with nothing but pandas and NumPy, predicts as the model does."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from samples import streamgd_command

import streamgd

AWKWARD = ["007", "7", "1-2", "=1+1", "+x", "-2+3", "@a", "'a", "''", 'say "hi", ok', "a\nb", "a\rb", "MAR1", "true"]
AWKWARD += ["1e3", "1.50", "(other)", "Zürich", "12345678901234567890", "-3", "2.5"]


def read(text):
    numbers = dict.fromkeys(["coefficient", "relativity", "lower", "upper", "share"], ("",))
    table = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False, na_values=numbers)
    texts = table.columns.difference([*numbers])
    table[texts] = table[texts].apply(lambda column: column.str.removeprefix("'"))
    return table.astype(dict.fromkeys(numbers, float))


def amounts(kind, value, cells, knots):
    """What one key multiplies its row's coefficient by, for each row of data. It is NaN where it does not apply."""
    if kind == "missing":
        return np.where(cells.isna(), 1, np.nan)
    if kind == "level":
        return np.where(cells.map(lambda cell: str(cell).lower(), na_action="ignore") == value.lower(), 1, np.nan)
    if kind == "exact level":
        return np.where(cells == value, 1, np.nan)
    if kind == "weekday":
        return np.where(cells.dt.day_of_week + 1 == int(value), 1, np.nan)
    if cells.dtype.kind == "M":
        cells = (cells - pd.Timestamp(0)) / pd.Timedelta(days=1)
    x = cells.to_numpy(float)
    match kind:
        case "slope" | "offset":
            return x
        case "exposure":
            return np.log(x)
        case "below":
            return np.minimum(x - float(value), 0)
        case "above":
            return np.maximum(x - float(value), 0)
    x = {"knot": x, "hour": 24 * (x % 1), "day of year": x % 365.2425}[kind]
    return np.interp(x, knots, knots == float(value))


def score(text, data):
    table, margin = read(text), np.zeros(len(data))
    for _, rows in table[table["kind"] != "link"].groupby("term"):
        matched, known = np.zeros(len(data), bool), {}
        for row in sorted(rows.to_dict("records"), key=lambda row: row["kind"] == "other"):
            amount = np.where(matched, np.nan, 1) if row["kind"] == "other" else np.ones(len(data))
            for n in ("", "2"):
                column, kind, value = key = row[f"column{n}"], row[f"kind{n}"], row[f"value{n}"]
                if column and key not in known:
                    on_knots = kind in ("knot", "hour", "day of year")
                    knots = np.unique(rows[f"value{n}"][rows[f"kind{n}"] == kind].astype(float)) if on_knots else None
                    known[key] = amounts(kind, value, data[column], knots)
                amount = amount * known.get(key, 1)
            matched |= ~np.isnan(amount) & (row["kind"] != "other")
            margin += row["coefficient"] * np.nan_to_num(amount)
    link = table.loc[table["kind"] == "link", "value"].item()
    return {"identity": lambda m: m, "log": np.exp, "logit": lambda m: 1 / (1 + np.exp(-m))}[link](margin)


def policies(rows, seed, new=False):
    """With `new`, there are unseen levels, other spellings, numbers far beyond the others and gaps in every column."""
    rng = np.random.default_rng(seed)
    wider = 4 if new else 1
    frame = pd.DataFrame(
        {
            "age": 45 + rng.uniform(-27, 27, rows) * wider,
            "value": rng.lognormal(0, 1.2, rows) * wider - (wider - 1),
            "power": rng.normal(90, 20 * wider, rows),
            "garage": rng.random(rows) < 0.3,
            "region": rng.choice(["North", "South", "East", *(["SOUTH", "West"] if new else [])], rows),
            "code": rng.choice(["aB", "Ab", "007", "1-2", *(["ab", "7"] if new else [])], rows),
            "start": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(-9e5 * wider, 9e5 * wider, rows), "min"),
            "years": rng.uniform(0.2, 2, rows),
        }
    )
    margin = (
        np.cos(frame["age"] / 12) / 2 + np.tanh(frame["value"]) / 2 + (frame["region"] == "South") * frame["age"] / 99
    )
    margin += np.sin(frame["start"].dt.hour / 4) / 3 + (frame["code"] == "007") / 3 + (frame["power"] - 90) / 99
    for name in frame.columns.drop("years") if new else ["age", "region"]:
        frame[name] = frame[name].mask(rng.random(rows) < 0.1)
    return frame.assign(
        cost=margin + rng.normal(0, 0.2, rows),
        claims=rng.poisson(frame["years"] * np.exp(margin.clip(-3, 3))),
        lapsed=np.where(margin + rng.logistic(size=rows) > 1, "yes", "no"),
    )


def assert_reproduces(model, data):
    expected = model.predict_proba(data)[:, model.labels.index("yes")] if model.classifies else model.predict(data)
    np.testing.assert_allclose(score(model.to_csv(), data), expected, rtol=1e-6, atol=1e-6)


def random_options(seed):
    rng = np.random.default_rng(seed)
    targets = [
        {"target": "cost"},
        {"target": "claims", "exposure": "years"},
        {"target": "lapsed"},
        {"target": "cost", "offset": "years"},
        {"target": "claims", "power": 1.5, "weight": "years"},
    ]
    features = rng.permutation(["age", "value", "power", "garage", "region", "code", "start"])[:5].tolist()
    numbers = [name for name in features if name in ("age", "value", "power")]
    extras = [{}, {"l2": 0.01}, {"intercept": False}, {"solver": "sgd"}, {"errors": "robust"}, {"l1": 0.01}]
    options = {"features": features, "interact": [":".join(features[:2]), ":".join(features[1:3])]}
    options |= {"curves": numbers[: rng.integers(3)], "keep_case": ["code"] if "code" in features else []}
    return targets[seed % len(targets)] | options | extras[rng.integers(len(extras))]


@pytest.mark.parametrize("seed", range(6))
def test_the_table_predicts_under_random_options(seed):
    assert_reproduces(streamgd.train(policies(500, seed), **random_options(seed)), policies(300, seed, new=True))


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ({"features": "start,power", "curves": "all"}, {"hour", "weekday", "day of year", "below", "above"}),
        ({"features": "region,code", "interact": "region:code", "keep_case": "code"}, {"level", "exact level"}),
        ({"features": "age,region,power", "interact": "region:age,age:power", "reference": "region=East"}, {"slope"}),
        ({"features": "value,code", "curves": "value", "interact": "code:value"}, {"knot", "other"}),
        ({"features": "power", "absorb": "region,code"}, {"other"}),
        ({"target": "lapsed", "features": "age,region", "loss": "hinge"}, {"missing"}),
    ],
)
def test_the_table_predicts_with_each_kind_of_row(options, kinds):
    model = streamgd.train(policies(3000, 0), **{"target": "cost"} | options)
    assert kinds <= {row["kind"] for row in model.rating_table()}
    assert_reproduces(model, policies(300, 1, new=True))


def test_the_table_of_a_model_of_events():
    model, frame = streamgd.Model("cost", interact="age:power,region:age"), policies(200, 0)
    for row in frame[["age", "power", "region", "cost"]].to_dict("records"):
        model.learn_one(row, row.pop("cost"))
    assert_reproduces(model, policies(300, 1, new=True))


def test_relativities_and_intervals_are_those_of_a_glm():
    frame = policies(2000, 0).dropna()
    options = {"features": "region,power", "reference": "region=North", "errors": "classical"}
    table = read(streamgd.train(frame, "claims", exposure="years", **options).to_csv())
    glm = smf.poisson("claims ~ C(region, Treatment('North')) + power", frame, exposure=frame["years"]).fit(disp=0)
    rows = pd.concat([table.query(q) for q in ("kind == 'intercept'", "value in ['East', 'South']", "kind == 'slope'")])
    expected = np.exp(np.column_stack([glm.params, glm.conf_int()]))
    np.testing.assert_allclose(rows[["relativity", "lower", "upper"]], expected, rtol=1e-5)
    north = table.query("value == 'North'").iloc[0]
    assert (north["relativity"], np.isnan(north["lower"])) == (1, True)
    assert north["share"] == pytest.approx((frame["region"] == "North").mean())


def test_a_curve_is_measured_against_its_commonest_knot_with_the_errors_of_predictions():
    model = streamgd.train(policies(2000, 0), "claims", loss="poisson", features="age", curves="age")
    table = read(model.to_csv())
    knots = table.query("kind == 'knot'")
    base = knots.loc[knots["share"].idxmax()]
    assert base["relativity"] == 1
    assert table.query("term == 'age'")["share"].sum() == pytest.approx(1)
    assert (knots.drop(base.name).eval("lower < relativity < upper")).all()
    interval = model.predict_interval({"age": [float(base["value"])]})
    intercept = table.query("kind == 'intercept'").iloc[0]
    assert [intercept["lower"], intercept["upper"]] == pytest.approx([*interval["lower"], *interval["upper"]])


def test_text_stays_text(tmp_path):
    frame = pd.DataFrame({"=cmd|x": AWKWARD * 9, "intercept": np.arange(189) % 5})
    frame["-y"] = np.arange(189) % 21 + frame["intercept"]
    model = streamgd.train(frame, "-y", categorical=["=cmd|x"], model=tmp_path / "m")
    text = model.to_csv()
    assert streamgd_command("export", tmp_path / "m", "--format", "csv").stdout == text.replace("\r", "\n")
    assert sorted(read(text).query("kind.str.endswith('level')")["value"]) == sorted(AWKWARD)
    cells = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
    assert {cell for cell in cells["value"] if not cell.startswith("'")} == {
        *("", "identity", "7", "-3", "2.5", 'say "hi", ok', "a\nb", "a\rb", "Zürich")
    }
    assert set(cells["column"]) == {"", "'-y", "'=cmd|x", "intercept"}
    assert set(cells["term"]) == {"link", "'(intercept)", "'=cmd|x", "intercept"}
    assert_reproduces(model, frame)


def test_what_a_table_cannot_hold_is_refused(limits):
    frame = policies(300, 0).assign(
        note=["a red car", "an old van", "a car"] * 100, pair=[[1.0, 2.0], [3.0, 1.0]] * 150
    )
    for target, options, reason in [
        ("code", {"features": "age"}, "each of 3 classes"),
        ("cost", {"features": "note", "text": "note"}, "'note': it has many values in one row"),
        ("cost", {"features": "pair"}, "'pair': it has many values in one row"),
    ]:
        with pytest.raises(streamgd.UsageError, match=reason):
            streamgd.train(frame, target, **options).to_csv()


def test_each_format_takes_only_its_own_options(cli):
    assert "needs --table NAME" in cli("export m")[2]
    assert "--dialect goes with --format sql" in cli("export m --format csv --dialect sqlite")[2]
