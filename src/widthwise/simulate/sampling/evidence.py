"""The evidence by annealed importance sampling, from the prior to the posterior.

Each run starts at a draw from the prior and raises the likelihood's power from 0 to 1, with one
move at each power. Its weight is an unbiased estimate of the evidence. A pilot run spaces the
powers evenly in thermodynamic length, the integral of std(log likelihood) d power.
"""

import functools
import math
from concurrent.futures import Executor

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.errors import OutOfRange
from widthwise.core.executors import run_tasks
from widthwise.core.work import require_budget
from widthwise.simulate.sampling.hamiltonian import from_prior, walk
from widthwise.simulate.sampling.target import Target

_PILOT_POWERS = np.linspace(0, 1, 17) ** 5
_PILOT_MOVES = 16
_RUNS = 24
_CHEAP_WORK = 5.0
_FEWEST_EFFECTIVE_RUNS = 5
_MOST_POWERS = 4096


def log_evidence(
    target: Target, moves: int, seed: int, executor: Executor | None, budget: float
) -> tuple[float, float]:
    """The log evidence and its standard error, from `moves` moves, or more if they are cheap."""
    pilot = functools.partial(_pilot, target)
    ((length, steps, work),) = run_tasks(pilot, [seed], executor, "Annealing")
    moves *= int(np.clip(_CHEAP_WORK / (moves * work), 1, 4))
    # With this many powers the log weights have a variance of about a half, or less.
    count = math.ceil(max(moves / _RUNS, 4 * length[-1] ** 2))
    count = int(min(count, max(budget / _RUNS / work, length[-1] ** 2, 8)))
    spent = 0.0
    while count <= max(_MOST_POWERS, moves):
        spent += _RUNS * count * work
        require_budget("Annealing real networks for their evidence", spent, budget)
        powers = np.interp(np.linspace(0, length[-1], count + 1), length, _PILOT_POWERS)
        anneal = functools.partial(_anneal, target, powers, np.interp(powers, _PILOT_POWERS, steps))
        streams = [(seed, 2, count, run) for run in range(_RUNS)]
        log_weights = np.array(
            list(run_tasks(anneal, streams, executor, "Annealing", target.floats))
        )
        weights = np.exp(log_weights - log_weights.max())
        if weights.sum() ** 2 >= _FEWEST_EFFECTIVE_RUNS * np.sum(weights**2):
            # A few runs can miss the heavy tail, which the spread of their logs still shows.
            log_normal = math.expm1(min(log_weights.var(ddof=1), math.log(_RUNS)))
            error = math.sqrt(max(weights.var(ddof=1) / weights.mean() ** 2, log_normal) / _RUNS)
            return target.constant + float(log_weights.max() + np.log(weights.mean())), float(error)
        count *= 4
    raise OutOfRange(
        "The posterior of these real networks is too far from their prior to measure the evidence "
        "by annealing: use more noise, fewer rows or a wider network."
    )


def _pilot(target: Target, seed: int) -> tuple[Floats, Floats, float]:
    """At each pilot power, the thermodynamic length so far and a good step; and a move's work."""
    chain, spreads, steps = from_prior(target, (seed, 1)), [], []
    for power in _PILOT_POWERS:
        chain, likelihoods, _ = walk(target, chain, np.full(_PILOT_MOVES, power), gains=0.6)
        spreads.append(np.std(likelihoods[_PILOT_MOVES // 4 :], ddof=1) + 1e-9)
        steps.append(chain.step)
    pieces = np.diff(_PILOT_POWERS) * (np.array(spreads[1:]) + spreads[:-1]) / 2
    return np.r_[0, np.cumsum(pieces)], np.array(steps), target.work(1, chain.kicks / chain.moves)


def _anneal(target: Target, powers: Floats, steps: Floats, stream: tuple[int, ...]) -> float:
    """The log weight of one run."""
    start = from_prior(target, stream)._replace(step=steps[1])
    path = walk(target, start, powers[1:-1], stretches=steps[2:] / steps[1:-1])
    return np.diff(powers) @ np.r_[start.log_likelihood, path.log_likelihoods]
