"""A few real networks, which infinite width guides, as a route."""

import functools
import math
from collections.abc import Iterator
from concurrent.futures import Executor

from widthwise.core.errors import OutOfRange
from widthwise.core.quotes import Quote
from widthwise.core.work import nominal_seconds
from widthwise.models.layered import Stack
from widthwise.models.trees import entry
from widthwise.networks.algorithms import DirectOptimization, GradientDescent, GradientFlow
from widthwise.networks.narrowing import narrowed
from widthwise.networks.network import Network
from widthwise.prior.kernels import kernel_work
from widthwise.routes.route import LOOSEST_TOLERANCE, PILOT_WORK, Demand, Remedy
from widthwise.simulate.trainers.ensemble import PairEnsemble
from widthwise.simulate.trainers.integrator import pass_work
from widthwise.simulate.trainers.pairs import Pairs
from widthwise.simulate.trainers.trainer import Trainer, Unfinished
from widthwise.training.guided.ensemble import GuidedEnsemble
from widthwise.training.guided.guide import Guide
from widthwise.training.guided.steps import GuidedSteps
from widthwise.training.problem import TrainingProblem
from widthwise.training.routes.networks import NetworksRoute

_NARROWEST, _FURTHEST_EXTRAPOLATION = 64, 1 / 16
# Descent counts as a flow while its rate times the real NTK's largest eigenvalue, which grows in
# training, stays under this. From 2 on, the steps themselves hold it down.
_FLOWING = 1.8
_GAUSSIAN_SUM = 32  # uniform weights, whose sum then has an excess kurtosis of about -0.1
_LEAST_GAIN = 3  # below which the simulator's own steps are the better choice


