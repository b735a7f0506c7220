"""`Model`, the class that users hold, and `load`.

It adds predictions, reports and saving to the learning that `training/online/` does. The estimators wrap it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamgd import configure
from streamgd.api.keywords import keywords_of, method_keywords_of
from streamgd.api.predictions import Predictions, require_classifier
from streamgd.core.arrays import Array
from streamgd.core.errors import UsageError
from streamgd.core.files import local_path
from streamgd.core.schema import Column
from streamgd.features.encoder import Encoder
from streamgd.features.events.schema import Row, crossed_pairs
from streamgd.features.target import MOST_CLASSES
from streamgd.model import scoring
from streamgd.model.evaluation.run import evaluate
from streamgd.model.explanation import explain
from streamgd.model.file import ModelFile
from streamgd.model.report import Report
from streamgd.model.scoring import calibrate
from streamgd.model.summary import summary
from streamgd.objective.links import IDENTITY
from streamgd.objective.regression import NegativeBinomial
from streamgd.options.option import SHARE, Option, as_names
from streamgd.options.settings import ReadingSettings, RunningSettings, Settings, StreamingSettings, only
from streamgd.plot.canvas import check_can_draw
from streamgd.plot.evaluation import draw_evaluation
from streamgd.training import storage
from streamgd.training.online import targets
from streamgd.training.online.learner import Learner, locked
from streamgd.training.online.many import TableLearner
from streamgd.training.online.saving import Saver
from streamgd.training.state import State
from streamgd.values.events import as_level


@dataclass(kw_only=True)
class _ModelArguments(StreamingSettings):
    """The arguments of `Model`."""

    target: str = field(default="y", kw_only=False)
    labels: Sequence[Any] | None = field(default=None, kw_only=False)


@dataclass(kw_only=True)
class _EvaluationKeywords(RunningSettings):
    """The keywords of `Model.evaluate`, for type checkers."""

    by: str | None = None
    plot: str | PathLike[str] | None = None


class Model(TableLearner):
    """A linear model. `train` and `load` return one, and `Model()` is an empty one that learns online."""

    @keywords_of(_ModelArguments)
    def __init__(self, target: str = "y", labels: Sequence[Any] | None = None, **options: Any) -> None:
        """Make an empty model. Without a loss, a first target that is text or a boolean makes it a classifier.

        Parameters
        ----------
        target
            The name of the target, by which `evaluate` and the command find it.
        labels
            A classifier's labels. An empty list makes it a classifier whose labels are yet to come.
        {options}

        Examples
        --------
        >>> model = Model()
        >>> for size in [30, 120, 75, 200, 50] * 200:
        ...     model.learn_one({"size": size}, 2 * size + 40)
        >>> round(model.predict_one({"size": 100}))
        240
        """
        only(StreamingSettings, "a model that learns online", target=target, **options)
        settings = Settings.of(target, **options)
        _check_for_events(settings)
        blank = configure.target(settings, Column(target, "number"), has_labels=False)
        if labels is not None and configure.loss_name(settings) is None:
            blank.most_labels = MOST_CLASSES
        is_table = settings.categorical or settings.interact  # or else the first rows may turn out to be bags
        encoder = Encoder(blank, offset=settings.offset or settings.exposure, has_exposure=bool(settings.exposure))
        super().__init__(State(settings, encoder, first_events=None if is_table else []))
        if labels is not None and blank.most_labels:
            for label in labels:
                blank.labels, _ = targets.coded(blank, label, self._schema)
        self._refresh()

    @classmethod
    def _from_state(cls, state: State) -> Self:
        """Return the model that a job has trained, or that a file holds."""
        model = cls.__new__(cls)
        Learner.__init__(model, state)
        return model

    @locked
    def save(self, path: str | Path) -> None:
        """Write the model, so that the file is either whole or as it was."""
        if self._saver:  # or an older checkpoint could land on this
            self._saver.wait()
        storage.save(self._state, local_path(path))
        if self._saver:
            self._saver.saved(local_path(path))

    @locked
    def __getstate__(self) -> tuple[Any, ...]:
        checkpoint = (self._saver.path, self._saver.interval) if self._saver else None
        return storage.as_bytes(self._state), checkpoint, self._first_step, self._draws

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        stored, checkpoint, first_step, *later = state
        Learner.__init__(self, storage.restore(ModelFile(stored, "The pickled model")))
        self._saver = Saver(*checkpoint) if checkpoint else None
        self._first_step = first_step
        self._draws = later[0] if later else 0  # an earlier release counted no draws

    def __repr__(self) -> str:
        state = self._state
        rows = state.current_results().rows
        return f"<streamgd.Model of {state.settings.target!r}: {state.loss.name} loss, {rows:,} rows>"

    @property
    def options(self) -> dict[str, Any]:
        """The options that the model learns with."""
        return self._settings.binding()

    @property
    @locked
    def labels(self) -> list[Any]:
        """A classifier's labels, in sorted order."""
        target = self._state.encoder.target
        return [target.labels[n] for n in target.sorted_labels()]

    @locked
    def rename_labels(self, names: Sequence[Any]) -> None:
        """Give each of `labels` another name: all text, all numbers or booleans. They must sort alike."""
        state, target = self._state, self._state.encoder.target
        if len(names) != len(target.labels) or sorted(set(names)) != list(names):
            raise UsageError(f"The model needs {len(target.labels)} different labels, in sorted order.")
        renamed = dict(zip(self.labels, names, strict=True))
        if target.positive is not None and (position := target.positive_position()) < len(names):
            target.positive = as_level(renamed[target.labels[position]])
            self._settings, state.settings = (s.but(positive=target.positive) for s in (self._settings, state.settings))
        target.labels = [renamed[label] for label in target.labels]
        target.column = replace(target.column, kind=targets.kind_of(names[0]))
        # Letter case stays ignored only if the new names still sort alike, and differ, without it.
        target.caseless = target.caseless and sorted(map(as_level, names), key=str.lower) == list(names)
        target.caseless &= len({as_level(name).lower() for name in names}) == len(names)
        target.missing = [word for word in target.missing if word not in names]
        self._refresh()

    @property
    def classifies(self) -> bool:
        """Whether the model predicts labels, and not numbers."""
        return self._label_codes is not None

    @property
    @locked
    def step(self) -> int:
        """How many updates have been made: the t of a schedule. It can be set."""
        if self._online:
            return self._online.step
        return self._state.outcome.step if self._state.outcome else self._first_step

    @step.setter
    @locked
    def step(self, step: int) -> None:
        if not isinstance(step, int | np.integer) or not 0 <= step < 2**63:
            raise UsageError(f"The step is a whole number from 0, not {step!r}.")
        self._first_step = int(step)
        if self._state.has_learned:
            self._go_online().count_from(self._first_step, self._state.rows_seen)

    @property
    @locked
    def intercept(self) -> Any:
        """The intercept: a number, or with more than two classes one for each."""
        if not self._state.has_learned:
            return 0.0
        return self._report().intercept()

    @property
    @locked
    def coefficients(self) -> dict[str, Any]:
        """The coefficients by name, in the data's own units. With more than two classes, a dict for each."""
        if not self._state.has_learned:
            return {}
        return self._report().coefficients()

    def _report(self) -> Report:
        """Return a report of the coefficients, without the work of standard errors."""
        return Report(self._state.fitted(), errors=False)

    @locked
    def features(self) -> list[dict[str, Any]]:
        """Return the intercept and every other weight, each with its column, kind and level."""
        return self._report().features()

    @locked
    def summary(self) -> dict[str, Any]:
        """Return what was learned from what: rows, columns, solver, loss and notes."""
        return summary(self._state.fitted())

    @locked
    def describe(self) -> dict[str, Any]:
        """Return all that `streamgd show --json` prints."""
        return Report(self._state.fitted()).as_json()

    @locked
    def to_sql(self, table: str, dialect: str = "duckdb", keep: str | Sequence[str] = ()) -> str:
        """Return one query that scores a table, with the columns that `streamgd predict` writes.

        Parameters
        ----------
        table
            The name of a table or view. A dot stands between it and its schema.
        dialect
            duckdb, postgresql or sqlite.
        keep
            Columns to copy to the result, such as an id.

        Examples
        --------
        >>> import sqlite3, streamgd
        >>> query = streamgd.train({"x": [1, 2, 3], "y": [2, 4, 6]}, "y").to_sql("orders", "sqlite")
        >>> database = sqlite3.connect(":memory:")
        >>> _ = database.execute("CREATE TABLE orders AS SELECT 10 AS x")
        >>> round(database.execute(query).fetchone()[0], 6)
        20.0
        >>> database.close()
        """
        from streamgd.sql.query import as_sql

        return as_sql(self._state.fitted(), table, dialect, as_names(keep))

    @locked
    def rating_table(self) -> list[dict[str, Any]]:
        """Return a row for each level, each knot of a curve and each cell of a crossing, for `pandas.DataFrame`.

        Together they give what `predict` does. `lower` and `upper` are the 95% interval of the `relativity`, or where
        there is none, of the `coefficient`. For a spreadsheet use `to_csv`, which keeps text from being misread.

        Examples
        --------
        >>> import streamgd
        >>> claims = {"zone": ["town", "town", "town", "farm", "farm"] * 40, "claims": [1, 2, 3, 0, 2] * 40}
        >>> rows = streamgd.train(claims, "claims", loss="poisson").rating_table()
        >>> {row["value"]: round(row["relativity"], 3) for row in rows if row["kind"] == "level"}
        {'farm': 0.5, 'town': 1.0}
        """
        from streamgd.model.rating.table import rating_table

        return rating_table(self._state.fitted())

    @locked
    def to_csv(self) -> str:
        """Return `rating_table` as the text that `streamgd export --format csv` prints. Save it as UTF-8.

        Text that a spreadsheet would run or convert, such as `=A1`, `007` or `1-2`, has an apostrophe before it.
        """
        from streamgd.model.rating.as_csv import as_csv

        return as_csv(self._state.fitted())

    @locked
    def coefficient_table(self) -> list[dict[str, Any]]:
        """Return a row for each coefficient, with its error, 95% interval and p-value, for `pandas.DataFrame`."""
        return Report(self._state.fitted()).table()

    @locked
    def covariance(self) -> dict[str, dict[str, float]]:
        """Return the covariance of the coefficients that have standard errors, by name, for `pandas.DataFrame`."""
        return Report(self._state.fitted()).covariance()

    def predict_one(self, x: Row, with_dist: bool = False) -> Any:
        """Return a number on the target's scale, or the likeliest label, for a dict of values by column.

        Parameters
        ----------
        x
            Numbers, text, dates and None, by column.
        with_dist
            Give a `statistics.NormalDist` of the row's target. It needs least squares and the rule newton.
        """
        if self._loss.link is IDENTITY and not with_dist:
            return self.margin_one(x)
        with self._lock:
            margin = self.margin_one(x)
            if with_dist:
                return self._distribution(margin)
            expected = self._expected(margin)
            return expected[0] if self._label_codes is None else self._likeliest(expected)

    def _distribution(self, margin: float) -> Any:
        """Return the normal distribution of the target of the row that has just been predicted."""
        from statistics import NormalDist

        deviation = None
        if self._loss.quadratic:
            deviation = self._deviation(noisy=True) if self._state.has_learned else 1.0
        if deviation is None:
            raise UsageError("Only least squares under the rule newton has a distribution for each prediction.")
        return NormalDist(margin, deviation)

    def _likeliest(self, probabilities: list[float]) -> Any:
        """Return the label with the largest probability, or None before any label. A tie goes to the negative one."""
        labels = self._state.encoder.target.labels
        tied = self._loss.outputs == 1 and probabilities[0] == probabilities[1]
        chosen = 1 - int(self._loss.parameter) if tied else probabilities.index(max(probabilities))
        return labels[min(chosen, len(labels) - 1)] if labels else None

    @locked
    def sample_one(self, x: Row) -> float:
        """Return a draw from the posterior of the row's mean, or of the probability of the positive one of two labels.

        For Thompson sampling, choose the action whose draw is largest. A draw changes nothing that is learned.
        """
        from statistics import NormalDist

        loss, margin = self._loss, self.margin_one(x)
        if loss.outputs > 1 or not loss.smooth:
            raise UsageError(f"sample_one is for numbers or two labels under a smooth loss, not the {loss.name} loss.")
        spread = self._deviation(noisy=False) if self._state.has_learned else 1.0
        if spread is None:
            raise UsageError("sample_one needs the rule newton or adaptive, which know how sure they are.")
        # The step is part of the key, so that a model for each action, or one that is loaded again, draws afresh.
        self._draws += 1
        key = blake2b(f"{self._settings.seed} {self.step} {self._draws}".encode(), digest_size=6)
        margin += spread * NormalDist().inv_cdf((int.from_bytes(key.digest()) + 0.5) / 2**48)
        return loss.link.expected_one([margin], positive=0)[0]

    def predict_proba_one(self, x: Row) -> dict[Any, float]:
        """Return the probability of each label that has been seen, for a dict of values by column."""
        if self._label_codes is None:
            require_classifier(self._loss)
        with self._lock:
            margin = self.margin_one(x)
            labels = self._state.encoder.target.labels
            if len(labels) < 2:
                return dict.fromkeys(labels, 1.0)
            return dict(zip(labels, self._expected(margin)))  # noqa: B905  (a keyword would double its time)

    def _expected(self, margin: float) -> list[float]:
        """Return the prediction, or each label's probability, for the row whose margins have just been found."""
        loss = self._loss
        if loss.likelihood:
            margins = [margin] if loss.outputs == 1 else self._margins.tolist()
        else:
            margins = calibrate(self._calibration(), self._margins).tolist()
        return loss.link.expected_one(margins, int(loss.parameter))

    def _calibration(self) -> tuple[float, float]:
        """Return the slope and intercept that turn a margin into the link's scale, as the hinge loss needs."""
        source = self._online or self._state.outcome
        return source.calibration if source else (1.0, 0.0)

    @method_keywords_of(ReadingSettings)
    @locked
    def margins(self, data: Any, **reading: Any) -> Array:
        """Return the linear predictions, with a column for each output.

        Parameters
        ----------
        data
            Anything that `train` takes.
        {options}
        """
        fitted, given = self._state.fitted(), only(ReadingSettings, "reading", **reading)
        with scoring.open_for_scoring(fitted, scoring.by_position(fitted.encoder, data), given) as source:
            parts = [part.margins for part in scoring.score_source(fitted, source, given)]
        return np.concatenate([np.zeros((0, fitted.loss.outputs)), *parts])

    @method_keywords_of(ReadingSettings)
    @locked
    def predict(self, data: Any, **reading: Any) -> Array:
        """Return a number or a label for each row. A bad row that is skipped gets NaN or None.

        Parameters
        ----------
        data
            Anything that `train` takes.
        {options}

        Examples
        --------
        >>> import streamgd
        >>> streamgd.train({"x": [1, 2, 3], "y": [2, 4, 6]}, "y").predict({"x": [10]}).round(6)
        array([20.])
        """
        return self._predictions(self.margins(data, **reading)).values()

    @method_keywords_of(ReadingSettings)
    @locked
    def predict_proba(self, data: Any, **reading: Any) -> Array:
        """Return for each row the probability of each of `labels`.

        Parameters
        ----------
        data
            Anything that `train` takes.
        {options}
        """
        return self._predictions(self.margins(data, **reading)).probabilities()

    @method_keywords_of(ReadingSettings)
    @locked
    def predict_interval(self, data: Any, level: float = 0.95, **reading: Any) -> dict[str, Array]:
        """Return the `lower` and `upper` ends of a confidence interval for each mean, or probability of `positive`.

        Least squares with classical errors also has `outcome_lower` and `outcome_upper`, for the row's own target.

        Parameters
        ----------
        data
            Anything that `train` takes.
        level
            How often such an interval holds.
        {options}
        """
        from streamgd.model.inference import intervals_for

        fitted, given = self._state.fitted(), only(ReadingSettings, "reading", **reading)
        fitted.intervals = intervals_for(fitted, Option[float, float]("", "", SHARE, "").convert(level, "level"))
        with scoring.open_for_scoring(fitted, scoring.by_position(fitted.encoder, data), given) as source:
            parts = list(scoring.score_source(fitted, source, given))
        margins = np.concatenate([np.zeros((0, 1)), *(part.margins for part in parts)])
        return fitted.intervals.columns(margins, np.concatenate([np.zeros(0), *(part.variances for part in parts)]))

    @locked
    def _predict_many(self, X: Any) -> Predictions:
        """Return the predictions for a table in memory. As in an event, a column may be absent."""
        return self._predictions(self._margin_many(X))

    def _predictions(self, margins: Array) -> Predictions:
        """Return these margins together with the loss and the labels that give them their meaning."""
        target = self._state.encoder.target
        return Predictions(margins, self._state.loss, self._calibration(), [*target.labels], target.sorted_labels())

    @locked
    def explain_one(self, x: Row) -> list[tuple[str, float, float]]:
        """Return the name, value and weight of each part of the linear prediction, which is the sum of their products.

        Free text is added up by word. With over two classes it explains the likeliest, whose label begins each name.
        """
        if not self._state.has_learned:
            return [("intercept", 1.0, 0.0)]
        self.margin_one(x)
        output, row = int(self._margins.argmax()), self._schema.parse(self._schema.flatten(x), learning=False)
        parts = explain(self._event_encoder, row, self._row_weights, output)
        if len(self._margins) == 1:
            return parts
        label = as_level(self._state.encoder.target.labels[output])
        return [(f"{label}: {name}", value, weight) for name, value, weight in parts]

    @method_keywords_of(_EvaluationKeywords)
    @locked
    def evaluate(
        self,
        data: Any,
        threads: int | None = None,
        *,
        by: str | None = None,
        plot: str | PathLike[str] | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Return metrics on data that has the target, its `calibration`, and under `baseline` those of a constant.

        Parameters
        ----------
        data
            Anything that `train` takes.
        threads
            By default, one for each core.
        by
            A column. The result's `by` then has a report for each of its levels, or for bins of its numbers.
        plot
            A .png, .svg or .pdf file, in which to draw calibration, lift, and actual beside expected `by` the column.
        {options}

        Examples
        --------
        >>> import streamgd
        >>> model = streamgd.train({"x": [1, 2, 3], "y": [2, 4, 6]}, "y")
        >>> round(model.evaluate({"x": [4, 5], "y": [9, 9]})["rmse"], 6)
        1.0
        """
        given = only(RunningSettings, "reading", threads=threads, **options)
        if not isinstance(by, str | None):
            raise UsageError(f"by takes the name of one column, not {by!r}.")
        path = None if plot is None else local_path(plot)
        if path:
            check_can_draw(path, "plot")
        report = evaluate(self._state.fitted(), data, given, by)
        if path:
            draw_evaluation(report, path)
        return report


def _check_for_events(settings: Settings) -> None:
    """Raise a UsageError for settings with which a new model cannot learn events."""
    configure.check(settings)
    if settings.tuned:
        raise UsageError(f"{settings.tuned[0]}='auto' needs all rows at once. For events, give a number.")
    if "auto" in settings.interact:
        raise UsageError("interact='auto' needs all rows at once. For events, name the pairs, as in 'shop:price'.")
    if lone := [text for text in settings.interact if ":" not in text]:
        raise UsageError(f"interact takes pairs of columns such as 'shop:price', not {lone[0]!r}.")
    crossed = {name for pair in crossed_pairs(settings) for name in pair}
    if both := set(settings.text) & {*settings.categorical, *crossed}:
        raise UsageError(f"{min(both)!r} is given to text, so it cannot be categorical or crossed too.")
    if configure.lacks_threshold(settings):
        raise UsageError("Online, the huber loss needs delta: the size of error from which a row counts less.")
    if settings.loss == NegativeBinomial.name and not settings.alpha:
        raise UsageError("Online, the negative-binomial loss needs alpha. Give it, or start from a trained model.")


def load(path: str | Path) -> Model:
    """Open a model or a checkpoint, of this or any earlier release. It never runs code from the file."""
    return Model._from_state(storage.load(local_path(path)))
