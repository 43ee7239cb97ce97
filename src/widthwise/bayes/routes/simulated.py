"""Exact chains as a route."""

import math

from widthwise.bayes.routes.guided import GuidedRoute
from widthwise.core.accuracy import Error
from widthwise.core.quotes import Quote
from widthwise.core.results import Posterior
from widthwise.core.work import require_budget
from widthwise.routes.route import Route
from widthwise.simulate.sampling import sampled

_USUAL_DRAWS, _FEWEST_DRAWS = 1000, 400
_ERROR_OF_A_DRAW = 1.5  # with the autocorrelation that is usual for exact chains


class SimulatedRoute(Route[Posterior]):
    """Quoted from sizes, and from the pilot of short chains, which mix faster."""

    method = "simulated"
    kind = "networks"

    def __init__(self, guided: GuidedRoute) -> None:
        self._guided, self._problem, self._demand = guided, guided.problem, guided.demand
        self._draws = max(
            math.ceil((_ERROR_OF_A_DRAW / guided.demand.tolerance) ** 2), _FEWEST_DRAWS
        )

    def quote(self) -> Quote:
        if (work := max(self._work(self._draws), 2 * self._guided.needed)) > self._demand.budget:
            note = f"Exact chains need about {work:,.0f} core-seconds."
            return Quote(self.method, needed=2 * work, note=note)
        error = _ERROR_OF_A_DRAW / math.sqrt(self._draws)
        return Quote(self.method, work, Error(error, error), 2 * work, "From sizes alone.")

    def fit(self) -> Posterior:
        problem, budget, draws = self._problem, self._demand.budget, self._draws
        if self._work(_USUAL_DRAWS) <= budget:
            draws = max(draws, _USUAL_DRAWS)
        self.spent = self._work(draws)
        require_budget("Sampling real networks", self.spent, budget)
        return sampled.posterior(
            problem.net,
            problem.x,
            problem.y,
            noise=problem.noise,
            draws=draws,
            seed=self._guided.seed,
            executor=self._guided.executor,
            budget=budget,
        )

    def _work(self, draws: int) -> float:
        problem = self._problem
        return sampled.posterior_work(
            problem.net, problem.x, problem.y, noise=problem.noise, draws=draws
        )
