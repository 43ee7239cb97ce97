"""The finite-width evidence alone, to compare networks by and to optimise."""

import contextlib
from concurrent.futures import Executor
from typing import Annotated, NamedTuple

from numpy.typing import ArrayLike

from widthwise.bayes.corrected import THRESHOLD, Remainder, Resummed
from widthwise.bayes.first_order.expansion import pilot_work
from widthwise.bayes.guided.evidence import along_noise
from widthwise.bayes.infinite import InfiniteWidth
from widthwise.bayes.problem import Problem, as_problem, require_one_regime
from widthwise.bayes.scale_mixture import deep_linear_posterior, is_exactly_solved
from widthwise.core.arrays import in_float64
from widthwise.core.checks import as_count, as_number
from widthwise.core.errors import OutOfRange
from widthwise.core.executors import as_executor
from widthwise.networks.network import Network
from widthwise.routes.route import BUDGET


class Evidence(NamedTuple):
    """A log evidence and its standard error. Theory's is not `trusted` out of its range."""

    value: float
    error: float
    expansion_parameter: float
    trusted: bool


@in_float64
def log_evidence(
    net: Network,
    x: Annotated[ArrayLike, "rows *features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    *,
    noise: float,
    budget: float = BUDGET,
    seed: int = 0,
    executor: Executor | None = None,
) -> Evidence:
    """The log evidence of method "resummed" where that holds, and otherwise of method "guided".

    Theory's is from a small, fixed sample of neurons. At one seed that follows the network's
    variances, the noise and the data smoothly, so differences between nearby problems are far more
    accurate than `error`.

    Args:
        budget: The nominal core-seconds that real networks may take. If they need more, as they
            do with 0, the answer is theory's, even out of its range.

    Raises:
        OutOfRange: Theory cannot read the network, and real networks pass the budget.
    """
    problem, seed = as_problem(net, x, y, noise), as_count(seed, "seed", at_least=0)
    budget, executor = as_number(budget, "budget", at_least=0, infinite=True), as_executor(executor)
    require_one_regime(net)
    if net.is_infinite:
        return Evidence(InfiniteWidth(problem).log_evidence, 0.0, 0.0, True)
    if is_exactly_solved(problem):
        return Evidence(deep_linear_posterior(problem).log_evidence, 0.0, 0.0, True)
    guess = None
    if problem.has_theory and not budget:
        return _by_theory(problem, seed)
    slow = problem.has_theory and pilot_work(problem.mlp, len(problem.x)) > max(budget, BUDGET)
    if problem.has_theory and not slow:
        with contextlib.suppress(OutOfRange):  # as for residual connections
            if (guess := _by_theory(problem, seed)).trusted:
                return guess
    try:
        size = guess.expansion_parameter if guess else 0.0
        return Evidence(*by_chains(problem, seed, executor, budget), size, True)
    except OutOfRange:
        if guess or slow:
            return guess or _by_theory(problem, seed)
        raise


def by_chains(
    problem: Problem, seed: int, executor: Executor | None, budget: float
) -> tuple[float, float]:
    """The log evidence of method "guided" and its standard error, without its posterior."""
    target = problem.target()
    target.calibrate()
    return along_noise(target, seed, executor, budget)


def _by_theory(problem: Problem, seed: int) -> Evidence:
    fit = Resummed(Remainder(problem, seed, smooth=True))
    size = fit.expansion_parameter
    return Evidence(fit.log_evidence, fit.log_evidence_se, size, size <= THRESHOLD)
