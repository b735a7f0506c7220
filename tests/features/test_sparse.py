"""Learning from sparse columns: the same model as from dense ones, in files, matrices and events."""

import gzip
import subprocess

import numpy as np
import pandas as pd
import pytest
from engine.test_resume import killed_after
from samples import command, least_squares
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import Ridge

import streamgd
from streamgd.features.vocabulary import vocabulary
from streamgd.options.settings import Settings
from streamgd.sklearn import StreamClassifier, StreamRegressor
from streamgd.training.train import open_data


def matrix(rows=1500, columns=300, seed=0):
    rng = np.random.default_rng(seed)
    X = sparse.random_array((rows, columns), density=0.03, rng=rng, format="csr")
    return X, X @ np.random.default_rng(9).normal(size=columns) + rng.normal(0, 0.1, rows)


def shop(rows=400, seed=0):
    """Lines with weights, offsets, tags, a repeated word and numbers of very different sizes, and their design."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"year": rng.normal(2000, 3, rows), "cents": rng.random(rows) * 1e6 * (rng.random(rows) < 0.2)}
    )
    frame["tea"], frame["anna"] = rng.integers(3, size=rows), rng.integers(2, size=rows)
    frame["both"] = frame["tea"] * frame["anna"]
    w, offset = rng.uniform(0.5, 2, rows), rng.normal(size=rows)
    y = frame @ [0.3, 1e-6, 1, -1, 2] - 600 + offset + rng.normal(0, 0.3, rows)
    features = (
        f"|num year:{r.year} |cart cents:{r.cents} {'tea ' * r.tea}|user {'anna' * r.anna}" for r in frame.itertuples()
    )
    lines = [f"{y[n]} {w[n]} {offset[n]} 'r{n}{text}\n" for n, text in enumerate(features)]
    return "".join(lines), frame, y, w, offset


def test_vowpal_wabbit_text_gives_weighted_least_squares(cli, tmp_path):
    text, frame, y, w, offset = shop()
    (tmp_path / "shop.vw").write_text(text)
    assert cli("train shop.vw --target label --interact cart:user --l2 0 --model m")[0] == 0
    design = np.column_stack([np.ones(len(y)), frame, frame["cents"] * frame["anna"]]) * np.sqrt(w)[:, None]
    expected = np.linalg.lstsq(design / np.abs(design).max(axis=0), (y - offset) * np.sqrt(w))[0]
    expected /= np.abs(design).max(axis=0)
    names = ["num[year]", "cart[cents]", "cart[tea]", "user[anna]", "cart[tea]:user[anna]", "cart[cents]:user[anna]"]
    assert streamgd.load("m").coefficients == pytest.approx(dict(zip(names, expected[1:], strict=True)), rel=1e-5)
    unlabelled = "".join(line[line.index("'") :] for line in text.splitlines(keepends=True)).encode()
    done = subprocess.run(
        command("predict", "m", "-", "--keep", "tag"), input=gzip.compress(unlabelled), capture_output=True
    )
    tags, margins = zip(*(line.split(",") for line in done.stdout.decode().splitlines()[1:]), strict=True)
    assert tags[7] == '"r7"'
    np.testing.assert_allclose(np.array(margins, float), design @ expected / np.sqrt(w), atol=1e-5)


def test_a_dense_libsvm_file_gives_the_model_of_its_table(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal([2000, 0, 5], [2, 1e-4, 1e5], (300, 3))
    standard = (X - X.mean(axis=0)) / X.std(axis=0)
    y = standard @ [1, 2, 3] + rng.normal(size=300)
    dump_svmlight_file(X, y, str(tmp_path / "rows"))
    model = streamgd.train(tmp_path / "rows", "label")
    for data in (tmp_path / "rows", X, sparse.coo_array(X)):
        np.testing.assert_allclose(model.predict(data), least_squares(standard, y), atol=1e-8)
    holding_target = streamgd.train(sparse.csr_array(np.column_stack([X, y])), "x3")
    np.testing.assert_allclose(holding_target.predict(sparse.csr_array(X)), least_squares(standard, y), atol=1e-8)


def test_classes_numbered_from_1(tmp_path):
    (tmp_path / "rows.vw").write_text("1 | a\n2 | b\n3 | c\n" * 30)
    model = streamgd.train(tmp_path / "rows.vw", "label", loss="softmax")
    assert model.predict(tmp_path / "rows.vw").tolist() == [1, 2, 3] * 30


def test_a_warm_start_takes_the_weights_and_namespaces_that_a_file_brings(tmp_path):
    (tmp_path / "a.vw").write_text("0 |a x |b y\n0 |a z\n" * 20)
    (tmp_path / "b.vw").write_text("4 3 |a z\n9 |a z |c new\n" * 20)
    streamgd.train(tmp_path / "a.vw", "label", model=tmp_path / "m", l2=0)
    model = streamgd.train(tmp_path / "b.vw", "label", warm_start=tmp_path / "m")
    np.testing.assert_allclose(model.predict(tmp_path / "b.vw")[:2], [3, 9], atol=1e-4)


@pytest.mark.parametrize("options", [{"solver": "lbfgs", "epochs": 2}, {"solver": "sgd", "epochs": 2}])
def test_resuming_and_threads_change_no_bit(tmp_path, small_blocks, limits, options):
    limits(whole_sample_bytes=100)
    (data := tmp_path / "shop.vw").write_text(shop(30)[0])
    options |= {"features": (), "interact": "cart:user", "checkpoint_every": 4}
    unbroken, kills = killed_after(10**9, data, "label", threads=1, **options), 0
    while not (resumed := killed_after(5, data, "label", model=tmp_path / "m", **options)):
        kills += 1
        assert kills < 100
    assert kills >= 2
    assert resumed.coefficients == unbroken.coefficients


def test_a_matrix_is_learned_as_its_rows_are():
    X, y = matrix(60)
    many, one = streamgd.Model(), streamgd.Model()
    many.learn_many(X, y)
    for row, target in zip(X.toarray(), y, strict=True):
        one.learn_one({"x": {j: value for j, value in enumerate(row) if value}}, target)
    assert many.coefficients == one.coefficients
    with pytest.raises(streamgd.DataError, match="'x' has inf for '3'"):
        one.learn_one({"x": {3: np.inf}}, 1)


@pytest.mark.parametrize("names", [10**6, 100])
def test_estimators_have_a_coefficient_for_each_column_of_a_wide_matrix(limits, names):
    limits(vocabulary=vocabulary.Budget(names=names, always_named=1, buckets=512))
    X, y = matrix()
    for fitted in (StreamRegressor(l2=1e-3).fit(X, y), StreamRegressor().partial_fit(X, y)):
        np.testing.assert_allclose(X @ fitted.coef_ + fitted.intercept_, fitted.predict(X.toarray()), atol=1e-9)
    classes = StreamClassifier(l2=1e-3, solver="sgd").fit(X, np.array(["c", "a", "b"])[np.digitize(y, [-1, 1])])
    np.testing.assert_allclose(X @ classes.coef_.T + classes.intercept_, classes.decision_function(X), atol=1e-9)
    assert len(classes.coef_names_) == 300


def test_a_wide_matrix_gives_the_ridge_of_scikit_learn():
    X, y = matrix()
    fitted = StreamRegressor(l2=0.01, standardize=False).fit(X, y)
    np.testing.assert_allclose(fitted.coef_, Ridge(alpha=0.01 * len(y) / 2).fit(X.toarray(), y).coef_, atol=1e-6)


@pytest.mark.parametrize("sizes", [1e-4, 5e4, np.where(np.arange(300) < 6, 1e4, 1)], ids=["small", "large", "mixed"])
def test_entries_of_any_size_are_learned_online(sizes):
    X, y = matrix(6000)
    X = sparse.csr_array(X * sizes)
    assert StreamRegressor().partial_fit(X[:5000], y[:5000]).score(X[5000:], y[5000:]) > 0.95


def carts(rows, names, first):
    """Amounts of about 30, but for the first row's. Some carts are empty."""
    rng = np.random.default_rng(1)
    X = rng.exponential(30, (rows, names)) * (rng.random((rows, names)) < 3 / names)
    X[0] = np.eye(names)[0] * first
    return X, [{f"item {j}": row[j] for j in np.flatnonzero(row)} for row in X], X @ rng.normal(0, 0.01, names)


