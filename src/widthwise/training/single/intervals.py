"""Training cut into intervals that grow geometrically, each exact for a frozen NTK."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.networks.algorithms import Algorithm, DirectOptimization, GradientDescent
from widthwise.training.frozen import descent_gain, flow_gain

_TIME_CONSTANTS = 12.0  # of the slowest mode, which then keeps 6e-6 of its residual
_FEWEST_OCTAVES = 2


class Interval(NamedTuple):
    """A stretch of training, with an entry for each mode of the NTK.

    Attributes:
        length: In time.
        gain: The time integral of a residual that starts at 1.
        relaxation: The force that answers a disturbance of 1 which builds up evenly.
        centre: The share of its move that the gradients see: none in one step, half in a flow.
    """

    length: float
    gain: Floats
    relaxation: Floats
    centre: float


def intervals(
    rates: Floats, algorithm: Algorithm, per_octave: float, patience: float = 1.0
) -> Iterator[Interval]:
    """Until the `algorithm` stops, or `patience` times as long as all modes take to settle."""
    if isinstance(algorithm, DirectOptimization):
        return
    step = algorithm.rate if isinstance(algorithm, GradientDescent) else 0.0
    slowest = min(rates.min(), 2 / step - rates.max() if step else math.inf)
    span = min(algorithm.time, patience * _TIME_CONSTANTS / slowest) * rates.max()
    count = math.ceil(per_octave * max(math.log2(1 + span), _FEWEST_OCTAVES))
    edges = np.expm1(np.linspace(0, math.log1p(span), count + 1)) / rates.max()
    for length in np.diff(np.unique(np.round(edges / step) * step if step else edges)):
        steps = round(length / step) if step else math.inf
        gain = descent_gain(rates, step, int(steps)) if step else flow_gain(rates, length)
        # Where the difference would cancel, its series.
        early = (length - step) / 2
        relaxation = np.where(rates * length < 1e-6, early, (1 - gain / length) / rates)
        yield Interval(length, gain, relaxation, (1 - 1 / steps) / 2)
