"""Infinite width as a route for a finite network, where narrower ones show that it will do."""

import dataclasses
import functools
import math

from widthwise.bayes.infinite import InfiniteWidth, require_room
from widthwise.bayes.routes.guided import GuidedRoute
from widthwise.core.accuracy import PROBES, UNKNOWN, probe_rows, relative_error
from widthwise.core.errors import InvalidInput, OutOfRange
from widthwise.core.quotes import Quote
from widthwise.core.results import Posterior
from widthwise.models.layered import LayeredModel
from widthwise.networks.narrowing import narrowed
from widthwise.routes.route import PILOT_WORK, Demand, Remedy, Route

_WIDTHS_TRIED = (256, 128, 64)
_LEAST_NARROWING = 8


class InfiniteRoute(Route[Posterior]):
    """A small departure from the limit falls as 1 / width; this counts on its root only."""

    method = "infinite"
    kind = "infinite"

    def __init__(self, guided: GuidedRoute) -> None:
        self._guided, self._problem, self._error = guided, guided.problem, UNKNOWN

    def quote(self) -> Quote:
        if self._guided.spent:
            return self.declined("Not needed where chains run at the full width.")
        require_room(self._problem, PROBES)
        if (found := self._narrower()) is None:
            return self.declined("No narrower networks within the budget can show its error.")
        route, share = found
        narrow, probes = route.fit(), probe_rows(self._problem.x)
        real, limit = narrow.predict(probes), self._limit.predict(probes)
        changes = real.mean - limit.mean, real.variance - limit.variance
        distance = relative_error(*changes, real.variance).plus(narrow.error)
        # A departure near 1 has begun to saturate, so it understates what wider networks keep.
        self._error = distance.times(math.sqrt(share) * max(distance.worst, 1))
        self.spent = route.spent
        note = f"Shown by networks of 1/{1 / share:,.0f} of the width."
        return Quote(self.method, self.spent, self._error, note=note)

    def fit(self) -> Posterior:
        self._limit.error = self._error
        return self._limit

    def remedies(self) -> list[Remedy]:
        try:
            require_room(self._problem, PROBES)
        except OutOfRange:
            return []
        return [Remedy('method="infinite" for the limit, whose error is not known')]

    @functools.cached_property
    def _limit(self) -> InfiniteWidth:
        return InfiniteWidth(self._problem)

    def _narrower(self) -> tuple[GuidedRoute, float] | None:
        """Chains on the widest copy that a pilot's work affords, and its share of the width."""
        problem, guided = self._problem, self._guided
        model = LayeredModel.of(problem.net, problem.x.shape[1:], problem.y[0].size)
        narrowest = min(each.fan_out for _, each in model.stacks[:-1])
        demand = Demand(0.3, 1.0, min(PILOT_WORK, guided.demand.budget), 1.0)
        for share in (w / narrowest for w in _WIDTHS_TRIED if w * _LEAST_NARROWING <= narrowest):
            try:
                net = narrowed(problem.net, problem.x.shape[1:], share)
                fewer = dataclasses.replace(problem, net=net)
                route = GuidedRoute(fewer, demand, guided.seed, guided.executor, named=True)
                if 2 * route.least_work <= demand.budget:
                    return route, share
            except InvalidInput:  # a shortcut ties its width to the input's
                break
        return None
