"""Warm starts as nightly jobs run them: retried, on a growing folder, with columns that come and go."""

import numpy as np
import pandas as pd
import pytest
from samples import FEATURES, houses

import streamgd


@pytest.fixture
def nights(tmp_path):
    (folder := tmp_path / "data").mkdir()

    def night(name=None, frame=None, target="price", **options):
        if name:
            frame.to_csv(folder / name, index=False)
        warm = {"warm_start": tmp_path / "m"} if (tmp_path / "m").exists() else {}
        return streamgd.train(folder, target, model=tmp_path / "m", **warm, **options)

    return night


def day(seed):
    return houses(300, seed)[[*FEATURES, "price"]]


def assert_fits(model, days, **options):
    everything = pd.concat(days, ignore_index=True)
    assert model.summary()["rows"] == len(everything)
    expected = streamgd.train(everything, "price", **options).predict(everything)
    np.testing.assert_allclose(model.predict(everything), expected, rtol=1e-7)


def test_a_growing_folder_is_learned_once_however_often_the_job_runs(nights, tmp_path):
    for n in range(3):
        nights(f"{n}.csv", day(n))
        saved = (tmp_path / "m").read_bytes()
        model = nights()
        assert (tmp_path / "m").read_bytes() == saved
        assert f"Skipped {n + 1} file(s)" in model.summary()["notes"][-1]
    assert_fits(model, [day(0), day(1), day(2)])
    assert_fits(nights(relearn=True), [day(0), day(1), day(2)] * 2)


def test_a_file_that_has_changed_is_named_and_not_learned_twice(nights):
    nights("today.csv", day(0))
    with pytest.raises(streamgd.DataError, match=r"today\.csv changed .* changed_files='skip'"):
        nights("today.csv", day(1))
    assert_fits(nights("other.csv", day(2), changed_files="skip"), [day(0), day(2)])
    assert_fits(nights(changed_files="learn"), [day(0), day(1), day(2)])
    assert_fits(nights(), [day(0), day(1), day(2)])


@pytest.mark.parametrize("whole_sample", [True, False])
def test_columns_join_when_they_get_values(nights, limits, whole_sample):
    if not whole_sample:
        limits(whole_sample_bytes=100)
    rng = np.random.default_rng(0)
    days = [day(0).assign(rooms=np.nan, agent=None), day(1), day(2)]
    days[1] = days[1].assign(rooms=rng.normal(1e6, 1, 300), agent=rng.choice(["Ann", "Bo"], 300), new=rng.random(300))
    for n, frame in enumerate(days):
        model = nights(f"{n}.csv", frame)
    assert {"rooms", "agent=Ann", "new"} <= model.coefficients.keys()
    assert_fits(model, days)


def test_a_column_that_looked_like_an_identifier_joins_and_an_ignored_one_does_not(nights):
    nights("0.csv", day(0).assign(shop=[f"s{n}" for n in range(300)], leak=1.0), ignore="leak")
    model = nights(
        "1.csv", day(1).assign(shop=["s1", "s2"] * 150, leak=np.arange(300), junk=np.arange(300)), ignore="junk"
    )
    assert [column["name"] for column in model.summary()["columns"]] == [*FEATURES, "shop"]


@pytest.mark.parametrize("solver", ["auto", "sgd"])
def test_a_class_joins(nights, solver):
    days = [houses(1500, seed)[[*FEATURES, "style"]] for seed in range(2)]
    days[0] = days[0][days[0]["style"] != "villa"]
    nights("0.csv", days[0], "style", solver=solver)
    model, everything = nights("1.csv", days[1], "style"), pd.concat(days)
    assert model.labels == ["barn", "flat", "villa"]
    best = streamgd.train(everything, "style").evaluate(everything)["log_loss"]
    assert model.evaluate(everything)["log_loss"] < 1.05 * best


def test_a_penalty_of_zero_replaces_the_earlier_one(nights):
    nights("0.csv", day(0), l1=3)
    with pytest.raises(streamgd.UsageError, match="For another l1"):
        nights(l1=0)
    assert_fits(nights("1.csv", day(1), l1=0), [day(0), day(1)])


@pytest.mark.parametrize("options", [{"curves": "age"}, {"text": "town"}, {"reference": "town=Bath"}])
def test_the_same_command_runs_again_when_another_option_brings_a_feature(nights, options):
    for n in range(2):
        nights(f"{n}.csv", day(n), features="size", **options)
        assert nights(features="size", **options).summary()["rows"] == 300 * (n + 1)


def test_options_that_mean_the_same_do_not_differ(nights):
    nights("0.csv", day(0), loss="tweedie", interact="size:age,size:town")
    assert nights("1.csv", day(1), power=1.5, interact="size:town,size:age").summary()["rows"] == 600


def test_a_chosen_penalty_stays_in_force_night_after_night(tmp_path):
    days = [houses(300, seed)[[*FEATURES, "sold"]] for seed in range(3)]
    chosen = streamgd.train(days[0], "sold", l2="auto", model=tmp_path / "auto").summary()["l2"]
    streamgd.train(days[0], "sold", l2=chosen, model=tmp_path / "fixed")
    for frame in days[1:]:
        auto = streamgd.train(frame, "sold", l2="auto", warm_start=tmp_path / "auto", model=tmp_path / "auto")
        fixed = streamgd.train(frame, "sold", warm_start=tmp_path / "fixed", model=tmp_path / "fixed")
        np.testing.assert_allclose(auto.margins(frame), fixed.margins(frame), atol=1e-4)


def test_a_warm_start_that_forgets_the_earlier_rows_says_so(nights):
    nights("0.csv", day(0), solver="sgd")
    notes = nights("1.csv", day(1), solver="newton").summary()["notes"]
    assert any("new rows alone" in note for note in notes)


def test_files_that_gave_only_a_place_to_start_are_learned_later(tmp_path):
    (folder := tmp_path / "days").mkdir()
    (folder / "1.csv").write_text("x,y\n" + "".join(f"{n},{n % 7}\n" for n in range(50)))
    streamgd.train(folder, "y", solver="sgd", model=tmp_path / "m")
    (folder / "2.csv").write_text("x,y\n" + "".join(f"{n},{2 * n}\n" for n in range(50)))
    streamgd.train(folder, "y", solver="newton", warm_start=tmp_path / "m", model=tmp_path / "m")
    model = streamgd.train(folder, "y", warm_start=tmp_path / "m")
    assert model.coefficients == pytest.approx(streamgd.train(folder, "y").coefficients)
