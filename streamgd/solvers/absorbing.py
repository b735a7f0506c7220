"""Fixed effects of any size, for least squares and Poisson regression.

Each pass sums a quadratic, in which the absorbed levels need only their cells and no matrix. It is solved exactly, so
least squares takes one pass after the scan, and Poisson as many as Newton's method.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from streamgd.accumulator import Accumulator
from streamgd.arrays import Array, require
from streamgd.batch import Layout
from streamgd.buffers import grown
from streamgd.errors import DivergenceError, UsageError
from streamgd.notes import Note, listed, note
from streamgd.objective.links import LOG
from streamgd.objective.objective import Limits, Objective
from streamgd.solvers.basis import Basis
from streamgd.solvers.inference.curvature import EVENTS, ROWS, WEIGHT, Asked, Curvature, Reduced
from streamgd.solvers.inference.design import Design
from streamgd.solvers.inference.effects import without_information
from streamgd.solvers.inference.information import Estimates, Information
from streamgd.solvers.inference.shrinking import Shrinking
from streamgd.solvers.inference.sources import factored
from streamgd.solvers.passes import Scan
from streamgd.solvers.pilot import constant_coefficients
from streamgd.solvers.solver import MOST_INFERRED, Job, Losses, Needs, Outcome, Request, Sampled, Solver, State
from streamgd.solvers.state import restored_statistics, statistics_state
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.weights import Weights

_MOST_SUMS = 1 << 28  # absorbed levels times other features
_MOST_PASSES = 60
_TOLERANCE = 1e-9  # of the loss
_NEVER = -50.0  # the effect of a level without events


@dataclass
class Progress:
    scanned: bool = False
    passes: int = 0
    step: int = 0
    loss: float | None = None
    """The summed loss at `best`, or once converged at the coefficients."""
    done: bool = False
    converged: bool = False


@dataclass
class Absorbing(Solver):
    name: ClassVar[str] = "absorb"

    goal: Objective
    limits: Limits
    basis: Basis
    scan: Statistics
    coefficients: Array
    """The coefficients on trial."""
    best: Array
    progress: Progress = field(default_factory=Progress)
    eventless: Array = field(default_factory=lambda: np.zeros(0, bool))
    """Marks the absorbed levels whose best prediction is 0."""
    found: Information | None = None
    _running: Curvature | None = None

    @property
    def objective(self) -> Objective:
        return self.goal

    @property
    def statistics(self) -> Statistics:
        return self.scan

    @property
    def step(self) -> int:
        return self.progress.step

    @property
    def passes(self) -> int:
        return self.progress.passes

    @classmethod
    def start(cls, request: Request, sample: Sampled, layout: Layout) -> Self:
        objective, statistics = request.objective, Statistics.about(sample.rows)
        basis = Basis.shifted(statistics.origin, objective.intercept).decorrelated(sample.rows)
        coefficients = constant_coefficients(objective, sample.rows)[:, 0]
        return cls(objective, request.limits, basis, statistics, coefficients, coefficients)

    def state(self) -> State:
        return {
            "solver": self.name,
            **self.goal.state(),
            "limits": asdict(self.limits),
            "basis": self.basis.state(),
            "statistics": statistics_state(self.scan),
            "coefficients": self.coefficients,
            "best": self.best,
            "progress": asdict(self.progress),
            "eventless": self.eventless.view(np.uint8),
            "information": self.found and self.found.state(),
        }

    @classmethod
    def restore(cls, state: State, layout: Layout) -> Self:
        objective, statistics = Objective.restore(state), restored_statistics(state["statistics"])
        coefficients, best = (np.array(state[key], float) for key in ("coefficients", "best"))
        require(len(statistics.origin) == layout.width, coefficients.ndim == 1, coefficients.shape == best.shape)
        require(
            layout.width <= len(coefficients) <= layout.width + layout.size, len(state["eventless"]) in (0, layout.size)
        )
        return cls(
            objective,
            Limits(**state["limits"]),
            Basis.restore(state["basis"], objective.intercept, layout.width),
            statistics,
            coefficients,
            best,
            Progress(**state["progress"]),
            state["eventless"] > 0,
            state["information"] and Information.restore(state["information"], layout),
        )

    def prepare(self, job: Job) -> Needs:
        return Needs(rereads=True, many=True)

    def next_pass(self, job: Job) -> Accumulator | None:
        if not self.progress.scanned:
            return Scan(self.scan)
        if self.progress.done:
            return None
        layout, loss = job.layout, self.goal.loss
        factors = [*layout.absorbed]
        design = Design.without(self.basis, layout, factors)
        _check_size(design, job)
        start = 0.1 * min(1.0, self.scan.means[0] or 1.0) if loss.link is LOG and not self.step else 0.0
        weights = self._weights(self.coefficients, layout)
        self._running = Curvature(Asked(loss, weights, design, factors, 0.0, self.eventless, start))
        self._running.activity = f"Pass {self.passes + 1}"
        self._running.learns = True
        return self._running

    def solved(self, job: Job) -> Solver:
        layout, sums = job.layout, self._running
        new = replace(self, progress=replace(self.progress, scanned=True), _running=None)
        new.coefficients, new.best = (
            grown(coefficients, layout.width + layout.size) for coefficients in (self.coefficients, self.best)
        )
        if sums:
            progress = new.progress
            progress.passes += 1
            if progress.loss is None or sums.loss <= progress.loss * (1 + _TOLERANCE):
                new._advance(sums, layout)
            else:
                new.coefficients = (new.coefficients + new.best) / 2
            progress.done |= progress.passes >= (self.limits.epochs or _MOST_PASSES)
            progress.done |= progress.step >= (self.limits.max_steps or np.inf)
        return new

    def _advance(self, sums: Curvature, layout: Layout) -> None:
        """Go to the minimum of the quadratic."""
        if not (np.isfinite(sums.loss) and np.isfinite(sums.arrays["matrix"]).all()):
            raise DivergenceError("The loss is too large to compute. Look for outliers, or scale them down.")
        progress, features = self.progress, sums.question.design.features
        reduced = sums.reduced(Shrinking.none(layout.size, sums.question.factors))
        factor = factored(sums, reduced, self.scan, layout, None)
        step = self.coefficients[features]  # an aliased coefficient goes to 0, and the others take over its work
        step[factor.kept] = step[0] = 0
        step += factor.solve(reduced.gradient - reduced.matrix @ step)
        self.best, self.coefficients = self.coefficients, self.coefficients.copy()
        self.coefficients[features] -= step
        self.coefficients[layout.width :] -= reduced.fits[:, -1] - reduced.fits[:, :-1] @ step
        progress.step += 1
        if sums.question.added_to_targets:
            self.eventless = (sums.by_level(ROWS) > 0) & (sums.by_level(EVENTS) == 0)
            return
        promise = reduced.promise + float(step @ (reduced.gradient - reduced.matrix @ step / 2))
        enough = promise <= _TOLERANCE * max(sums.loss, 1e-6 * sums.curvature)
        before, progress.loss = progress.loss and progress.loss / self.scan.weight, sums.loss
        if self.goal.loss.quadratic or enough or self.limits.satisfied(sums.loss / self.scan.weight, before):
            progress.loss = max(0.0, sums.loss - promise)
            progress.done = True
            progress.converged = reduced.converged
            self.best = self.coefficients
            self.found = self._information(sums, reduced, np.sort(factor.kept), layout)

    def _information(self, sums: Curvature, reduced: Reduced, kept: Array, layout: Layout) -> Information:
        features, cells = sums.question.design.features, sums.cells
        exact = without_information(cells.keys, cells.sums[:, ROWS], layout.size)
        left_out, levels = np.zeros(layout.size, bool), []
        for factor in layout.absorbed:
            group = layout.groups[factor]
            group = group[self.scan.counts[group] > 0]
            left_out[group] = exact[group]
            levels.append(np.count_nonzero(~exact[group]))
        spent = np.maximum(0.0, np.array(levels) - 1)
        rows, weight = cells.sums[~left_out[cells.keys].any(axis=1)][:, [ROWS, WEIGHT]].sum(axis=0).tolist()
        return Information(
            Estimates(self.basis, features, kept, features[1:]),
            reduced.matrix[np.ix_(kept, kept)],
            factors=sums.question.factors,
            spent=spent,
            parameters=len(kept) + 1 + float(spent.sum()),
            fits=np.ascontiguousarray(reduced.fits[:, :-1]),
            left_out=left_out,
            rows_left_out=self.scan.rows - rows,
            weight_left_out=self.scan.weight - weight,
        )

    def end_pass(self, done: Accumulator, job: Job) -> None:
        if (loss := self.losses.training) is not None:
            job.history.record("training", job.rows_seen, loss)

    def end_job(self, job: Job) -> list[Note]:
        notes = []
        if not self.progress.converged:
            notes.append(note("not converged", passes=self.passes, limit="--epochs"))
        if self.eventless.any():
            notes.append(note("no events", count=int(self.eventless.sum())))
        return notes

    @property
    def losses(self) -> Losses:
        progress = self.progress
        unknown = progress.loss is None or (progress.done and not progress.converged)
        return Losses(None if unknown else (progress.loss or 0.0) / self.scan.weight)

    @property
    def stands_for_rows_read(self) -> bool:
        return self.progress.done

    def check_finite(self) -> None:
        if not np.isfinite(self.coefficients).all():
            raise DivergenceError("A weight is not finite.")

    def _weights(self, coefficients: Array, layout: Layout) -> Weights:
        """Absorbed effects are about 0, if there is an intercept. A new level gets the mean of its factor's."""
        coefficients = grown(coefficients, layout.width + layout.size)[:, None].copy()
        counts, eventless = grown(self.scan.counts, layout.size), grown(self.eventless, layout.size)
        effects, unseen = coefficients[layout.width :, 0], np.zeros((len(layout.groups) - 1, 1))
        effects[eventless] = _NEVER
        for factor, group in enumerate(layout.groups[:-1]):
            group = group[counts[group] > 0]
            if not len(told := group[~eventless[group]]):
                continue
            if factor in layout.absorbed and self.goal.intercept:
                mean = np.average(effects[told], weights=counts[told])
                effects[told] -= mean
                coefficients[0] += mean
            link = self.goal.loss if factor < layout.plain else None
            expected = np.average(link.expected(effects[group]) if link else effects[group], weights=counts[group])
            unseen[factor] = link.margins_of(expected) if link else expected
        return self.basis.weights(coefficients, self.scan, unseen, layout)

    def outcome(self, layout: Layout) -> Outcome:
        return Outcome(
            solver=self.name,
            loss=self.goal.loss,
            step=self.step,
            weights=self._weights(self.coefficients if self.progress.done else self.best, layout),
            statistics=self.scan,
            evidence=self.scan.weight,
            details={"converged": self.progress.converged},
        )

    def obstacle(self, layout: Layout) -> str | None:
        return None if self.progress.converged else "not converged"

    @property
    def has_information(self) -> bool:
        return True

    def information(self, layout: Layout) -> Information:
        assert self.found
        return self.found

    def release(self) -> None:
        self.found = None


def _check_size(design: Design, job: Job) -> None:
    count, layout = len(design.features), job.layout
    if count > MOST_INFERRED or count * layout.size > _MOST_SUMS:
        others = [group for n, group in enumerate(layout.groups) if n not in layout.absorbed]
        largest = max(others, key=len)
        names = listed([*map(repr, job.names(layout.width + largest if len(largest) else design.features[1:]))])
        raise UsageError(
            f"{count:,} coefficients are too many beside {layout.size + layout.width - count:,} absorbed levels. "
            f"Add {names} to --absorb or to --ignore, and give --start-over."
        )
