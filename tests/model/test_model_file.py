"""Model files: those of released formats keep opening, and no other file is taken for one."""

import json
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from samples import FEATURES

import streamgd

STORED = Path(__file__).parents[1] / "stored" / "1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_stored_models_and_checkpoints_open_whole(name):
    model = streamgd.load(STORED / name)
    np.testing.assert_allclose(model.margins(STORED / "houses.csv")[:5], EXPECTED[name]["margins"], rtol=1e-9)
    assert model.describe()["rows_seen"] == EXPECTED[name]["rows_seen"]
    model.learn_one({"size": 1000, "age": 0.01, "town": "Rye"}, model.predict_one({"size": 1000}))
    assert model.summary()["rows_seen"] == EXPECTED[name]["rows_seen"] + 1


@pytest.mark.parametrize("name", [name.removesuffix(".ckpt") for name in EXPECTED if name.endswith(".ckpt")])
def test_stored_checkpoints_resume(tmp_path, name):
    shutil.copy(STORED / f"{name}.ckpt", tmp_path)
    finished = streamgd.load(STORED / name)
    options = finished.options | {"latest_year": None}  # as they were given
    if finished.summary()["solver"] != "sgd":  # today's full-pass fits have more digits than the stored ones
        finished = streamgd.train(STORED / "houses.csv", **options)
    model = streamgd.train(STORED / "houses.csv", **options, model=tmp_path / name, same_data=True)
    data = STORED / "houses.csv"
    if finished.summary()["solver"] == "sgd":  # its steps have changed since
        assert model.summary()["holdout_loss"] < 1.01 * finished.summary()["holdout_loss"]
    else:
        np.testing.assert_allclose(model.margins(data), finished.margins(data), atol=1e-6)
    assert model.summary()["rows_read"] == finished.summary()["rows_read"]


def resealed(data):
    return data[:-4] + struct.pack("<I", zlib.crc32(data[:-4]))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: b"", "not a streamgd model"),
        (lambda data: b"\x80\x04pickle", "not a streamgd model"),
        (lambda data: data[:10], "cut off"),
        (lambda data: data[:-1], "cut off"),
        (lambda data: data[:-50] + bytes([data[-50] ^ 1]) + data[-49:], "damaged"),
        (lambda data: resealed(data[:8] + b"\x03" + data[9:]), "newer"),
        (lambda data: resealed(data.replace(b'"name":"squared"', b'"name":"exec(1)"')), "damaged"),
        (lambda data: resealed(data.replace(b'"shape":[3,3]', b'"shape":[3,2]')), "damaged"),
    ],
)
def test_other_files_are_refused_by_name(frame, tmp_path, spoil, words):
    streamgd.train(frame, "price", features=FEATURES, model=(path := tmp_path / "houses.sgd"))
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(streamgd.ModelFileError, match=f"houses.sgd .*{words}"):
        streamgd.load(path)
