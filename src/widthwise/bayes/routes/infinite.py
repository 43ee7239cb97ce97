"""The Gaussian process as a route, judged by short chains on a narrower network."""

import dataclasses
import functools

from widthwise.bayes.infinite import InfiniteWidth, require_room
from widthwise.bayes.routes.guided import GuidedRoute
from widthwise.core.accuracy import PROBES, Error, probe_rows, relative_error
from widthwise.core.quotes import Quote
from widthwise.core.results import Posterior
from widthwise.models.layered import LayeredModel
from widthwise.networks.narrowing import narrowed
from widthwise.routes.infinite import LimitRoute
from widthwise.routes.route import PILOT_WORK, Demand


class InfiniteRoute(LimitRoute[Posterior]):
    def __init__(self, guided: GuidedRoute) -> None:
        self._guided, self._problem = guided, guided.problem

    def quote(self) -> Quote:
        if self._guided.spent:
            return self.declined("Not needed where chains run at the full width.")
        return super().quote()

    def _narrowest(self) -> int:
        problem = self._problem
        return LayeredModel.of(problem.net, problem.x.shape[1:], problem.y[0].size).narrowest

    def _departure(self, share: float) -> Error | None:
        problem, guided = self._problem, self._guided
        if (net := narrowed(problem.net, problem.x.shape[1:], share)) is None:
            return None
        demand = Demand(0.3, 1.0, min(PILOT_WORK, guided.demand.budget), 1.0)
        narrower = dataclasses.replace(problem, net=net)
        route = GuidedRoute(narrower, demand, guided.seed, guided.executor, named=True)
        if 2 * route.least_work > demand.budget:
            return None
        narrow, probes = route.fit(), probe_rows(problem.x)
        real, limit, self.spent = narrow.predict(probes), self._limit().predict(probes), route.spent
        changes = real.mean - limit.mean, real.variance - limit.variance
        return relative_error(*changes, real.variance).plus(narrow.error)

    def _require_room(self) -> None:
        require_room(self._problem, PROBES)

    def _limit(self) -> Posterior:
        return self._process

    @functools.cached_property
    def _process(self) -> InfiniteWidth:
        return InfiniteWidth(self._problem)
