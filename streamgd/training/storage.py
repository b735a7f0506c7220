"""Converts a training `State` to the sections of a model file, and back. docs/internals/model-format.md has the keys.

`model/file.py` writes and reads the bytes, and `model/migrations/` brings the sections of older formats up to date.
"""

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
from streamgd.training.state import State
from streamgd.training.waiting import WaitingRows


def save(state: State, path: Path) -> None:
    """Write a finished model to a compact file, from which it can serve without opening its solver."""
    _check_finite(state)
    file.save(_contents(state, with_outcome=True), path, compact=True)


def save_checkpoint(state: State, path: Path) -> None:
    """Write a file quickly. Its coefficients are found again from the solver when it is opened."""
    _check_finite(state)
    file.save(_contents(state, with_outcome=False), path, compact=False)


def snapshot(state: State) -> tuple[file.Contents, int]:
    """Return a copy of a checkpoint's contents, which further learning leaves alone, and the bytes of its arrays."""
    _check_finite(state)
    sizes = []

    def copy(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            sizes.append(value.nbytes)
            return value.copy()
        if isinstance(value, dict):
            return {key: copy(item) for key, item in value.items()}
        if isinstance(value, list):  # a list of names may be long
            return value.copy() if value and isinstance(value[0], str) else [*map(copy, value)]
        return value

    return copy(_contents(state, with_outcome=False)), sum(sizes)


def as_bytes(state: State) -> bytes:
    """Return the bytes of a checkpoint, which is how a model is pickled."""
    return b"".join(file.pieces(_contents(state, with_outcome=False), compact=False))


def _check_finite(state: State) -> None:
    """Raise an error if the model has diverged, so that it never replaces a good file."""
    if state.has_learned:
        state.solver.check_finite()


def _contents(state: State, with_outcome: bool) -> file.Contents:
    """Return the sections by name. The section for serving is there if it is known already, or `with_outcome`."""
    serves = state.outcome or (with_outcome and state.has_learned)
    return {
        "options": state.settings.binding(),
        "features": state.encoder.state(),
        "model": encode(state.fitted().outcome.for_serving()) if serves else None,
        "results": encode(state.current_results()),
        "learning": state.solver.state() if state.has_learned else None,
        "files": state.files,
        "job": state.job,
        "first_events": state.first_events,
        "waiting": state.waiting.state() if state.waiting.rows else None,
    }


def load(path: Path) -> State:
    """Return the state in a model file or a checkpoint."""
    return restore(file.read(path))


def restore(stored: file.ModelFile) -> State:
    """Return the state that a file of any format holds, after checking that its sections fit together."""
    with stored.checking():
        section = sections_of(stored)
        encoder, results = Encoder.restore(section("features")), decode(Results, section("results"))
        state = State(Settings.of(**section("options")), encoder, results, section("files"), section("job"))
        require(*map(note_text, results.notes))
        if (events := section("first_events")) is not None:
            state.first_events = [[dict(x), float(y), float(w)] for x, y, w in events]
            if encoder.target.most_labels:
                require(*(0 <= y < len(encoder.target.labels) for _, y, _ in events))
        if (waiting := section("waiting")) is not None:
            state.waiting = WaitingRows.restore(waiting)

        def open_solver() -> Solver:
            with stored.checking():
                return _restore_solver(section("learning"), state)

        if model := section("model"):
            state.outcome, state.open_solver = decode(Outcome, model), open_solver
            state.outcome.check(encoder.layout())
            require(state.outcome.loss.labels >= len(encoder.target.labels))
        elif learning := section("learning"):
            state.solver = _restore_solver(learning, state)
            if stored.version == 1 and not state.job:
                from streamgd.model.migrations.format1 import as_format_1_predicted

                state.outcome = as_format_1_predicted(state.solver.outcome(encoder.layout()), encoder.layout())
    return state


def _restore_solver(learning: dict[str, Any], state: State) -> Solver:
    """Return the solver that the section `learning` holds, after checking that its loss suits the state's target."""
    from streamgd.solvers import hand_over  # a new job, or a model that only serves, starts sooner without it

    solver, target = hand_over.restore(learning, state.encoder.layout()), state.encoder.target
    require(solver.objective.loss.labels >= len(target.labels) or state.job)  # a first read may have met new labels
    require(solver.objective.loss.classifies == bool(target.most_labels))
    return solver
