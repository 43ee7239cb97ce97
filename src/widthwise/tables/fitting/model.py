"""Regression and classification in a table's own units, for the command and the estimators."""

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.errors import InvalidInput
from widthwise.core.linalg import KernelSolver
from widthwise.prior.kernels import nngp
from widthwise.tables.fitting.calibration import Calibration, class_targets
from widthwise.tables.fitting.planning import Plan, Settings, learn, make_plan

_ROWS_FOR_CALIBRATION = 2000


class Regression:
    """Numeric targets, with a standard deviation that is meant for a new observation.

    Attributes:
        plan, fit: What was chosen, and the fit to the standardised table.
    """

    def __init__(self, settings: Settings, x: Floats, y: Floats) -> None:
        self.plan = make_plan(settings, x, y)
        self.fit = learn(self.plan)
        self._output_shape = y.shape[1:]
        stop = self.plan.stop
        self._unexplained = self.plan.noise if stop is None else stop.squared_error
        self._spread = self.plan.data.targets.scale
        if stop is None and settings.noise is None and y[0].size > 1:
            # The outputs share one noise, but each has errors of its own size.
            _, residuals, variances = _leave_one_out(self.plan)
            self._spread = self._spread * np.sqrt(np.mean(residuals**2 / variances, axis=0))

    @property
    def noise(self) -> Floats:
        """For each output, what `predict` adds to the network's variance, in the targets' units."""
        return (self._unexplained * self._spread**2).reshape(self._output_shape)

    def predict(self, x: Floats) -> tuple[Floats, Floats]:
        """The mean and the standard deviation, shaped as the targets were."""
        data = self.plan.data
        prediction = self.fit.predict(data.inputs.apply(x))
        std = self._spread * np.sqrt(prediction.variance + self._unexplained)
        shape = (len(x), *self._output_shape)
        return data.targets.undo(prediction.mean).reshape(shape), std.reshape(shape)


class Classification:
    """Class labels, by regression on their indicators and a calibration on held-out predictions.

    Attributes:
        classes: The sorted labels.
        plan, fit: What was chosen, and the fit to the standardised indicators.
    """

    def __init__(self, settings: Settings, x: Floats, labels: np.ndarray) -> None:
        self.classes, numbers = np.unique(labels, return_inverse=True)
        if (count := len(self.classes)) < 2:
            raise InvalidInput(
                "The training rows hold only one class, and at least two are needed."
            )
        indicators = class_targets(numbers, count)
        self.plan = make_plan(settings, x, indicators, shared_scale=True)
        self.fit = learn(self.plan)
        data = self.plan.data
        if self.plan.stop is None:
            rows, residuals, _ = _leave_one_out(self.plan)
            held_out = data.y[rows] - residuals
        else:
            rows, held_out = np.arange(len(data.y)), self.plan.stop.held_out
        self._calibration = Calibration.of(
            data.targets.undo(held_out), numbers[data.rows[rows]], count
        )

    def probabilities(self, x: Floats) -> Floats:
        """(rows, classes)."""
        data = self.plan.data
        indicators = data.targets.undo(self.fit.predict(data.inputs.apply(x)).mean)
        return self._calibration.probabilities(indicators)


def _leave_one_out(plan: Plan) -> tuple[np.ndarray, Floats, Floats]:
    """Some rows, and each one's residual and variance at infinite width given the others."""
    order = np.random.default_rng(plan.settings.seed).permutation(len(plan.data.x))
    rows = np.sort(order[:_ROWS_FOR_CALIBRATION])
    kernel = nngp(plan.net, plan.data.x[rows])
    # The identities below need an inverse, which repeated rows without noise do not have.
    precision = KernelSolver(kernel, max(plan.noise, 1e-9 * np.trace(kernel), 1e-12)).inverse()
    variances = 1 / np.diag(precision)[:, None]
    return rows, variances * (precision @ plan.data.y[rows]), variances
