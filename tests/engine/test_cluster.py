"""A real cluster of processes on the loopback address gives the local answer."""

import os
import shutil
import signal
import socket
import sys
from importlib.machinery import ModuleSpec

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from samples import FEATURES, houses, streamgd_command

import streamgd
from streamgd.options.settings import Settings
from streamgd.training.train import run


@pytest.fixture(scope="module")
def client():
    place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **place) as local, Client(local) as client:
        yield client


@pytest.fixture
def parts(tmp_path, limits):
    """Sorted by label, with a level, gaps and a wider scale that only one shard has, and that the sample misses."""
    limits(shard_bytes=(1, 1), shards_in_a_task=6, cluster_checkpoints=3, whole_sample_bytes=100)
    frame = houses(24_000, gaps=False).sort_values("sold", ignore_index=True)
    frame.loc[4100:4300, "town"], frame.loc[4500:4600, "age"] = "Rye", np.nan
    frame.loc[4700:4800, "size"] *= 2
    for n in range(12):
        frame[n * 2000 : (n + 1) * 2000].to_parquet(tmp_path / f"{n:02}.parquet")
    return tmp_path


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("price", {"holdout": 0.1}),
        ("style", {}),
        ("price", {"curves": "all", "interact": "size:town,auto"}),
        ("price", {"curves": "size", "interact": "size:town", "increasing": "size,age"}),
        ("price", {"l1": "auto"}),
        ("sold", {"l2": "auto", "epochs": 2}),
        ("price", {"solver": "bgd", "epochs": 3, "l2": 0.1}),
        ("sold", {"solver": "lbfgs", "epochs": 4}),
    ],
)
def test_full_passes_give_the_local_answer(client, parts, target, options):
    local, spread = (streamgd.train(parts, target, features=FEATURES, client=c, **options) for c in (None, client))
    np.testing.assert_allclose(spread.margins(parts), local.margins(parts), rtol=1e-9, atol=1e-9)
    for key in ("rows", "rows_seen", "rows_held_out", "holdout_loss"):
        assert spread.summary()[key] == pytest.approx(local.summary()[key])


@pytest.mark.parametrize(
    "options",
    [
        {"weight": "cost"},
        {"cluster_by": "visits"},
        {"absorb": "visits", "cluster_by": "style,visits"},
        {"absorb": "visits,style", "cluster_by": "visits"},
        {"absorb": "visits,style", "cluster_by": "sold", "loss": "poisson", "target": "cost"},
        {"features": "size,age,town", "loss": "negative-binomial", "target": "cost"},
        {"absorb": "visits:style:town", "features": "size,age", "loss": "logistic", "target": "sold"},
    ],
)
@pytest.mark.slow
def test_errors_give_the_local_answer(client, parts, options):
    options = {"target": "price", "features": FEATURES} | options
    local, spread = (streamgd.train(parts, client=c, **options).describe() for c in (None, client))
    for key in ("standard_errors", "null_deviance", "rows_seen", "clusters"):
        assert spread[key] == pytest.approx(local[key])


def test_a_tree_gives_the_same_bits_however_it_is_cut_into_tasks(client, parts, limits):
    limits(cluster_checkpoints=0)
    found = []
    for tasks in (1, 100):
        limits(tasks_for_a_thread=tasks)
        found.append(streamgd.train(parts, "price", features=FEATURES, client=client).coefficients)
    assert found[0] == found[1]
    assert found[0] == pytest.approx(streamgd.train(parts, "price", features=FEATURES).coefficients, rel=1e-9)


@pytest.mark.parametrize("late", [None, "missing value", "label"])
def test_a_first_read_that_also_learns_gives_the_local_answer(client, tmp_path, limits, late):
    limits(shard_bytes=(1, 1), cluster_checkpoints=0, whole_sample_bytes=100, sample_head_rows=2000)
    x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    rows = pd.DataFrame({"x": x, "y": np.where(x > noise, "a", "b")})
    if late:
        rows.loc[9001:9040, "y" if late == "label" else "x"] = "c" if late == "label" else None
    rows.to_parquet(data := tmp_path / "rows.parquet", row_group_size=1000)
    local, spread = (streamgd.train(data, "y", client=c) for c in (None, client))
    np.testing.assert_allclose(spread.predict_proba(data), local.predict_proba(data), atol=1e-9)
    summary = spread.summary()
    assert summary["rows_read"] == len(rows) * (summary["epochs"] + (late == "label"))


