"""scikit-learn estimators. They standardise the data, and choose whatever is left as None.

Parameters:
    depth, width, activation: As for `MLP`; "shaped" gives a `ShapedMLP`. By default erf, of depth
        2 and infinite width. A width that is given is that real network.
    method, tolerance, budget: As for `posterior` or `trained`.
    weight_variance: By default the activation's critical point.
    bias_variance, output_scale: For standardised data. By default they maximise the evidence.
    noise: Bayesian estimators only; in squared target units. By default it maximises the evidence.
    time: Trained estimators only; of gradient flow. By default cross-validation chooses it.
    random_state: Seeds all sampling. None is the seed 0, so results repeat.

Attributes:
    network_: The network, with every choice filled in.
    method_, expansion_parameter_: What answered, and how large its correction was.
    error_, considered_: Its distance from real networks, and what each method offered.
    noise_: Regressors; what `return_std` adds to the network's variance, in squared target units.
    time_: Trained estimators; the training time.
    log_evidence_: Bayesian estimators; of the standardised targets.
"""

import numbers
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from widthwise.core.arrays import Floats
from widthwise.core.checks import as_targets
from widthwise.core.errors import InvalidInput
from widthwise.networks.mlp import Width
from widthwise.tables.fitting.model import Classification, Regression
from widthwise.tables.fitting.planning import Settings

__all__ = ["BayesianClassifier", "BayesianRegressor", "TrainedClassifier", "TrainedRegressor"]


class _Estimator(BaseEstimator):
    _learning: str
    _model: Any

    def _settings(self) -> Settings:
        parameters = self.get_params(deep=False)
        seed = parameters.pop("random_state")
        if not (seed is None or isinstance(seed, numbers.Integral)):
            seed = check_random_state(seed).randint(2**31)
        parameters["method"] = parameters["method"] or "auto"
        return Settings(learning=self._learning, seed=int(seed or 0), **parameters)

    def _keep(self, model: Regression | Classification) -> Self:
        self._model, self.network_ = model, model.plan.net
        self.method_, self.expansion_parameter_ = model.fit.method, model.fit.expansion_parameter
        self.error_, self.considered_ = model.fit.error, model.fit.considered
        if model.plan.stop is not None:
            self.time_ = model.plan.stop.time
        return self

    def _checked(self, x: ArrayLike) -> Floats:
        check_is_fitted(self, "network_")
        _refuse_gaps(X=x)
        return validate_data(self, x, dtype=np.float64, reset=False)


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

    def __getattr__(self, name: str) -> Any:
        # On demand, since real networks need a further run for it. It is no property, because
        # `dir` and a notebook's display read all of those.
        if name != "log_evidence_":
            return object.__getattribute__(self, name)
        check_is_fitted(self, "network_")
        return self._model.fit.log_evidence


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
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from `X`, (rows, features), and `y`, (rows,) or (rows, outputs)."""
        _refuse_gaps(X=X, y=y)
        x, targets = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        model = Regression(self._settings(), x, as_targets(targets, len(x)))
        self.noise_ = model.noise[()]
        return self._keep(model)

    def predict(self, X: ArrayLike, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The mean and, with `return_std`, the standard deviation of a new observation."""
        x = self._checked(X)
        mean, std = self._model.predict(x)
        return (mean, std) if return_std else mean


class _Classifier(ClassifierMixin, _Estimator):
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from `X`, (rows, features), and one label for each row."""
        _refuse_gaps(X=X, y=y)
        x, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        model = Classification(self._settings(), x, labels)
        self.classes_ = model.classes
        return self._keep(model)

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Calibrated probabilities, in the order of `classes_`."""
        x = self._checked(X)
        return self._model.probabilities(x)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable label."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class BayesianRegressor(_Regressor, _Bayesian):
    """The Bayesian posterior of a finite network. The module documents the parameters."""


class BayesianClassifier(_Classifier, _Bayesian):
    """The posterior on class indicators, calibrated. The module documents the parameters."""


class TrainedRegressor(_Regressor, _Trained):
    """The ensemble of finite networks after training. The module documents the parameters."""


class TrainedClassifier(_Classifier, _Trained):
    """The ensemble trained on class indicators, calibrated. The module documents the parameters."""


def _refuse_gaps(**arrays: Any) -> None:
    """scikit-learn's checks drop a mask, and overlook None among objects."""
    for name, values in arrays.items():
        rows = values if isinstance(values, list | tuple) else [values]
        if any(isinstance(row, np.ma.MaskedArray) and np.ma.is_masked(row) for row in rows):
            raise InvalidInput(f"{name} has masked values: drop those rows, or fill them in.")
    y = np.asarray(arrays.get("y"))
    if y.ndim and y.dtype == object and any(value is None for value in y.flat):
        raise InvalidInput("y holds None: drop those rows, or fill them in.")


def _store_parameters(self: _Estimator, **parameters: Any) -> None:
    for name, value in parameters.items():
        setattr(self, name, value)
