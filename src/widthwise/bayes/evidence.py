"""The finite-width evidence alone: quick, and smooth enough to compare and to optimise."""

from typing import NamedTuple

from numpy.typing import ArrayLike

from widthwise.bayes.corrected import THRESHOLD, Remainder, Resummed
from widthwise.bayes.infinite import InfiniteWidth
from widthwise.bayes.problem import as_problem, require_one_regime
from widthwise.bayes.scale_mixture import deep_linear_posterior, is_exactly_solved
from widthwise.core.arrays import in_float64
from widthwise.core.checks import as_count
from widthwise.core.results import Posterior
from widthwise.networks.network import Network


class Evidence(NamedTuple):
    """A log evidence and its standard error; `trusted` says whether theory holds for it."""

    value: float
    error: float
    expansion_parameter: float
    trusted: bool


@in_float64
def log_evidence(
    net: Network, x: ArrayLike, y: ArrayLike, *, noise: float, seed: int = 0
) -> Evidence:
    """The log evidence of method "resummed", from a small, fixed sample of neurons.

    At one seed the sample follows the network's variances, the noise and the data smoothly, so
    differences between nearby problems are far more accurate than `error`. A finite network
    that is no MLP gets that of real networks, which takes far longer.
    """
    problem, seed = as_problem(net, x, y, noise), as_count(seed, "seed", at_least=0)
    require_one_regime(net)
    fit: Posterior
    if net.is_infinite:
        fit = InfiniteWidth(problem)
    elif not problem.has_theory:
        from widthwise import simulate  # slow to import

        real = simulate.posterior(net, x, y, noise=noise, draws=400, seed=seed)
        return Evidence(real.log_evidence, real.log_evidence_se, 0.0, True)
    elif is_exactly_solved(problem):
        fit = deep_linear_posterior(problem)
    else:
        fit = Resummed(Remainder(problem, seed, smooth=True))
    trusted = not isinstance(fit, Resummed) or fit.expansion_parameter <= THRESHOLD
    return Evidence(fit.log_evidence, fit.log_evidence_se, fit.expansion_parameter, trusted)
