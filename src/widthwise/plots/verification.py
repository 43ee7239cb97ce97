"""Theory's distance from real networks, row by row."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from widthwise.core.checks import as_choice
from widthwise.core.errors import InvalidInput
from widthwise.plots.canvas import FINITE, GUIDE, INFINITE, REAL, ready
from widthwise.studies.verification import Verification

_STYLES = {"infinite": ("s", INFINITE), "finite": ("o", FINITE)}


def plot_verification(
    verification: Verification, moment: str = "mean", *, ax: Axes | None = None
) -> Axes:
    """Each theory's "mean" or "variance" less that of real networks, in standard errors."""
    if not isinstance(verification, Verification):
        raise InvalidInput("Only an ensemble's check has standard errors to plot: print this one.")
    which = ("mean", "variance").index(as_choice(moment, "moment", ("mean", "variance")))
    ax = ready(ax)
    order = np.argsort(verification.differences("infinite")[which].ravel())
    ax.axhspan(-2, 2, color=GUIDE, alpha=0.25, linewidth=0, label="real networks ± 2 errors")
    ax.axhline(0, color=REAL, linewidth=0.8)
    for name in verification.theories:
        marker, colour = _STYLES[name]
        values = verification.differences(name)[which].ravel()[order]
        ax.plot(np.arange(len(order)) + 1, values, marker, color=colour, label=f"{name} width")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="test rows, sorted", ylabel="theory - real networks, in standard errors")
    ax.set_title(moment.capitalize())
    ax.legend(frameon=False)
    return ax
