"""scikit-learn estimators, for arrays and for frames with text, dates and gaps.

Parameters:
    depth, width, activation: As for `MLP`; "shaped" gives a `ShapedMLP`. By default erf, of depth
        2 and infinite width. A width that is given is that real network.
    method, tolerance, budget: As for `posterior` or `trained`.
    weight_variance, bias_variance, output_scale: By default they maximise the evidence, as each
        column's own variance does.
    noise: Bayesian estimators only; in squared target units. By default it is fitted, with a warp
        of the target, heavy tails and a trend along the inputs. If given, it is Gaussian.
    time: Trained estimators only; of gradient flow. By default cross-validation chooses it.
    random_state: Seeds all sampling. None is the seed 0, so results repeat.

Attributes:
    networks_, network_: A network for each numeric target, or one for all classes; and the first.
    method_, expansion_parameter_, error_, considered_: As those of a `Fit`; with several targets,
        of the one whose error is largest.
    feature_importances_: Each column's share in the predictions.
    remarks_: What was left out, merged or imputed in reading X.
    noise_: Regressors; the mean variance about the network's output, in squared target units.
    time_: Trained estimators; the training time of `network_`.
    log_evidence_: Bayesian estimators; of the standardised, warped targets.
"""

import numbers
import os
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from widthwise.core.arrays import Floats
from widthwise.core.checks import as_targets
from widthwise.core.errors import InvalidInput
from widthwise.networks.mlp import Width
from widthwise.tables.fitting.model import Model, Predictive
from widthwise.tables.fitting.settings import Settings
from widthwise.tables.model_file import VERSION, Saved, read_model, write_model
from widthwise.tables.reading.columns import Column, Schema
from widthwise.tables.reading.frames import decide_columns, read_frame
from widthwise.tables.reading.levels import Category
from widthwise.tables.reading.numbers import Number

__all__ = ["BayesianClassifier", "BayesianRegressor", "TrainedClassifier", "TrainedRegressor"]

_STAMP = f"{metadata.version('widthwise')}, model format {VERSION}"


class _Estimator(BaseEstimator):
    _learning: str
    _saved: Saved

    def fit(
        self,
        X: Annotated[ArrayLike, "rows columns"],
        y: Annotated[ArrayLike, "rows *outputs"],
        sample_weight: Annotated[ArrayLike, "rows"] | None = None,
    ) -> Self:
        """Learn from `X`, (rows, columns), and `y`. A weight of 2 is a row that occurs twice."""
        settings, frame = self._settings(), _as_frame(X)
        if y is None:
            raise InvalidInput("fit requires y to be passed, but the target y is None.")
        _refuse_masks(y, "y")
        if np.asarray(y).dtype == object and any(each is None for each in np.asarray(y).flat):
            raise InvalidInput("y holds None: drop those rows, or fill them in.")
        values, targets = self._targets(y)
        check_consistent_length(frame, values)
        named = _names(X) is not None
        names = _names(X) or tuple(f"x{number}" for number in range(frame.shape[1]))
        if len(set(names)) < len(names):
            raise InvalidInput("X has several columns of one name: rename them.")
        features, remarks = decide_columns(frame, names)
        schema = Schema(features, targets)
        model = Model.of(
            settings,
            read_frame(frame, names, features),
            values,
            classify=schema.classes is not None,
            columns=schema.columns,
            weights=_as_weights(sample_weight, len(values)),
        )
        self.remarks_ = remarks
        return self._keep(Saved(model, schema, names, named))

    def _targets(self, y: ArrayLike) -> tuple[np.ndarray, tuple[Column, ...]]:
        raise NotImplementedError

    def _settings(self) -> Settings:
        parameters = self.get_params(deep=False)
        seed = parameters.pop("random_state")
        if not (seed is None or isinstance(seed, numbers.Integral)):
            seed = check_random_state(seed).randint(2**31)
        parameters["method"] = parameters["method"] or "auto"
        return Settings(learning=self._learning, seed=int(seed or 0), **parameters)

    def _keep(self, saved: Saved) -> Self:
        self._saved, model, fit = saved, saved.model, saved.model.least_certain
        self.networks_ = [each.plan.net for each in model.predictors]
        self.network_, self.n_features_in_ = self.networks_[0], len(self._columns)
        self.method_, self.expansion_parameter_ = fit.method, fit.expansion_parameter
        self.error_, self.considered_ = fit.error, fit.considered
        self.__dict__.pop("feature_names_in_", None)
        if saved.named:
            self.feature_names_in_ = np.array(self._columns, object)
        if model.classes is None:
            self.noise_ = model.noise[()]
        else:
            self.classes_ = model.classes
        if self._learning == "training":
            self.time_ = model.predictors[0].plan.time
        return self

    @property
    def _columns(self) -> tuple[str, ...]:
        saved = self._saved
        return saved.given_columns or tuple(column.name for column in saved.schema.features)

    def _inputs(self, X: Any) -> Floats:
        check_is_fitted(self, "network_")
        if self._saved.given_columns is None and set(self._columns) <= set(_names(X) or ()):
            X = X[list(self._columns)]  # the command finds its columns by name, among any others
        frame = _as_frame(X)
        validate_data(self, X if _names(X) else frame, reset=False, skip_check_array=True)
        return read_frame(frame, self._columns, self._saved.schema.features)

    def __getattr__(self, name: str) -> Any:
        # These take further work. They are no properties, since a notebook reads all of those.
        bayesian = name == "log_evidence_" and self._learning == "bayes"
        if not (bayesian or name == "feature_importances_"):
            return object.__getattribute__(self, name)
        check_is_fitted(self, "network_")
        model, schema, *_ = self._saved
        if bayesian:
            return sum(each.fit.log_evidence for each in model.predictors)  # type: ignore[attr-defined]
        shares = dict(zip((each.name for each in schema.features), model.importances, strict=True))
        return np.array([shares.get(name, 0.0) for name in self._columns])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_written_by": _STAMP}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (stamp := state.pop("_written_by", "0.1.0")) != _STAMP:
            raise InvalidInput(
                f"This pickle is from widthwise {stamp}, and a pickle serves one release only: "
                "fit the estimator again, and keep it with widthwise.save."
            )
        super().__setstate__(state)


