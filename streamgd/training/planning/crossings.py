"""The search of `--interact auto`: greedy forward selection of crossings, on the residuals of a fit to some rows.

Each candidate is a small grid over two *sides*, where a side is a column's values or one of a time's cycles. The one
with the greatest gain is taken and subtracted from the residuals, then the best beside it, and so on.
`solvers/screening/` does the fitting and the scoring.
"""

import copy
import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow as pa

from streamgd import configure
from streamgd.batches.batch import Sparse
from streamgd.core.arrays import Array
from streamgd.core.schema import Column
from streamgd.features.curves.planner import Planner, Side
from streamgd.features.encoder import Encoder
from streamgd.features.inputs import Table
from streamgd.features.terms.grids import grid_entries
from streamgd.features.terms.smooths import Smooth
from streamgd.options.settings import Settings
from streamgd.solvers.screening.residuals import Residuals, residuals_of_rough_fit
from streamgd.solvers.screening.terms import TermScore, score_term, subtract_term
from streamgd.training.planning.named_columns import Pair

# What is found
_MOST_CROSSINGS = 16  # which a person can still read
_FEWEST_POINTS, _MOST_POINTS = 49, 320  # that a crossing's grid may have: from 7 by 7, up to what many rows support
_LEAST_LOG_BAYES_FACTOR = 2.0  # beyond the log of the number of pairs, since more tries make the best look better
_LEAST_GAIN = 0.001  # as a share of the noise, for a small term

# How long the search takes
_MOST_SIDES = 64  # that are paired, since the pairs grow with their square
_SHORTLIST = 48  # candidates that are scored on all rows
_SHORTLIST_WORK = 1 << 25  # candidates times rows, in drawing up the shortlist
_SHAPES = 112  # the likeliest functions under a grid's prior, along which a candidate is scored
_RELEVANCE_BINS = 8  # of a side, in ranking the sides
_WORTH_A_REFIT = 0.15  # a greater gain leaves the residuals too rough a guess to judge further terms by


@dataclass(eq=False)
class _CandidateTerm:
    """A crossing that may yet be chosen."""

    term: Smooth
    gain: float = math.inf
    """Its gain when it was last scored. It is infinite before that, and 0 once it has fallen short."""


