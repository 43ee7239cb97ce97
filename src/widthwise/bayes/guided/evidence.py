"""The evidence from short chains, by integrating along the noise.

Under a vast noise the likelihood hardly depends on the weights, and is the evidence. As the noise
falls, the log evidence changes by the posterior mean of the change in log likelihood. A chain
lags behind its noise, so on the way down it finds too little, and on the way back up too much.
"""

import functools
import math
from concurrent.futures import Executor

import numpy as np
from jax import Array

from widthwise.bayes.guided.langevin import FRICTION, Langevin
from widthwise.core.arrays import Floats, in_float64
from widthwise.core.compilation import bounded_jit
from widthwise.core.errors import OutOfRange
from widthwise.core.executors import run_tasks
from widthwise.models.trees import cast
from widthwise.routes.route import POLISHING_WORK
from widthwise.simulate.sampling.marginal import (
    Observations,
    Position,
    as_position,
    log_likelihood,
)
from widthwise.simulate.sampling.target import Target

_RUNS, _FEWEST_RUNGS = 4, 12
_REST = 0.25  # at the lowest noise, as a share of the rungs
_TURN = 0.5
_WANTED_ERROR = 0.5
# Steps heat or cool the weights a little. This is a share of the information that the data give
# about them, which is what the evidence would change by with their temperature.
_BIAS = 0.02


def least_work(target: Target) -> float:
    """That of the fewest rungs."""
    return _FEWEST_RUNGS * _RUNS * (2 + _REST) * (Langevin(target, _TURN).work + target.force_work)


def along_noise(
    target: Target, seed: int, executor: Executor | None, budget: float
) -> tuple[float, float]:
    """The log evidence of a calibrated `target`, and its error: scatter, lag and steps together."""
    langevin = Langevin(target, _TURN)
    least = least_work(target)
    each = least / _FEWEST_RUNGS
    if least > budget:
        raise OutOfRange(
            f"The evidence of real networks needs at least {least:,.0f} core-seconds, and the "
            f"budget is {budget:,.0f}: use budget={math.ceil(2 * least)}, or fewer rows."
        )
    # A first pass is worth its work only if it leaves far more for a second.
    work = max(least, POLISHING_WORK)
    rungs = round((work if 4 * work < budget else budget) / each)
    while True:
        budget -= rungs * each
        run = functools.partial(_down_and_up, langevin, rungs)
        streams = [(seed, 4, rungs, index) for index in range(_RUNS)]
        found = np.array([*run_tasks(run, streams, executor, "Annealing", target.floats)])
        down, up, likelihood = found.mean(axis=0)
        value = (down + up) / 2
        scatter = found[:, :2].var(axis=0, ddof=1).mean() / _RUNS / 2
        noise, bias = math.sqrt(scatter + (up - value) ** 2), _BIAS * abs(likelihood - value)
        excess = noise / max(_WANTED_ERROR, bias)
        longer = int(min(1.5 * rungs * excess**2, 16 * rungs, budget / each))
        if excess <= 1 or longer < 1.5 * rungs:
            return target.constant + float(value), math.hypot(noise, bias)
        rungs = longer


def _ladder(target: Target, rungs: int) -> Floats:
    """Noises to add, at the edges and middles of the rungs: closer where chains are slower."""
    least = target.data.noise[0] or 1e-7 * target.signal / target.data.present.sum()
    most, height = 2 * target.signal * target.data.y.shape[1], np.linspace(1, 0, 2 * rungs + 1)
    return least * np.expm1(math.log1p(most / least) * height * (1 + height) / 2)


@in_float64
def _down_and_up(langevin: Langevin, rungs: int, stream: tuple[int, ...]) -> Floats:
    """One chain's log evidence each way, and its log likelihood between the two."""
    target, state = langevin.target, langevin.from_prior(stream)
    added, way = _ladder(target, rungs), np.arange(1, 2 * rungs, 2)
    rest = math.ceil(_REST * rungs)
    likelihoods = []
    for place in np.r_[way, np.full(rest, 2 * rungs), way[::-1]]:
        state = langevin.advance(state, stream, added[place], 2 * FRICTION)
        edges = langevin.noisier(added[[place - 1, min(place + 1, 2 * rungs)], None])
        position = as_position(state.weights, target.all_weights)
        likelihoods.append(np.array(_likelihoods(target.data, position, edges)))
    down, resting, up = np.split(np.array(likelihoods), [rungs, rungs + rest])
    each_way = [way[0, 0] + np.diff(way).sum() for way in (down, up[::-1])]
    return np.r_[each_way, resting[:, 1].mean()]


@bounded_jit
def _likelihoods(data: Observations, position: Position, noises: Array) -> list[Array]:
    position = cast(position, noises.dtype)
    return [log_likelihood(data._replace(noise=noise), position) for noise in noises]
