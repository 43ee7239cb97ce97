"""The Gaussian process times the root of a random scale: exact for a deep linear network."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from widthwise.bayes.problem import Problem, TheoryPosterior
from widthwise.bayes.scale import ScalePosterior, scale_posterior
from widthwise.core.arrays import Floats, blocks
from widthwise.core.limits import require_host_memory
from widthwise.core.linalg import spectrum
from widthwise.core.results import Moments
from widthwise.prior.kernels import kernel_diagonals, nngp


class Modes(NamedTuple):
    """The targets in the eigenbasis of a kernel.

    Attributes:
        values, vectors: The positive eigenvalues, and their vectors as columns.
        inside: The targets' coordinates, (values, outputs).
        outside: The summed square of what is left of them.
    """

    values: Floats
    vectors: Floats
    inside: Floats
    outside: float

    def log_variances(self, log_scales: Floats, noise: float) -> Floats:
        """log(s value + noise), as (scales, values)."""
        log_noise = math.log(noise) if noise else -math.inf
        return np.logaddexp(log_scales[:, None] + np.log(self.values), log_noise)

    @np.errstate(divide="ignore", over="ignore")
    def log_likelihood(self, log_scales: Floats, noise: float) -> Floats:
        """log Normal(targets; 0, s kernel + noise I) at each s; without noise, within the span."""
        outputs = self.inside.shape[1]
        log_squares = np.log(np.sum(self.inside**2, axis=1))
        total = np.empty(len(log_scales))
        for block in blocks(len(total), 512):
            logs = self.log_variances(log_scales[block], noise)
            total[block] = np.sum(np.exp(log_squares - logs) + outputs * logs, axis=1)
        return -(total + self.inside.size * math.log(2 * math.pi)) / 2

    def scale_posterior(
        self, widths: Sequence[int], noise: float, tilt: Callable[[Floats], Floats] = np.zeros_like
    ) -> ScalePosterior:
        """The posterior of the scale, with `tilt` of log s added to the log likelihood.

        Outputs share the scale, and each brings its own weights: a layer has width x outputs
        degrees of freedom.
        """
        outputs = self.inside.shape[1]
        posterior = scale_posterior(
            [width * outputs for width in widths],
            lambda log_scales: self.log_likelihood(log_scales, noise) + tilt(log_scales),
        )
        unreached = (len(self.vectors) - len(self.values)) * outputs
        if noise and unreached:
            penalty = (self.outside / noise + unreached * math.log(2 * math.pi * noise)) / 2
            return posterior._replace(log_evidence=posterior.log_evidence - penalty)
        return posterior


def as_modes(values: Floats, vectors: Floats, targets: Floats) -> Modes:
    """`Modes` from a kernel's spectrum, and targets shaped (rows, outputs)."""
    values, vectors = values[values > 0], vectors[:, values > 0]
    inside = vectors.T @ targets
    return Modes(values, vectors, inside, float(np.sum((targets - vectors @ inside) ** 2)))


def modes_of(problem: Problem) -> Modes:
    """The modes of the NNGP. A linear network's come from x, with no matrix of rows by rows."""
    net, x = problem.mlp, problem.x
    if not net.is_deep_linear:
        require_host_memory("The posterior", len(x), lambda rows: 5 * rows**2)
        return as_modes(*spectrum(nngp(net, x)), problem.targets)
    vectors, lengths, _ = np.linalg.svd(x, full_matrices=False)  # SciPy's counts in 32 bits
    # Test rows enter through the kernel, whose rounding hides a shorter direction.
    lengths = np.where(lengths > 1e-7 * lengths[0], lengths, 0.0)
    gain = kernel_diagonals(net, lengths[0] * np.eye(1, x.shape[1])).nngp[0]
    return as_modes(gain * (lengths / (lengths[0] or 1.0)) ** 2, vectors, problem.targets)


class ScaleMixture(TheoryPosterior):
    """The average, over the posterior of s, of the Gaussian process with kernel s K.

    With k a test row's kernel in the eigenbasis, that process has the mean k.(s y / v) and the
    variance s K_tt - k.(s^2 k / v), where v = s values + noise. Nothing is expanded, so the
    expansion parameter is 0.

    Attributes:
        scale_shift: The posterior mean of log s.
    """

    method = "resummed"

    def __init__(self, problem: Problem, modes: Modes, scales: ScalePosterior) -> None:
        super().__init__(problem)
        self._block_rows = min(self._block_rows, max(2**24 // self._rows, 1))
        self.log_evidence = scales.log_evidence
        self.scale_shift = scales.mean_log_scale
        self._modes = modes
        log_scales, log_weights = scales.log_scales, scales.log_weights
        weights = np.exp(log_weights)
        # The share of each mode that is fitted, s value / v, as (scales, values).
        shares = np.exp(
            log_scales[:, None]
            + np.log(modes.values)
            - modes.log_variances(log_scales, problem.noise)
        )
        with np.errstate(over="ignore"):  # `predict` reports it
            weighted_scales = np.exp(log_weights + log_scales)
        self._mean_scale = weighted_scales.sum()
        self._scaled_shares = weighted_scales @ shares
        self._shares = weights @ shares
        _, lengths, axes = np.linalg.svd(
            np.sqrt(weights)[:, None] * (shares - self._shares), full_matrices=False
        )
        self._share_spread = (lengths[:, None] * axes)[lengths > 1e-8 * lengths[:1]]

    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        net, modes = self._problem.net, self._modes
        roots = np.sqrt(modes.values)
        white = nngp(net, x_test, self._problem.x) @ modes.vectors / roots
        white_targets = modes.inside / roots[:, None]
        spread = np.tensordot(white, self._share_spread[:, :, None] * white_targets, (1, 1))
        prior = self._mean_scale * kernel_diagonals(net, x_test).nngp
        shared = np.maximum(prior - white**2 @ self._scaled_shares, 0.0)
        joint = None
        if covariance:
            joint = np.einsum("tkc,ukd->tcud", spread, spread, optimize=True)
            within = self._mean_scale * nngp(net, x_test) - white * self._scaled_shares @ white.T
            for output in range(self._outputs):
                joint[:, output, :, output] += within
        mean = white * self._shares @ white_targets
        return Moments(mean, shared[:, None] + np.sum(spread**2, axis=1), joint)


def is_exactly_solved(problem: Problem) -> bool:
    """Whether the scale is the only thing that finite width changes."""
    return problem.has_theory and problem.mlp.is_deep_linear and problem.y[0].size == 1


def deep_linear_posterior(problem: Problem) -> ScaleMixture:
    modes = modes_of(problem)
    widths = problem.mlp.widths or ()
    return ScaleMixture(problem, modes, modes.scale_posterior(widths, problem.noise))
