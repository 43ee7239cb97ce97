"""A prediction along one input."""

from typing import Annotated

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from widthwise.core.checks import as_count, as_inputs, as_targets
from widthwise.core.errors import InvalidInput
from widthwise.core.results import Fit
from widthwise.plots.canvas import FINITE, REAL, Z95, ready

_POINTS = 120
_MARGIN = 0.15  # of the data's range, on each side


def plot_slice(
    fit: Fit,
    x: Annotated[ArrayLike, "rows features"],
    y: Annotated[ArrayLike, "rows *outputs"] | None = None,
    *,
    feature: int = 0,
    output: int = 0,
    through: Annotated[ArrayLike, "features"] | None = None,
    draws: int = 10,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The mean, its 95% band and single networks as one feature runs over the range of `x`.

    Args:
        x, y: The data, which is drawn against that feature whatever its other features are.
        through: The row that gives the other features; by default their medians.
    """
    x = as_inputs(x)
    feature = _index(feature, "feature", x.shape[1])
    centre = np.median(x, axis=0) if through is None else np.reshape(through, (1, -1))
    rows = np.repeat(as_inputs(np.atleast_2d(centre), "through", x.shape[1]), _POINTS, axis=0)
    low, high = x[:, feature].min(), x[:, feature].max()
    margin = _MARGIN * (high - low) or 1.0
    rows[:, feature] = along = np.linspace(low - margin, high + margin, _POINTS)
    prediction = fit.predict(rows)
    output = _index(output, "output", prediction.mean[0].size)
    mean, std = (each.reshape(_POINTS, -1)[:, output] for each in (prediction.mean, prediction.std))

    ax = ready(ax)
    band = mean - Z95 * std, mean + Z95 * std
    ax.fill_between(along, *band, color=FINITE, alpha=0.2, lw=0, label="95% of networks")
    if as_count(draws, "draws", at_least=0):
        drawn = fit.sample(rows, draws, seed=seed).reshape(draws, _POINTS, -1)[..., output]
        ax.plot(along, drawn.T, color=FINITE, lw=0.6, alpha=0.6)[0].set_label("draws")
    ax.plot(along, mean, color=FINITE, lw=2.5, label="mean")
    if y is not None:
        targets = as_targets(y, len(x)).reshape(len(x), -1)
        observed = targets[:, _index(output, "output", targets.shape[1])]
        ax.plot(x[:, feature], observed, ".", color=REAL, label="data")
    ax.set(xlabel=f"feature {feature}", ylabel="output" + f" {output}" * (prediction.mean.ndim > 1))
    ax.legend(frameon=False)
    return ax


def _index(value: int, name: str, count: int) -> int:
    if as_count(value, name, at_least=0) >= count:
        raise InvalidInput(f"{name} must be under {count}, not {value}.")
    return value
