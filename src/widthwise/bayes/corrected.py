"""Posteriors that add the 1/width change to a simpler one: first order, and resummed."""

import math

import numpy as np

from widthwise.bayes.first_order.contractions import across_outputs
from widthwise.bayes.first_order.expansion import PosteriorExpansion, require_room, truncation
from widthwise.bayes.infinite import InfiniteWidth
from widthwise.bayes.problem import Problem, TheoryPosterior
from widthwise.bayes.scale_mixture import ScaleMixture, modes_of
from widthwise.core.arrays import Floats
from widthwise.core.linalg import with_variances
from widthwise.core.results import Moments, Posterior
from widthwise.prior.kernels import kernel_diagonals
from widthwise.prior.response import require_plain_layers
from widthwise.routes.route import Demand

THRESHOLD = 0.25  # the largest expansion parameter that "resummed" answers for
_DAMPING = 1.25  # the data push back on a large correction; this much, against real networks
_ROUNDING = 1e-11  # a variance below this share of the prior's is zero, and stays so


class _Corrected(TheoryPosterior):
    """`base`, plus `damping` times the change that `expansion` gives."""

    _base_name: str

    def __init__(
        self, problem: Problem, base: Posterior, expansion: PosteriorExpansion, damping: float
    ) -> None:
        super().__init__(problem)
        self._base, self._expansion, self._damping = base, expansion, damping
        self._block_rows = expansion.block_rows()
        self.expansion_parameter = expansion.size()
        self.error = truncation(self.expansion_parameter).plus(expansion.noise())
        change = expansion.log_evidence()
        self.log_evidence = base.log_evidence + damping * float(change.value)
        self.log_evidence_se = damping * float(change.error)

    def _variance_factor(self, relative_change: Floats) -> tuple[Floats, Floats | float]:
        """What multiplies the variance, and its slope."""
        return 1 + relative_change, 1.0

    def _moments(self, x_test: Floats, covariance: bool) -> Moments:
        base, damping = self._base._moments(x_test, covariance), self._damping
        mean, change, joint = self._expansion.at(x_test, covariance)
        prior = kernel_diagonals(self._expansion.net, x_test).nngp[:, None]
        open_rows = base.variance > _ROUNDING * prior
        factor, slope = self._variance_factor(
            damping * change.value / np.where(open_rows, base.variance, np.inf)
        )
        variance = base.variance * factor
        if joint is not None and base.covariance is not None:
            if (shared := base.covariance).ndim == 2:
                shared = across_outputs(shared, np.eye(self._outputs))
            joint = with_variances(shared + damping * joint, variance)
        return Moments(
            base.mean + damping * mean.value,
            variance,
            joint,
            damping * mean.error,
            damping * change.error * slope * open_rows,
            {self._base_name: base.mean, "first order": damping * mean.value},
        )

    def _covariance_floats(self, rows: int) -> float:
        matrices = 8 * self._outputs**2 + 10 * (self._expansion.net.depth + 1)
        return matrices * rows * (rows + self._rows)


class FirstOrder(_Corrected):
    """The Gaussian process plus its 1/width change, as it stands."""

    method = "first-order"
    _base_name = "infinite width"

    def __init__(self, problem: Problem, seed: int, demand: Demand) -> None:
        expansion = PosteriorExpansion(problem, seed)
        expansion.refine(demand)
        super().__init__(problem, InfiniteWidth(problem), expansion, 1.0)


class Remainder:
    """What the overall scale leaves: the first-order change about the most likely scale."""

    def __init__(self, problem: Problem, seed: int, *, smooth: bool = False) -> None:
        net, self.problem = problem.mlp, problem
        self.widths = widths = net.widths or ()
        require_plain_layers(net)
        require_room(net, len(problem.x))
        self.modes = modes_of(problem)
        self.log_scale = self.modes.scale_posterior(widths, problem.noise).mean_log_scale
        scaled = net.replace(output_scale=net.output_scale * math.exp(self.log_scale / 2))
        variance = sum(2 / width for width in widths) / problem.y[0].size
        centre = Problem(scaled, problem.x, problem.y, problem.noise)
        self.expansion = PosteriorExpansion(centre, seed, variance, smooth=smooth)


class Resummed(_Corrected):
    """The overall scale integrated exactly, and the remainder at first order.

    The remainder is damped by 1 / (1 + 1.25 delta). It also tilts the posterior of the scale, which
    lets the data take back the part of it that only rescales the kernel.
    """

    method = "resummed"
    _base_name = "random scale"

    def __init__(self, remainder: Remainder) -> None:
        problem, expansion = remainder.problem, remainder.expansion
        damping = 1 / (1 + _DAMPING * expansion.size())
        slope = damping * expansion.scale_slope()

        def tilt(log_scales: Floats) -> Floats:
            """The slope is known only near the scale that we expanded about."""
            return slope * np.tanh(log_scales - remainder.log_scale)

        scales = remainder.modes.scale_posterior(remainder.widths, problem.noise, tilt)
        base = ScaleMixture(problem, remainder.modes, scales)
        super().__init__(problem, base, expansion, damping)
        self.scale_shift = base.scale_shift

    def _variance_factor(self, relative_change: Floats) -> tuple[Floats, Floats | float]:
        """exp(change) to second order, and always positive, but only linear in a large change."""
        factor = np.exp(np.arcsinh(relative_change))
        return factor, factor / np.hypot(1, relative_change)
