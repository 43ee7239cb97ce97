"""Whether a narrow network, which learns features, predicts a table better than the default."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.errors import OutOfRange
from widthwise.tables.fitting.copies import observation_numbers
from widthwise.tables.fitting.evidence import MOST_ROWS
from widthwise.tables.fitting.model import Model
from widthwise.tables.fitting.settings import Settings

WIDTH = 32  # on real tables, 128 gains about half as much
_FOLDS, _FEWEST_ROWS = 3, 30
# What is tried, and advised. An error of 0.3 standard deviations costs under 0.05 in log density.
NARROW: dict[str, Any] = {"width": WIDTH, "method": "guided", "tolerance": 0.3}
_WORTH, _STANDARD_ERRORS = 0.02, 1.5


class NarrowTrial(NamedTuple):
    """The cross-validated log density for each row, at `width` less that at infinite width.

    Attributes:
        gain, error: Its mean and standard error; NaN if `obstacle` says why there are none.
    """

    width: int
    gain: float = math.nan
    error: float = math.nan
    obstacle: str = ""

    @property
    def is_better(self) -> bool:
        return self.gain > max(_WORTH, _STANDARD_ERRORS * self.error)

    def sentence(self) -> str:
        if self.obstacle:
            return f"A narrow network could not be tried, as {self.obstacle}: keep the default."
        verdict = "predicts this table better" if self.is_better else "shows no clear gain here"
        return (
            f"A network of width {self.width} {verdict}: on held-out rows its log density is "
            f"{self.gain:+.3f} ± {self.error:.3f} a row against the default, infinite width."
        )


def try_narrow(
    x: Floats,
    y: np.ndarray,
    *,
    classify: bool = False,
    columns: np.ndarray | None = None,
    noise: float | None = None,
    rows: int = MOST_ROWS,
    budget: float = 30.0,
    seed: int = 0,
) -> NarrowTrial:
    """Cross-validate both predictors on a sample of a raw table. Copies stay in one fold."""
    if not budget:
        return NarrowTrial(WIDTH, obstacle="the budget is 0")
    rng = np.random.default_rng(seed)
    sample = rng.permutation(len(x))[:rows]
    x, y = x[sample], np.unique(y[sample], return_inverse=True)[1] if classify else y[sample]
    folds = observation_numbers(x, y.astype(float)) % _FOLDS
    fewest = min(np.sum(folds == fold) for fold in range(_FOLDS))
    lone_class = classify and any(len(set(y[folds != fold])) < 2 for fold in range(_FOLDS))
    if _FOLDS * fewest < _FEWEST_ROWS or lone_class:
        return NarrowTrial(WIDTH, obstacle="there are too few rows")

    default, gains = Settings(noise=noise, seed=seed), []
    narrow = replace(default, budget=budget / _FOLDS, **NARROW)
    for held in (folds == fold for fold in range(_FOLDS)):
        try:
            models = [
                Model.of(settings, x[~held], y[~held], classify=classify, columns=columns)
                for settings in (narrow, default)
            ]
        except OutOfRange:
            return NarrowTrial(WIDTH, obstacle="its posterior is too slow to sample")
        own, limit = (model.log_density(x[held], y[held]) for model in models)
        gains.append(own[np.isfinite(limit)] - limit[np.isfinite(limit)])  # not an unseen class
    each = np.hstack(gains)
    return NarrowTrial(WIDTH, float(each.mean()), float(each.std(ddof=1) / len(each) ** 0.5))
