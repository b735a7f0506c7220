"""The command, as a user meets it."""

import csv
import io
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from samples import FEATURES, command, houses
from sklearn import metrics
from systems import posix_only

import streamgd

TRAIN = f"train a.csv --model m --features {','.join(FEATURES)} --target "


@pytest.fixture(autouse=True)
def data(tmp_path, frame):
    frame.to_csv(tmp_path / "a.csv", index=False)


def test_regression_from_training_to_metrics(cli, frame):
    status, out, said = cli(TRAIN + "price")
    assert (status, out) == (0, "")
    assert all(words in said for words in ("600 used", "size, age", "town (3 levels)", "newton", "squared"))
    predicted, price = pd.read_csv(io.StringIO(cli("predict m a.csv")[1]))["prediction"], frame["price"]
    found = json.loads(cli("evaluate m a.csv --json")[1])
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(price, predicted))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(price, predicted))
    assert found["r2"] == pytest.approx(metrics.r2_score(price, predicted))
    assert found["baseline"]["mae"] == pytest.approx((price - price.mean()).abs().mean())
    assert "RMSE" in cli("evaluate m a.csv")[1]
    assert "measured against town=York" in cli("show m")[1]


@pytest.mark.parametrize(
    "twice", ["--weight cost --weight age", "--offset=cost --offset age", "--reference town=York,town=Bath"]
)
def test_a_second_value_does_not_replace_the_first(cli, twice):
    status, _, said = cli(f"{TRAIN}price {twice}")
    assert status == 2
    assert twice[:8] in said


def test_classification_from_training_to_metrics(cli, frame):
    frame.assign(sold=np.where(frame["sold"], "gone", "kept")).to_csv("a.csv", index=False)
    cli(TRAIN + "sold --positive gone --weight cost")
    assert cli("predict m a.csv --output p.parquet --keep TOWN")[0] == 0
    table, found = pd.read_parquet("p.parquet"), json.loads(cli("evaluate m a.csv --json")[1])
    truth, weight = frame["sold"], {"sample_weight": frame["cost"]}
    assert list(table["town"]) == list(frame["town"])
    assert found["log_loss"] == pytest.approx(metrics.log_loss(truth, table["probability"], **weight))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(truth, table["probability"], **weight), abs=1e-5)
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(truth, table["prediction"] == "gone", **weight))


@pytest.mark.parametrize("solver", ["auto", "sgd"])
def test_the_features_in_json_are_enough_to_predict(cli, solver):
    cli(f"{TRAIN}price --solver {solver}")
    row = {"size": None, "age": None, "town": "Rye"}
    total = 0.0
    for feature in json.loads(cli("show m --json")[1])["features"]:
        value = {"intercept": 1, "number": feature.get("fill"), "missing": 1, "level": 0, "unseen level": 1}
        total += value[feature["kind"]] * feature["weights"][0]
    assert total == pytest.approx(streamgd.load("m").predict_one(row))


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("trian a.csv", 2, "Did you mean 'train'"),
        (TRAIN + "price --epoch 3", 2, "Did you mean '--epochs'"),
        (TRAIN + "price --epochs many", 2, "--epochs"),
        (TRAIN + "price --holdout 20", 2, "between 0 and 1"),
        (TRAIN + "size", 2, "two roles"),
        (TRAIN + "prise", 1, "Did you mean 'price'"),
        (TRAIN + "price --weight age", 1, "a.csv, line"),
        (TRAIN.replace("size,", "") + "visits --loss poisson --offset size", 1, "give it as --exposure"),
        ("train a.csv --target price", 2, "--model"),
        ("train a.cvs --target price --model m", 1, "a.csv"),
        ("show a.csv", 1, "a.csv is not a streamgd model"),
        ("show nothing", 1, "nothing"),
    ],
)
def test_a_mistake_gets_one_line(cli, line, status, words):
    found, out, said = cli(line)
    assert (found, out, said.count("\n")) == (status, "", 1)
    assert words in said


def test_the_summary_says_what_was_left_out(cli, frame):
    frame.loc[0, "town"], frame.loc[1, "price"] = "YORK", None
    frame[[*FEATURES, "price"]].assign(order=[f"A{n}" for n in range(600)]).to_csv("a.csv")
    said = cli("train a.csv --target price --model m")[2]
    assert all(words in said for words in ("row index", "'order'", "'York' and 'YORK'", "1 skipped (without a target)"))


def test_predict_writes_a_row_for_a_bad_row_or_nothing_at_all(cli, tmp_path):
    cli(TRAIN + "price")
    (tmp_path / "b.csv").write_text("size,age,town\n1,0,York\nbig,0,York\n2,0,York\n")
    assert cli("predict m b.csv --output p.csv")[0] == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "b.csv", "m"]
    assert cli("predict m b.csv --output p.csv --on-bad-rows skip")[0] == 0
    assert list(pd.read_csv("p.csv")["prediction"].isna()) == [False, True, False]
    assert "is an input" in cli("predict m b.csv --output b.csv")[2]


