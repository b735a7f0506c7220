"""The sections of a model file. docs/model-format.md lists their keys."""

from pathlib import Path
from typing import Any

import numpy as np

from streamgd.core.arrays import require
from streamgd.core.codec import decode, encode
from streamgd.core.notes import note_text
from streamgd.features.encoder import Encoder
from streamgd.model import file
from streamgd.model.fitted import Results
from streamgd.model.migrations import sections_of
from streamgd.options.settings import Settings
from streamgd.solvers.interface.outcome import Outcome
from streamgd.solvers.interface.solver import Solver
from streamgd.training.online.waiting import Waiting
from streamgd.training.state import State


def save(state: State, path: Path, whole: bool = True) -> None:
    """Unless it is `whole`, the file is quick to write, and its coefficients are found again when it is opened."""
    if state.has_learned:
        state.solver.check_finite()
    file.save(_contents(state, whole), path, compact=whole)


def snapshot(state: State) -> tuple[file.Contents, int]:
    """A checkpoint's contents, which further learning leaves as they are, and the bytes of their arrays."""
    if state.has_learned:
        state.solver.check_finite()
    sizes = []

    def copied(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            sizes.append(value.nbytes)
            return value.copy()
        if isinstance(value, dict):
            return {key: copied(item) for key, item in value.items()}
        if isinstance(value, list):  # a list of names may be long
            return value.copy() if value and isinstance(value[0], str) else [*map(copied, value)]
        return value

    return copied(_contents(state, whole=False)), sum(sizes)


def as_bytes(state: State) -> bytes:
    return b"".join(file.pieces(_contents(state, whole=False), compact=False))


def _contents(state: State, whole: bool) -> file.Contents:
    serves = state.outcome or (whole and state.has_learned)
    return {
        "options": state.settings.binding(),
        "features": state.encoder.state(),
        "model": encode(state.fitted().outcome.for_serving()) if serves else None,
        "results": encode(state.counted()),
        "learning": state.solver.state() if state.has_learned else None,
        "files": state.files,
        "job": state.job,
        "first_events": state.first_events,
        "waiting": state.waiting.state() if state.waiting.rows else None,
    }


def load(path: Path) -> State:
    return restore(file.read(path))


def restore(stored: file.ModelFile) -> State:
    with stored.checking():
        section = sections_of(stored)
        encoder, results = Encoder.restore(section("features")), decode(Results, section("results"))
        state = State(Settings.of(**section("options")), encoder, results, section("files"), section("job"))
        require(*map(note_text, results.notes))
        if (events := section("first_events")) is not None:
            state.first_events = [[dict(x), float(y), float(w)] for x, y, w in events]
            require(*(0 <= y < len(encoder.target.labels) for _, y, _ in events if encoder.target.most_labels))
        if (waiting := section("waiting")) is not None:
            state.waiting = Waiting.restore(waiting)

        def solver() -> Solver:
            from streamgd.solvers import hand_over  # a new job, or a model that only serves, starts sooner without it

            with stored.checking():
                found = hand_over.restore(learning or section("learning"), encoder.layout())
                require(found.objective.loss.labels >= len(encoder.target.labels) or state.job)
                require(found.objective.loss.classifies == bool(encoder.target.most_labels))
                return found

        learning = None
        if model := section("model"):
            state.outcome, state.stored = decode(Outcome, model), solver
            state.outcome.check(encoder.layout())
            require(state.outcome.loss.labels >= len(encoder.target.labels))
        elif learning := section("learning"):
            state.solver = solver()
            if stored.version == 1 and not state.job:
                from streamgd.model.migrations.format1 import as_format_1_predicted

                state.outcome = as_format_1_predicted(state.solver.outcome(encoder.layout()), encoder.layout())
    return state
