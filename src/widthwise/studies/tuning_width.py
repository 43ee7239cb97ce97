"""Move an infinite-width choice of noise, scale and bias variance to the real network's best.

The evidence with the overall scale integrated out is cheap and exact to evaluate. The sampled
remainder changes slowly beside it, so it is measured only at the start and a step along each
axis, with the same neurons, and taken as linear. The search is thus smooth and repeatable.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from widthwise.bayes.evidence import log_evidence
from widthwise.bayes.problem import Problem
from widthwise.bayes.scale_mixture import Modes, modes_of
from widthwise.core.arrays import Floats
from widthwise.core.errors import OutOfRange
from widthwise.networks.mlp import MLP

_STEP, _REACH = 0.3, 0.7  # in the logs of what is chosen
# The remainder is sampled once the fitted modes over the width, summed over layers, pass this.
# For a wider network it moves the choice far less than another sample of rows would.
_NARROW = 0.25
_MOST_SAMPLED_ROWS = 500
_LARGEST_REMAINDER = 0.5  # up to this expansion parameter it is still a better guide than none
_LARGEST_ERROR = 0.5  # of the log evidence; with more, its slopes are mostly sampling noise


def for_finite_width(
    start: Problem, modes: Modes, lowest: dict[str, float], seed: int
) -> tuple[MLP, float, float]:
    """The best network and noise near `start`, whose kernel has these modes, and their evidence.

    `lowest` names what to choose, from "noise", "output_scale" and "bias_variance", with its floor.
    """
    widths = start.mlp.widths or ()
    fitted = np.sum(modes.values / (modes.values + start.noise))
    narrow = fitted * sum(1 / width for width in widths) > _NARROW
    sampled = narrow and len(start.x) <= _MOST_SAMPLED_ROWS and _is_a_guide(start, seed)
    names = [name for name in lowest if sampled or name != "bias_variance"]
    first = {name: start.noise if name == "noise" else getattr(start.net, name) for name in names}

    def moved(steps: Floats) -> Problem:
        values = {name: first[name] * math.exp(s) for name, s in zip(names, steps, strict=True)}
        noise = values.pop("noise", start.noise)
        return Problem(start.net.replace(**values), start.x, start.y, noise)

    @functools.lru_cache(maxsize=2)
    def modes_with(bias_variance: float) -> Modes:
        if bias_variance == start.mlp.bias_variance:
            return modes
        return modes_of(
            Problem(start.net.replace(bias_variance=bias_variance), start.x, start.y, 0)
        )

    def integrated(problem: Problem) -> float:
        found = modes_with(problem.mlp.bias_variance)
        gain = (problem.net.output_scale / start.net.output_scale) ** 2
        scaled = found._replace(values=gain * found.values)
        return scaled.scale_posterior(widths, problem.noise).log_evidence

    def remainder(steps: Floats) -> float:
        problem = moved(steps)
        found = log_evidence(
            problem.net, problem.x, problem.y, noise=problem.noise, budget=0, seed=seed
        )
        return found.value - integrated(problem)

    level, slopes = _linearised(remainder if sampled else lambda steps: 0.0, len(names))
    steps = np.zeros(len(names))
    if names:
        floors = [math.log(max(lowest[name] / first[name], math.exp(-_REACH))) for name in names]
        steps = minimize(
            lambda steps: -integrated(moved(steps)) - slopes @ steps,
            steps,
            method="L-BFGS-B",
            bounds=[(min(floor, 0.0), _REACH) for floor in floors],
            options={"eps": 1e-5, "ftol": 0, "gtol": 0.01, "maxiter": 15},
        ).x
    best = moved(steps)
    return best.mlp, best.noise, integrated(best) + level + float(slopes @ steps)


def _is_a_guide(start: Problem, seed: int) -> bool:
    """Whether the sampled remainder is small and precise enough to follow."""
    try:
        found = log_evidence(start.net, start.x, start.y, noise=start.noise, budget=0, seed=seed)
    except OutOfRange:
        return False
    return found.expansion_parameter <= _LARGEST_REMAINDER and found.error <= _LARGEST_ERROR


def _linearised(function: Callable[[Floats], float], size: int) -> tuple[float, Floats]:
    """The value and slopes at the origin, or zeros where theory cannot give them."""
    try:
        level = function(np.zeros(size))
        return level, np.array([function(step) - level for step in _STEP * np.eye(size)]) / _STEP
    except OutOfRange:
        return 0.0, np.zeros(size)
