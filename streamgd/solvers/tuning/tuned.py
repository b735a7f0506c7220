"""A full-pass solver that keeps the path on which its penalty was chosen."""

from dataclasses import dataclass, field
from typing import Self

from streamgd.batch import Layout
from streamgd.notes import Note, note
from streamgd.solvers.repeating import Passes
from streamgd.solvers.solver import Job, Outcome, Request, Solver, State
from streamgd.solvers.tuning.path import PenaltyPath


@dataclass
class Tuned(Passes):
    path: PenaltyPath | None = field(default=None, kw_only=True)

    @classmethod
    def taking_over(cls, earlier: Solver, request: Request, layout: Layout, rereads: bool) -> Self:
        """The path stays for as long as its choice does."""
        solver, path = super().taking_over(earlier, request, layout, rereads), getattr(earlier, "path", None)
        solver.path = path if path and path.chosen == request.objective.penalties(path.names) else None
        return solver

    def solved(self, job: Job) -> Solver:
        return Tuned(**vars(super().solved(job)), path=self.path)

    def end_job(self, job: Job) -> list[Note]:
        if not self.path:
            return super().end_job(job)
        chosen = " and ".join(f"--{name} {value:.4g}" for name, value in self.path.chosen.items())
        return [*super().end_job(job), note("cross-validated", penalties=chosen, loss=float(self.path.means.min()))]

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
