"""What a batch of trained neurons adds to the sampled sums of `expansion`, and their means."""

from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.training.flow.draws import Batch, LayerDraws, View


class Estimates(NamedTuple):
    """One layer's corrections by each group of a batch, as (times, outputs, groups, rows).

    `parts` stacks the mean's three parts. `control` has the mean 0, and follows their noise.
    """

    parts: Floats
    variance: Floats
    control: Floats


def estimates(
    layer: LayerDraws, view: View, batch: Batch, number: int, slopes: Floats
) -> Estimates:
    """A batch's corrections at the view's rows, less `slopes` times the control."""
    (first, second, second_q, third, fourth, q_slope), left = layer.read(view, batch, number)
    weights = batch.record.weights.astype(np.float64)
    control = weights @ second
    parts = np.array([part - slope * control for part, slope in zip(fourth, slopes, strict=True)])
    variance = weights @ (second * (second + 2 * second_q) + 2 * first * third)
    variance += 2 * (left * parts.sum(axis=0) + view.fresh_q * q_slope)
    return Estimates(parts / layer.width, variance / layer.width, control / layer.width)


def covariance_estimate(
    layer: LayerDraws, view: View, batch: Batch, number: int, slopes: Floats
) -> Floats:
    """A batch's correction of the last time's covariance, as (outputs, rows, outputs, rows)."""
    (first, second, second_q, third, fourth, q_slope), left = layer.read(view, batch, number)
    weights = batch.record.weights.astype(np.float64)
    each = weights.mean(axis=0)[:, None]
    total = (sum(fourth) - slopes.sum() * (weights @ second)) / len(weights)
    a = np.concatenate([each * second, each * first, left], axis=2)[-1]
    b = np.concatenate([second / 2 + second_q, third, total], axis=2)[-1]
    half = np.tensordot(a, b, (1, 1))
    for output in range(len(half)):
        half[output, :, output] += q_slope[-1, 0].mean(axis=0)[:, None] * view.fresh_q
    return (half + half.transpose(2, 3, 0, 1)) / layer.width


class RunningMean:
    """The running mean of independent values along axis -2, and its squared standard error."""

    def __init__(self) -> None:
        self.count, self._sum, self._squares = 0, np.zeros(()), np.zeros(())

    def add(self, values: Floats) -> None:
        self.count += values.shape[-2]
        self._sum = self._sum + values.sum(axis=-2)
        self._squares = self._squares + np.sum(values**2, axis=-2)

    @property
    def mean(self) -> Floats:
        return self._sum / self.count

    @property
    def noise(self) -> Floats:
        return np.maximum(self._squares / self.count - self.mean**2, 0) / (self.count - 1)
