"""The search for a model too wide for a matrix, which fits the folds anew at each penalty.

`full_pass/fold_fits.py` has the search itself. Here each pass over the data serves the fits of all its folds.
"""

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
from streamgd.solvers.tuning.passes import ByFold, HeldOutLosses, all_folds_but
from streamgd.solvers.tuning.search import PenaltySearch, SearchResult, check_enough_folds

_ROWS_FOR_ONE_FIT = 20_000  # From here, one held-out fold tells the penalties apart.


@dataclass
class RefitSearch(PenaltySearch):
    """A search in which each pass takes one step of each fold's fit, and scores that fit on its fold."""

    name = "trials"

    trials: FoldFits
    scores: Array
    """For each fit, the summed loss and the weight of its held-out fold in the pass under way."""

    @classmethod
    def start(cls, names: tuple[str, ...], fit: Fit) -> Self:
        """Return a search for the named penalties, from a fit that has had its scan."""
        count = FOLDS if fit.statistics.rows < _ROWS_FOR_ONE_FIT else 1
        return cls(FoldFits.start(names, fit, count), np.zeros((count, 2)))

    def next_pass(self, fit: Fit, layout: Layout) -> ByFold:
        parts: list[tuple[list[int], Accumulator]] = []
        for fold, fold_fit in enumerate(self.trials.fits):
            training = SummingPass(fold_fit.sums, fold_fit.pass_parameters(layout), fit.progress.passes + 1)
            scoring = HeldOutLosses(fold_fit, fold_fit.coefficients[:, None], self.scores[fold])
            parts += [(all_folds_but(fold, FOLDS), training), ([fold], scoring)]
        return ByFold(FOLDS, parts)

    def after_pass(self, fit: Fit, job: JobView) -> SearchResult:
        """Advance the folds' fits. The model so far is their mean at the best penalty, where the final fit starts."""
        check_enough_folds(self.scores[:, 1], 1)
        check_enough_folds(np.array([fold_fit.sums.weight for fold_fit in self.trials.fits]), len(self.scores))
        passes, most_passes = fit.progress.passes + 1, fit.limits.epochs or np.inf
        # One pass is left over for the fit to all rows.
        trials = self.trials.after_pass(self.scores, job.layout, last=passes + 1 >= most_passes)
        fit = fit.with_progress(passes=passes, first_loss=trials.fits[0].progress.first_loss)
        path = trials.path if len(trials.path.penalties) else None
        if path:
            fit = replace(fit, objective=path.apply_to(fit.objective)).with_start(trials.coefficients)
        if not trials.over:
            return SearchResult(fit, RefitSearch(trials, np.zeros_like(self.scores)), path)
        if not fit.limits.epochs:  # the passes of the search do not use up those of the fit
            fit = replace(fit, limits=replace(fit.limits, epochs=passes + fit.method.most_passes))
        return SearchResult(fit.as_finished() if passes >= most_passes else fit, None, path)

    def check(self, fit: Fit, layout: Layout) -> None:
        self.trials.check(layout)
        require(self.scores.shape == (len(self.trials.fits), 2))
