"""Short chains side by side, and how far their average is from the posterior."""

import functools
import math
from concurrent.futures import Executor
from typing import NamedTuple

import jax
import numpy as np

from widthwise.bayes.guided.langevin import FRICTION, STEPS, Langevin, State
from widthwise.core.accuracy import Error, informative
from widthwise.core.arrays import Floats, in_float64
from widthwise.core.compilation import bounded_jit
from widthwise.core.errors import OutOfRange
from widthwise.core.executors import run_tasks
from widthwise.models.trees import cast
from widthwise.simulate.sampling.drawn import KEPT_BYTES
from widthwise.simulate.sampling.marginal import as_position, conditional

# A chain from the prior meets the data gradually: for this long, a noise that falls from the
# signal's size to nothing is added to the likelihood's, and the friction takes out the heat.
_COOLING_TIME, _COOLING_FRICTION = 3.0, 2.0
_BURN_IN = 0.2


class Draw(NamedTuple):
    """A chain's weights at some time, and the outputs' moments at the probes given those."""

    call: int
    time: float
    weights: list[np.ndarray]
    mean: Floats
    variance: Floats


class Chain(NamedTuple):
    stream: tuple[int, ...]
    state: State
    draws: list[Draw]


class Chains:
    """A few chains from the prior, which `lengthen` takes further.

    Attributes:
        length: The calls of `Langevin.advance` that each has made.
        spent: The work so far.
    """

    def __init__(
        self, langevin: Langevin, probes: Floats, count: int, most_draws: int, seed: int
    ) -> None:
        self.langevin, self._probes, self.length, self.spent = langevin, probes, 0, 0.0
        streams = [(seed, 3, chain) for chain in range(count)]
        self.each = [Chain(stream, langevin.from_prior(stream), []) for stream in streams]
        room = min(KEPT_BYTES / (2 * langevin.target.size), most_draws)
        self._room = max(int(room / count), 16)

    def work_until(self, length: float) -> float:
        """The work in all, once every chain has this `length`."""
        rows, more = len(self.langevin.target.data.x), len(self.each) * (length - self.length)
        probing = 0.5 * (1 + len(self._probes) / rows) / STEPS / self._stride(length)
        return self.spent + more * self.langevin.work * (1 + probing)

    def lengthen(self, length: int, executor: Executor | None) -> None:
        stride, self.spent = self._stride(length), self.work_until(length)
        # A draw is made, and kept, at each multiple of the stride that is past the burn-in.
        drawn = range(stride * math.ceil(_BURN_IN * length / stride + 1e-9), length + 1, stride)
        calls = range(self.length + 1, length + 1)
        run = functools.partial(_run, self.langevin, self._probes, calls, drawn)
        fresh = [chain._replace(draws=[]) for chain in self.each]
        for chain in self.each:
            chain.draws[:] = [draw for draw in chain.draws if draw.call in drawn]
        ends = run_tasks(run, fresh, executor, "Sampling networks", self.langevin.target.floats)
        pairs = zip(self.each, ends, strict=True)
        self.each = [new._replace(draws=old.draws + new.draws) for old, new in pairs]
        self.length = length

    def _stride(self, length: float) -> int:
        """A power of two, so that the draws of a longer chain include those that it has."""
        return 2 ** max(math.ceil(math.log2((1 - _BURN_IN) * length / self._room)), 0)

    @property
    def time(self) -> float:
        """How long the slowest chain has run since it cooled."""
        return min(float(chain.state.time) for chain in self.each) - _COOLING_TIME

    @property
    def step(self) -> float:
        return min(float(chain.state.step) for chain in self.each)

    @property
    def fewest_draws(self) -> int:
        return min(len(chain.draws) for chain in self.each)

    def evenly(self, count: int) -> list[list[Draw]]:
        """So many of each chain's draws at even times, since short steps must not count more."""
        chosen = []
        for chain in self.each:
            times = np.array([draw.time for draw in chain.draws])
            ends = np.r_[2 * times[0] - times[1], times]
            wanted = ends[0] + (np.arange(count) + 0.5) / count * (ends[-1] - ends[0])
            chosen.append([chain.draws[index] for index in np.searchsorted(times, wanted)])
        return chosen

    def noise(self, count: int) -> Error:
        """The scatter between the averages of `evenly`, and the drift that they have in common."""
        chosen = self.evenly(count)
        means = np.array([[draw.mean for draw in draws] for draws in chosen], float)
        variances = np.array([[draw.variance for draw in draws] for draws in chosen], float)
        spreads = variances[..., None] + (means - means.mean(axis=(0, 1))) ** 2
        variance = spreads.mean(axis=(0, 1))
        if not (kept := informative(variance)).any():
            return Error(0.0, 0.0)
        units = np.sqrt(variance[kept]), variance[kept]
        return Error(_noise(means[:, :, kept] / units[0]), _noise(spreads[:, :, kept] / units[1]))


def _noise(series: Floats) -> float:
    """For series of the shape (chains, draws, columns), as a root mean square over columns."""
    chains = len(series)
    early, late = (half.mean(axis=1) for half in np.split(series, 2, axis=1))
    scatter = ((early + late) / 2).var(axis=0, ddof=1).mean() / chains
    change = late - early
    drift = change.mean(axis=0) ** 2 - change.var(axis=0, ddof=1) / chains
    # Only a drift that stands out of its own noise counts, or chance would add to every error.
    return math.sqrt(scatter + max(drift.mean() - drift.std() / math.sqrt(drift.size), 0.0))


@in_float64
def _run(langevin: Langevin, probes: Floats, calls: range, drawn: range, chain: Chain) -> Chain:
    target, state, draws = langevin.target, chain.state, []
    for call in calls:
        times = float(state.time) + float(state.step) * np.arange(STEPS)
        cooling = times[0] < _COOLING_TIME
        friction = _COOLING_FRICTION if cooling else FRICTION
        state = langevin.advance(state, chain.stream, _added_noise(langevin, times), friction)
        if call in drawn and not cooling:
            # Half precision keeps a weight to far less than one step moves it.
            weights = [np.asarray(each, np.float16) for each in jax.device_get(state.weights)]
            unseen = target.unseen(np.random.default_rng([*chain.stream, call, 1]), 1)
            unseen = [each if each is None else each[0] for each in unseen]
            position = as_position(state.weights, target.all_weights)
            moments = _at_probes(langevin.precision, target.data, position, unseen, probes)
            draws.append(Draw(call, float(state.time), weights, *jax.device_get(moments)))
            if not np.isfinite(draws[-1].variance + draws[-1].mean.T).all():
                raise OutOfRange("The chains' predictions overflow: rescale the data.")
    return Chain(chain.stream, jax.device_get(state), draws)


def _added_noise(langevin: Langevin, times: Floats) -> Floats:
    target = langevin.target
    hottest = target.signal / target.data.present.sum()
    noise = max(target.data.noise[0], 1e-4 * hottest)
    return noise * np.expm1(math.log1p(hottest / noise) * np.maximum(1 - times / _COOLING_TIME, 0))


@functools.partial(bounded_jit, static_argnums=0)
def _at_probes(precision: type, *arguments: object) -> tuple:
    return conditional(False, *cast(arguments, precision))