@pytest.mark.parametrize("first", [1e-3, 1, 1e3])
def test_least_squares_stays_exact_while_a_map_finds_its_scale(first, tmp_path):
    X, rows, margins = carts(200, 12, first)
    y, one, many = margins + np.cos(range(200)), streamgd.Model(), streamgd.Model()
    for n, (row, target) in enumerate(zip(rows, y, strict=True)):
        one.learn_one({"cart": row}, target)
        if n == 5:
            one.save(tmp_path / "m.sgd")
            one = streamgd.load(tmp_path / "m.sgd")
    many.learn_many({"cart": rows[:9]}, y[:9])
    many.learn_many({"cart": rows[9:]}, y[9:])
    assert many.coefficients == pytest.approx(one.coefficients, rel=1e-9)
    design = np.c_[np.ones(200), X]
    np.testing.assert_allclose(one.predict({"cart": rows}), design @ np.linalg.lstsq(design, y)[0], atol=1e-5)


@pytest.mark.parametrize("names", [60, 400])
@pytest.mark.parametrize("first", [1e-3, 1, 1e4])
def test_counts_are_learned_online_from_a_map_whatever_its_first_row(first, names):
    _, rows, margins = carts(5000, names, first)
    means = np.exp(1 + np.clip(margins, -2, 2))
    model = streamgd.Model(loss="poisson")
    model.learn_many({"cart": rows[:4000]}, np.random.default_rng(0).poisson(means[:4000]))
    errors = np.log(model.predict({"cart": rows[4000:]}) / means[4000:])
    assert np.mean(errors**2) < np.log(means[4000:]).var() / 2


