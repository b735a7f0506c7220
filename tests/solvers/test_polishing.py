"""The default for big wide data: one epoch, and full passes where they gain."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.preprocessing import OneHotEncoder

import streamgd
from streamgd.options.settings import Settings
from streamgd.training.train import run

COLUMNS = [*"abcd"]
SPREAD = 0.5


@pytest.fixture(autouse=True)
def all_data_is_big(limits):
    limits(whole_sample_bytes=100)


def visits(rows, seed=0, nested=False):
    """Four columns of 600 levels with normal effects, and targets of several kinds."""
    truth, rng = np.random.default_rng(99), np.random.default_rng(seed)
    codes = rng.integers(600, size=(4, rows))
    if nested:
        codes[1] = codes[0] // 2 * 2
    margin = sum(SPREAD * truth.normal(size=600)[own] for own in codes)
    frame = pd.DataFrame({name: np.char.add("k", own.astype(str)) for name, own in zip(COLUMNS, codes, strict=True)})
    return frame.assign(
        words="a" + frame["a"] + " b" + frame["b"] + " c" + frame["c"] + " d" + frame["d"],
        clicked=(rng.random(rows) < expit(margin)).astype(int),
        amount=margin + 0.02 * rng.normal(size=rows),
        count=rng.poisson(np.exp(margin + 2)),
        kind=np.array([*"xyz"])[np.argmax(margin[:, None] * [-1, 0, 1] + rng.gumbel(size=(rows, 3)), axis=1)],
    )


def saved(frame, folder):
    frame.to_parquet(path := folder / "rows.parquet", row_group_size=max(2000, len(frame) // 16))
    return path


def indicators(learned, held_out):
    encoder = OneHotEncoder(handle_unknown="ignore").fit(learned[COLUMNS])
    return encoder.transform(learned[COLUMNS]), encoder.transform(held_out[COLUMNS])


@pytest.mark.parametrize("order", ["random", "sorted"])
def test_one_epoch_is_all_where_it_is_as_good_as_the_full_fit(tmp_path, order):
    rows, test = visits(120_000), visits(40_000, seed=1)
    data = saved(rows.sort_values("clicked") if order == "sorted" else rows, tmp_path)
    model = streamgd.train(data, "clicked", features=COLUMNS)
    assert (model.summary()["solver"], model.summary()["epochs"]) == ("sgd", 1)
    X, new = indicators(rows, test)
    full = LogisticRegression(C=SPREAD**2, tol=1e-7, max_iter=500).fit(X, rows["clicked"])
    assert model.evaluate(test)["log_loss"] < 1.002 * log_loss(test["clicked"], full.predict_proba(new))


@pytest.mark.parametrize("kind", ["file", "stream", "weights"])
def test_passes_follow_where_one_epoch_is_short(tmp_path, kind):
    rows, test = visits(12_000, nested=True).assign(weight=2.5), visits(5000, seed=1, nested=True)
    batches = pa.Table.from_pandas(rows).to_batches(4000)
    data = iter(batches) if kind == "stream" else saved(rows, tmp_path)
    model = streamgd.train(data, "amount", features=COLUMNS, weight="weight" if kind == "weights" else None)
    about = model.summary()
    assert (about["solver"], about["converged"], about["rows"]) == ("lbfgs", True, len(rows))
    assert about["rows_seen"] == about["rows"] * about["epochs"]
    X, new = indicators(rows, test)
    full = Ridge(alpha=(0.02 / SPREAD) ** 2, tol=1e-10).fit(X, rows["amount"])
    assert np.mean((model.predict(test) - test["amount"]) ** 2) < 1.01 * np.mean(
        (full.predict(new) - test["amount"]) ** 2
    )


def test_text_is_polished_under_the_variance_that_the_epoch_has_learned(tmp_path):
    data, test = saved(visits(60_000), tmp_path), visits(10_000, seed=1)
    default, full = (
        streamgd.train(data, "clicked", features=["words"], text=["words"], solver=own) for own in ("auto", "lbfgs")
    )
    assert default.summary()["solver"] == "lbfgs"
    assert default.evaluate(test)["log_loss"] < 1.002 * full.evaluate(test)["log_loss"]


def test_a_drift_that_the_order_hides_is_averaged_over_all_rows(tmp_path):
    rows = visits(60_000)
    rows.loc[30_000:, "clicked"] = 1 - rows["clicked"]
    model = streamgd.train(saved(rows, tmp_path), "clicked", features=COLUMNS)
    assert model.evaluate(visits(10_000, seed=1))["log_loss"] == pytest.approx(np.log(2), abs=0.01)


def test_a_limit_of_one_pass_says_that_more_would_gain(tmp_path):
    about = streamgd.train(saved(visits(6000), tmp_path), "amount", features=COLUMNS, epochs=1).summary()
    assert about["epochs"] == 1
    assert any("Not converged" in note for note in about["notes"])


@pytest.mark.parametrize("options", [{"l2": 1e-4}, {"errors": "robust"}, {"tol": 1e-3}, {"shuffle": False}])
def test_options_of_the_full_fit_get_that_fit(tmp_path, options):
    data = saved(visits(6000), tmp_path)
    default, named = (
        streamgd.train(data, "clicked", features=COLUMNS, solver=solver, **options) for solver in ("auto", "lbfgs")
    )
    assert np.array_equal(default.predict_proba(data), named.predict_proba(data))


@pytest.mark.parametrize(("target", "rows"), [("clicked", 120_000), ("amount", 8000)])
def test_the_model_holds_rows_out_and_learns_on(tmp_path, target, rows):
    key, test = "log_loss" if target == "clicked" else "rmse", visits(20_000, seed=1)
    path = tmp_path / "model"
    model = streamgd.train(saved(visits(rows), tmp_path), target, features=COLUMNS, holdout=0.1, model=path)
    before = model.evaluate(test)[key]
    assert model.summary()["holdout_loss"] == pytest.approx(before if target == "clicked" else before**2, rel=0.2)
    more = visits(rows // 2, seed=2)[[*COLUMNS, target]]
    assert streamgd.train(more, target, warm_start=path).evaluate(test)[key] < before
    model = streamgd.load(path)
    for row in visits(100, seed=3).to_dict("records"):
        model.learn_one({name: row[name] for name in COLUMNS}, row[target])
    assert model.evaluate(test)[key] < 1.05 * before


class Killed(BaseException):
    """Like SIGKILL, it lets the job save nothing."""


@pytest.mark.parametrize(
    ("target", "options", "order"),
    [
        ("amount", {"holdout": 0.1}, None),
        ("count", {"loss": "poisson"}, "a"),
        ("kind", {"features": ["words"], "text": ["words"]}, None),
    ],
)
def test_a_job_that_is_killed_again_and_again_ends_with_the_same_file(tmp_path, target, options, order):
    rows = visits(6000).sort_values(order) if order else visits(6000)
    data, options = saved(rows, tmp_path), {"features": COLUMNS, "epochs": 3, "checkpoint_every": 1500} | options
    assert streamgd.train(data, target, model=tmp_path / "whole", **options).summary()["solver"] == "lbfgs"
    checkpoint, activities = tmp_path / "broken.ckpt", set()

    def kill_after_a_checkpoint(status):
        if checkpoint.exists() and checkpoint.read_bytes() != last:
            activities.add(status().activity)
            raise Killed

    while not (tmp_path / "broken").exists():
        last = checkpoint.read_bytes() if checkpoint.exists() else None
        try:
            run(data, Settings.of(target, model=tmp_path / "broken", **options), kill_after_a_checkpoint)
        except Killed:
            assert len(streamgd.load(checkpoint).predict(rows[:3])) == 3
    assert activities >= {"Pass 2", "Pass 3"}
    assert (tmp_path / "broken").read_bytes() == (tmp_path / "whole").read_bytes()