class GuidedRoute(NetworksRoute):
    """Where even the fewest networks are too dear, it trains narrower ones.

    Attributes:
        share: Their width, over the one asked for.
    """

    method = "guided"
    fewest_pairs, typical_error = 4, 0.2

    def __init__(
        self, problem: TrainingProblem, demand: Demand, executor: Executor | None, share: float = 0
    ) -> None:
        super().__init__(problem, demand, executor)
        self._given_share = share

    @functools.cached_property
    def share(self) -> float:
        """The largest power of a half at which a pilot fits in the budget; failing that, 1."""
        share = self._given_share or 1.0
        while not self._given_share and self.pilot_work(share) > self.demand.budget:
            share /= 2
            if share < _FURTHEST_EXTRAPOLATION or share * self.trainer.model.narrowest < _NARROWEST:
                return 1.0
        return share

    @functools.cached_property
    def trainer(self) -> Trainer:
        """With the simulator's own steps."""
        return self._trainer_of(self.problem.net)

    @functools.cached_property
    def guide(self) -> Guide:
        return Guide(self.problem)

    @functools.cached_property
    def setup_work(self) -> float:
        """That of the `guide`."""
        rows = len(self.problem.rows.x)
        entries = rows * (rows / 2 + 128)
        kernel = entries * kernel_work(self.problem.net, self.problem.x.shape[1:])
        return kernel + nominal_seconds(12 * rows**3, 0, 0)

    def pilot_work(self, share: float) -> float:
        """Infinite where networks of this share of the width have another limit."""
        if (trainer := self._narrowed(share)) is None:
            return math.inf
        return self.setup_work + 1.5 * self.fewest_pairs * self._pair_work(trainer)

    def quote(self) -> Quote:
        if self.pilot_work(self.share) > min(PILOT_WORK, self.demand.budget):
            return super().quote()
        return self._sizing(self._pilot()).quote

    def outcome(self, quote: Quote) -> str:
        return super().outcome(quote) + f" They have 1/{1 / self.share:g} of the width." * (
            self.share < 1
        )

    def remedies(self) -> list[Remedy]:
        """A time so short that plain steps are affordable, if it is not trivially short."""
        trainer, (_, ceiling, budget, _) = self.trainer, self.demand
        passes = budget / (100 * pass_work(trainer.sizes))
        time = min((passes / 12) ** 2 / trainer.guessed_stiffness, trainer.stops[-1] / 10)
        flows = isinstance(self.problem.algorithm, GradientFlow) and not self.problem.earlier
        usable = flows and ceiling >= LOOSEST_TOLERANCE and self.setup_work < budget / 4
        if not (usable and 100 <= time * trainer.guessed_stiffness < math.inf):
            return super().remedies()
        shorter = 10.0 ** math.floor(math.log10(time))
        return [*super().remedies(), Remedy(f"algorithm=GradientFlow(time={shorter:g})")]

    @functools.cached_property
    def _shared_trainer(self) -> Trainer:
        trainer = self._narrowed(self.share)
        assert trainer is not None
        return trainer

    def _narrowed(self, share: float) -> Trainer | None:
        if share == 1:
            return self.trainer
        first = self.trainer.model.stacks[0][1]
        if first.uniform and first.fan_in < _GAUSSIAN_SUM:
            return None
        net = narrowed(self.problem.net, self.problem.x.shape[1:], share)
        return None if net is None else self._trainer_of(net)

    def _trainer_of(self, net: Network) -> Trainer:
        problem = self.problem
        return Trainer(net, problem.x, problem.y, problem.algorithm, problem.ridge, problem.earlier)

    def _guess(self) -> tuple[float, float]:
        return self.setup_work, self._pair_work(self._shared_trainer)

    def _pair_work(self, trainer: Trainer) -> float:
        """Guided steps take longer as the modes that are learned outnumber the neurons."""
        algorithm, sizes = self.problem.algorithm, trainer.sizes
        if isinstance(algorithm, DirectOptimization):
            return 2 * trainer.work
        span = min(algorithm.time * trainer.guessed_stiffness, 300 * sizes.rows)
        learned = sizes.outputs * min(sizes.rows, 1 + span / 10)
        crowding = learned / trainer.model.narrowest
        steps = 4 + math.log1p(2 * span) * (1.2 + 0.8 * math.sqrt(crowding))
        return 2 * min(steps * GuidedSteps.work_of(sizes) / 2, trainer.work)

    def _trainers(self) -> Iterator[Trainer]:
        own, guide = self._shared_trainer, self.guide
        if (rates := guide.modes.rates).size:
            own.expect(rates[0], rates[-1])
        own.require_room()
        if (guided := self._with_guided_steps(own, guide)) and _LEAST_GAIN * guided.work < own.work:
            yield guided
        yield own

    def _with_guided_steps(self, own: Trainer, guide: Guide) -> Trainer | None:
        problem, algorithm = self.problem, self.problem.algorithm
        if isinstance(algorithm, DirectOptimization):
            return None
        counts, rows = problem.rows.counts, own.sizes.rows
        steps = GuidedSteps.of(
            guide.modes, counts, guide.gains, problem.ridge, algorithm.time, rows
        )
        if steps is None or _LEAST_GAIN * own.using(steps, [algorithm.time]).work > own.work:
            return None
        first = own.reduced(entry(Pairs(own, problem.seed, 1).initial(range(1)), 0))
        if not self._flows(own, first):
            return None
        steps = steps.for_stiffness(own.stiffness(first, steps.whitener))
        return None if steps is None else own.using(steps, [*problem.earlier, algorithm.time])

    def _flows(self, trainer: Trainer, weights: list[Stack]) -> bool:
        """Whether the algorithm's steps are small at these weights."""
        algorithm = self.problem.algorithm
        if not isinstance(algorithm, GradientDescent):
            return True
        return algorithm.rate * (trainer.stiffness(weights) + self.problem.ridge) < _FLOWING

    def _settled(self, trainer: Trainer) -> PairEnsemble:
        if not isinstance(steps := trainer.integrator, GuidedSteps):
            return super()._settled(trainer)
        try:
            ensemble = super()._settled(trainer)
        except Unfinished:
            warier = steps.warier()
            if not warier or _LEAST_GAIN * trainer.using(warier).work > self._shared_trainer.work:
                raise
            return self._settled(trainer.using(warier))
        if not all(self._flows(trainer, each) for each in ensemble.first_weights):
            raise OutOfRange("Training makes this rate too large to follow as a flow.")
        return ensemble

    def _ensemble(self, pairs: Pairs) -> GuidedEnsemble:
        return GuidedEnsemble(self.guide, self.share, self.executor, pairs)
