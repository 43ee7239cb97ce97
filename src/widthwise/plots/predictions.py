"""Predictions beside what was observed."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from widthwise.plots.canvas import FINITE, GUIDE, REAL, Z95, literal, ready

_MOST_POINTS = 2000


def plot_predictions(
    mean: Annotated[ArrayLike, "rows"],
    std: Annotated[ArrayLike, "rows"],
    observed: Annotated[ArrayLike, "rows"] | None = None,
    *,
    interval: Annotated[ArrayLike, "rows 2"] | None = None,
    name: str = "target",
    ax: Axes | None = None,
) -> Axes:
    """One output's means and 95% intervals in ascending order, with any observed values.

    `interval`, (rows, 2), takes the place of the Gaussian's.
    """
    ax = ready(ax)
    rows, ranks = _thinned(np.argsort(np.ravel(mean)))
    middle, reach = np.ravel(mean)[rows], Z95 * np.ravel(std)[rows]
    low, high = (
        (middle - reach, middle + reach) if interval is None else np.asarray(interval)[rows].T
    )
    thickness = float(np.clip(250 / len(rows), 0.5, 6))
    ax.vlines(ranks, low, high, FINITE, alpha=0.3, lw=thickness, label="95% interval")
    ax.plot(ranks, middle, "_" if len(rows) < 30 else "-", color=FINITE, label="predicted mean")
    if observed is not None and not np.isnan(values := np.ravel(observed)[rows]).all():
        ax.plot(ranks, values, ".", color=REAL, markersize=4, label="observed")
    ax.set(xlabel="test rows, by predicted mean", ylabel=literal(name))
    ax.legend(frameon=False)
    return ax


def plot_probabilities(
    probabilities: Annotated[ArrayLike, "rows classes"],
    classes: Annotated[Sequence | np.ndarray, "classes"],
    observed: Annotated[ArrayLike, "rows"] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """How sure each prediction is, grouped by class; crosses are the wrong ones."""
    ax, classes = ready(ax), np.asarray(classes)
    best, sureness = np.argmax(probabilities, axis=1), np.max(probabilities, axis=1)
    rows, ranks = _thinned(np.lexsort((-sureness, best)))
    best, sureness = best[rows], sureness[rows]
    centres = [ranks[best == number].mean() for number in np.unique(best)]
    ax.scatter(ranks, sureness, s=12, c=[f"C{number}" for number in best])
    if observed is not None:
        labels = np.asarray(observed, object)[rows]
        wrong = (labels != classes[best]) & (labels != "")
        if wrong.any():
            ax.plot(ranks[wrong], sureness[wrong], "x", color=REAL, label="wrong")
    ax.axhline(1 / len(classes), color=GUIDE, linestyle=":", label="a blind guess")
    ax.legend(frameon=False, loc="lower right")
    ax.set_xticks(centres, [literal(name) for name in classes[np.unique(best)]])
    ax.set(
        xlabel="test rows, by predicted class", ylabel="probability of that class", ylim=(0, 1.03)
    )
    return ax


def _thinned(order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As many evenly spaced rows of `order` as a picture can show, and their ranks."""
    ranks = np.arange(0, len(order), len(order) // _MOST_POINTS + 1)
    return order[ranks], ranks + 1