class _Bayesian(_Estimator):
    _learning = "bayes"

    def __init__(
        self,
        depth: int | None = None,
        width: Width = None,
        activation: Any = None,
        *,
        method: str = "auto",
        tolerance: float | None = None,
        budget: float | None = None,
        weight_variance: float | None = None,
        bias_variance: float | None = None,
        output_scale: float | None = None,
        noise: float | None = None,
        random_state: Any = None,
    ) -> None:
        _store_parameters(**locals())


class _Trained(_Estimator):
    _learning = "training"

    def __init__(
        self,
        depth: int | None = None,
        width: Width = None,
        activation: Any = None,
        *,
        method: str = "auto",
        tolerance: float | None = None,
        budget: float | None = None,
        weight_variance: float | None = None,
        bias_variance: float | None = None,
        output_scale: float | None = None,
        time: float | None = None,
        random_state: Any = None,
    ) -> None:
        _store_parameters(**locals())


class _Regressor(MultiOutputMixin, RegressorMixin, _Estimator):
    def predict(
        self, X: Annotated[ArrayLike, "rows columns"], return_std: bool = False
    ) -> Annotated[Floats | tuple[Floats, Floats], "rows *outputs"]:
        """The mean and, with `return_std`, the standard deviation of a new observation."""
        new = self._predictive(X)
        return (new.mean, new.std) if return_std else new.mean

    def predict_quantiles(
        self,
        X: Annotated[ArrayLike, "rows columns"],
        quantiles: Annotated[ArrayLike, "*quantiles"] = (0.025, 0.975),
    ) -> Annotated[Floats, "rows *outputs *quantiles"]:
        """Those of a new observation, along a last axis unless `quantiles` is one number."""
        levels = as_targets(np.ravel(quantiles), np.size(quantiles), "quantiles")
        if not ((levels > 0) & (levels < 1)).all():
            raise InvalidInput(f"quantiles must lie strictly between 0 and 1, not {quantiles!r}.")
        found = self._predictive(X).quantiles(levels)
        return found if np.ndim(quantiles) else found[..., 0]

    def log_density(
        self, X: Annotated[ArrayLike, "rows columns"], y: Annotated[ArrayLike, "rows *outputs"]
    ) -> Annotated[Floats, "rows"]:
        """Of each row's `y`, in the targets' own units; several targets count as independent."""
        x = self._inputs(X)
        values = as_targets(y, len(x))
        if values[0].size != len(self.networks_):
            raise InvalidInput(
                f"y has {values[0].size} targets, but {len(self.networks_)} were fitted."
            )
        return self._saved.model.log_density(x, values)

    def _predictive(self, X: ArrayLike) -> Predictive:
        x = self._inputs(X)
        return self._saved.model.predict(x)

    def _targets(self, y: ArrayLike) -> tuple[np.ndarray, tuple[Column, ...]]:
        values = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        numbered = [f"y{number}" for number in range(values[0].size)]
        names = _names(y) or (numbered if len(numbered) > 1 else [_name(y)])
        return values, tuple(Column(name, Number()) for name in names)


