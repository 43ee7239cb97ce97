"""The loss that one network of an ensemble is expected to have, split into bias and variance."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.checks import as_inputs, as_targets
from widthwise.core.errors import InvalidInput
from widthwise.core.results import Fit


class Loss(NamedTuple):
    """Half the summed squared error, averaged over networks; numbers, or arrays along a curve.

    Attributes:
        bias: The loss of the ensemble's mean prediction.
        variance: What a single network's scatter about that mean adds.
        total_se: The standard error of `total`.
    """

    bias: Any
    variance: Any
    total_se: Any

    @property
    def total(self) -> Any:
        """bias + variance."""
        return self.bias + self.variance


def expected_loss(fit: Fit, x_test: ArrayLike, y_test: ArrayLike) -> Loss:
    """The expected loss on these rows, for any fit: by theory or from real networks.

    The rows share their samples, so `total_se` is a bound: it lets all their errors add up.
    """
    if not isinstance(fit, Fit):
        raise InvalidInput(f"fit must come from trained or posterior, not be {type(fit).__name__}.")
    x_test = as_inputs(x_test, "x_test")
    y_test = as_targets(y_test, len(x_test), "y_test")
    prediction = fit.predict(x_test)
    require_outputs(y_test, prediction.mean[0].size)
    errors = prediction.mean - y_test.reshape(prediction.mean.shape)
    total_se = np.sum(np.abs(errors) * prediction.mean_se + prediction.variance_se / 2)
    return Loss(float(np.sum(errors**2) / 2), float(prediction.variance.sum() / 2), float(total_se))


def require_outputs(y_test: np.ndarray, outputs: int) -> None:
    if y_test[0].size != outputs:
        raise InvalidInput(f"y_test has {y_test[0].size} outputs, but y has {outputs}.")
