"""What a network's own numbers, and the shape of the data, say before any network is ranked."""

from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats, in_float64
from widthwise.core.errors import OutOfRange
from widthwise.gaussian.tables import pair_averages
from widthwise.networks.criticality import CriticalPoint, critical_point
from widthwise.networks.mlp import MLP, ShapedMLP
from widthwise.prior.kernels import layer_kernels
from widthwise.studies.papers.depth import effective_depth, linearity_criterion
from widthwise.studies.papers.information import optimal_aspect_ratio
from widthwise.studies.papers.power_law import PowerLawFit, fit_power_law

_CLOSE = 0.02
_ROWS_FOR_GAIN = 32


class Criticality(NamedTuple):
    """Whether signals keep their size through a network's layers.

    Attributes:
        point: The activation's critical variances, if it has any.
        gain: The factor on a squared gradient, or on a small change of input, in the last layer.
    """

    critical: bool
    point: CriticalPoint | None
    gain: float

    def sentence(self, net: MLP) -> str:
        effect = f"its last hidden layer multiplies squared gradients by {self.gain:.3g}"
        if isinstance(net, ShapedMLP):
            return f"Your network is shaped, which keeps it critical at any depth: {effect}."
        if self.critical:
            return f"Your network is critical; on these inputs {effect}."
        if self.point is None:
            return f"Your network has no critical point, so keep it shallow: {effect}."
        return (
            f"Your network is not critical: {effect}. Deep networks need weight variance "
            f"{self.point.weight_variance:.4g} and bias variance {self.point.bias_variance:.4g}."
        )


class Spectrum(NamedTuple):
    """The shape of the data, in Hanin and Zlokapa's terms.

    Attributes:
        criterion: tr(Sigma^2) / tr(Sigma)^2, one over the number of directions that the rows use.
        power_law: The nearest power-law model; None for a single independent feature.
    """

    criterion: float
    power_law: PowerLawFit | None

    def sentence(self, rows: int, features: int) -> str:
        spread = f"The rows spread over about {1 / self.criterion:.2g} directions"
        if (fit := self.power_law) is None:
            return f"{spread}."
        place = "inside" if fit.depth_helps else "outside"
        caveat = ", though that theory assumes fewer rows than features" if rows > features else ""
        return (
            f"{spread}; their spectrum falls with exponent {fit.exponent:.2g}, and half of the "
            f"targets' signal lies in the top {fit.direction}. That is {place} the region where "
            f"depth is known to help (exponent 1 to 2, signal in the top directions){caveat}."
        )


@in_float64
def criticality(net: MLP, x: Floats) -> Criticality:
    variances = layer_kernels(net, x[:_ROWS_FOR_GAIN])[net.depth - 1].variance
    squared_slopes = pair_averages(net.phi, [(1, 1)], variances, variances, variances)[1, 1]
    gain = net.residual**2 + net.weight_variance * float(np.mean(squared_slopes))
    if isinstance(net, ShapedMLP):
        return Criticality(True, None, gain)
    point = critical_point(net.phi, net.residual)
    critical = point is not None and np.allclose(
        (net.weight_variance, net.bias_variance), point[:2], rtol=_CLOSE, atol=_CLOSE / 20
    )
    return Criticality(critical, point, gain)


def aspect_ratios(net: MLP, outputs: int) -> tuple[float, float | None]:
    """depth / width, and its optimum where the activation has one."""
    ratio = effective_depth(net, 1)
    try:
        is_plain = not isinstance(net, ShapedMLP)
        return ratio, optimal_aspect_ratio(net.phi, outputs, net.residual) if is_plain else None
    except OutOfRange:
        return ratio, None


def spectrum_of(x: Floats, y: Floats) -> Spectrum:
    try:
        return Spectrum(linearity_criterion(x), fit_power_law(x, y))
    except OutOfRange:
        return Spectrum(linearity_criterion(x), None)