class CrossingSearch:
    """One search over `rows`, whose labels and levels the encoder knows, for up to `budget` grid points in all."""

    def __init__(
        self, planner: Planner, encoder: Encoder, settings: Settings, rows: pa.RecordBatch, target: Array, budget: int
    ) -> None:
        self._planner = planner
        self._encoder = encoder
        self._settings = settings
        self._rows = rows
        self._table = Table(rows)
        self._target = target
        self._budget = budget
        self._chosen: list[Smooth] = []
        self._positions: dict[int, Array] = {}
        """The rows' positions along each axis that has been used, by the axis's id."""

    def run(self, columns: list[Column], taken: list[Pair]) -> list[Smooth]:
        """Return the crossings of these columns that help, the best first. The pairs in `taken` are not tried."""
        sides = [side for column in columns for side in self._planner.sides(column)]
        if len(sides) < 2 or self._budget < 4:  # the smallest grid is 2 by 2
            return []
        residuals = self._fit()
        if residuals is None:
            return []
        threshold = _LEAST_LOG_BAYES_FACTOR + math.log(math.comb(len(sides), 2))
        terms = self._all_crossings(self._most_relevant(sides), taken, outputs=len(residuals.gradient))
        candidates = [_CandidateTerm(term) for term in self._shortlist(terms, residuals)]
        while residuals is not None:
            gain = self._choose_all(candidates, residuals, threshold)
            if gain < _WORTH_A_REFIT or len(self._chosen) == _MOST_CROSSINGS or not candidates:
                break
            residuals = self._fit()
            candidates = [_CandidateTerm(candidate.term) for candidate in candidates]
        return self._chosen

    def _all_crossings(self, sides: list[Side], taken: list[Pair], outputs: int) -> list[Smooth]:
        """Return a term for each pair of sides that the model lacks, with as many points as the rows can support."""
        points = min(self._budget, _MOST_POINTS, max(_FEWEST_POINTS, len(self._rows) // (4 * outputs**2)))
        names, pairs = {term.name for term in self._encoder.terms}, [set(pair) for pair in taken]
        terms = [
            self._planner.crossing(first, second, points)
            for first, second in combinations(sides, 2)
            if {first.column.name, second.column.name} not in pairs
        ]
        return [term for term in terms if term.name not in names]

    def _choose_all(self, candidates: list[_CandidateTerm], residuals: Residuals, threshold: float) -> float:
        """Move each candidate that helps to the chosen terms, subtract it from the residuals, and return their gain."""
        gain = 0.0
        while len(self._chosen) < _MOST_CROSSINGS and (best := self._pop_best(candidates, residuals, threshold)):
            term, score = best
            subtract_term(self._entries(term), score.step, residuals)
            self._chosen.append(term)
            gain += score.gain
        return gain

    def _pop_best(
        self, candidates: list[_CandidateTerm], residuals: Residuals, threshold: float
    ) -> tuple[Smooth, TermScore] | None:
        """Remove the best candidate whose log Bayes factor is above the threshold, and return it with its score.

        Gains mostly fall as terms are chosen. So only the leader is scored again, until a fresh score stays in the
        lead: the lazy greedy method (Minoux 1978).
        """
        points = sum(term.size for term in self._chosen)
        fitting = [candidate for candidate in candidates if points + candidate.term.size <= self._budget]
        fresh: dict[str, TermScore] = {}
        while fitting:
            leader = max(fitting, key=lambda candidate: candidate.gain)
            term = leader.term
            if not leader.gain:
                break
            if term.name in fresh:
                candidates.remove(leader)
                return term, fresh[term.name]
            score = fresh[term.name] = score_term(self._entries(term), term.basis(_SHAPES), residuals)
            helps = score.log_bayes_factor > threshold and score.gain > _least_gain(term.size, points)
            leader.gain = score.gain if helps else 0.0
        return None

    def _shortlist(self, terms: list[Smooth], residuals: Residuals) -> list[Smooth]:
        """Return the terms, or of many those that score best on fewer rows and along only their likeliest shapes."""
        if len(terms) <= _SHORTLIST:
            return terms
        step = 1 + len(terms) * len(self._rows) // _SHORTLIST_WORK
        fewer = residuals.thinned(step)
        scores = [score_term(self._entries(term, step), term.basis(_SHAPES // 4), fewer) for term in terms]
        ranking = np.argsort([-score.log_bayes_factor for score in scores], kind="stable")
        return [terms[n] for n in ranking[:_SHORTLIST]]

    def _most_relevant(self, sides: list[Side]) -> list[Side]:
        """Return the sides, or of many those that say most about the target, in their order."""
        if len(sides) <= _MOST_SIDES:
            return sides
        return sorted(sorted(sides, key=self._relevance)[-_MOST_SIDES:], key=sides.index)

    def _relevance(self, side: Side) -> float:
        """Return how much the target's mean and spread vary along a side, beyond what chance would give.

        For y and for |y - mean|, it takes the sum of squares between the side's bins over the variance, less the bins.
        """
        axis, target = self._planner.axis(side, _RELEVANCE_BINS), self._target
        bins = np.nan_to_num(axis.positions(self._table, side.column), nan=axis.size).round().astype(int)
        counts, explained = np.maximum(np.bincount(bins), 1), 0.0
        for values in (target, np.abs(target - target.mean())):
            explained += float((np.bincount(bins, values - values.mean()) ** 2 / counts).sum() / (values.var() or 1))
        return explained - 2 * axis.size

    def _entries(self, term: Smooth, step: int = 1) -> Sparse:
        """Return a term's features for every `step`-th row, with the grid's points numbered from 0."""
        for axis, column in zip(term.axes, term.columns, strict=True):
            if id(axis) not in self._positions:
                self._positions[id(axis)] = axis.positions(self._table, column)
        positions = [np.ascontiguousarray(self._positions[id(axis)][::step]) for axis in term.axes]
        return grid_entries([0], [term.shape], [positions])

    def _fit(self) -> Residuals | None:
        """Return the residuals of a rough fit of the model with the terms chosen so far, or None if there is none."""
        encoder = copy.deepcopy(self._encoder)
        encoder.add([*self._chosen])
        rows = encoder.finish(encoder.prepare(self._rows, skip=True), insert=True)
        objective = configure.request(self._settings, configure.loss(self._settings, encoder.target)).objective
        return residuals_of_rough_fit(objective, rows, encoder.layout())


def _least_gain(size: int, beside: int) -> float:
    """Return the gain that a term of so many points must bring, beside so many points that are chosen already.

    One of over 100 points must bring more, since it takes longer to read and to fit, and twice that beside 500 others.
    """
    return _LEAST_GAIN * max(1, size / 100 * (1 + beside / 500))
