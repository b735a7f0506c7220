"""River estimators on the same model as the command. They take raw dicts: no scaler or encoder is needed.

Each holds a `Model` as `model`, and keeps its own parameters as attributes, as River's `clone` and `mutate` expect.
"""

import inspect
from pathlib import Path
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from river import base

from streamgd.api.keywords import documented
from streamgd.api.model import Model, load
from streamgd.core.errors import UsageError
from streamgd.features.events.schema import Row
from streamgd.objective.losses import PARAMETERS
from streamgd.training.online.learner import MUTABLE

_SAVING = ("checkpoint", "checkpoint_every")
"""The parameters that go to `Model.checkpoint`. The others are options of the model."""


class _RiverEstimator(base.Estimator):
    """What the regressor and the classifier share."""

    _classifies: bool
    model: Model

    def _start(self, parameters: dict[str, Any]) -> None:
        """Keep the constructor's arguments as attributes, and make the model that they describe."""
        del parameters["self"]
        vars(self).update(parameters)
        options = {name: value for name, value in parameters.items() if name not in _SAVING}
        options["intercept"] = options.pop("fit_intercept")
        if not (self._classifies or any(map(options.get, ("loss", "exposure", *PARAMETERS)))):
            options["loss"] = "squared"
        self._use_model(Model(labels=[] if self._classifies else None, **options))

    def _use_model(self, model: Model) -> None:
        """Make this the estimator's model, and let it checkpoint as the parameters say."""
        if model.classifies != self._classifies:
            raise UsageError(f"That loss needs {'SGDClassifier' if model.classifies else 'SGDRegressor'}.")
        self.model = model
        model.checkpoint(*(getattr(self, name) for name in _SAVING))

    def __setattr__(self, name: str, value: Any) -> None:
        """Pass a changed parameter on to the model, or refuse one that cannot change."""
        if name in MUTABLE:
            self.model.configure(**{name: value})
        elif name in _SAVING:
            saving = {other: getattr(self, other) for other in _SAVING} | {name: value}
            self.model.checkpoint(*saving.values())
        elif name in inspect.signature(type(self)).parameters and value != getattr(self, name):
            raise UsageError(f"{name} cannot change once a model has been made. Use clone({{{name!r}: ...}}).")
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle, with defaults for the parameters that came after it was made."""
        defaults = {name: parameter.default for name, parameter in inspect.signature(type(self)).parameters.items()}
        vars(self).update(defaults | state)

    @property
    def _mutable_attributes(self) -> set[str]:
        return MUTABLE

    @classmethod
    def load(cls, path: str | Path, **changes: Any) -> Self:
        """Open a model from any solver. `changes` are parameters for how it learns on, such as `memory`."""
        model = load(path)
        if model.classifies != cls._classifies:
            raise UsageError(f"{path} needs {'SGDClassifier' if model.classifies else 'SGDRegressor'}.load.")
        options = model.options | {"fit_intercept": model.options["intercept"]}
        options["interact"] = [pair for pair in options["interact"] if pair != "auto"]  # the model has those it found
        known = inspect.signature(cls).parameters
        estimator = cls(**{name: value for name, value in options.items() if name in known and value is not None})
        if learning := {name: value for name, value in changes.items() if name not in _SAVING}:
            model.configure(**learning)
        vars(estimator).update(changes)
        estimator._use_model(model)
        return estimator

    def save(self, path: str | Path) -> None:
        """Write a model file that the command reads."""
        self.model.save(path)

    @property
    def step(self) -> int:
        """How many updates have been made: the t of the schedule. It can be set."""
        return self.model.step

    @step.setter
    def step(self, step: int) -> None:
        self.model.step = step

    @property
    def weights(self) -> dict[str, Any]:
        """The coefficients by name, in the data's own units. With more than two classes, a dict for each."""
        return self.model.coefficients

    @property
    def intercept(self) -> Any:
        """The intercept: a number, or with more than two classes one for each."""
        return self.model.intercept

    def learn_one(self, x: Row, y: Any, w: float = 1.0) -> None:
        """Learn one row: a dict of values by column, its target, and its weight."""
        self.model.learn_one(x, y, w)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn a table, with the result of `learn_one` on each row in turn, to rounding."""
        self.model.learn_many(X, y, w)

    def sample_one(self, x: Row) -> float:
        """Return a draw from the posterior of the row's mean, or of the probability of the label that sorts last."""
        return self.model.sample_one(x)

    def predict_many(self, X: Any) -> Any:
        """Return the predictions as a series of the data frame's own library, or else as an array."""
        values = self.model._predict_many(X).values()
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            return values
        if frame.implementation.is_pandas_like():
            return nw.get_native_namespace(frame).Series(values, index=X.index)
        listed = values.tolist() if values.dtype == object else values  # Polars would keep objects opaque
        return nw.new_series("", listed, backend=frame.implementation).to_native()

    def debug_one(self, x: Row, decimals: int = 5) -> str:
        """Return a table, as text, of what each value adds to the linear prediction, the largest first."""
        rows = [("Name", "Value", "Weight", "Contribution")]
        for name, value, weight in sorted(self.model.explain_one(x), key=lambda term: -abs(term[1] * term[2])):
            shown = name if name.isprintable() else repr(name)
            rows.append((shown, *(f"{number:,.{decimals}f}" for number in (value, weight, value * weight))))  # type: ignore[arg-type]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("   ".join(map(str.rjust, row, widths)) for row in rows)


