"""The random scale of a network's output: s, the product over layers of chi^2(n_l) / n_l.

With a_l = n_l / 2, log s has the cumulant function
kappa(k) = sum_l log Gamma(a_l + k) - log Gamma(a_l) - k log a_l. Its density at u = kappa'(k) is
the saddle-point value times a contour integral near 1, which keeps its digits far into both tails.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, loggamma, logsumexp, polygamma

from widthwise.core.arrays import Floats
from widthwise.core.errors import OutOfRange

_STIRLING_FROM = 1e6  # past this, differences of log Gamma lose more than Stirling's series does
_NEGLIGIBLE = 36.0  # in the log density, below its peak
_SEARCH = np.sinh(np.linspace(-3.7, 7.0, 257))  # values of v; dense where s is near 1
_CONTOUR_STEP, _CONTOUR_SLOPE = 0.1, 0.3
_NODE_COUNTS = [2**power + 1 for power in range(6, 16)]


class ScalePosterior(NamedTuple):
    """Quadrature nodes in log s, the logs of their posterior weights, and the log evidence."""

    log_scales: Floats
    log_weights: Floats
    log_evidence: float

    @property
    def mean_log_scale(self) -> float:
        return float(np.exp(self.log_weights) @ self.log_scales)


def scale_posterior(
    widths: Sequence[int], log_likelihood: Callable[[Floats], Floats]
) -> ScalePosterior:
    """Integrate a likelihood, given as a function of log s, against the prior of these widths."""
    prior = _ScalePrior(widths)
    start, stop = _support(prior, log_likelihood)
    for nodes in _NODE_COUNTS:
        v = np.linspace(start, stop, nodes)
        log_scales, log_density = prior.saddle_point(v)
        log_density += log_likelihood(log_scales)
        both = np.stack([log_density, log_density + log_scales])
        halved = logsumexp(both[:, ::2], axis=1) + np.log(2)
        if np.allclose(halved, logsumexp(both, axis=1), rtol=1e-13, atol=1e-7):
            break
    log_density += prior.log_contour_factor(v)
    relative = log_density - log_density.max()
    total = logsumexp(relative)
    log_evidence = log_density.max() + total + np.log((stop - start) / (nodes - 1))
    return ScalePosterior(log_scales, relative - total, float(log_evidence))


class _ScalePrior:
    """The density of v = log(1 + k / min a), in which every real number is some value of s."""

    def __init__(self, widths: Sequence[int]) -> None:
        self._halves, self._layers = np.unique(np.array(widths, float) / 2, return_counts=True)

    def _arguments(self, v: Floats) -> Floats:
        """z = a + k, as (nodes, distinct widths)."""
        return self._halves - self._halves[0] + self._halves[0] * np.exp(v)[:, None]

    def saddle_point(self, v: Floats) -> tuple[Floats, Floats]:
        """log s, and the log of exp(kappa - k u) (2 pi kappa'')^(-1/2) du/dv."""
        a, z = self._halves, self._arguments(v)
        k = a[0] * np.expm1(v)[:, None]
        exponent = np.where(
            np.minimum(a, z) > _STIRLING_FROM,
            (a - 0.5) * np.log1p(k / a) - k + k / (2 * z),
            gammaln(z) - gammaln(a) - k * digamma(z),
        )
        curvature = polygamma(1, z) @ self._layers
        return (
            (digamma(z) - np.log(a)) @ self._layers,
            exponent @ self._layers + np.log(curvature / (2 * np.pi)) / 2 + np.log(z[:, 0]),
        )

    def log_contour_factor(self, v: Floats) -> Floats:
        """The log of the true density over its saddle-point value.

        The contour is a hyperbola that bends towards the poles of Gamma, so that the integrand
        decays quickly even at width 1.
        """
        arguments = self._arguments(v)
        t = np.arange(0, 5.5, _CONTOUR_STEP)
        path = 1j * np.sinh(t) - _CONTOUR_SLOPE * (np.cosh(t) - 1)
        step = path / np.sqrt(polygamma(1, arguments) @ self._layers)[:, None]
        exponent = np.zeros_like(step)
        for z, layers in zip(arguments.T[:, :, None], self._layers, strict=True):
            exact = loggamma(z + step) - gammaln(z) - step * digamma(z)
            exponent += layers * np.where(z > _STIRLING_FROM, step * (step / z) / 2, exact)
        integrand = (np.exp(exponent) * (np.cosh(t) + 1j * _CONTOUR_SLOPE * np.sinh(t))).real
        return np.log(np.trapezoid(integrand, t) * np.sqrt(2 / np.pi))


def _support(prior: _ScalePrior, log_likelihood: Callable[[Floats], Floats]) -> tuple[float, float]:
    """The interval of v that holds the posterior, and the posterior weighted by s."""
    v = _SEARCH
    for _ in range(12):
        log_scales, log_density = prior.saddle_point(v)
        log_density += log_likelihood(log_scales)
        both = np.stack([log_density, log_density + log_scales])
        kept = np.flatnonzero((both >= both.max(axis=1, keepdims=True) - _NEGLIGIBLE).any(axis=0))
        if v is _SEARCH and kept[-1] == len(v) - 1:
            raise OutOfRange("The evidence overflows: rescale the inputs or the targets.")
        if v is _SEARCH and kept[0] == 0:
            raise OutOfRange(
                "The evidence is infinite, since the targets are all zero and the network has "
                "too few neurons to give them a density: add noise."
            )
        start, stop = v[max(kept[0] - 1, 0)], v[min(kept[-1] + 1, len(v) - 1)]
        if kept[-1] - kept[0] > len(v) // 4 or stop - start < 1e-11 * abs(stop):
            break
        v = np.linspace(start, stop, 65)
    return start, stop
