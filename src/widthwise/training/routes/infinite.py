"""The frozen NTK as a route, judged by a few narrower networks."""

from widthwise.core.accuracy import Error
from widthwise.core.results import Fit
from widthwise.routes.infinite import LimitRoute
from widthwise.training.frozen import FrozenFit, require_room
from widthwise.training.guided.ensemble import GuidedEnsemble
from widthwise.training.routes.guided import GuidedRoute


class InfiniteRoute(LimitRoute[Fit]):
    def __init__(self, guided: GuidedRoute) -> None:
        self._guided = guided

    def _narrowest(self) -> int:
        return self._guided.trainer.model.narrowest

    def _departure(self, share: float) -> Error | None:
        guided = self._guided
        budget = guided.demand.budget - guided.spent
        if guided.pilot_work(share) > budget / 2:
            return None
        demand = guided.demand._replace(tolerance=1.0, ceiling=1.0, budget=budget)
        route = GuidedRoute(guided.problem, demand, guided.executor, share)
        ensemble, self.spent = route.fit(), route.spent
        assert isinstance(ensemble, GuidedEnsemble)
        return ensemble.departure.plus(ensemble.sampling_error).plus(ensemble.step_error)

    def _require_room(self) -> None:
        require_room(self._guided.problem)

    def _limit(self) -> Fit:
        return FrozenFit(self._guided.problem)
