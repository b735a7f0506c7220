"""Finds the crossings that help: the best by what a fit to a sample leaves, then the best beside it, and so on."""

import copy
import math
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pyarrow as pa

from streamgd import configure
from streamgd.batches.batch import Sparse
from streamgd.core.arrays import Array, from_numpy
from streamgd.core.schema import Column
from streamgd.features.curves.planner import Planner, Side
from streamgd.features.encoder import Encoder
from streamgd.features.inputs import Table
from streamgd.features.terms import terms_of
from streamgd.features.terms.grids import grid_entries
from streamgd.features.terms.smooths import Smooth
from streamgd.features.terms.term import Term, TermContext
from streamgd.options.settings import Settings
from streamgd.solvers.screening.residuals import Residuals, residuals_of_rough_fit
from streamgd.solvers.screening.terms import TermScore, score_term, subtract_term

_MOST_CROSSINGS = 16
_MOST_POINTS = 320
_FEWEST_POINTS = 49
_MOST_SIDES = 64
_SHORTLIST = 48
_SHAPES = 112
_CONVINCING = 2.0
_LEAST_GAIN = 0.001
_WORTH_A_REFIT = 0.15


@dataclass(eq=False)
class _Candidate:
    term: Smooth
    gain: float = math.inf

    def least_gain(self, beside: int) -> float:
        """A large term takes more effort to read, and more time to fit, the more so beside many other points."""
        return _LEAST_GAIN * max(1, self.term.size / 100 * (1 + beside / 500))


class Search:
    def __init__(self, planner: Planner, encoder: Encoder, settings: Settings, table: pa.RecordBatch) -> None:
        self.planner = planner
        self.encoder = encoder
        self.settings = settings
        draft = encoder.prepare(table, skip=True)
        self.rows = table if draft.used is None else table.filter(from_numpy(draft.used))
        # From here on the encoder knows the labels and levels of these rows.
        self._target = encoder.finish(draft, insert=True).target.copy()
        self._table = Table(self.rows)
        self._points = 0
        """Those of the terms that have been chosen."""
        self._positions: dict[int, Array] = {}

    def crossings(
        self, columns: list[Column], taken: list[tuple[str, str]], evidence: TermContext, room: int
    ) -> list[Term]:
        """Two numbers without curves are crossed as their product."""
        terms: list[Term] = []
        for term in self._chosen(columns, taken, room):
            plain = all(column.kind != "text" and column.name not in self.planner.curved for column in term.columns)
            terms += terms_of(term.name, term.columns, evidence) if plain else [term]
        return terms

    def _chosen(self, columns: list[Column], taken: list[tuple[str, str]], room: int) -> list[Smooth]:
        sides = [side for column in columns for side in self.planner.sides(column)]
        if len(sides) < 2 or room < 4 or (residuals := self._fit([])) is None:
            return []
        # The more are tried, the better the best looks by chance.
        least = _CONVINCING + math.log(math.comb(len(sides), 2))
        points = min(room, _MOST_POINTS, max(_FEWEST_POINTS, len(self.rows) // (4 * len(residuals.gradient) ** 2)))
        if len(sides) > _MOST_SIDES:
            strength = {side: self._relevance(side) for side in sides}
            sides = sorted(sorted(sides, key=strength.__getitem__)[-_MOST_SIDES:], key=sides.index)
        names, pairs = {term.name for term in self.encoder.terms}, [*map(set, taken)]
        terms = [
            self.planner.crossing(first, second, points)
            for first, second in combinations(sides, 2)
            if {first.column.name, second.column.name} not in pairs
        ]
        terms = [term for term in terms if term.name not in names]
        candidates = [*map(_Candidate, self._shortlist(terms, residuals))]
        chosen: list[Smooth] = []
        while True:
            gain = 0.0
            while len(chosen) < _MOST_CROSSINGS and (best := self._best(candidates, residuals, least, room)):
                term, found = best
                subtract_term(self._entries(term), found.step, residuals)
                chosen.append(term)
                self._points += term.size
                gain += found.gain
            # What the terms so far have left is then too rough a guess to judge the others by.
            if gain < _WORTH_A_REFIT or len(chosen) == _MOST_CROSSINGS or not candidates:
                return chosen
            if (residuals := self._fit(chosen)) is None:
                return chosen
            candidates = [replace(candidate, gain=math.inf) for candidate in candidates]

    def _best(
        self, candidates: list[_Candidate], residuals: Residuals, least: float, room: int
    ) -> tuple[Smooth, TermScore] | None:
        """Takes it from the list. Gains mostly fall as terms are chosen, so only the leaders are tried again."""
        trials: dict[str, TermScore] = {}
        while fitting := [candidate for candidate in candidates if self._points + candidate.term.size <= room]:
            leader = max(fitting, key=lambda candidate: candidate.gain)
            if not leader.gain:
                break
            if found := trials.get(leader.term.name):
                candidates.remove(leader)
                return leader.term, found
            found = trials[leader.term.name] = score_term(
                self._entries(leader.term), leader.term.basis(_SHAPES), residuals
            )
            leader.gain = (
                found.gain if found.log_bayes_factor > least and found.gain > leader.least_gain(self._points) else 0.0
            )
        return None

    def _shortlist(self, terms: list[Smooth], residuals: Residuals) -> list[Smooth]:
        """Of many, those that look best by their broadest shapes."""
        if len(terms) <= _SHORTLIST:
            return terms
        step = 1 + len(terms) * len(self.rows) // (1 << 25)
        fewer = residuals.thinned(step)
        evidence = [
            score_term(self._entries(term, step), term.basis(_SHAPES // 4), fewer).log_bayes_factor for term in terms
        ]
        return [terms[n] for n in np.argsort(-np.array(evidence), kind="stable")[:_SHORTLIST]]

    def _relevance(self, side: Side) -> float:
        """How much the target's mean and spread vary along it."""
        axis, target = self.planner.axis(side, 8), self._target
        cells = np.nan_to_num(axis.positions(self._table, side.column), nan=axis.size).round().astype(int)
        counts, explained = np.maximum(np.bincount(cells), 1), 0.0
        for values in (target, np.abs(target - target.mean())):
            explained += float((np.bincount(cells, values - values.mean()) ** 2 / counts).sum() / (values.var() or 1))
        return explained - 2 * axis.size

    def _entries(self, term: Smooth, step: int = 1) -> Sparse:
        for axis, column in zip(term.axes, term.columns, strict=True):
            if id(axis) not in self._positions:
                self._positions[id(axis)] = axis.positions(self._table, column)
        positions = [np.ascontiguousarray(self._positions[id(axis)][::step]) for axis in term.axes]
        return grid_entries([0], [term.shape], [positions])

    def _fit(self, chosen: list[Smooth]) -> Residuals | None:
        encoder = copy.deepcopy(self.encoder)
        encoder.add([*chosen])
        rows = encoder.finish(encoder.prepare(self.rows, skip=True), insert=True)
        objective = configure.request(self.settings, configure.loss(self.settings, encoder.target)).objective
        return residuals_of_rough_fit(objective, rows, encoder.layout())
