"""The search for a model too wide for a matrix, in which each pass serves the fits of all folds."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamgd.batches.accumulator import Accumulator
from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array, require
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.fold_fits import FOLDS, FoldFits
from streamgd.solvers.interface.solver import JobView
from streamgd.solvers.sums.passes import SummingPass
from streamgd.solvers.tuning.passes import ByFold, HeldOutLosses
from streamgd.solvers.tuning.search import PenaltySearch, SearchResult, with_rows

_ENOUGH_ROWS = 20_000  # from here, one fold tells the penalties apart


@dataclass
class RefitSearch(PenaltySearch):
    name = "trials"

    trials: FoldFits
    scores: Array
    """For each fit, the loss and weight of its fold."""

    @classmethod
    def start(cls, names: tuple[str, ...], fit: Fit) -> Self:
        count = FOLDS if fit.statistics.rows < _ENOUGH_ROWS else 1
        return cls(FoldFits.start(names, fit, count), np.zeros((count, 2)))

    def next_pass(self, fit: Fit, layout: Layout) -> ByFold:
        parts: list[tuple[list[int], Accumulator]] = []
        for k, own in enumerate(self.trials.fits):
            others = [fold for fold in range(FOLDS) if fold != k]
            parts.append((others, SummingPass(own.sums, own.question(layout), fit.progress.passes + 1)))
            parts.append(([k], HeldOutLosses(own.objective.loss, own.basis, own.coefficients[:, None], self.scores[k])))
        return ByFold(FOLDS, parts)

    def after_pass(self, fit: Fit, job: JobView) -> SearchResult:
        with_rows(self.scores[:, 1], 1)
        with_rows(np.array([own.sums.weight for own in self.trials.fits]), len(self.scores))
        passes, epochs = fit.progress.passes + 1, fit.limits.epochs
        trials = self.trials.after_pass(self.scores, job.layout, last=passes + 1 >= (epochs or np.inf))
        fit = fit.but(passes=passes, first_loss=trials.fits[0].progress.first_loss)
        if path := trials.path if len(trials.path.penalties) else None:
            fit = replace(fit, objective=path.applied(fit.objective)).starting_at(trials.coefficients)
        if not trials.over:
            return SearchResult(fit, RefitSearch(trials, np.zeros_like(self.scores)), path)
        # The passes of the search do not use up those of the fit, unless the user has set a limit.
        fit = replace(fit, limits=replace(fit.limits, epochs=epochs or passes + fit.method.most_passes))
        return SearchResult(fit.finished() if passes >= (epochs or np.inf) else fit, None, path)

    def check(self, fit: Fit, layout: Layout) -> None:
        self.trials.check(layout)
        require(self.scores.shape == (len(self.trials.fits), 2))
