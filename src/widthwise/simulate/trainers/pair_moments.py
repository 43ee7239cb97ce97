"""Running moments of an ensemble of mirrored pairs, with a control variate for the variance."""

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.linalg import with_variances
from widthwise.core.results import Moments

_FEWEST_PAIRS_TO_FIT = 16


class PairMoments:
    """Sums over independent pairs of networks, in memory that does not grow with their number.

    Each pair gives three numbers at a test row: the means m of f and s of f^2, and a control c
    whose expectation is exactly 0. The variance is E s - (E m)^2 - slope E c, with the slope that
    makes its standard error least.
    """

    def __init__(self, covariance: bool) -> None:
        self._pairs, self._joint = 0, covariance
        self._sums: Floats | float = 0.0
        self._products: Floats | float = 0.0
        self._outer: Floats | float = 0.0

    def add(self, outputs: Floats, control: Floats) -> None:
        """Take outputs (pairs, 2, rows, outputs) and controls (pairs, rows, outputs)."""
        if not self._pairs:
            self._origin = outputs[0].mean(axis=0)  # so that large means do not cancel
        centred = outputs - self._origin
        values = np.stack([centred.mean(axis=1), (centred**2).mean(axis=1), control])
        self._pairs += len(outputs)
        self._sums += values.sum(axis=1)
        self._products += np.einsum("ip...,jp...->ij...", values, values)
        if self._joint:
            flat = centred.reshape(2 * len(outputs), -1)
            self._outer += flat.T @ flat

    def moments(self) -> Moments:
        pairs = self._pairs
        averages = np.asarray(self._sums) / pairs
        # The covariance of the three averages.
        errors = (self._products / pairs - averages[:, None] * averages) / (pairs - 1)
        mean, square, control = averages
        mean_error = np.maximum(errors[0, 0], 0)
        plain = np.maximum(square - mean**2, 0) + mean_error
        # To first order, `plain` varies as s - 2 mean m.
        plain_error = errors[1, 1] - 4 * mean * errors[0, 1] + 4 * mean**2 * errors[0, 0]
        shared = errors[1, 2] - 2 * mean * errors[0, 2]
        usable = (errors[2, 2] > 0) & (pairs >= _FEWEST_PAIRS_TO_FIT)
        slope = np.divide(shared, errors[2, 2], out=np.zeros_like(shared), where=usable)
        slope[slope * control >= plain] = 0.0
        variance = plain - slope * control
        variance_se = np.sqrt(np.maximum(plain_error - slope * shared, 0))
        covariance = None
        if self._joint:
            covariance = self._outer / (2 * pairs) - np.outer(mean, mean)
            covariance = with_variances(covariance, variance)
        return Moments(self._origin + mean, variance, covariance, np.sqrt(mean_error), variance_se)