def test_a_key_whose_first_value_is_small_by_chance_throws_no_prediction():
    rng = np.random.default_rng(0)
    effects, model, errors = rng.normal(size=3000), streamgd.Model(), []
    for keys in (rng.choice(3000, size, replace=False) for size in [150, *[15] * 3000]):
        amounts = rng.exponential(20, len(keys))
        x, y = dict(zip(map(str, keys), amounts, strict=True)), amounts @ effects[keys] / 20
        errors.append((model.predict_one(x) - y, y))
        model.learn_one(x, y)
    left, whole = np.square(errors).mean(axis=0)
    assert left < whole


def test_a_first_row_that_is_too_wide_for_newton_gives_the_intercept():
    rng = np.random.default_rng(0)
    rows = {"tags": [[f"t{j}" for j in rng.choice(2000, 200, replace=False)] for _ in range(60)]}
    model = streamgd.Model()
    model.learn_many({"tags": rows["tags"][:50]}, rng.normal(1000, 1, 50))
    assert abs(model.predict({"tags": rows["tags"][50:]}) - 1000).max() < 5


def test_a_crossing_of_long_rows_is_encoded_in_small_pieces(tmp_path, limits):
    limits(pairs=1000)
    (tmp_path / "rows.vw").write_text("1 |a some_long_word another_long_word and_a_third |b x\n" * 12_000)
    with open_data(tmp_path / "rows.vw", Settings.of("label", interact="a:b")) as source:
        sample = source.sample(source.names)
        assert sum(map(len, sample.runs)) < 200
        assert not sample.complete
        assert len(list(source.blocks(sample.columns))) == 3


