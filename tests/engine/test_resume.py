"""A job that is stopped anywhere and run again ends with the same bits, and harms nothing on the way."""

import os
import shutil
import signal
import subprocess
import time
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from samples import FEATURES, command, houses, streamgd_command
from systems import posix_only

import streamgd
from streamgd.options.settings import Settings
from streamgd.training.train import run


class Killed(BaseException):
    """Like SIGKILL, it lets the job save nothing."""


def killed_after(batches, data, target="price", **options):
    """Run a job that checkpoints after every batch, and kill it. Returns the model if it finished first."""
    calls = iter(range(batches + 1))

    def watch(_):
        if next(calls) == batches:
            raise Killed

    try:
        return streamgd.Model._from_state(
            run(data, Settings.of(**{"features": FEATURES, "checkpoint_every": 40} | options, target=target), watch)
        )
    except Killed:
        return None


@pytest.fixture
def folder(tmp_path, small_blocks):
    (tmp_path / "data").mkdir()
    houses(240).to_csv(tmp_path / "data" / "a.csv", index=False)
    return tmp_path


def write_parts(folder, form):
    frame = houses(300)
    frame.loc[::17, ["price", "sold", "style"]] = None
    for n, part in enumerate((frame[:160], frame[160:])):
        path = folder / f"{n}.{form}"
        part.to_parquet(path, row_group_size=80) if form == "parquet" else part.to_csv(path, index=False)


JOBS = {
    "least squares": {},
    "newton": {"target": "sold", "holdout": 0.2},
    "softmax": {"target": "style", "epochs": 2},
    "curves": {"curves": "all", "interact": "size:town,auto"},
    "monotone": {"target": "sold", "decreasing": "size", "interact": "size:town", "epochs": 2},
    "lbfgs": {"solver": "lbfgs", "epochs": 3},
    "bgd": {"solver": "bgd", "epochs": 2},
    "sgd": {"solver": "sgd", "epochs": 2},
    "sgd in order": {"solver": "sgd", "epochs": 2, "shuffle": False, "target": "style"},
    "mini-batches": {"rule": "adam", "batch_size": 7, "epochs": 2, "holdout": 0.2},
}


FORMS = [("parquet", False), ("csv", True), ("csv.gz", False)]


@pytest.mark.parametrize(
    ("job", "form", "whole_sample"),
    [
        pytest.param(job, *form, marks=() if form == FORMS[n % len(FORMS)] else pytest.mark.slow)
        for n, job in enumerate(JOBS)
        for form in FORMS
    ],
)
def test_resuming_after_every_batch(tmp_path, small_blocks, limits, job, form, whole_sample):
    if not whole_sample:
        limits(whole_sample_bytes=100)
    (data := tmp_path / "data").mkdir()
    write_parts(data, form)
    options = JOBS[job] | {"checkpoint_every": 1 if "sgd" not in job and "rule" not in JOBS[job] else 15}
    unbroken, kills = killed_after(10**9, data, model=tmp_path / "whole", **options), 0
    while not killed_after(2 if options["checkpoint_every"] > 1 else 1, data, model=tmp_path / "m", **options):
        kills += 1
        assert kills < 300
        assert not (tmp_path / "m").exists()
        assert len(streamgd.load(tmp_path / "m.ckpt").predict(houses(3))) == 3
    assert kills >= 3
    assert (tmp_path / "m").read_bytes() == (tmp_path / "whole").read_bytes()
    found = unbroken.summary()
    assert found["rows"] + found["rows_held_out"] + found["rows_skipped"]["without a target"] == 300
    assert found["rows_seen"] == found["rows"] * found["epochs"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "m", "whole"]


@pytest.mark.parametrize(
    "options",
    [
        {"weight": "cost"},
        {"quantile": 0.3, "epochs": 1, "cluster_by": "street"},
        {"target": "visits", "loss": "poisson", "absorb": "street,style", "cluster_by": "street"},
        {"target": "cost", "loss": "negative-binomial", "features": "size,age,town"},
        {"target": "sold", "loss": "logistic", "absorb": "street:style", "cluster_by": "street,town"},
        {"features": "size,owner", "solver": "lbfgs", "cluster_by": "owner", "tol": 1e-3},
        {"features": "age,town", "curves": "size", "cluster_by": "street,owner"},
    ],
)
@pytest.mark.slow
def test_errors_resume_too(folder, options, limits):
    limits(cluster_pairs=100)
    streets, owners = ([f"n{row % count}" for row in range(240)] for count in (20, 220))
    houses(240).assign(street=streets, owner=owners).to_csv(folder / "data" / "a.csv", index=False)
    assert killed_after(10**9, folder / "data", model=folder / "whole", **options).covariance()
    while not killed_after(3, folder / "data", model=folder / "m", **options):
        assert streamgd.load(folder / "m.ckpt").describe()["why_no_errors"]
    assert (folder / "m").read_bytes() == (folder / "whole").read_bytes()


