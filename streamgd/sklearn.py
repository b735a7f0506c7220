"""scikit-learn estimators on the same model as the command.

They check their input as scikit-learn expects, and hand it to `Model`: `fit` runs a job, and `partial_fit` is
`learn_many`. The names of their attributes are in pickles, and so stay.
"""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from numbers import Integral
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from streamgd.api.keywords import documented
from streamgd.api.model import Model
from streamgd.api.predictions import Predictions
from streamgd.core.arrays import Array, from_numpy
from streamgd.core.errors import UsageError
from streamgd.core.notes import convergence_warnings
from streamgd.core.schema import name_key
from streamgd.data import conform
from streamgd.data.memory.matrices import MATRIX, as_lists
from streamgd.features.encoder import free_name
from streamgd.objective.regression import NegativeBinomial
from streamgd.options.option import AUTO, as_names
from streamgd.options.settings import Settings
from streamgd.training.online.learner import MUTABLE
from streamgd.training.train import run
from streamgd.values.events import as_level

_DENSE_CELLS = 1 << 22  # of a narrow sparse matrix are made dense at a time, which bounds the memory
_NARROW = 256
"""A sparse matrix with more columns is one sparse column, and costs only its non-zeros.

One with fewer is made dense: as a sparse column, it gave `partial_fit` up to 2.5 times the log loss.
"""
_SPARSE_ROWS = 1 << 14  # of a wide one are copied at a time
_PROBE = 2.0**100  # times a coefficient, it leaves no trace of the intercept's rounding
_ONLY_IN_FIT = ("drop_missing", "curves", "solver", "epochs", "tol", "holdout", "shuffle", "errors", "weight_kind")
_MONOTONE = ("increasing", "decreasing")
_NEVER = -700.0  # the score of a class without weight: finite, as metrics demand, and with odds of about 1e-304


@cache
def _parameter_names(constructor: Callable[..., None]) -> list[str]:
    """Return the names of an estimator's parameters, which `get_params` would work out anew for each call."""
    return list(inspect.signature(constructor).parameters)[1:]