class _Classifier(ClassifierMixin, _Estimator):
    def predict_proba(
        self, X: Annotated[ArrayLike, "rows columns"]
    ) -> Annotated[Floats, "rows classes"]:
        """Calibrated probabilities, in the order of `classes_`."""
        x = self._inputs(X)
        return self._saved.model.probabilities(x)

    def predict(self, X: Annotated[ArrayLike, "rows columns"]) -> Annotated[np.ndarray, "rows"]:
        """The most probable label."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def log_density(
        self, X: Annotated[ArrayLike, "rows columns"], y: Annotated[ArrayLike, "rows"]
    ) -> Annotated[Floats, "rows"]:
        """The log probability of each row's label; minus infinity for one that was never seen."""
        x, labels = self._inputs(X), column_or_1d(y)
        check_consistent_length(x, labels)
        return self._saved.model.log_density(x, labels)

    def _targets(self, y: ArrayLike) -> tuple[np.ndarray, tuple[Column, ...]]:
        checked = check_array(y, dtype=None, ensure_2d=False, input_name="y")
        labels = column_or_1d(checked, warn=True)
        check_classification_targets(labels)
        return labels, (Column(_name(y), Category(tuple(map(str, np.unique(labels))))),)


class BayesianRegressor(_Regressor, _Bayesian):
    """The Bayesian posterior of a network. The module documents the parameters."""


class BayesianClassifier(_Classifier, _Bayesian):
    """The posterior on class indicators, calibrated. The module documents the parameters."""


class TrainedRegressor(_Regressor, _Trained):
    """The ensemble of networks after training. The module documents the parameters."""


class TrainedClassifier(_Classifier, _Trained):
    """The ensemble trained on class indicators, calibrated. The module documents the parameters."""


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to a model file, which later releases and the command can open."""
    if not isinstance(estimator, _Estimator):
        kind = type(estimator).__name__
        raise InvalidInput(f"Only the estimators of widthwise.sklearn can be saved, not a {kind}.")
    check_is_fitted(estimator, "network_")
    write_model(Path(path), estimator._saved)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator in a model file, from `save` or the command. Loading runs no code from it."""
    saved = read_model(Path(path))
    settings, numeric = saved.model.settings, saved.model.classes is None
    kinds = (BayesianClassifier, BayesianRegressor), (TrainedClassifier, TrainedRegressor)
    estimator = kinds[settings.learning == "training"][numeric](random_state=settings.seed)
    given = {key: each for key, each in vars(settings).items() if key in estimator.get_params()}
    estimator.remarks_ = []
    return estimator.set_params(**given)._keep(saved)


def _as_frame(x: Any) -> Any:
    """A pandas frame as it is, and anything else as an array of numbers or of objects."""
    _refuse_masks(x, "X")
    if hasattr(x, "iloc") and x.ndim == 2 and x.size:
        return x
    if isinstance(x, list | tuple) and np.asarray(x).dtype.kind == "U":
        x = np.array(x, object)  # or the numbers among the text would become text too
    array = check_array(x, dtype=None, ensure_all_finite=False, input_name="X")
    return array.astype(float) if array.dtype == bool else array


def _names(frame: Any) -> tuple[str, ...] | None:
    names = tuple(getattr(frame, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def _name(series: Any) -> str:
    return name if isinstance(name := getattr(series, "name", None), str) else "y"


def _as_weights(sample_weight: ArrayLike | None, rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    given = np.asanyarray(sample_weight)
    weights = as_targets(given if given.ndim else np.full(rows, given), rows, "sample_weight")
    if weights.ndim > 1 or weights.min() < 0 or not weights.any():
        raise InvalidInput(
            "sample_weight must hold one weight for each row, none negative and not all zero."
        )
    return weights


def _refuse_masks(values: Any, name: str) -> None:
    """scikit-learn's checks drop a mask, and would take what lies under it as data."""
    rows = values if isinstance(values, list | tuple) else [values]
    if any(isinstance(row, np.ma.MaskedArray) and np.ma.is_masked(row) for row in rows):
        remedy = "write NaN for them" if name == "X" else "drop those rows, or fill them in"
        raise InvalidInput(f"{name} has masked values: {remedy}.")


def _store_parameters(self: _Estimator, **parameters: Any) -> None:
    for name, value in parameters.items():
        setattr(self, name, value)