@pytest.mark.parametrize("crossed", [(), "user:item"])
def test_where_every_row_has_one_name_a_new_name_counts_as_an_average_one(crossed):
    rng = np.random.default_rng(0)
    user, item = rng.integers(5, size=(2, 2000))
    data = {"user": [[f"u{n}"] for n in user], "item": [[f"i{n}"] for n in item]}
    model = streamgd.train(data | {"y": 10 + user + 2 * item + rng.normal(size=2000)}, "y", interact=crossed)
    asked = {"user": [["new"], ["new"], ["u4"]], "item": [["new"], ["i2"], ["i0"]]}
    assert model.predict(asked) == pytest.approx([16, 16, 14], abs=0.3)


def test_weights_and_offsets_of_the_format_give_the_errors_that_their_options_do(tmp_path):
    rng = np.random.default_rng(0)
    x, w, offset = rng.normal(size=300), rng.uniform(1, 9, 300), rng.normal(size=300)
    y = rng.gamma(2, np.exp(0.3 * x + offset))
    path = tmp_path / "a.vw"
    path.write_text("".join(f"{y[n]} {w[n]} {offset[n]} | x:{x[n]}\n" for n in range(300)))
    found = streamgd.train(path, "label", loss="gamma").describe()
    table = {"y": y, "features[x]": x, "w": w, "offset": offset}
    expected = streamgd.train(table, "y", loss="gamma", weight="w", offset="offset").describe()
    assert found["errors"] == "robust"
    assert found["standard_errors"] == pytest.approx(expected["standard_errors"])
    assert found["null_deviance"] == pytest.approx(expected["null_deviance"])


def test_mini_batches_bear_quantities_far_larger_than_the_earlier_ones(tmp_path):
    def table(seed, size):
        rng = np.random.default_rng(seed)
        rows = [{f"f{n}": size * rng.normal() for n in rng.choice(120, 8)} for _ in range(3000)]
        return {"f": rows, "y": [row.get("f1", 0) / size + rng.normal() for row in rows]}

    earlier = streamgd.train(table(0, 1), "y", batch_size=4, epochs=2, model=tmp_path / "m")
    later = table(1, 60)
    assert (
        streamgd.train(later, "y", warm_start=tmp_path / "m").evaluate(later)["rmse"] < earlier.evaluate(later)["rmse"]
    )


def noisy_maps(rows, seed=0):
    """Twenty long-tailed amounts a row that mean nothing, beside a number that explains half of the target."""
    rng = np.random.default_rng(seed)
    maps = [{f"k{k}": rng.lognormal() for k in rng.integers(600, size=20)} for _ in range(rows)]
    x = rng.normal(size=rows)
    return pd.DataFrame({"x": x, "amounts": maps, "y": x + rng.normal(size=rows)})


@pytest.mark.parametrize(("way", "most"), [("file", 1.1), ("file, then events", 1.1), ("events", 1.75)])
def test_a_prior_holds_back_entries_that_mean_nothing(way, most):
    rows, test = noisy_maps(3000), noisy_maps(3000, seed=1)
    if way == "file":
        model = streamgd.train(rows, "y", solver="sgd")
    else:
        model, first = (streamgd.Model(), 0) if way == "events" else (streamgd.train(rows[:1000], "y"), 1000)
        model.learn_many(rows[first:].drop(columns="y"), rows["y"][first:])
    assert model.evaluate(test)["rmse"] < most * np.std(test["y"] - test["x"])


def test_a_large_quantity_is_learned_among_entries_that_are_held_back():
    rows, test = noisy_maps(6000), noisy_maps(3000, seed=1)
    for seed, frame in enumerate((rows, test)):
        prices = np.random.default_rng(seed).uniform(0, 500, len(frame)) * (frame.index % 20 == 0)
        frame["amounts"] = [own | {"price": price} for own, price in zip(frame["amounts"], prices, strict=True)]
        frame["y"] += prices / 50
    model = streamgd.train(noisy_maps(1000, seed=2), "y")
    model.learn_many(rows.drop(columns="y"), rows["y"])
    assert model.evaluate(test)["rmse"] < 1.15
