"""The picture of a training curve."""

import numpy as np
from matplotlib.axes import Axes

from widthwise.plots.canvas import FINITE, INFINITE, ready
from widthwise.training.curve import TrainingCurve
from widthwise.training.loss import Loss


def plot_training_curve(curve: TrainingCurve, ax: Axes | None = None) -> Axes:
    """The curve's expected losses and generalisation error, with bands of two standard errors.

    Both axes are logarithmic, so the times 0 and infinity are left out, as is a negative error.
    """
    ax = ready(ax)
    shown = np.flatnonzero(np.isfinite(curve.times) & (curve.times > 0))
    shown = shown[np.argsort(curve.times[shown])]
    times = curve.times[shown]

    def draw(loss: Loss | None, label: str, colour: str, style: str) -> None:
        if loss is not None:
            error = np.where(loss.total > 0, loss.total, np.nan)[shown]
            band = 2 * loss.total_se[shown]
            ax.plot(
                times, error, style, color=colour, label=label, lw=2.5 if colour == FINITE else 1
            )
            ax.fill_between(times, error - band, error + band, color=colour, alpha=0.2, lw=0)

    if curve.method == "infinite":
        draw(curve.generalization_error, "generalisation error", INFINITE, ":")
    else:
        draw(curve.generalization_error, "generalisation error", FINITE, ":")
        draw(curve.test, "test, finite width", FINITE, "-")
        draw(curve.train, "training, finite width", FINITE, "--")
    draw(curve.infinite_test, "test, infinite width", INFINITE, "-")
    draw(curve.infinite_train, "training, infinite width", INFINITE, "--")
    ax.set(
        xscale="log",
        yscale="log",
        xlabel="training time",
        ylabel="loss: half the summed squared error",
    )
    # The training error falls exponentially in the end, which would flatten all the rest.
    bottom, top = ax.get_ylim()
    largest = curve.train.total.max()
    if 0 < largest * 1e-3 > bottom:
        ax.set_ylim(largest * 1e-3, min(top, 1.5 * ax.dataLim.y1))
    ax.legend(frameon=False)
    return ax
