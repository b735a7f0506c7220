"""Whatever the shell does with the command's streams, nothing is lost and nothing leaks."""

import csv
import io
import logging
import os
import shlex
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import command
from systems import WINDOWS, posix_only

import streamgd
from streamgd.core.files import replacing
from streamgd.core.messages import without_secrets

ROWS = "x,y\n1,2\n2,4\n3,6\n"
URL = "s3://AKIAKEY:hunter2/x@bucket/m.csv?token=opensesame"


@pytest.fixture
def shell(tmp_path, cli):
    """Runs a line of the shell that starts with the command, in a folder that has a.csv and its model m."""
    (tmp_path / "a.csv").write_text(ROWS)
    cli("train a.csv --target y --model m")

    def run(line, **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        program = (subprocess.list2cmdline if WINDOWS else shlex.join)(command())
        return subprocess.run(f"{program} {line}", shell=True, text=True, **streams)

    return run


def leaks(text):
    return any(secret in text for secret in ("AKIAKEY", "hunter2", "opensesame"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"Cannot open {URL}.", "Cannot open s3://bucket/m.csv."),
        (f"'{URL}' or {URL}: no", "'s3://bucket/m.csv' or s3://bucket/m.csv: no"),
        ("/home/s3:/key:secret@bucket/m?token=1", "/home/s3:/bucket/m"),
        (r"s3:\key:sec\ret@bucket\m?token=1", r"s3:\bucket\m"),
        ("https://token@host/a", "https://host/a"),
        ("tcp://me:p@ss@host:8786", "tcp://host:8786"),
        ("s3://me:what?@bucket/a", "s3://"),
        ("https://host:1/a?key=b@c", "https://"),
        ("https://host/a?key=b@c", "https://host/a"),
        ("s3://bucket/user=a@b.org/c.csv", "s3://bucket/user=a@b.org/c.csv"),
        ("Is it a@b, at 12:30?", "Is it a@b, at 12:30?"),
    ],
)
def test_a_url_loses_its_secrets_and_nothing_else_changes(text, expected):
    assert without_secrets(text) == expected


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("show {}", "s3://bucket/m.csv is a URL"),
        ("predict m a.csv --output {}", "is a URL"),
        ("train a.csv --target y --json --model {}", "is a URL"),
        ("train a.csv --target y --model n --warm-start={}", "is a URL"),
        ("train a.csv --target y --model n --temp-dir {}", "is a URL"),
        ("train a.csv --target y --model n --epochs {}", "--epochs"),
        ("train a.csv --model n --target {}", "s3://"),
        ("show m {}", "Unrecognized"),
        ("{}", "The command"),
    ],
)
def test_a_misplaced_url_is_refused_without_its_secrets(shell, cli, line, words):
    status, out, said = cli(line.format(URL))
    assert status
    assert words in said
    assert not leaks(out + said)


def test_python_sees_no_secret_in_an_error_or_a_log(caplog):
    with pytest.raises(streamgd.StreamgdError) as caught:
        streamgd.load(URL)
    logging.getLogger("streamgd").warning("Reading %s", URL)
    assert caplog.messages == ["Reading s3://bucket/m.csv"]
    assert not leaks(repr(caught.value))


def test_another_librarys_log_or_traceback_shows_no_secret():
    script = "from streamgd.cli.terminal import *; import logging; prepare_streams(); logging.error(sys.argv[1]); "
    done = subprocess.run([sys.executable, "-c", script + "int(sys.argv[1])", URL], capture_output=True, text=True)
    assert done.stderr.count("s3://bucket/m.csv") == 2
    assert not leaks(done.stderr)


@pytest.mark.parametrize(
    "line",
    [
        "predict m - --output a.csv < a.csv",
        "train - --target y --model a.csv --start-over < a.csv",
        "predict m a.csv >> a.csv",
        "predict m . >> a.csv",
        pytest.param("predict m a.csv --output /dev/fd/3 3>> a.csv", marks=posix_only),
        pytest.param("evaluate m - < a.csv >> a.csv", marks=posix_only),  # Windows' shell refuses this itself
        "show m >> m",
    ],
)
def test_an_input_is_never_written(shell, tmp_path, line):
    model = (tmp_path / "m").read_bytes()
    assert "is an input" in shell(line).stderr
    assert ((tmp_path / "a.csv").read_text(), (tmp_path / "m").read_bytes()) == (ROWS, model)


