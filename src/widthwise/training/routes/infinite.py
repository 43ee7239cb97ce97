"""Infinite width as a route for a finite network, where narrower ones show that it will do."""

import math

from widthwise.core.accuracy import UNKNOWN
from widthwise.core.errors import OutOfRange
from widthwise.core.quotes import Quote
from widthwise.core.results import Fit
from widthwise.routes.route import Remedy, Route
from widthwise.training.frozen import FrozenFit, require_room
from widthwise.training.guided.ensemble import GuidedEnsemble
from widthwise.training.routes.guided import GuidedRoute

_WIDTHS_TRIED = (256, 128, 64)
_LEAST_NARROWING = 8


class InfiniteRoute(Route[Fit]):
    """A departure from the limit falls at least as the root of the width, even with corners."""

    method = "infinite"
    kind = "infinite"

    def __init__(self, guided: GuidedRoute) -> None:
        self._guided, self._error = guided, UNKNOWN

    def quote(self) -> Quote:
        guided, demand = self._guided, self._guided.demand
        shares = (width / guided.narrowest for width in _WIDTHS_TRIED)
        narrow = (share for share in shares if share * _LEAST_NARROWING <= 1)
        budget = demand.budget - guided.spent
        share = next((share for share in narrow if guided.pilot_work(share) <= budget / 2), None)
        if share is None:
            return self.declined("No narrower networks within the budget can show its error.")
        route = GuidedRoute(
            guided.problem,
            demand._replace(tolerance=1.0, ceiling=1.0, budget=budget),
            guided.executor,
            share,
        )
        ensemble = route.fit()
        assert isinstance(ensemble, GuidedEnsemble)
        self.spent = route.spent
        distance = ensemble.departure.plus(ensemble.sampling_error).plus(ensemble.step_error)
        # A departure near 1 has begun to saturate, so it understates what wider networks keep.
        self._error = distance.times(math.sqrt(share) * max(distance.worst, 1))
        note = f"Shown by networks of 1/{1 / share:,.0f} of the width."
        return Quote(self.method, route.spent, self._error, note=note)

    def fit(self) -> Fit:
        fit = FrozenFit(self._guided.problem)
        fit.error = self._error
        return fit

    def remedies(self) -> list[Remedy]:
        try:
            require_room(self._guided.problem)
        except OutOfRange:
            return []
        return [Remedy('method="infinite" for the limit, whose error is not known')]