def test_a_row_of_empty_fields_is_counted_and_predicted(cli, tmp_path):
    (tmp_path / "b.csv").write_text("x,c,y\n1,a,2\n,,\n\n3,a,6\n5,a,10\n")
    assert "3 used, 1 skipped (without a target)" in cli("train b.csv --target y --model m")[2]
    _, out, said = cli("predict m b.csv")
    assert list(pd.read_csv(io.StringIO(out))["prediction"]) == pytest.approx([2, 6, 6, 10])
    assert said.endswith("takes for an average one: 1.\n")


@pytest.mark.parametrize("options", ["sold", "style --solver lbfgs", "visits --loss poisson", "price --quantile 0.2"])
def test_the_summary_as_json(cli, options):
    assert json.loads(cli(f"{TRAIN}{options} --json")[1])["rows"] == 600


def test_bands_are_levels_and_a_ledgers_amounts_are_numbers(cli, tmp_path):
    (tmp_path / "b.csv").write_text("band,amount,y\n50-,1.50-,1\n55-,2.25-,2\n50-,4.00,5\n55-,1.00,3\n")
    cli("train b.csv --target y --model m")
    assert streamgd.load("m").coefficients.keys() == {"band=50-", "band=55-", "amount"}


def test_a_file_that_is_no_model_is_not_overwritten(cli, tmp_path):
    (tmp_path / "m").write_text("precious")
    assert "m is not a streamgd model" in cli(TRAIN + "price")[2]
    assert (tmp_path / "m").read_text() == "precious"


def test_text_from_the_data_stays_text(cli, tmp_path):
    odd = ["=SUM(A1)", "\x1b[31m$\\x$", "-12.5", "@cmd", "+a1"]
    pd.DataFrame({"=c": odd * 4, "y": range(20)}).to_csv("a.csv", index=False)
    cli("train a.csv --target y --model m")
    assert "\x1b" not in cli("show m")[1]
    rows = list(csv.reader(io.StringIO(cli("predict m a.csv --keep =c")[1])))
    assert [row[0] for row in rows[:6]] == ["'=c", "'=SUM(A1)", odd[1], "-12.5", "'@cmd", "'+a1"]
    assert cli("plot m --output m.png")[0] == 0
    assert (tmp_path / "m.png").read_bytes().startswith(b"\x89PNG")


@posix_only
def test_a_pipe_in_and_a_terminal_out(tmp_path):
    reader, writer = os.openpty()
    arguments = command("train", "-", "--target", "sold", "--features", "size", "--model", tmp_path / "m")
    subprocess.run(
        arguments, input=houses().to_csv().encode(), stderr=writer, check=True, env=os.environ | {"TERM": "xterm"}
    )
    assert b"600 rows" in os.read(reader, 1 << 16)
    os.close(reader), os.close(writer)
    assert streamgd.load(tmp_path / "m").summary()["converged"]


@pytest.mark.slow
def test_a_second_process_compiles_nothing_and_imports_little(cli, tmp_path):
    script = "import sys; from streamgd.cli import run; assert not run(sys.argv[1:]); print(*sys.modules)"

    def imported(line):
        done = subprocess.run(
            [sys.executable, "-c", script, *line.split()], cwd=tmp_path, capture_output=True, check=True
        )
        return set(done.stdout.decode().split())

    for line in (TRAIN + "price", TRAIN + "style --solver sgd", "predict m a.csv --output p.parquet"):
        assert cli(line)[0] == 0
        assert not imported(line) & {"numba", "pandas", "river", "scipy"}
    assert not imported("--help") & {"numpy", "pyarrow"}


@pytest.mark.parametrize("line", ["1,2,3", "1,x"])
def test_an_error_from_a_reading_thread_spells_options_as_flags(cli, tmp_path, line):
    (tmp_path / "b.csv").write_text("y,x\n" + "1,2\n3,5\n" * 300_000 + line + "\n1,2\n")
    assert "--on-bad-rows skip" in cli("train b.csv --target y --model m")[2]


def test_a_sparse_column_has_names(cli, tmp_path):
    (tmp_path / "b.svm").write_text("1 1:1\n2 2:1\n3 3:1\n5 4:1 5:1\n")
    assert "features (5 names)" in cli("train b.svm --target label --model m")[2]


def test_an_intercept_that_was_left_out_is_not_called_aliased(cli):
    cli(TRAIN + "price --no-intercept")
    assert "aliased" not in cli("show m")[1]


def test_the_target_has_no_reference(cli):
    assert "--reference is for features" in cli(TRAIN + "price --reference price=1")[2]
