"""A full-pass solver that keeps the path on which its penalty was chosen."""

from dataclasses import dataclass, field
from typing import Self

from streamgd.batch import Layout
from streamgd.notes import Note, note
from streamgd.solvers.repeating import Passes
from streamgd.solvers.solver import Job, Outcome, Solver, State
from streamgd.solvers.tuning.path import PenaltyPath


@dataclass
class Tuned(Passes):
    path: PenaltyPath | None = field(default=None, kw_only=True)

    def solved(self, job: Job) -> Solver:
        return Tuned(**vars(super().solved(job)), path=self.path)

    def end_job(self, job: Job) -> list[Note]:
        if not self.path:
            return super().end_job(job)
        chosen = " and ".join(f"--{name} {value:.4g}" for name, value in self.path.chosen.items())
        return [*super().end_job(job), note("text", text=f"Chosen by cross-validation: {chosen}.")]

    def outcome(self, layout: Layout) -> Outcome:
        outcome = super().outcome(layout)
        outcome.details |= self.path.details() if self.path else {}
        return outcome

    def state(self) -> State:
        return super().state() | {"path": self.path and self.path.state()}

    @classmethod
    def restore(cls, stored: State, layout: Layout) -> Self:
        solver = super().restore(stored, layout)
        solver.path = stored["path"] and PenaltyPath.restore(stored["path"])
        return solver
