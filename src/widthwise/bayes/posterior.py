"""The Bayesian posterior of a network: the front that checks input and chooses a method."""

from numpy.typing import ArrayLike

from widthwise.bayes.infinite import InfiniteWidth
from widthwise.bayes.problem import Posterior, as_problem
from widthwise.bayes.scale_mixture import ScaleMixture, modes_of
from widthwise.core.arrays import in_float64
from widthwise.core.checks import as_choice, as_count
from widthwise.networks.mlp import Network

METHODS = ("auto", "resummed", "infinite")


@in_float64
def posterior(
    net: Network, x: ArrayLike, y: ArrayLike, *, noise: float, method: str = "auto", seed: int = 0
) -> Posterior:
    """The posterior of `net` given rows `x` and targets `y`, under Gaussian noise."""
    problem = as_problem(net, x, y, noise)
    as_choice(method, "method", METHODS)
    as_count(seed, "seed", at_least=0)
    if (
        method == "infinite"
        or net.widths is None
        or not net.is_deep_linear
        or problem.y[0].size > 1
    ):
        return InfiniteWidth(problem)
    modes = modes_of(problem)
    return ScaleMixture(problem, modes, modes.scale_posterior(net.widths, problem.noise))
