"""Pipes that are slow, and stay open."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
from systems import STOP, STOPPABLE, ask_to_stop, posix_only

import streamgd


@contextmanager
def running(*arguments):
    command = [sys.executable, "-m", "streamgd", *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **STOPPABLE) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def send(process, text):
    process.stdin.write(text)
    process.stdin.flush()


@pytest.mark.parametrize(("header", "row"), [("", '{{"x": {}}}\n'), ("note,x\n", '"two\nlines",{}\n')])
def test_predict_answers_each_row_as_it_comes(tmp_path, header, row):
    streamgd.train({"x": [*range(50)], "y": [*range(0, 100, 2)]}, "y", model=tmp_path / "m")
    with running("predict", tmp_path / "m", "-") as process:
        send(process, header + row.format(1))
        assert process.stdout.readline() == "prediction\n"
        for x in range(1, 6):
            following = row.format(x + 1)
            send(process, following[:5])  # a row that is not whole yet
            assert float(process.stdout.readline()) == pytest.approx(2 * x)
            send(process, following[5:])
        process.stdin.close()
        assert float(process.stdout.read()) == pytest.approx(12)
        assert process.wait() == 0


@pytest.mark.parametrize("options", [[], ["--memory", 10_000]])
def test_a_signal_loses_no_row_that_was_taken_from_the_pipe(tmp_path, options):
    with running("train", "-", "--target", "y", "--model", tmp_path / "m", *options) as process:
        send(process, "x,y\n" + "".join(f"{n % 17},{2 * (n % 17)}\n" for n in range(30_000)))
        send(process, "\n" * 200_000 + "3,")  # more than a pipe holds, so all rows have been taken
        ask_to_stop(process)
        assert process.wait() == 128 + STOP
    saved = streamgd.load(tmp_path / "m.ckpt")
    assert saved.summary()["rows_read"] == 30_000
    assert saved.predict_one({"x": 5}) == pytest.approx(10, abs=0.01)


def test_an_idle_pipe_is_checkpointed(tmp_path):
    saved = tmp_path / "m.ckpt"
    with running("train", "-", "--target", "y", "--model", tmp_path / "m", "--checkpoint-every", "200ms") as process:
        for rows in (100, 200):
            send(process, "".join(json.dumps({"x": n % 17, "y": n % 17 + n % 3}) + "\n" for n in range(100)))
            while not (saved.exists() and streamgd.load(saved).summary()["rows_read"] == rows):
                assert process.poll() is None
                time.sleep(0.05)


@posix_only
def test_read_rows_does_not_wait_for_the_next_row(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDWR), "w", buffering=1) as pipe:
        pipe.write("x,y\n1.5,3\n")
        rows = streamgd.read_rows(tmp_path / "pipe", "y")
        assert next(rows) == ({"x": 1.5}, 3)
        pipe.write("2.5,5\n")
        assert next(rows) == ({"x": 2.5}, 5)
    assert not list(rows)


@pytest.mark.parametrize("first", ["", "1"])
@posix_only
def test_read_rows_does_not_take_a_kind_from_one_early_line(tmp_path, first):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDWR), "w", buffering=1) as pipe:
        pipe.write(f"code,y\n{first},0\n5,\n")
        rows = streamgd.read_rows(tmp_path / "pipe", "y")
        assert next(rows)[1] == 0
        pipe.write("a,1\nb,2\nc,3\n")
        assert next(rows) == ({"code": "a"}, 1)
        pipe.write("".join(f"{'cab'[n % 3]},{n}\n" for n in range(4, 50)))
    assert list(rows) == [({"code": "cab"[n % 3]}, n) for n in range(2, 50)]


@posix_only
def test_train_does_not_take_a_kind_from_one_early_line(tmp_path, limits):
    limits(pipe_look_seconds=0.05)
    os.mkfifo(tmp_path / "pipe")

    def write():
        with (tmp_path / "pipe").open("w", buffering=1) as pipe:
            pipe.write('{"code": 1, "note": null, "y": 0}\n')
            time.sleep(0.5)
            for n in range(50):
                print(json.dumps({"code": "ab"[n % 2], "note": "xyz"[n % 3], "y": n}), file=pipe)

    (writer := threading.Thread(target=write)).start()
    summary = streamgd.train(tmp_path / "pipe", "y", model=tmp_path / "m", checkpoint_every="50ms").summary()
    writer.join()
    assert (summary["rows"], [column["kind"] for column in summary["columns"]]) == (51, ["text", "text"])
