"""The model file: a JSON header, raw arrays and a checksum. docs/model-format.md describes it."""

import dataclasses
import json
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from streamgd.arrays import Array
from streamgd.buffers import zeros
from streamgd.errors import DivergenceError, ModelFileError, StreamgdError
from streamgd.features.encoder import Encoder
from streamgd.files import replacing
from streamgd.model import migrations
from streamgd.model.fit import Fit, Tally
from streamgd.model.soundness import check_shapes, is_finite
from streamgd.objective.loss import Loss
from streamgd.objective.losses import LOSSES
from streamgd.objective.objective import Objective
from streamgd.solvers import format1, state
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.sgd.format1 import upgraded
from streamgd.solvers.sgd.solver import SGD
from streamgd.solvers.sgd.stored import restore, state_of
from streamgd.solvers.statistics import Statistics

MAGIC, VERSION = b"streamgd", 1
_START, _CHECKSUM = struct.Struct("<8sIQ"), struct.Struct("<I")
_DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(name) for name in ("float64", "int64", "int32", "uint8", "uint16", "uint32")
}
# Nothing else is ever built from a file. Their names and fields are the format: a change needs a migration.
_CLASSES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(Fit, Tally),
        *(Objective, Statistics),
    )
}


def save(fit: Fit, path: Path) -> None:
    if not is_finite(fit):
        raise fit.solver.divergence() if isinstance(fit.solver, SGD) else DivergenceError("A weight is not finite.")
    with replacing(path, ModelFileError) as file:
        file.writelines(pieces(fit))


def pieces(fit: Fit) -> Iterator[bytes | memoryview]:
    arrays: list[Array] = []
    header = json.dumps(_flatten(fit, arrays), separators=(",", ":")).encode()
    checksum = 0
    body: list[bytes | memoryview] = [_START.pack(MAGIC, VERSION, len(header)), header]
    for piece in body + [array.reshape(-1).view(np.uint8).data for array in arrays]:
        checksum = zlib.crc32(piece, checksum)
        yield piece
    yield _CHECKSUM.pack(checksum)


def is_foreign(path: Path) -> bool:
    """Whether a file holds something that never was a model."""
    with suppress(OSError), path.open("rb") as file:
        return not MAGIC.startswith(file.read(len(MAGIC)))
    return False


def load(path: Path) -> Fit:
    try:
        with path.open("rb") as file:
            start = file.read(len(MAGIC))
            return parse(start + file.read() if start == MAGIC else start, str(path))
    except OSError as error:
        raise ModelFileError(f"Cannot read the model {path}: {error.strerror}.") from None


def parse(data: bytes, name: str) -> Fit:
    if not data or not MAGIC.startswith(data[: len(MAGIC)]):
        raise ModelFileError(f"{name} is not a streamgd model.")
    damaged = ModelFileError(f"{name} is cut off or damaged. Restore it from a copy, or train it again.")
    if len(data) < _START.size + _CHECKSUM.size:
        raise damaged
    _, version, length = _START.unpack_from(data)
    if version > VERSION:
        raise ModelFileError(f"{name} is in a newer format ({version}) than this streamgd reads. Upgrade streamgd.")
    body = memoryview(data)[: -_CHECKSUM.size]
    if _CHECKSUM.pack(zlib.crc32(body)) != data[-_CHECKSUM.size :]:
        raise damaged
    try:
        fit: Fit = _build(json.loads(bytes(body[_START.size :][:length])), body[_START.size + length :])
        check_shapes(fit)
        fit.notes = [migrations.note_of_format_1(note) if isinstance(note, str) else note for note in fit.notes]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, StreamgdError):
        raise damaged from None
    return fit


def _flatten(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, np.ndarray):
        offset = sum(array.nbytes for array in arrays)
        arrays.append(np.ascontiguousarray(value, _DTYPES[value.dtype.name].newbyteorder("<")))
        return {"$": "array", "dtype": value.dtype.name, "shape": value.shape, "offset": offset}
    if isinstance(value, Encoder):
        return {"$": "encoder", "state": _flatten(value.state(), arrays)}
    if isinstance(value, FullPass):
        return {"$": "FullPass", "state": _flatten(state.state(value), arrays)}
    if isinstance(value, SGD):
        return {"$": "SGD", "objective": _flatten(value.objective, arrays), "state": _flatten(state_of(value), arrays)}
    if isinstance(value, Loss):
        return {"$": "Loss", "name": value.name, "parameter": value.parameter, "outputs": value.outputs}
    if (kind := type(value).__name__) in _CLASSES:
        names = [field.name for field in dataclasses.fields(value)]
        return {"$": kind} | {name: _flatten(getattr(value, name), arrays) for name in names}
    if isinstance(value, dict):
        return {"$": "dict", "items": {key: _flatten(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return [_flatten(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _plain(value: Any, arrays: memoryview) -> Any:
    if isinstance(value, dict) and value["$"] != "array":
        return {name: _plain(item, arrays) for name, item in value.items()}
    return _build(value, arrays)


def _build(value: Any, arrays: memoryview) -> Any:
    if isinstance(value, list):
        return [_build(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if value["$"] in ("Newton", "LBFGS", "BGD"):
        return state.restore(format1.migrated(_plain(value, arrays)))
    match value.pop("$"):
        case "FullPass":
            return state.restore(_build(value["state"], arrays))
        case "dict":
            return {key: _build(item, arrays) for key, item in value["items"].items()}
        case "encoder":
            return Encoder.restore(_build(value["state"], arrays))
        case "Encoder":
            return Encoder.restore(migrations.encoder_of_format_1({k: _build(v, arrays) for k, v in value.items()}))
        case "Column" | "Interaction" | "Target" | "Vocabulary" | "Budget":
            return {name: _build(item, arrays) for name, item in value.items()}
        case "Loss":
            return LOSSES[value["name"]](value["parameter"], value["outputs"])
        case "control" | "Method":
            return value
        case "SGD":
            parts = {name: _build(item, arrays) for name, item in value.items()}
            stored = parts.get("state") or upgraded(parts | {"statistics": vars(parts["statistics"])})
            return restore(parts["objective"], stored)
        case "array":
            dtype, shape = _DTYPES[value["dtype"]], tuple(value["shape"])
            stored = np.frombuffer(arrays, dtype.newbyteorder("<"), math.prod(shape), value["offset"]).reshape(shape)
            array = zeros(stored.shape, dtype)
            array[...] = stored
            return array
        case kind:
            return _CLASSES[kind](**{name: _build(item, arrays) for name, item in value.items()})