def test_the_command_connects_by_address(client, parts):
    job = ("--target", "price", "--features", ",".join(FEATURES), "--model", parts / "m.sgd")
    done = streamgd_command("train", ".", *job, "--scheduler", client.scheduler.address, cwd=parts)
    assert done.returncode == 0, done.stderr
    expected = streamgd.train(parts, "price", features=FEATURES).coefficients
    assert streamgd.load(parts / "m.sgd").coefficients == pytest.approx(expected, rel=1e-9)


def test_a_model_that_outgrows_its_matrix(client, parts, limits):
    expected = streamgd.train(parts, "price", features=FEATURES).predict(parts)
    limits(matrix_coefficients=6)
    model = streamgd.train(parts, "price", features=FEATURES, client=client)
    assert model.summary()["solver"] == "lbfgs"
    np.testing.assert_allclose(model.predict(parts), expected, atol=1e-2)


@pytest.mark.parametrize("rule", ["adaptive", "adam", "plain"])
@pytest.mark.slow
def test_sgd_merges_to_near_the_optimum(client, parts, rule):
    best = streamgd.train(parts, "price", features=FEATURES).evaluate(parts)["rmse"]
    for where in (None, client):
        model = streamgd.train(parts, "price", features=FEATURES, solver="sgd", rule=rule, epochs=2, client=where)
        assert model.evaluate(parts)["rmse"] < 1.01 * best
        assert model.summary()["rows_seen"] == model.step == 48_000


def test_a_bad_row_gives_the_local_message(client, parts):
    houses(5).assign(size=[1, 2, np.inf, 4, 5]).to_parquet(parts / "055.parquet")
    messages = []
    for where in (None, client):
        with pytest.raises(streamgd.DataError, match=r"055\.parquet, row 3") as error:
            streamgd.train(parts, "price", features=FEATURES, client=where)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("options", [{}, {"solver": "sgd", "epochs": 4}])
def test_a_killed_driver_resumes_and_a_killed_worker_costs_only_its_tasks(client, parts, options):
    expected = streamgd.train(parts, "price", features=FEATURES, client=client, **options).coefficients
    job = {"features": FEATURES, "model": parts / "m.sgd", "checkpoint_every": 1, **options}
    settings, victims = (
        Settings.of(target="price", client=client, **job),
        [*client.run(os.getpid).values()][: not options],
    )

    def kill_the_driver(status):
        if status().rows_read > (50_000 if options else 9000):
            raise SystemExit

    with pytest.raises(SystemExit):
        run(parts, settings, kill_the_driver)
    assert streamgd.load(parts / "m.sgd.ckpt").summary()["rows_read"] > 0
    model = streamgd.Model._from_state(
        run(parts, settings, lambda _: victims and os.kill(victims.pop(), getattr(signal, "SIGKILL", signal.SIGTERM)))
    )
    assert model.coefficients == expected
    client.wait_for_workers(2)


