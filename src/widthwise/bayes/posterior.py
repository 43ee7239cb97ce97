"""The Bayesian posterior of a network: the front that checks input and chooses a method."""

import dataclasses
import math
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from widthwise.bayes.corrected import THRESHOLD, FirstOrder, Remainder, Resummed
from widthwise.bayes.first_order.expansion import PosteriorExpansion
from widthwise.bayes.infinite import InfiniteWidth
from widthwise.bayes.large_depth.posterior import LargeDepth
from widthwise.bayes.problem import Posterior, Problem, as_problem, require_one_regime
from widthwise.bayes.scale_mixture import deep_linear_posterior, is_exactly_solved
from widthwise.core.arrays import in_float64
from widthwise.core.checks import as_choice, as_count, as_number
from widthwise.core.errors import OutOfRange, TooNarrow, after_simulation_failed
from widthwise.networks.activations import has_closed_form
from widthwise.networks.network import Network
from widthwise.prior.kernels import kernel_diagonals

if TYPE_CHECKING:
    from widthwise.simulate import SimulatedPosterior

METHODS = ("auto", "resummed", "first-order", "large-depth", "infinite")
_DRAWS = (1000, 400)
_WIDEST = 1e9  # no wider network is worth suggesting


@in_float64
def posterior(
    net: Network,
    x: ArrayLike,
    y: ArrayLike,
    *,
    noise: float,
    method: str = "auto",
    seed: int = 0,
    effort: float = 1.0,
    budget: float = 60.0,
) -> "Posterior | SimulatedPosterior":
    """The posterior of `net`, and its evidence, given rows `x` and targets `y`.

    Args:
        noise: The variance of the Gaussian likelihood; 0 is allowed.
        method: "auto" is "resummed" where its diagnostic allows, and otherwise real networks.
            "first-order" is the 1/width formula as it stands, "large-depth" its closed form for a
            `ShapedMLP`, and "infinite" the Gaussian process.
        effort: Multiplies the number of neurons that theory samples: 4 halves the standard errors.
        budget: The nominal core-seconds that "auto" may spend on real networks; 0 forbids them.

    Raises:
        OutOfRange: The method cannot answer reliably. The message says what would.
    """
    problem = as_problem(net, x, y, noise)
    method, seed = as_choice(method, "method", METHODS), as_count(seed, "seed", at_least=0)
    effort = as_number(effort, "effort", above=0)
    budget = as_number(budget, "budget", at_least=0, infinite=True)
    if method == "large-depth":
        return LargeDepth(problem)
    if method == "infinite" or net.is_infinite:
        return InfiniteWidth(problem)
    require_one_regime(net)
    if method == "auto" and budget and not problem.has_theory:
        return _simulated(problem, seed, budget, None)
    if method == "first-order":
        return FirstOrder(problem, seed, effort)
    if is_exactly_solved(problem):
        return deep_linear_posterior(problem)
    if has_closed_form(problem.mlp.phi):
        kernel_diagonals(net, problem.x)  # a row that blows up does so in real networks too
    try:
        return _resummed(problem, seed, effort)
    except OutOfRange as error:
        refusal = error
    failure = None
    if method == "auto" and budget:
        try:
            return _simulated(problem, seed, budget, refusal)
        except OutOfRange as error:
            failure = str(error)
    if isinstance(refusal, _Unanswered):
        width = _sufficient_width(problem, seed, refusal.factor)
        wider = f"a width of {width:,} or more, " if width else ""
        remedy = (
            f'{wider}more noise, an output scale nearer the targets\' size, or method="infinite"'
        )
        refusal = TooNarrow(f"{refusal} Use {remedy}.", width, refusal.expansion_parameter)
    raise after_simulation_failed(refusal, failure) if failure else refusal


class _Unanswered(TooNarrow):
    """Too narrow by about `factor`. Finding a width that works is slow, so it waits."""

    def __init__(self, reason: str, expansion: PosteriorExpansion) -> None:
        message = f"The network is too narrow for theory on these data: {reason}."
        super().__init__(message, None, expansion.size())
        self.factor = _widening(expansion)


def _resummed(problem: Problem, seed: int, effort: float) -> Resummed:
    remainder = Remainder(problem, seed)
    expansion = remainder.expansion
    resolved = expansion.refine(effort, THRESHOLD)
    if not (size := expansion.size()) <= THRESHOLD:
        raise _Unanswered(f"the expansion parameter is {size:.2g}, above {THRESHOLD}", expansion)
    if not resolved:
        raise _Unanswered("the correction would be lost in its own sampling error", expansion)
    return Resummed(remainder)


def _simulated(
    problem: Problem, seed: int, budget: float, refusal: OutOfRange | None
) -> "SimulatedPosterior":
    from widthwise import simulate  # slow to import, and theory usually answers

    data = problem.net, problem.x, problem.y
    for draws in _DRAWS:
        if (work := simulate.posterior_work(*data, noise=problem.noise, draws=draws)) <= budget:
            fit = simulate.posterior(
                *data, noise=problem.noise, draws=draws, seed=seed, budget=budget
            )
            if isinstance(refusal, TooNarrow):
                fit.expansion_parameter = refusal.expansion_parameter
            return fit
    raise OutOfRange(
        f"Real networks need about {work:,.0f} core-seconds, and the budget is {budget:,.0f}."
    )


def _widening(expansion: PosteriorExpansion) -> float:
    return max(expansion.size() / (0.75 * THRESHOLD), expansion.widening())


def _sufficient_width(problem: Problem, seed: int, factor: float) -> int | None:
    """A power of two at which a first sample shows a safely small, resolvable correction.

    It falls as 1 / width only once the data no longer move the scale, so each guess is tried.
    """
    width = min(problem.mlp.widths or (1,))
    for _ in range(6):
        if not (guess := width * max(factor, 2)) < _WIDEST:
            break
        width = 2 ** math.ceil(math.log2(guess))
        wider = dataclasses.replace(problem, net=problem.mlp.replace(width=width))
        if (factor := _widening(Remainder(wider, seed).expansion)) <= 1:
            return width
    return None