@documented
class SGDRegressor(_RiverEstimator, base.Regressor):
    """Linear regression that standardises, encodes and tunes itself as it learns.

    Parameters
    ----------
    {options}
    checkpoint
        A path to save to now and then.

    Examples
    --------
    >>> model = SGDRegressor()
    >>> for size in [30, 120, 75, 200, 50] * 200:
    ...     model.learn_one({"size": size, "town": "Leeds"}, 2 * size + 40)
    >>> round(model.predict_one({"size": 100, "town": "Leeds"}))
    240
    """

    _classifies = False

    def __init__(
        self,
        loss: str | None = None,
        rule: str | None = None,
        schedule: str | None = None,
        learning_rate: float | None = None,
        t0: float | None = None,
        t1: float | None = None,
        batch_size: int | None = None,
        memory: int | str | None = None,
        l1: float = 0.0,
        l2: float | None = None,
        quantile: float | None = None,
        power: float | None = None,
        delta: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        checkpoint: str | Path | None = None,
        checkpoint_every: str | int = "30s",
        grow: bool | None = None,
        text: str | list[str] | None = None,
        categorical: str | list[str] | None = None,
        interact: str | list[str] | None = None,
        missing: str | float | list[str | float] | None = None,
        seed: int | None = None,
        exposure: str | None = None,
        alpha: float | None = None,
    ) -> None:
        self._start(dict(locals()))

    def predict_one(self, x: Row, with_dist: bool = False) -> Any:
        """Return the prediction. `with_dist` gives a `river.proba.Gaussian`, for least squares and the rule newton."""
        if not with_dist:
            return self.model.predict_one(x)
        from river import proba

        normal, gaussian = self.model.predict_one(x, with_dist=True), proba.Gaussian()
        for side in (-1, 1):  # it can only be made from values
            gaussian.update(normal.mean + side * normal.stdev / 2**0.5)
        return gaussian


@documented
class SGDClassifier(_RiverEstimator, base.Classifier):
    """Logistic regression that becomes softmax regression when a third label arrives.

    With the loss `logistic` or `hinge`, it takes two labels only.

    Parameters
    ----------
    {options}
    checkpoint
        A path to save to now and then.

    Examples
    --------
    >>> model = SGDClassifier()
    >>> for grams, fruit in [(8, "cherry"), (150, "apple"), (5000, "melon")] * 500:
    ...     model.learn_one({"grams": grams, "small": grams < 20}, fruit)
    >>> model.predict_one({"grams": 4000, "small": False})
    'melon'
    """

    _classifies = True

    def __init__(
        self,
        loss: str | None = None,
        rule: str | None = None,
        schedule: str | None = None,
        learning_rate: float | None = None,
        t0: float | None = None,
        t1: float | None = None,
        batch_size: int | None = None,
        memory: int | str | None = None,
        l1: float = 0.0,
        l2: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        checkpoint: str | Path | None = None,
        checkpoint_every: str | int = "30s",
        grow: bool | None = None,
        text: str | list[str] | None = None,
        categorical: str | list[str] | None = None,
        interact: str | list[str] | None = None,
        missing: str | float | list[str | float] | None = None,
        seed: int | None = None,
    ) -> None:
        self._start(dict(locals()))

    @property
    def _multiclass(self) -> bool:
        """Whether it takes more than two labels, as River asks of a classifier."""
        return self.model.options["loss"] in (None, "softmax")

    def predict_one(self, x: Row, with_dist: bool = False, **_: Any) -> Any:
        """Return the likeliest label. `with_dist` is refused, since it is for regression."""
        if with_dist:
            raise UsageError("with_dist is for SGDRegressor. A classifier's distribution is predict_proba_one.")
        return self.model.predict_one(x)

    def predict_proba_one(self, x: Row, **_: Any) -> dict[Any, float]:
        """Return each label's probability. Before the first, a binary model has False and True, and any other none."""
        probabilities = self.model.predict_proba_one(x)
        if probabilities or self._multiclass:
            return probabilities
        return {False: 0.5, True: 0.5}

    def predict_proba_many(self, X: Any) -> Any:
        """Return each label's probability, as a column of the same kind of data frame, or else of an array."""
        predictions = self.model._predict_many(X)
        if predictions.labels:
            labels, values = [predictions.labels[n] for n in predictions.order], predictions.probabilities()
        else:
            labels = list(self.predict_proba_one({}))
            values = np.full((len(predictions.margins), len(labels)), 0.5)
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            return values
        if frame.implementation.is_pandas_like():  # only these take names that are not text
            return nw.get_native_namespace(frame).DataFrame(values, index=X.index, columns=labels)
        columns = dict(zip(map(str, labels), values.T, strict=True))
        return nw.from_dict(columns, backend=frame.implementation).to_native()
