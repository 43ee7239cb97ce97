"""Regression and classification in a table's own units, for the command and the estimators."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from widthwise.core.accuracy import EXACT, UNKNOWN
from widthwise.core.arrays import Floats, blocks
from widthwise.core.errors import InvalidInput
from widthwise.core.results import Fit
from widthwise.networks.algorithms import GradientFlow
from widthwise.routes.choice import alone
from widthwise.tables.fitting.calibration import Calibration, class_targets
from widthwise.tables.fitting.copies import Observations, observe
from widthwise.tables.fitting.imputation import COMPLETIONS, Inputs
from widthwise.tables.fitting.intervals import Forecast, Sighting, Spread
from widthwise.tables.fitting.limits import Limit, PosteriorLimit, TrainedLimit
from widthwise.tables.fitting.planning import Plan, make_plan
from widthwise.tables.fitting.settings import Settings

_ROWS_HELD_OUT = 1000
_BLOCK = 2048
# With more training rows, a test row's own variance would take far longer than its mean.
_MOST_ROWS_FOR_OWN_VARIANCE = 2000
_ROWS_SHUFFLED, _COLUMNS_SHUFFLED = 128, 100


@dataclass
class Predictor:
    """One network, for one numeric target or for all the classes. It learns when first asked.

    Attributes:
        link: From the network's output to a new observation.
    """

    settings: Settings
    inputs: Inputs
    plan: Plan
    link: Any = None

    @classmethod
    def of(
        cls,
        settings: Settings,
        inputs: Inputs,
        columns: np.ndarray,
        rows: Observations,
        classes: int,
    ) -> Self:
        """Tune, and calibrate on predictions at infinite width for rows that were held out."""
        plan, held = make_plan(settings, inputs, columns, rows, classes=classes > 0)
        self = cls(settings, inputs, plan)
        if not classes and settings.noise is not None:
            self.link = Spread.given(plan.noise, plan.warp)
            return self
        if held is None:
            assert isinstance(self.limit, PosteriorLimit)
            held = self.limit.held_out(rows.counts, _ROWS_HELD_OUT)
        z, rows = inputs.rows[held.rows], rows.take(held.rows)
        if classes:
            self.link = Calibration.of(plan.warp.undo(held.mean), rows.y, rows.weights)
            return self
        imputation = self._by_completion(z, self.limit, held.mean).var(axis=1)[:, 0]
        seen = Sighting(inputs.filled(z), held.mean[:, 0], held.variance, imputation)
        self.link = Spread.of(seen, plan.targets[held.rows, 0], rows.votes, plan.warp)
        return self

    @cached_property
    def limit(self) -> Limit:
        plan, rows = self.plan, self.plan.rows(self.inputs)
        if plan.time is None:
            return PosteriorLimit(plan.net, rows, plan.noise)
        return TrainedLimit(plan.net, rows, plan.time)

    @cached_property
    def fit(self) -> Fit:
        """What answers: the limit or, for a real network, the route that was asked for."""
        plan, settings = self.plan, self.settings
        if settings.is_limit:
            self.limit.error = EXACT if settings.width is None else UNKNOWN
            return alone(self.limit)
        from widthwise.bayes.posterior import posterior  # slow to import
        from widthwise.training.trained import trained

        x, y = plan.repeated_rows(self.inputs)
        names = "method", "tolerance", "budget", "seed"
        options = {name: each for name in names if (each := getattr(settings, name)) is not None}
        if plan.time is None:
            return posterior(plan.net, x, y, noise=plan.noise, **options)
        return trained(plan.net, x, y, algorithm=GradientFlow(plan.time), **options)

    def forecast(self, z: Floats, *, quick: bool = False) -> Forecast:
        """For standardised rows. A `quick` one takes the network's variance as typical."""
        whole, outputs, variance = self._outputs(z, quick)
        variance = np.full(len(z), self.link.usual_variance) if variance is None else variance
        seen = Sighting(whole, outputs.mean(axis=1)[:, 0], variance, outputs.var(axis=1)[:, 0])
        return self.link.forecast(seen, self.plan.warp)

    def probabilities(self, z: Floats) -> Floats:
        """(rows, classes)."""
        outputs = self._outputs(z, quick=True)[1]
        return self.link.probabilities(self.plan.warp.undo(outputs)).mean(axis=1)

    def importances(self, columns: np.ndarray) -> Floats:
        """For each column, its share of what shuffling the columns one by one does to the mean."""
        whole = self.inputs.filled(z := self.inputs.rows[:_ROWS_SHUFFLED])
        gaps, features = np.isnan(z), self.plan.features
        before, changes = self.limit.mean(features.apply(whole, gaps)), np.zeros(columns.max() + 1)
        reach = np.bincount(columns, features.gains[: len(columns)] * whole.std(axis=0))
        for column in np.argsort(-reach)[:_COLUMNS_SHUFFLED]:
            moved = (np.where(columns == column, np.roll(a, 1, axis=0), a) for a in (whole, gaps))
            changes[column] = np.sum((self.limit.mean(features.apply(*moved)) - before) ** 2)
        changes[reach == 0] = 0.0
        return changes / (changes.sum() or 1.0)

    def _outputs(self, z: Floats, quick: bool) -> tuple[Floats, Floats, Floats | None]:
        """The imputed rows, the mean for each way to complete them, and the variance."""
        whole, means, variances = self.inputs.filled(z), [], []
        quick = quick and self.settings.is_limit
        for block in blocks(len(z), _BLOCK):
            x = self.plan.features.apply(whole[block], np.isnan(z[block]))
            prediction = None if quick else self.fit.predict(x)
            means.append(prediction.mean if prediction else self.limit.mean(x))
            variances += [prediction.variance.mean(axis=1)] if prediction else []
        outputs = self._by_completion(z, self.fit, np.vstack(means))
        return whole, outputs, np.hstack(variances) if variances else None

    def _by_completion(self, z: Floats, fit: Fit, means: Floats) -> Floats:
        """(rows, completions, outputs). A row without gaps has its own `means` throughout."""
        gaps = np.isnan(z)
        rows = np.flatnonzero(gaps.any(axis=1))
        outputs = np.repeat(means[:, None], COMPLETIONS, axis=1)
        for block in blocks(len(rows), _BLOCK // COMPLETIONS):
            wholes = self.inputs.completions(z[rows[block]]).reshape(-1, z.shape[1])
            x = self.plan.features.apply(wholes, np.repeat(gaps[rows[block]], COMPLETIONS, axis=0))
            found = fit.mean(x) if isinstance(fit, Limit) else fit.predict(x).mean
            outputs[rows[block]] = found.reshape(-1, *outputs.shape[1:])
        return outputs


@dataclass
class Model:
    """A table's predictors: one for each numeric target, or one for its `classes`.

    Attributes:
        columns: For each input, the number of its column. A category's indicators share one.
        observations: How many rows it learned from, without copies.
        output_shape: Of one row's numeric targets, as they were given.
    """

    settings: Settings
    inputs: Inputs
    predictors: tuple[Predictor, ...]
    classes: np.ndarray | None
    columns: np.ndarray
    observations: int
    output_shape: tuple[int, ...]

    @classmethod
    def of(
        cls,
        settings: Settings,
        x: Floats,
        y: np.ndarray,
        *,
        classify: bool = False,
        columns: np.ndarray | None = None,
        weights: Floats | None = None,
    ) -> Self:
        """Learn from inputs with NaN for gaps, and numbers or, to `classify`, labels."""
        columns, classes = np.arange(x.shape[1]) if columns is None else columns, None
        if classify:
            classes, labels = np.unique(y, return_inverse=True)
            if len(np.unique(labels if weights is None else labels[weights > 0])) < 2:
                raise InvalidInput(
                    "The training rows hold only one class, and at least two are needed."
                )
        targets = y if classes is None else labels.astype(float)
        whole = not settings.is_limit
        rows = observe(x, targets, weights, classes=classify, whole=whole, seed=settings.seed)
        inputs, count = Inputs.of(rows.x), 0 if classes is None else len(classes)
        parts = [class_targets(rows.y[:, 0].astype(int), count)] if count else rows.y.T[..., None]
        predictors = tuple(
            Predictor.of(settings, inputs, columns, rows._replace(y=part), count) for part in parts
        )
        model = cls(
            settings, inputs, predictors, classes, columns, round(rows.counts.sum()), y.shape[1:]
        )
        model.learn()
        return model

    def learn(self) -> list[Fit]:
        """The networks' fits. They are made once, so that predicting samples nothing."""
        return [predictor.fit for predictor in self.predictors]

    @property
    def least_certain(self) -> Fit:
        """The fit that states the largest error."""
        return max(self.learn(), key=lambda fit: fit.error.worst)

    @property
    def noise(self) -> Floats:
        """For each target, the mean variance of a new observation about the network's output."""
        return np.reshape([each.link.noise for each in self.predictors], self.output_shape)

    @cached_property
    def importances(self) -> Floats:
        """For each column, its share of the predictions' changes, averaged over the targets."""
        return np.mean([each.importances(self.columns) for each in self.predictors], axis=0)

    def predict(self, x: Floats) -> "Predictive":
        """The distribution of new observations of the numeric targets."""
        return Predictive(self, self.inputs.standardised(x))

    def log_density(self, x: Floats, y: np.ndarray) -> Floats:
        """Of each row's label, or of its targets in their own units and taken as independent."""
        if self.classes is None:
            return self.predict(x).log_density(y).reshape(len(x), -1).sum(axis=1)
        right = y.astype(object)[:, None] == self.classes.astype(object)
        with np.errstate(divide="ignore"):
            return np.log(np.sum(self.probabilities(x), axis=1, where=right))

    def probabilities(self, x: Floats) -> Floats:
        """(rows, classes)."""
        (predictor,) = self.predictors
        return predictor.probabilities(self.inputs.standardised(x))


class Predictive:
    """New observations at some rows. Results have the targets' form, and are computed on demand."""

    def __init__(self, model: Model, z: Floats) -> None:
        self._predictors, self._z, self._shape = model.predictors, z, (len(z), *model.output_shape)

    @cached_property
    def _forecasts(self) -> list[Forecast]:
        return [each.forecast(self._z) for each in self._predictors]

    @cached_property
    def mean(self) -> Floats:
        large = len(self._predictors[0].inputs.rows) > _MOST_ROWS_FOR_OWN_VARIANCE
        quick = (each.forecast(self._z, quick=True) for each in self._predictors)
        return self._joined([each.mean() for each in (quick if large else self._forecasts)])

    @cached_property
    def std(self) -> Floats:
        return self._joined([each.std() for each in self._forecasts])

    def quantiles(self, levels: Any) -> Floats:
        """With a last axis for the `levels`."""
        return self._joined([each.quantiles(levels) for each in self._forecasts])

    def log_density(self, y: Floats) -> Floats:
        """Of each target by itself, in its own units."""
        pairs = zip(self._forecasts, y.reshape(len(y), -1).T, strict=True)
        return self._joined([each.log_density(values) for each, values in pairs])

    def _joined(self, parts: list[Floats]) -> Floats:
        return np.stack(parts, axis=1).reshape(self._shape + parts[0].shape[1:])