class _ScikitEstimator(BaseEstimator):  # type: ignore[misc]
    """What the regressor and the classifier share."""

    model_: Model
    _wide = False
    """The features are a sparse matrix that the model has as one sparse column."""
    _target: str
    """The name of the target in `model_`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(type(self)().get_params() | state)  # a pickle lacks the parameters that came after it

    def _options(self) -> dict[str, Any]:
        """Return the parameters that are options of a model, by the model's names for them."""
        options = {name: getattr(self, name) for name in _parameter_names(type(self).__init__)}
        options["intercept"] = options.pop("fit_intercept")
        return {name: value for name, value in options.items() if name not in ("random_state", "class_weight")}

    def _seed(self) -> int:
        """Return the seed that `random_state` stands for. A generator is drawn from."""
        if self.random_state is None or isinstance(self.random_state, Integral):
            return int(self.random_state or 0)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _validate_features(self, X: Any, reset: bool) -> Any:
        """Return X as an Arrow batch, an array or a CSR matrix. With `reset`, record its columns, and else check them.

        A data frame may hold text and dates, and a flat sequence of strings is documents. All else must be numbers.
        """
        if _are_documents(X):
            name = "text" if reset else getattr(self, "feature_names_in_", ["text"])[0]
            X = pa.table(conform({name: X})[1])
        if reset:  # a missing value needs a column of its own
            self._wide = sparse.issparse(X) and X.shape[-1] > _NARROW and not np.isnan(X.tocsr().data).any()
        if _has_names(X) and not self._wide:
            table = conform(X)[1]  # without a row index, which Arrow counts among the columns
            names = np.array(table.schema.names, object)
            if reset:
                self.feature_names_in_, self.n_features_in_ = names, len(names)
            elif not np.array_equal(names, getattr(self, "feature_names_in_", ())):  # scikit-learn words the fault
                validate_data(self, pa.table(table), reset=False, skip_check_array=True)
            return table
        if not reset and self._is_valid_array(X):
            return X
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=float, ensure_all_finite="allow-nan")

    def _is_valid_array(self, X: Any) -> bool:
        """Return whether X is floats like those that were fitted. The model itself refuses an infinite one."""
        if type(X) is not np.ndarray or X.dtype != float or hasattr(self, "feature_names_in_"):
            return False
        return len(X.shape) == 2 and len(X) > 0 and X.shape[1] == self.n_features_in_

    def _tables(self, X: Any) -> Iterator[tuple[slice, Any]]:
        """Yield validated features as tables that the model takes, each with the slice of the rows that it holds."""
        if isinstance(X, np.ndarray) and not (self._wide or hasattr(self, "feature_names_in_")):
            yield slice(None), X
            return
        if self._wide:
            for start in range(0, X.shape[0], _SPARSE_ROWS):
                rows = slice(start, start + _SPARSE_ROWS)
                yield rows, pa.RecordBatch.from_arrays([as_lists(X[rows])], [MATRIX])
            return
        names = self._column_names()
        if not sparse.issparse(X):
            yield slice(None), (X if isinstance(X, pa.RecordBatch) else conform(X)[1]).rename_columns(names)
            return
        step = max(1, _DENSE_CELLS // X.shape[1])
        for start in range(0, X.shape[0], step):
            rows = slice(start, start + step)
            yield rows, conform(X[rows].toarray(order="F"))[1].rename_columns(names)

    def _column_names(self) -> list[str]:
        """Return the names of the features that the estimator was fitted on, which for an array are x0, x1, ..."""
        if hasattr(self, "feature_names_in_"):
            return list(map(str, self.feature_names_in_))
        return [f"x{j}" for j in range(self.n_features_in_)]

    def _validate(self, X: Any, y: Any, weights: Any, reset: bool) -> tuple[Any, Array, Array | None]:
        """Return the validated features, targets and weights. With `reset`, record the names of their columns."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if reset:  # so that a saved model finds its target in a file
            name = getattr(y, "name", None)
            self._target = name if isinstance(name, str) and name.strip() else "y"
        X, y = self._validate_features(X, reset), _as_vector(y)
        if weights is not None:
            weights = np.full(len(y), weights) if np.isscalar(weights) else weights
            weights = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
            if weights.shape != y.shape or not weights.any():
                raise ValueError("sample_weight needs one weight for each row, and not all of them zero.")
        if X.shape[0] != len(y):
            check_consistent_length(X, y)
        return X, y, weights

    def _fit(self, X: Any, y: Array, weights: Array | None, loss: str, weight_kind: str | None = None) -> Self:
        """Train `model_` on validated rows, by the same job as `streamgd.train`."""
        X = conform(X)[1] if isinstance(X, np.ndarray) else X
        features = next(self._tables(X[:1]))[1].schema.names
        taken = list(map(name_key, features))
        target = free_name("y", taken) if name_key(self._target) in taken else self._target
        weight = None if weights is None else free_name("weight", [*taken, name_key(target)])

        def tables() -> Iterator[pa.RecordBatch]:
            for rows, table in self._tables(X):
                table = table.append_column(target, from_numpy(y[rows].astype(float, copy=False)))
                yield table if weights is None else table.append_column(weight, from_numpy(weights[rows]))

        options = self._options() | {"loss": loss, "seed": self._seed(), "weight_kind": self.weight_kind or weight_kind}
        features = [name for name in features if name_key(name) != name_key(options.get("exposure") or "")]
        settings = Settings.of(**options, target=target, features=features, weight=weight, grow=True)
        lazily = X.shape[0] * X.shape[1] > _DENSE_CELLS and sparse.issparse(X) and not self._wide
        state = run(tables() if lazily else list(tables()), settings)
        self.model_ = Model._from_state(state)
        for note in convergence_warnings(state.results.notes):
            warnings.warn(note, ConvergenceWarning, stacklevel=3)
        return self

    @property
    def _needs_a_whole_fit(self) -> bool:
        """Whether `partial_fit` must fit its rows as a whole, since a new model of events lacks an option."""
        lacks_an_option = self.curves or AUTO in as_names(self.interact or ()) or self.drop_missing
        return bool(lacks_an_option) and not hasattr(self, "model_")

    def _empty_model(self, loss: str, labels: list[int] | None) -> Model:
        """Return a model that has learned nothing, with those parameters that apply to events."""
        options = {name: value for name, value in self._options().items() if name not in (*_ONLY_IN_FIT, *_MONOTONE)}
        options["loss"] = loss
        return Model(self._target, labels, **options)

    def _partial_fit(self, X: Any, y: Array, weights: Array | None, model: Model) -> Self:
        """Give the model any parameters that have changed, let it learn validated rows, and make it `model_`."""
        options = self._options()
        if any(options[name] for name in _MONOTONE):
            raise ValueError("partial_fit cannot keep a prediction monotone. With increasing or decreasing, call fit.")
        current = model.options
        for penalty in ("l1", "l2"):
            if options[penalty] == AUTO and current[penalty]:  # `fit` has chosen it
                options[penalty] = current[penalty]
        if changed := {name: options[name] for name in MUTABLE & options.keys() if options[name] != current[name]}:
            model.configure(**changed)
        for rows, table in self._tables(X):
            model.learn_many(table, y[rows], None if weights is None else weights[rows])
        self.model_ = model
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _predict(self, X: Any) -> Predictions:
        """Validate X, and return the model's predictions for all its rows."""
        check_is_fitted(self)
        tables = self._tables(self._validate_features(X, reset=False))
        parts = [self.model_._predict_many(table) for _, table in tables]
        if len(parts) == 1:
            return parts[0]
        return replace(parts[-1], margins=np.concatenate([part.margins for part in parts]))

    def _coefficients(self) -> tuple[list[str], Array]:
        """Return the names of the numbers and levels, and for each output the intercept and their coefficients.

        The flags for missing values, and the points of curves, are left out.
        """
        if not hasattr(self, "model_"):
            raise AttributeError(f"This {type(self).__name__} is not fitted yet.")
        if self._wide:
            return [f"x{j}" for j in range(self.n_features_in_)], self._probe_coefficients()
        intercept, *features = self.model_.features()
        found: dict[str, list[Any]] = {}
        for feature in features:
            if feature["kind"] not in ("missing", "unseen level", "hashed", "curve", "surface"):
                found.setdefault(feature["column"], []).append((feature["name"], feature["weights"]))
        nothing = [0.0] * len(intercept["weights"])
        pairs = [pair for column in self._column_names() for pair in found.get(column, [(column, nothing)])]
        return [name for name, _ in pairs], np.array([intercept["weights"], *(weights for _, weights in pairs)]).T

    def _probe_coefficients(self) -> Array:
        """Return a wide model's intercept and coefficients, hashed ones too, from its margins for made-up rows."""
        count = self.n_features_in_
        margins = self._predict(sparse.diags([_PROBE], [-1], shape=(count + 1, count), format="csr")).sorted_margins()
        margins[1:] = (margins[1:] - margins[0]) / _PROBE
        return margins.T

    @property
    def coef_names_(self) -> list[str]:
        """The name of each entry of `coef_`. A text column has one for each level."""
        return self._coefficients()[0]


def _has_names(X: Any) -> bool:
    """Return whether this is a data frame whose columns are all named by strings."""
    names = X.column_names if isinstance(X, pa.Table | pa.RecordBatch) else getattr(X, "columns", ())
    names = names.tolist() if hasattr(names, "tolist") else names
    return len(names) > 0 and all(isinstance(name, str) for name in names)


def _as_vector(y: Any) -> Array:
    """Return the targets as a flat array, checked as scikit-learn does, unless they plainly are finite numbers."""
    vector = y.to_numpy() if hasattr(y, "to_numpy") and len(getattr(y, "shape", ())) == 1 else y
    is_numbers = type(vector) is np.ndarray and vector.dtype.kind in "biuf" and vector.ndim == 1
    if is_numbers and len(vector) and np.isfinite(vector).all():
        return np.asarray(vector)
    return np.asarray(column_or_1d(check_array(y, ensure_2d=False, dtype=None), warn=True))


def _are_documents(X: Any) -> bool:
    """Return whether X is a flat sequence that holds strings."""
    flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    return flat and not sparse.issparse(X) and any(isinstance(value, str) for value in islice(X, 1000))


@documented
class StreamRegressor(RegressorMixin, _ScikitEstimator):  # type: ignore[misc]
    """Linear regression with nothing to tune.

    X is an array, a sparse matrix, a data frame that may have text and missing values, or a list of documents. The
    fitted `streamgd.Model` is `model_`, which also has the coefficients of the flags for missing values.

    Parameters
    ----------
    {options}

    Examples
    --------
    >>> StreamRegressor().fit([[1], [2], [3]], [3, 5, 7]).predict([[10]]).round(6)
    array([21.])
    """

    def __init__(
        self,
        loss: str | None = None,
        *,
        exposure: str | None = None,
        curves: str | list[str] | None = None,
        interact: str | list[str] | None = None,
        increasing: str | list[str] | None = None,
        decreasing: str | list[str] | None = None,
        l1: float | str = 0.0,
        l2: float | str | None = None,
        quantile: float | None = None,
        power: float | None = None,
        delta: float | None = None,
        text: str | list[str] | None = None,
        categorical: str | list[str] | None = None,
        drop_missing: bool = False,
        fit_intercept: bool = True,
        standardize: bool = True,
        solver: str = "auto",
        rule: str | None = None,
        schedule: str | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        tol: float | None = None,
        holdout: float | None = None,
        errors: str | None = None,
        weight_kind: str | None = None,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def _loss(self) -> str:
        """Return the name of the loss, which by default depends on whether there is an exposure."""
        return self.loss or ("poisson" if self.exposure else "squared")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the rows as `streamgd.train` does, and forget any earlier ones."""
        X, y, weights = self._validate(X, y, sample_weight, reset=True)
        return self._fit(X, y.astype(float, copy=False), weights, self._loss())

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the rows as `learn_many` does, in the order given. It carries on after `fit` too."""
        X, y, weights = self._validate(X, y, sample_weight, reset=not hasattr(self, "model_"))
        needs_alpha = self.loss == NegativeBinomial.name and not hasattr(self, "model_")  # which events do not estimate
        if self._needs_a_whole_fit or needs_alpha:
            return self._fit(X, y.astype(float, copy=False), weights, self._loss())
        model = getattr(self, "model_", None) or self._empty_model(self._loss(), None)
        return self._partial_fit(X, y.astype(float, copy=False), weights, model)

    def predict(self, X: Any) -> Array:
        """Return each row's prediction, on the target's scale."""
        return self._predict(X).values()

    @property
    def coef_(self) -> Array:
        """The coefficient of each of `coef_names_`."""
        return np.asarray(self._coefficients()[1][0, 1:])

    @property
    def intercept_(self) -> float:
        """The intercept."""
        return float(self._coefficients()[1][0, 0])


@documented
class StreamClassifier(ClassifierMixin, _ScikitEstimator):  # type: ignore[misc]
    """Logistic regression, or softmax for more than two classes.

    It takes X as `StreamRegressor` does. With over two classes, `coef_` and `intercept_` add up to 0 over the classes.

    Parameters
    ----------
    {options}
    class_weight
        Multiplies the weights of each class's rows: a dict by class, or in `fit` "balanced" for equal totals.
        A class whose rows all have zero weight stays in `classes_`, with probability 0.

    Examples
    --------
    >>> StreamClassifier().fit([[1], [2], [3], [4]], ["low", "low", "high", "high"]).predict([[5]]).tolist()
    ['high']
    """

    _learned: list[int]
    """The positions in `classes_` of the labels that `model_` has."""

    def __init__(
        self,
        loss: str | None = None,
        *,
        curves: str | list[str] | None = None,
        interact: str | list[str] | None = None,
        increasing: str | list[str] | None = None,
        decreasing: str | list[str] | None = None,
        l1: float | str = 0.0,
        l2: float | str | None = None,
        text: str | list[str] | None = None,
        categorical: str | list[str] | None = None,
        drop_missing: bool = False,
        fit_intercept: bool = True,
        standardize: bool = True,
        solver: str = "auto",
        rule: str | None = None,
        schedule: str | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        tol: float | None = None,
        holdout: float | None = None,
        errors: str | None = None,
        weight_kind: str | None = None,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        class_weight: dict[Any, float] | str | None = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_learned": list(range(len(state.get("classes_", ()))))} | state)

    def _loss(self) -> str:
        """Return the name of the loss, which by default depends on the number of classes."""
        if self.loss not in (None, "logistic", "hinge", "softmax"):
            raise ValueError(f"A classifier's loss is logistic, hinge or softmax, not {self.loss!r}.")
        return self.loss or ("logistic" if len(self.classes_) <= 2 else "softmax")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the rows as `streamgd.train` does, and forget any earlier ones."""
        X, y, weights = self._validate(X, y, sample_weight, reset=True)
        check_classification_targets(y)
        self.classes_, positions = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("A classifier needs two classes or more, but y has one class.")
        kind = "relative" if weights is None and self.class_weight is not None else None  # it adds no rows
        weights = self._with_class_weights(y, weights)
        learned = np.unique(positions if weights is None else positions[weights != 0]).tolist()
        if not learned:
            raise ValueError("With this class_weight, every row has zero weight.")
        if len(learned) > 1:
            return self._fit(X, positions, weights, self._loss(), kind)._name_labels()
        self.model_ = self._empty_model(
            self._loss(), learned
        )  # one class has no optimum, but a model can start from it
        return self._partial_fit(X, positions, weights, self.model_)._name_labels()

    def _with_class_weights(self, y: Array, weights: Array | None) -> Array | None:
        """Return the rows' weights times those of their classes, or None if there are neither."""
        if self.class_weight is None:
            return weights
        with np.errstate(divide="ignore"):  # no factor balances a class without weight
            factors = compute_class_weight(self.class_weight, classes=self.classes_, y=y, sample_weight=weights)
        by_row: Array = np.nan_to_num(factors, posinf=0.0)[np.searchsorted(self.classes_, y)]
        return by_row if weights is None else by_row * weights

    def _name_labels(self) -> Self:
        """Give the model's labels the names of their classes. It learns their positions, but a file needs names."""
        self._learned = [int(position) for position in self.model_.labels]
        names = [
            as_level(label) if isinstance(label, str) else label for label in self.classes_[self._learned].tolist()
        ]
        with suppress(UsageError):  # such as "7" beside "7.0"
            self.model_.rename_labels(names)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn the rows as `learn_many` does, in the order given. The first call needs all the `classes`."""
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight 'balanced' is not supported for partial_fit, which sees only some of the rows. "
                "Give a dict, such as one from sklearn.utils.class_weight.compute_class_weight."
            )
        first = not hasattr(self, "model_")
        X, y, weights = self._validate(X, y, sample_weight, reset=first)
        if first:
            check_classification_targets(y)
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
        known = np.unique(classes) if first else self.classes_
        if len(unknown := np.setdiff1d(y if classes is None else np.append(y, classes), known)):
            raise ValueError(f"{unknown[0]!r} is not among the classes, {known.tolist()}.")
        self.classes_ = known
        weights = self._with_class_weights(y, weights)
        if self._needs_a_whole_fit:
            if len(np.unique(y if weights is None else y[weights != 0])) < len(known):
                raise ValueError("With curves or interact='auto', partial_fit first needs rows of every class.")
            return self._fit(X, np.searchsorted(known, y), weights, self._loss())._name_labels()
        model = self._empty_model(self._loss(), list(range(len(known)))) if first else self.model_
        try:
            if not first:
                model.rename_labels(self._learned)
            return self._partial_fit(X, np.searchsorted(known, y), weights, model)
        finally:
            if hasattr(self, "model_"):
                self._name_labels()

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class."""
        scores = self.decision_function(X)
        return np.asarray(self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(int)])

    def decision_function(self, X: Any) -> Array:
        """Return each row's margin for each class, or with two classes that of the second against the first."""
        scores = self._by_class(self._predict(X).sorted_margins(), _NEVER)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> Array:
        """Return each row's probability of each of `classes_`."""
        return self._with_all_classes(self._predict(X).probabilities(), 0.0)

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`, which stays finite where that is too small for a float."""
        return self._with_all_classes(self._predict(X).log_probabilities(), -np.inf)

    @property
    def coef_(self) -> Array:
        """The coefficient of each of `coef_names_`, in a row for each class, or in one row for two classes."""
        return self._by_class(self._coefficients()[1][:, 1:].T, 0.0).T

    @property
    def intercept_(self) -> Array:
        """The intercept of each row of `coef_`."""
        return self._by_class(self._coefficients()[1][:, :1].T, _NEVER).ravel()

    def _by_class(self, outputs: Array, unlearned: float) -> Array:
        """Turn a column for each of the model's outputs into one for each class, or into a single one for two classes.

        As in scikit-learn, no class is the reference: the learned ones add up to 0, and the others get `unlearned`.
        """
        if outputs.shape[1] == 1 and len(self._learned) == len(self.classes_) == 2:
            return outputs
        if outputs.shape[1] < len(self._learned):  # the second label against the first
            outputs = np.hstack([np.zeros_like(outputs), outputs])
        outputs = outputs[:, : len(self._learned)]
        scores = self._with_all_classes(outputs - outputs.mean(axis=1, keepdims=True), unlearned)
        return np.diff(scores) if len(self.classes_) == 2 else scores

    def _with_all_classes(self, columns: Array, unlearned: float) -> Array:
        """Return a column for each of `classes_`, given those of the classes that the model has learned."""
        if len(self._learned) == len(self.classes_):
            return columns
        filled = np.full((len(columns), len(self.classes_)), unlearned)
        filled[:, self._learned] = columns
        return filled
