"""The loss that one network of an ensemble is expected to have, split into bias and variance."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats
from widthwise.core.checks import as_rows, as_targets
from widthwise.core.errors import InvalidInput, OutOfRange
from widthwise.core.results import Fit, Moments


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


def expected_loss(
    fit: Fit,
    x_test: Annotated[ArrayLike, "test_rows *features"],
    y_test: Annotated[ArrayLike, "test_rows *outputs"],
) -> Loss:
    """The expected loss on these rows, for any fit: by theory or from real networks.

    The rows share their samples, so `total_se` is a bound: it lets all their errors add up.
    """
    if not isinstance(fit, Fit):
        raise InvalidInput(f"fit must come from trained or posterior, not be {type(fit).__name__}.")
    x_test = as_rows(x_test, "x_test")
    found = fit.predict(x_test)
    y_test = as_test_targets(y_test, len(x_test), found.mean[0].size).reshape(found.mean.shape)
    return Loss(
        *_loss(Moments(found.mean, found.variance, None, found.mean_se, found.variance_se), y_test)
    )


def generalization_error(
    fit: Fit,
    x: Annotated[ArrayLike, "rows *features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    x_test: Annotated[ArrayLike, "test_rows *features"],
    y_test: Annotated[ArrayLike, "test_rows *outputs"],
) -> Loss:
    """The expected test loss less the expected loss on the training rows `x` and `y`.

    A loss is a sum over rows, so the training loss is first scaled to the number of test rows.
    That changes nothing if there are as many of each, or if the training rows are fitted exactly.
    """
    x = as_rows(x)
    y, x_test = as_targets(y, len(x)), as_rows(x_test, "x_test", x.shape[1:])
    test = expected_loss(fit, x_test, as_test_targets(y_test, len(x_test), y[0].size))
    return loss_gap(test, expected_loss(fit, x, y), len(x_test) / len(x))


def loss_gap(test: Loss, train: Loss, scale: float) -> Loss:
    """`test` less `scale` times `train`."""
    return Loss(
        test.bias - scale * train.bias,
        test.variance - scale * train.variance,
        test.total_se + scale * train.total_se,
    )


def losses_on_the_way(fit: Fit, x: Floats, y: Floats) -> Loss:
    """The expected loss on checked rows, at each time at which training was stopped."""
    y = y.reshape(len(y), -1)
    parts = [[_loss(each, y[rows]) for each in moments] for rows, moments in fit.on_the_way(x)]
    if not np.isfinite(parts).all():
        raise OutOfRange("The loss overflows: rescale the inputs or the targets.")
    return Loss(*np.sum(parts, axis=0).T)


def as_test_targets(y_test: ArrayLike, rows: int, outputs: int) -> Floats:
    y_test = as_targets(y_test, rows, "y_test")
    if y_test[0].size != outputs:
        raise InvalidInput(f"y_test has {y_test[0].size} outputs, but y has {outputs}.")
    return y_test


def _loss(moments: Moments, y: Floats) -> tuple[float, float, float]:
    errors = moments.mean - y
    # Once the training rows are fitted, what is left of their variance may be rounded below zero.
    variance = max(np.broadcast_to(moments.variance, y.shape).sum(), 0.0)
    total_se = np.sum(np.abs(errors) * moments.mean_se + np.divide(moments.variance_se, 2))
    return float(np.sum(errors**2) / 2), float(variance / 2), float(total_se)
