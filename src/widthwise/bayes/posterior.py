"""The Bayesian posterior of a network: the front that checks input and lists the routes."""

from concurrent.futures import Executor
from typing import Annotated

from numpy.typing import ArrayLike

from widthwise.bayes.corrected import FirstOrder
from widthwise.bayes.infinite import InfiniteWidth
from widthwise.bayes.large_depth.posterior import LargeDepth
from widthwise.bayes.problem import as_problem, require_one_regime
from widthwise.bayes.routes.guided import GuidedRoute
from widthwise.bayes.routes.infinite import InfiniteRoute
from widthwise.bayes.routes.simulated import SimulatedRoute
from widthwise.bayes.routes.theory import ResummedRoute
from widthwise.core.arrays import in_float64
from widthwise.core.checks import as_choice, as_count
from widthwise.core.errors import InvalidInput
from widthwise.core.executors import as_executor
from widthwise.core.results import Posterior
from widthwise.networks.activations import has_closed_form
from widthwise.networks.network import Network
from widthwise.prior.kernels import kernel_diagonals
from widthwise.routes.choice import alone, answer
from widthwise.routes.route import BUDGET, as_demand, exact

METHODS = ("auto", "resummed", "first-order", "large-depth", "guided", "simulated", "infinite")


@in_float64
def posterior(
    net: Network,
    x: Annotated[ArrayLike, "rows *features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    *,
    noise: float,
    method: str = "auto",
    order: int | None = None,
    tolerance: float | None = None,
    budget: float = BUDGET,
    effort: float = 1.0,
    seed: int = 0,
    executor: Executor | None = None,
) -> Posterior:
    """The posterior of `net`, and its evidence, given rows `x` and targets `y`.

    Args:
        noise: The variance of the Gaussian likelihood; 0 is allowed.
        method: "auto" is "resummed" theory where that meets the tolerance quickly, and otherwise
            the cheapest that does. "guided" is short chains on real networks, "simulated" exact
            ones, "first-order" the 1/width formula as it stands, "large-depth" its closed form for
            a `ShapedMLP`, and "infinite" the Gaussian process.
        order: The power of 1/width that "large-depth" goes to; by default 1. Order 2 takes
            hundreds of rows, and higher orders a few.
        tolerance: The `error` wanted. By default 0.1, or up to 0.25 if the budget allows no better.
        budget: The nominal core-seconds that real networks may take; 0 forbids them.
        effort: Multiplies the number of neurons that theory samples: 4 halves the standard errors.
        executor: Where chains run; by default on this machine's cores.

    Raises:
        OutOfRange: No method reaches the tolerance, or the one that was named cannot answer. The
            message says what would.
    """
    problem, executor = as_problem(net, x, y, noise), as_executor(executor)
    method, seed = as_choice(method, "method", METHODS), as_count(seed, "seed", at_least=0)
    demand = as_demand(tolerance, budget, effort)
    if method == "large-depth":
        order = 1 if order is None else as_count(order, "order", at_least=0)
        return alone(LargeDepth(problem, order))
    if order is not None:
        raise InvalidInput(f'order is for method="large-depth" only, not for "{method}".')
    if net.is_infinite:
        if method not in ("auto", "infinite", "first-order") and not net.is_finite:
            raise InvalidInput(
                f'Method "{method}" is for finite networks: give this one a width, or use '
                'method="infinite".'
            )
        return alone(exact(InfiniteWidth(problem)))
    if method == "infinite":
        return alone(InfiniteWidth(problem))
    require_one_regime(net)
    if method == "first-order":
        return alone(FirstOrder(problem, seed, demand))
    if problem.has_theory and has_closed_form(problem.mlp.phi):
        kernel_diagonals(problem.net, problem.x)  # a row that blows up does so in real networks too
    guided = GuidedRoute(problem, demand, seed, executor, named=method != "auto")
    routes = [
        ResummedRoute(problem, demand, seed, named=method != "auto"),
        guided,
        SimulatedRoute(guided),
        InfiniteRoute(guided),
    ]
    return answer(method, routes, demand)