@pytest.mark.parametrize(
    "options",
    [{"l1": "auto"}, {"target": "style", "l2": "auto", "holdout": 0.2}, {"solver": "lbfgs", "l2": "auto", "epochs": 5}],
)
def test_resuming_cross_validation(tmp_path, small_blocks, options):
    houses(60).to_csv(data := tmp_path / "a.csv", index=False)
    killed_after(10**9, data, model=tmp_path / "whole", checkpoint_every="1h", **options)
    kills = 0
    while not killed_after(2, data, model=tmp_path / "m", checkpoint_every=1, **options):
        kills += 1
        assert len(streamgd.load(tmp_path / "m.ckpt").predict(houses(3))) == 3
    assert kills
    assert (tmp_path / "m").read_bytes() == (tmp_path / "whole").read_bytes()


def test_resuming_beside_confounded_levels(tmp_path):
    rng = np.random.default_rng(0)
    owner, skill = rng.integers(250, size=1500), rng.normal(size=(3, 250))
    a, b = skill[:2, owner] + skill[2, owner] + rng.normal(0, 0.5, (2, 1500))
    rows = {"owner": [f"o{n}" for n in owner], "a": a, "b": b, "y": rng.poisson(np.exp(skill[2, owner]))}
    pd.DataFrame(rows).to_csv(data := tmp_path / "a.csv", index=False)
    options = {"target": "y", "features": (), "loss": "poisson", "checkpoint_every": 1}
    killed_after(10**9, data, model=tmp_path / "whole", **options)
    while not killed_after(2, data, model=tmp_path / "m", **options):
        pass
    assert (tmp_path / "m").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize("options", [{"memory": "auto"}, {"target": "style", "rule": "newton"}])
def test_resuming_the_rule_newton(tmp_path, small_blocks, options):
    houses(200).to_csv(data := tmp_path / "a.csv", index=False)
    killed_after(10**9, data, model=tmp_path / "whole", checkpoint_every=15, **options)
    kills = 0
    while not killed_after(2, data, model=tmp_path / "m", checkpoint_every=15, **options):
        kills += 1
    assert kills >= 3
    assert (tmp_path / "m").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize("options", [{"solver": "sgd", "epochs": 2}, {"target": "sold"}])
@pytest.mark.parametrize("batches", [3, 18])
def test_a_spool_that_has_gone_is_made_again(folder, options, batches):
    expected = killed_after(10**9, folder / "data", **options).coefficients
    assert not killed_after(batches, folder / "data", model=folder / "m", **options)
    assert [path.unlink() for path in folder.glob("*.spool")]
    assert killed_after(10**9, folder / "data", model=folder / "m", **options).coefficients == expected


def test_without_room_a_spool_is_done_without_or_the_job_says_so(folder, monkeypatch):
    expected = killed_after(10**9, folder / "data", "sold").coefficients
    assert not killed_after(20, folder / "data", "sold", model=folder / "m")
    assert [path.unlink() for path in folder.glob("*.spool")]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(100))
    assert killed_after(10**9, folder / "data", "sold", model=folder / "m").coefficients == expected
    with pytest.raises(streamgd.StreamgdError, match="temp_dir"):
        killed_after(10**9, folder / "data", solver="sgd")


