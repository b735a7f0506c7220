"""The model as users hold it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamgd.arrays import Array
from streamgd.data import ReadOptions
from streamgd.errors import UsageError
from streamgd.features.encoder import Encoder
from streamgd.features.rows import Row
from streamgd.features.target import MOST_CLASSES, spelt
from streamgd.files import local_path
from streamgd.model import recipe, scoring, storage, tables
from streamgd.model.fit import Fit
from streamgd.model.notes import UNCONVERGED, worded
from streamgd.model.online import Learner
from streamgd.model.report import Report, summary
from streamgd.schema import Column
from streamgd.settings import Learning, Reading, Settings, only


class Model(Learner):
    """A linear model. `train` and `load` return one, and `Model()` is an empty one that learns online.

    The options are those of `train` for the loss, the penalty and SGD. Without a loss, a first target
    that is text or a boolean makes it a classifier, and so does a list of `labels`, even an empty one.
    """

    def __init__(self, target: str = "y", labels: Sequence[Any] | None = None, **options: Any) -> None:
        only(Learning, "a model that learns online", target=target, **options)
        recipe.check(settings := Settings.of(target, **options | {"solver": "sgd"}))
        if recipe.loss_name(settings) == "huber" and settings.delta is None:
            raise UsageError("Online, the huber loss needs delta: the size of error from which a row counts less.")
        blank = recipe.target(settings, Column(target, "number"), has_labels=False)
        if labels is not None and recipe.loss_name(settings) is None:
            blank.most_labels = MOST_CLASSES
        super().__init__(Fit(settings.binding(), Encoder(blank, offset=settings.offset)))
        for label in labels if labels is not None and blank.most_labels else ():
            blank.labels, _ = tables.coded(blank, label, self._rows)
        Learner.__init__(self, self._fit)

    @classmethod
    def of(cls, fit: Fit) -> Self:
        model = cls.__new__(cls)
        Learner.__init__(model, fit)
        return model

    def save(self, path: str | Path) -> None:
        """Write the model, so that the file is either whole or as it was."""
        storage.save(self._fit, local_path(path))

    def __getstate__(self) -> tuple[bytes, Any, int]:
        return b"".join(storage.pieces(self._fit)), self._checkpoint, self._first_step

    def __setstate__(self, state: tuple[bytes, Any, int]) -> None:
        Learner.__init__(self, storage.parse(state[0], "The pickled model"))
        _, self._checkpoint, self._first_step = state

    def __repr__(self) -> str:
        fit = self._fit
        return f"<streamgd.Model of {fit.encoder.target.column.name!r}: {fit.loss.name} loss, {fit.rows:,} rows>"

    @property
    def options(self) -> dict[str, Any]:
        """The options that the model learns with."""
        return self._settings.binding()

    @property
    def labels(self) -> list[Any]:
        """A classifier's labels, in sorted order."""
        target = self._fit.encoder.target
        return [target.labels[n] for n in target.sorted_labels()]

    def rename_labels(self, names: Sequence[Any]) -> None:
        """Give each of `labels` another name: all text, all numbers or booleans. They must sort alike."""
        target = self._fit.encoder.target
        if len(names) != len(target.labels) or sorted(set(names)) != list(names):
            raise UsageError(f"The model needs {len(target.labels)} different labels, in sorted order.")
        renamed = dict(zip(self.labels, names, strict=True))
        if target.positive is not None:
            target.positive = spelt(renamed[target.labels[target.positive_position()]])
            self._fit.options["positive"] = target.positive
            self._settings = self._settings.but(positive=target.positive)
        target.caseless, target.missing = False, []
        target.labels = [renamed[label] for label in target.labels]
        target.column = replace(target.column, kind=tables.kind_of(names[0]))
        self._changed()

    @property
    def classifies(self) -> bool:
        return self._codes is not None

    @property
    def step(self) -> int:
        """How many updates have been made: the t of a schedule."""
        return self._fit.solver.step if self._fit.solver else self._first_step

    @step.setter
    def step(self, step: int) -> None:
        if not isinstance(step, int | np.integer) or not 0 <= step < 2**63:
            raise UsageError(f"The step is a whole number from 0, not {step!r}.")
        self._first_step = int(step)
        if self._fit.solver:
            self._resume().step = step

    @property
    def intercept(self) -> Any:
        """A number, or with more than two classes one for each."""
        if not self._fit.solver:
            return 0.0
        report = Report(self._fit, errors=False)
        return report.each_class(next(report.features())["weights"])

    @property
    def coefficients(self) -> dict[str, Any]:
        """By name, in the data's own units. With more than two classes, such a dict for each."""
        if not self._fit.solver:
            return {}
        report = Report(self._fit, errors=False)
        return dict(report.by_class(list(report.features()), "weights"))

    def features(self) -> list[dict[str, Any]]:
        """The intercept and every other weight, each with its column, kind and level."""
        return list(Report(self._fit, errors=False).features())

    def summary(self) -> dict[str, Any]:
        """What was learned from what: rows, columns, solver, loss and notes."""
        return summary(self._fit)

    @property
    def warnings(self) -> list[str]:
        """Those of the summary's notes that say the fit has not converged."""
        return [worded(note) for note in self._fit.notes if note["code"] in UNCONVERGED]

    def describe(self) -> dict[str, Any]:
        """All that `streamgd show --json` prints."""
        return Report(self._fit).everything()

    def predict_one(self, x: Row) -> Any:
        """A number on the target's scale, or the likeliest label."""
        margin = self.margin_one(x)
        if self._codes is None:
            return margin if self._least == -math.inf else float(self._fit.loss.expected(self._margins)[0])
        labels = self._fit.encoder.target.labels
        return labels[min(int(self._fit.loss.chosen(self._margins)), len(labels) - 1)] if labels else None

    def predict_proba_one(self, x: Row) -> dict[Any, float]:
        """The probability of each label that has been seen."""
        self._need_classes()
        self.margin_one(x)
        labels = self._fit.encoder.target.labels
        if len(labels) < 2:
            return dict.fromkeys(labels, 1.0)
        return dict(zip(labels, self._fit.loss.expected(self._margins).tolist(), strict=True))

    def margins(self, data: Any, **reading: Any) -> Array:
        """The linear predictions, with a column for each output. `data` is anything that `train` takes."""
        fit, options = self._fit, self._read_options(reading)
        with scoring.open_for(fit, scoring.by_position(fit, data), options) as source:
            parts = [
                scoring.every_row(part) for part in scoring.scored(fit, source, options, False, reading.get("threads"))
            ]
        return np.concatenate([np.zeros((0, fit.loss.outputs)), *parts])

    def predict(self, data: Any, **reading: Any) -> Array:
        """A number or a label for each row. A bad row that is skipped gets NaN or None."""
        return self.predictions_at(self.margins(data, **reading))

    def predict_proba(self, data: Any, **reading: Any) -> Array:
        """For each row, the probability of each of `labels`."""
        return self.probabilities_at(self.margins(data, **reading))

    def predictions_at(self, margins: Array) -> Array:
        loss, labels = self._fit.loss, self._fit.encoder.target.labels
        if not loss.classifies:
            return loss.expected(margins)[:, 0]
        chosen, skipped = np.minimum(loss.chosen(margins), len(labels) - 1), np.isnan(margins[:, 0])
        if len({type(label) for label in labels}) == 1 and not skipped.any():
            return np.asarray(np.array(labels)[chosen])
        return np.asarray(np.array([*labels, None], object)[np.where(skipped, -1, chosen)])

    def probabilities_at(self, margins: Array) -> Array:
        self._need_classes()
        with np.errstate(invalid="ignore"):
            probabilities = self.by_label(self._fit.loss.expected(margins))
        return probabilities if probabilities.shape[1] > 1 else np.ones_like(probabilities)

    def by_label(self, columns: Array) -> Array:
        """Columns for each class, from the model's own order into that of `labels`."""
        return columns[:, self._fit.encoder.target.sorted_labels()]

    def explain_one(self, x: Row) -> list[tuple[str, float, float]]:
        """The name, value and weight of each term of the linear prediction: of the likeliest class, if many."""
        if not self._fit.solver:
            return [("intercept", 1.0, 0.0)]
        self.margin_one(x)
        row = self._rows.encode(self._rows.parse(x, learning=False), 0.0, 1.0, admit=False)
        return Report(self._fit, errors=False).contributions(row, int(self._margins.argmax()))

    def evaluate(self, data: Any, threads: int | None = None, **reading: Any) -> dict[str, Any]:
        """Metrics on data that has the target, beside those of the constant baseline."""
        options = self._read_options(reading | {"threads": threads})
        with scoring.open_for(self._fit, data, options) as source:
            parts = scoring.scored(self._fit, source, options, target=True, threads=threads)
            return scoring.evaluation(self._fit, parts, source.name)

    def _read_options(self, given: dict[str, Any]) -> ReadOptions:
        return recipe.scoring_options(self._settings, only(Reading, "reading", **given))

    def _need_classes(self) -> None:
        if not self.classifies:
            raise UsageError(f"Only a classifier has probabilities, and this model has the {self._fit.loss.name} loss.")


def load(path: str | Path) -> Model:
    """Open a model or a checkpoint."""
    return Model.of(storage.load(local_path(path)))
