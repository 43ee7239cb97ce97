"""Many real networks, on their own, as a route."""

import contextlib
import functools
from collections.abc import Iterator

from widthwise.core.accuracy import EXACT
from widthwise.core.errors import OutOfRange
from widthwise.core.quotes import Quote
from widthwise.routes.route import PILOT_WORK
from widthwise.simulate.trainers.pairs import Pairs
from widthwise.simulate.trainers.pilot import PilotGains
from widthwise.simulate.trainers.simulated import Gains, SimulatedEnsemble
from widthwise.simulate.trainers.trainer import Trainer
from widthwise.training.routes.guided import GuidedRoute
from widthwise.training.routes.networks import NetworksRoute


class SimulatedRoute(NetworksRoute):
    """Each row's own moments. It takes infinite width as a control variate where that is cheap."""

    method = "simulated"
    fewest_pairs, typical_error = 16, 1.3

    def __init__(self, guided: GuidedRoute) -> None:
        super().__init__(guided.problem, guided.demand, guided.executor)
        self._guided = guided

    def quote(self) -> Quote:
        pilot, own = self._guided.ensemble, self._guided.trainer.integrator
        same = pilot and type(pilot.pairs.trainer.integrator) is type(own)
        # Pooling has an error of its own, which no number of networks removes.
        if pilot and same and pilot.error_with(EXACT).worst < self.demand.tolerance / 2:
            return self.declined('"guided" trains the same networks, and pools their rows.')
        return super().quote()

    def _guess(self) -> tuple[float, float]:
        """Steps that are not exact are typically refined once."""
        trainer = self._guided.trainer
        trainer.require_room()
        return 0.0, (2 if trainer.integrator.finer() is None else 4) * trainer.work

    def _trainers(self) -> Iterator[Trainer]:
        yield self._guided.trainer

    def _ensemble(self, pairs: Pairs) -> SimulatedEnsemble:
        return SimulatedEnsemble(self.problem.x, self.problem.y, self._gains, self.executor, pairs)

    @functools.cached_property
    def _gains(self) -> Gains:
        if self._guided.setup_work < PILOT_WORK:
            with contextlib.suppress(OutOfRange):  # such as an activation that has no kernel
                return self._guided.guide.row_gains
        return PilotGains(self._guided.trainer, self.problem.seed)
