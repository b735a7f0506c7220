"""The command that follows a live stream: it answers each line, learns late targets, and loses little when killed."""

import csv
import io
import json
import random
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from samples import FEATURES, command
from systems import STOP, STOPPABLE, ask_to_stop

import streamgd


def as_lines(rows):
    return "".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows)


@pytest.fixture
def learn(cli):
    """Runs the command on these rows or lines, and returns its answers and its messages."""

    def run(rows, options="--target y --id id"):
        Path("stream").write_bytes(as_lines(rows).encode(errors="surrogateescape"))
        status, output, messages = cli(f"learn m stream {options}")
        assert status == 0, messages
        return [*map(json.loads, output.splitlines())], messages

    return run


@contextmanager
def running(*options):
    """Yields the process, and a function that sends it rows and returns an answer for each."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [*command(), "learn", "m", "--target", "y", "--id", "id", *options], text=True, **pipes, **STOPPABLE
    ) as job:

        def ask(*rows):
            print(as_lines(rows), end="", file=job.stdin, flush=True)
            return [json.loads(job.stdout.readline()) for _ in rows]

        try:
            yield job, ask
        finally:
            job.kill()


@pytest.mark.parametrize("as_csv", [False, True])
def test_it_answers_and_learns_as_a_loop_in_python_does(learn, as_csv):
    rows = [{"x": n % 7, "zip": f"0{n % 3}", "y": 2 * (n % 7) + n % 3 + n % 2 / 4} for n in range(100)]
    model, expected = streamgd.Model(), []
    for row in rows:
        x = {"x": row["x"], "zip": row["zip"]}
        expected.append({"prediction": model.predict_one(x)})
        model.learn_one(x, row["y"])
    lines = ["\ufeffx;zip;y\r", *(f'{r["x"]};"{r["zip"]}";{r["y"]}\r' for r in rows), "", "x;zip;y"]
    answers, messages = learn(lines if as_csv else rows, "--target y")
    assert answers == expected
    assert streamgd.load("m").summary() == model.summary()
    assert f"progressive loss {model.summary()['progressive_loss']:.5g}, a constant's" in messages


def test_a_bad_line_is_answered_and_counted(learn):
    good = [{"id": n, "x": n, "y": 2 * n} for n in range(5)]
    unread = ['{"x": 1', "[1]", "[" * 100_000, '{"x": "\udcff"}', json.dumps({"x": "a" * 5_000_000})]
    unlearned = [{"id": "a", "x": "many", "y": 1}, {"id": "b", "x": 1, "y": "few"}, {"id": [1], "x": 1}, {"id": "c"}]
    unlearned.append('{"id": "d", "x": 1, "y": 1, "new": ' + "[" * 700 + "]" * 700 + "}")
    answers, messages = learn(['2, "y": 4}', *good, *unread, *unlearned, {"id": "last", "x": 10}])
    assert [answer["line"] for answer in answers if "error" in answer] == [1, *range(7, 17)]
    assert [answer.get("id") for answer in answers[11:]] == ["a", "b", None, "c", "d", "last"]
    assert "6 rows answered, 5 learned, 1 waiting, bad lines: 11." in messages
    assert streamgd.load("m").summary()["rows"] == 5


def test_no_value_runs_on_from_one_line_into_the_next(learn):
    filler = [{"x": 1, "y": 2, "note": "a" * 1000}] * 70  # so that the others come in a later read
    answers, _ = learn([*filler, '{"x": 1, "tags": [1', "2]}", '{"x": 1}, 0, {"x": 2}', {"x": 3}], "--target y")
    assert ["error" in answer for answer in answers[70:]] == [True, True, True, False]


@pytest.mark.parametrize(("first", "refused"), [(None, 0), ("", 0), (1, 1), (True, 1), ("2024-01-31", 1)])
def test_one_early_line_does_not_fix_a_kind(learn, first, refused):
    learn([{"code": first, "x": 1, "y": 1}], "--target y")
    answers, _ = learn([{"code": "ab"[n % 2], "x": n % 7, "y": 5 * (n % 2)} for n in range(90)], "--target y")
    assert sum("error" in answer for answer in answers) == refused
    assert [answer["prediction"] for answer in answers[-2:]] == pytest.approx([0, 5], abs=0.1)


def test_a_bad_line_of_csv_spoils_no_other(learn):
    answers, _ = learn(["note,id,y", "a,007,", '"two', 'lines",8,1', "a,9", ",007,3", "b,10,NA", "a,11,"])
    assert [answer.get("id") or answer["line"] for answer in answers] == ["007", 3, 4, 5, "10", "11"]
    assert answers[-1]["prediction"] == pytest.approx(3)


def test_ids_that_are_unknown_or_repeated_are_counted(learn):
    rows = [{"id": 1, "x": 5}, {"id": 1, "x": 7}, {"x": 3}, {"id": 2, "y": 0}, {"id": 1, "y": [1]}]
    answers, messages = learn([*rows, {"id": "1", "y": 14}, {"id": 1, "y": 14}])
    assert [(answer["id"], "error" in answer) for answer in answers] == [(1, 0), (1, 0), (None, 0), (1, 1)]
    assert "1 learned, 0 waiting, bad lines: 1, unknown ids: 2, repeated ids: 1, without an id: 1." in messages
    assert streamgd.load("m").features()[1]["fill"] == 7


def test_the_newest_rows_wait_across_a_restart(learn):
    _, messages = learn([{"id": n, "x": n} for n in range(100)], "--target y --id id --max-waiting 30")
    assert "30 waiting, dropped: 70." in messages
    answers, messages = learn([{"id": n, "y": 2 * n} for n in range(100)])
    assert (answers, "30 learned, 0 waiting, unknown ids: 70." in messages) == ([], True)
    model = streamgd.load("m")
    assert (model.features()[1]["fill"], model.coefficients["x"]) == pytest.approx((84.5, 2))


@pytest.mark.parametrize("target", ["price", "sold", "style"])
def test_a_model_from_train_answers_as_predict_does_and_learns_on(cli, learn, frame, target):
    frame[[*FEATURES, target]].to_csv("a.csv", index=False)
    cli(f"train a.csv --target {target} --model m")
    expected = list(csv.DictReader(io.StringIO(cli("predict m a.csv")[1])))
    unlabelled = frame[FEATURES].assign(**{target: None})[:20].to_csv(index=False).splitlines()
    answers, _ = learn([*unlabelled, *Path("a.csv").read_text().splitlines()[1:]], f"--target {target}")
    for answer, row in zip(answers[:20], expected, strict=False):
        assert answer == pytest.approx({key: type(answer[key])(value) for key, value in row.items()})
    assert streamgd.load("m").summary()["rows"] == 2 * len(frame)


def test_what_does_not_fit_the_model_is_refused(cli, learn):
    learn([{"x": 1, "y": 2}], "--target y --loss poisson")
    learn([{"x": 2, "y": 2}], "--target y --loss poisson --memory 50")
    assert streamgd.load("m").options["memory"] == 50
    before = Path("m").read_bytes()
    Path("other.csv").write_text("x,z\n1,2\n")
    for line, words in {
        "m stream --target z": "another --target",
        "m stream --target y --loss squared": "another --loss",
        "m stream --target y --id x": "a feature",
        "m other.csv --target y": "neither JSON Lines nor CSV",
        "m absent --target y": "Cannot read absent",
        "other.csv stream --target y": "not a streamgd model",
    }.items():
        status, _, messages = cli(f"learn {line}")
        assert status and words in messages
    assert Path("m").read_bytes() == before


def test_it_shuts_out_a_second_job_and_saves_at_a_signal(cli, learn):
    with running() as (job, ask):
        ask({"id": 1, "x": 1, "y": 2}, {"id": 2, "x": 2})
        status, _, messages = cli("learn m --target y")
        assert (status, "Another job" in messages) == (1, True)
        ask_to_stop(job)
        assert job.wait() == 128 + STOP
    assert "1 learned" in learn([{"id": 2, "y": 4}])[1]
    assert streamgd.load("m").summary()["rows"] == 2


def test_it_saves_while_the_pipe_is_idle(cli):
    with running("--checkpoint-every", "300ms") as (_, ask):
        ask({"x": 1, "y": 2}, {"x": 2, "y": 4})
        deadline = time.monotonic() + 20
        while not (Path("m").exists() and streamgd.load("m").summary()["rows"] == 2):
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_a_kill_loses_no_more_than_an_interval_and_parts_no_row_from_the_model(learn):
    """Each target comes 20 rows late, so a saved row is either learned or waiting."""
    moments = random.Random()
    for _ in range(3):
        Path("m").unlink(missing_ok=True)
        rows = [{"id": n, "x": n % 7} for n in range(moments.randrange(100, 400))]
        with running("--checkpoint-every", "25") as (job, ask):
            for n, row in enumerate(rows):
                if n >= 20:
                    print(json.dumps({"id": n - 20, "y": n % 5}), file=job.stdin)
                ask(row)
            print(as_lines({"id": -n, "y": 0} for n in range(1, 500)), file=job.stdin, flush=True)  # so it is saving
            time.sleep(moments.uniform(0, 0.01))
        learned = streamgd.load("m").summary()["rows"]
        assert len(rows) - 20 - 25 <= learned <= len(rows) - 20
        _, messages = learn({"id": n, "y": 0} for n in range(len(rows)))
        assert streamgd.load("m").summary()["rows"] - learned in (19, 20), messages