def test_an_unreachable_scheduler_and_data_in_memory_are_refused(parts, limits):
    limits(connect_seconds=0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(streamgd.StreamgdError, match="No Dask scheduler answers"):
            streamgd.train(parts, "price", scheduler=address)
        with pytest.raises(streamgd.UsageError, match="files or URLs"):
            streamgd.train(houses(), "price", scheduler=address)


def leaves(value, path=()):
    """Nested dicts and lists as one flat dict, which `approx` can compare."""
    if not isinstance(value, dict | list):
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {place: leaf for key, part in parts for place, leaf in leaves(part, (*path, key)).items()}


def test_scoring_on_a_cluster_gives_the_local_answer(client, parts, cli, tmp_path):
    model = streamgd.train(parts, "sold", features=FEATURES, weight="cost", model=tmp_path / "m.sgd")
    for by in (None, "town", "age"):
        local, spread = model.evaluate(parts, by=by), model.evaluate(parts, by=by, client=client)
        assert leaves(spread) == pytest.approx(leaves(local))
    out = tmp_path.with_name(tmp_path.name + "-predictions")
    line = f"predict m.sgd {parts} --keep town --scheduler {client.scheduler.address} --output "
    for _ in range(2):
        assert cli(f"{line}{out}")[0] == 0
    assert len(list(out.iterdir())) > 1
    np.testing.assert_allclose(pd.read_parquet(out)["probability"], model.predict_proba(parts)[:, 1])
    (out / "notes.txt").write_text("precious")
    assert "something other than earlier predictions" in cli(f"{line}{out}")[2]


def test_sgd_passes_over_outliers_and_a_warm_start_keeps_the_old_rows(client, tmp_path, limits):
    limits(shard_bytes=(1, 1), shards_in_a_task=2)
    model, rng = tmp_path / "m.sgd", np.random.default_rng(0)
    for day, (slope, pooled) in enumerate([(1, 1), (3, 2)]):
        (folder := tmp_path / f"day{day}").mkdir()
        for n in range(8):
            x, noise = rng.normal(size=(2, 5000))
            rows = pd.DataFrame({"x": x, "y": slope * x + noise})
            rows.loc[4000, "xy"[n % 2]] = 99_999
            rows.to_parquet(folder / f"{n}.parquet")
        found = streamgd.train(folder, "y", solver="sgd", client=client, model=model, warm_start=model if day else None)
        assert found.coefficients["x"] == pytest.approx(pooled, abs=0.06)
        assert found.summary()["wild"] == 8 * (day + 1)


@pytest.mark.parametrize("target", ["y", "yes"])
def test_sgd_finds_the_same_scales_in_bare_columns_as_in_batches(client, tmp_path, limits, target):
    limits(shard_bytes=(1, 1))
    for n in range(4):
        x, z, noise = np.random.default_rng(n).normal(n, 1, (3, 2000))
        rows = pd.DataFrame({"x": x, "z": np.exp(z), "y": x + noise, "yes": x > noise, "one": 1.0})
        rows.loc[7, "x"] = [0, np.nan, 99_999, 0][n]
        rows.to_parquet(tmp_path / f"{n}.parquet")
    job = {"features": ["x", "z"], "solver": "sgd", "client": client}
    bare, weighted = (streamgd.train(tmp_path, target, weight=weight, **job) for weight in (None, "one"))
    assert bare.coefficients == pytest.approx(weighted.coefficients, rel=1e-6)


def test_a_full_disk_on_a_worker_is_named(client, parts):
    def report_free(free):
        shutil.real_usage = getattr(shutil, "real_usage", shutil.disk_usage)
        shutil.disk_usage = shutil.real_usage if free else lambda path: shutil.real_usage(path)._replace(free=0)

    client.run(report_free, False)
    try:
        with pytest.raises(streamgd.StreamgdError, match=r"worker is short of disk.*temporary data"):
            streamgd.train(parts, "sold", features=FEATURES, solver="sgd", client=client)
    finally:
        client.run(report_free, True)


@pytest.mark.parametrize(("other", "said"), [(False, "has no streamgd"), (True, "has another version")])
def test_a_worker_with_another_installation_is_named(client, parts, other, said):
    (parts / "__init__.py").write_text("")

    def install(spec):
        module = sys.modules["streamgd"]
        found, module.__spec__ = module.__spec__, spec
        return found

    address = min(client.nthreads())
    client.run(lambda: __import__("streamgd") and None)
    spec = ModuleSpec("streamgd", None, origin=str(parts / "__init__.py") if other else None)
    real = client.run(install, spec, workers=[address])[address]
    try:
        with pytest.raises(streamgd.StreamgdError, match=f"worker at {address} {said}"):
            streamgd.train(parts / "00.parquet", "price", features=FEATURES, client=client)
    finally:
        client.run(install, real, workers=[address])


def test_sparse_text_gives_the_local_answer(client, tmp_path, limits, small_blocks):
    limits(shard_bytes=(4096, 4096))
    rng = np.random.default_rng(0)
    words = np.sort(rng.integers(30, size=(400, 2)), axis=0)
    lines = (f"{a % 3 + b % 2 + rng.normal()} {1 + a % 2} |a w{a} x:{rng.normal()} |b w{b}\n" for a, b in words)
    (path := tmp_path / "rows.vw").write_text("".join(lines))
    local, spread = (streamgd.train(path, "label", client=c, l2=0.01) for c in (None, client))
    assert spread.coefficients == pytest.approx(local.coefficients, abs=1e-8)