def test_changed_settings_and_data_are_refused(folder):
    data, job = folder / "data" / "a.csv", {"model": folder / "m"}
    assert not killed_after(4, data, **job)
    with pytest.raises(streamgd.CheckpointError, match=r"l2 was not given and is now 0\.5.*start_over=True"):
        killed_after(99, data, **job, l2=0.5)
    os.utime(data, (1, 1))
    with pytest.raises(streamgd.CheckpointError, match=r"a\.csv.*same_data=True.*start_over=True"):
        killed_after(99, data, **job)
    assert not killed_after(4, data, **job, same_data=True, threads=1, on_bad_rows="skip")
    data.write_text(data.read_text().replace("Hull", "Hove", 1))
    with pytest.raises(streamgd.CheckpointError, match=r"a\.csv"):
        killed_after(99, data, **job, same_data=True)
    before = (folder / "m.ckpt").read_bytes()
    assert not killed_after(0, data, **job, start_over=True)
    assert (folder / "m.ckpt").read_bytes() == before
    assert "town=Hove" in killed_after(99, data, **job, start_over=True).coefficients


@pytest.mark.parametrize("target", ["price", "sold"])
def test_a_stream_is_never_resumed_but_can_be_carried_on(tmp_path, limits, target):
    limits(whole_sample_bytes=2000)
    frame, job = houses(1000), {"target": target, "model": tmp_path / "m"}

    def parts(first):
        return (frame[start : start + 50] for start in range(first, len(frame), 50))

    assert not killed_after(12, parts(0), **job)
    with pytest.raises(streamgd.CheckpointError, match="warm_start"):
        killed_after(99, parts(0), **job)
    read = streamgd.load(tmp_path / "m.ckpt").summary()["rows_read"]
    model = killed_after(10**9, parts(read), **job, warm_start=tmp_path / "m.ckpt")
    assert model.coefficients == pytest.approx(streamgd.train(frame, target, features=FEATURES).coefficients, rel=1e-4)
    assert model.summary()["rows"] == len(frame)
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_paths_that_cannot_be_used_fail_before_training(folder):
    data = folder / "data" / "a.csv"
    for model, words in ((folder / "no" / "m", "does not exist"), (folder, "not a file"), (data, "is an input")):
        with pytest.raises(streamgd.StreamgdError, match=words):
            killed_after(0, data, model=model)


def started(arguments, checkpoint):
    before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
    process = subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True)
    while not checkpoint.exists() or checkpoint.stat().st_mtime_ns == before:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    return process


@posix_only
def test_real_signals_and_a_second_job(tmp_path):
    houses(20_000).to_parquet(data := tmp_path / "a.parquet")
    expected = streamgd.train(data, "price", features=FEATURES, solver="sgd", epochs=150)
    job = ["train", data, "--target", "price", "--features", ",".join(FEATURES), "--solver", "sgd", "--epochs", 150]
    job += ["--model", tmp_path / "m"]
    for how in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        with started([*job, "--checkpoint-every", 500], tmp_path / "m.ckpt") as process:
            if how == signal.SIGKILL:
                assert "Another job" in streamgd_command(*job).stderr
            process.send_signal(how)
            said = process.stderr.read()
        assert process.returncode == (-how if how == signal.SIGKILL else 128 + how)
        assert how == signal.SIGKILL or "Run the same command again" in said
    assert "Resuming" in streamgd_command(*job).stderr
    assert streamgd.load(tmp_path / "m").coefficients == expected.coefficients
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.parquet", "m"]


@posix_only
def test_a_full_disk_leaves_the_model_and_the_checkpoint_whole(folder):
    data, model = folder / "data" / "a.csv", folder / "m"
    killed_after(99, data, model=model)
    assert not killed_after(4, data, model=model)
    before = {path: path.read_bytes() for path in folder.glob("*m*")}

    def fill_the_disk():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    done = streamgd_command(
        "train", data, "--target", "price", "--model", model, "--start-over", preexec_fn=fill_the_disk
    )
    assert (done.returncode, done.stderr.startswith("error: Cannot write")) == (1, True)
    assert {path: path.read_bytes() for path in folder.glob("*m*")} == before


def test_resuming_keeps_the_correlations_that_only_the_first_pass_finds(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 70)) + rng.normal(size=(600, 1))
    frame = pd.DataFrame(X).add_prefix("x").assign(y=rng.choice(list("abcde"), 600))
    frame.to_parquet(data := tmp_path / "a.parquet")
    options = {"target": "y", "features": (), "solver": "lbfgs", "l2": 0.01, "epochs": 4, "checkpoint_every": 1}
    killed_after(10**9, data, model=tmp_path / "whole", **options)
    kills = 0
    while not killed_after(1, data, model=tmp_path / "m", **options):
        kills += 1
    assert kills >= 2
    assert (tmp_path / "m").read_bytes() == (tmp_path / "whole").read_bytes()
