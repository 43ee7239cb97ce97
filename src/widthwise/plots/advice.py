"""The evidence of each network that `advise` tried."""

import numpy as np
from matplotlib.axes import Axes

from widthwise.plots.canvas import GUIDE, REAL, literal, ready
from widthwise.studies.advice.report import Advice
from widthwise.studies.advice.sweep import TIE

_MARKERS = "os^Dv<>"


def plot_advice(advice: Advice, *, ax: Axes | None = None) -> Axes:
    """Each activation and depth as a row, best first, with a mark for each width theory covers."""
    ax = ready(ax)
    trusted = [candidate for candidate in advice.ranking if candidate.trusted]
    labels = [literal(f"{c.activation}, depth {c.net.depth}") for c in trusted]
    names = list(dict.fromkeys(labels))
    heights = np.array([names.index(label) for label in labels])
    lags = np.array([c.log_evidence for c in trusted]) - trusted[0].log_evidence
    errors = np.array([c.error for c in trusted])
    by_size = sorted(trusted, key=lambda c: min(c.net.widths or [np.inf]))
    ax.axvspan(-TIE, 0, color=GUIDE, alpha=0.25, linewidth=0, label="too close to matter")
    for number, width in enumerate(dict.fromkeys(c.net.width for c in by_size)):
        these = np.array([c.net.width == width for c in trusted])
        marker, label = _MARKERS[number % len(_MARKERS)], f"width {width or 'infinite'}"
        ax.errorbar(lags[these], heights[these], xerr=errors[these], fmt=marker, ms=5, label=label)
    if advice.yours.trusted:
        own = trusted.index(advice.yours)
        ax.plot(lags[own], heights[own], "o", ms=13, mfc="none", color=REAL, label="yours")
    ax.set_xscale("symlog", linthresh=10, linscale=2)
    ticks = [t for t in (0, -2, -5, -10, -50, -200, -1000, -5000) if t >= 1.2 * lags.min() - 2]
    ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="log evidence less the best", ylim=(len(names) - 0.4, -0.6))
    ax.legend(frameon=False, fontsize="small")
    return ax
