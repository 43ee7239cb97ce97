"""The routes to a trained ensemble, in the order in which they are listed."""

from concurrent.futures import Executor

from widthwise.core.checks import as_choice
from widthwise.core.results import Fit
from widthwise.networks.network import require_finite
from widthwise.routes.choice import alone, answer
from widthwise.routes.route import Demand, exact
from widthwise.training.frozen import FrozenFit
from widthwise.training.problem import TrainingProblem
from widthwise.training.routes.guided import GuidedRoute
from widthwise.training.routes.infinite import InfiniteRoute
from widthwise.training.routes.simulated import SimulatedRoute
from widthwise.training.routes.theory import FirstOrderRoute

METHODS = ("auto", "first-order", "guided", "simulated", "infinite")


def solve(
    problem: TrainingProblem,
    method: str,
    demand: Demand,
    samples: int | None = None,
    executor: Executor | None = None,
) -> Fit:
    """The fit of the named `method`."""
    net, method = problem.net, as_choice(method, "method", METHODS)
    if net.is_infinite and (net.is_finite or method not in ("guided", "simulated")):
        return alone(exact(FrozenFit(problem)))
    if method != "infinite":
        require_finite(net)
    guided = GuidedRoute(problem, demand, executor)
    routes = [
        FirstOrderRoute(problem, demand, samples, safe=method == "auto"),
        guided,
        SimulatedRoute(guided),
        InfiniteRoute(guided),
    ]
    return answer(method, routes, demand)
