"""The one rule on sampling error: how long theory goes on drawing neurons."""

import math
from typing import Any

import numpy as np

from widthwise.core.accuracy import Error, relative_error
from widthwise.core.arrays import Floats
from widthwise.core.quotes import Quote
from widthwise.routes.route import BUDGET, POLISHING_WORK, QUICK_WORK, Demand

# Until so much work is done: the share of the correction that the standard error should be, and
# the error, as a share of the prediction, that is too small to matter.
_STAGES = ((POLISHING_WORK, 0.1, 0.0), (QUICK_WORK, 0.3, 0.01))
_ROUNDING = 1e-9  # of the initial variance


def noise_and_correction(
    errors: Any, corrections: Any, variance: Floats, initial: Floats
) -> tuple[Error, Error]:
    """The sizes of a sampled correction's standard errors and of itself, from those at probes.

    Both hold the mean's and the variance's. Where the rows are all but determined, what is left of
    the `variance` is rounding.
    """
    reference = np.maximum(variance, _ROUNDING * np.mean(initial) + 1e-300)
    noise, seen = (relative_error(a, b, reference) for a, b in (errors, corrections))
    # Where noise could account for all that is seen, a signal of half its size could hide in it.
    signal = np.sqrt(np.maximum(np.square(seen) - np.square(noise), np.square(noise) / 4))
    return noise, Error(*signal.tolist())


def wanted_work(
    noise: Error,
    correction: Error,
    truncation: Error,
    work: float,
    demand: Demand,
    negligible: float,
    *,
    polish: bool = True,
) -> float:
    """The work in all that a sample deserves, given the `noise` that is left after `work`.

    Theory is asked for its correction, so it resolves that while it is cheap to. Beyond, it
    samples only as far as the tolerance needs. Without `polish`, the finest stage is the caller's.
    """
    wanted = min(_work_for(_room(truncation, demand), noise, work), demand.effort * BUDGET)
    for most, share, floor in _STAGES if polish else _STAGES[1:]:
        goal = np.maximum(share * np.array(correction), max(floor, negligible)) / math.sqrt(
            demand.effort
        )
        wanted = max(wanted, min(_work_for(goal, noise, work), demand.effort * most))
    return wanted


def sampling_quote(
    method: str, noise: Error, truncation: Error, work: float, demand: Demand
) -> Quote:
    """Theory's quote, from a pilot that took `work` and left this `noise`."""
    needed = _work_for(_room(truncation, demand), noise, work)
    spent = max(min(needed, demand.effort * BUDGET), work)
    error = truncation.plus(noise.times(math.sqrt(work / spent)))
    return Quote(method, spent, error, needed if truncation.worst < demand.tolerance else math.inf)


def _room(truncation: Error, demand: Demand) -> np.ndarray:
    """The noise that the tolerance leaves room for; failing that, noise that adds little."""
    left = demand.tolerance**2 - np.square(truncation)
    # A pilot's noise is itself an estimate, so aim a little inside.
    return np.where(left > 0, 0.9 * np.sqrt(np.abs(left)), np.divide(truncation, 3))


def _work_for(goal: np.ndarray, noise: Error, work: float) -> float:
    return work * float(np.nan_to_num(np.max(np.divide(noise, goal)), nan=math.inf)) ** 2