@pytest.mark.parametrize("output", ["/dev/stdout >> log", "/dev/fd/3 3>> log"])
@posix_only
def test_a_log_is_appended_to(shell, cli, tmp_path, output):
    (tmp_path / "log").write_text("earlier\n")
    assert shell(f"predict m a.csv --output {output}").returncode == 0
    assert (tmp_path / "log").read_text() == "earlier\n" + cli("predict m a.csv")[1]


def test_a_writer_removes_what_a_killed_one_left_but_not_what_a_live_one_has(shell, tmp_path):
    script = "import os, pathlib, streamgd.core.files as f\nwith f.replacing(pathlib.Path('p.csv')): os._exit(9)"
    with replacing(tmp_path / "p.csv") as live:
        live.write(b"the last to finish")
        subprocess.run([sys.executable, "-c", script])
        assert len(list(tmp_path.glob(".p.csv*"))) == 2
        if WINDOWS:  # which keeps a draft for its first seconds
            for draft in tmp_path.glob(".p.csv*"):
                os.utime(draft, (0, 0))
        assert shell("predict m a.csv --output p.csv").returncode == 0
        assert len(pd.read_csv("p.csv")) == 3
    assert (tmp_path / "p.csv").read_text() == "the last to finish"
    assert not list(tmp_path.glob(".p.csv*"))


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view(), pa.large_binary()])
def test_formulas_are_disarmed_and_numbers_are_not(shell, cli, kind):
    formulas = ["-2+3", "+1-1", "-1e1-1", "--1", "-E1", " =1+1", "\t=A1", "@a", "-1\n+1", "=\n1"]
    plain = ["-2", "+3.5", "-.5", "-1,234.5", "-1e-3", "-5%", "-", "a=b", "2+3"]
    notes = pa.array([*formulas, *plain, None], kind)
    pq.write_table(pa.table({"note": notes, "x": [1] * len(notes)}), "b.parquet")
    rows = list(csv.DictReader(io.StringIO(cli("predict m b.parquet --keep note")[1])))
    assert [row["note"] for row in rows] == [*("'" + text for text in formulas), *plain, ""]


@pytest.mark.parametrize("output", ["", "--output /dev/stdout"])
@posix_only
def test_no_control_code_reaches_a_terminal(shell, tmp_path, output):
    (tmp_path / "b.csv").write_text("x,\x1b[2Jnote\n1,\x1b]0;title\x07 \x9b1m é\n")
    reader, writer = os.openpty()
    assert shell(f"predict m b.csv --keep '\x1b[2Jnote' {output}", stdout=writer).returncode == 0
    os.close(writer)
    with os.fdopen(reader) as terminal:
        assert terminal.readline() == "\\x1b[2Jnote,prediction\n"
        assert terminal.readline().startswith('"\\x1b]0;title\\x07 \\x9b1m é",')


@pytest.mark.parametrize("streams", ["<&- >&- 2>&-", "> /dev/full 2>&1", "2>&1"])
@posix_only
def test_training_needs_no_listener(shell, streams):
    reader, writer = os.pipe()
    os.close(reader)
    assert shell(f"train a.csv --target y --model n --json {streams}", stdout=writer).returncode == 0
    os.close(writer)
    assert streamgd.load("n").coefficients == pytest.approx({"x": 2})


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("predict m a.csv >&-", "Cannot write to standard output"),
        ("show m > /dev/full", "Cannot write to standard output: No space"),
        ("predict m - <&-", "standard input cannot be read"),
    ],
)
@posix_only
def test_a_stream_that_is_needed_and_fails_gets_one_line(shell, line, words):
    done = shell(line)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert words in done.stderr


def test_a_file_does_not_take_the_place_of_a_closed_stream(tmp_path):
    script = "import os, pathlib, streamgd.core.files as f\nos.closerange(0, 3)\n"
    script += "with f.replacing(pathlib.Path('out')) as file: file.write(b'%d' % file.fileno())"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert int((tmp_path / "out").read_text()) > 2
