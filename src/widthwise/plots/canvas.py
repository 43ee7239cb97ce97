"""Figures and axes in one style."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

FINITE, INFINITE, REAL, GUIDE = "tab:blue", "tab:orange", "black", "0.55"
Z95 = 1.959964


def new_figure(panels: int = 1) -> tuple[Figure, list[Axes]]:
    """Panels in rows of three, on a figure that needs no screen."""
    columns, rows = min(panels, 3), math.ceil(panels / 3)
    figure = Figure(figsize=(5.2 * columns, 4.4 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, panel + 1) for panel in range(panels)]


def ready(ax: Axes | None) -> Axes:
    """`ax` or, without one, new axes that pyplot shows."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: object) -> str:
    """A user's text, which Matplotlib must not take for mathematics."""
    return str(text).replace("$", r"\$")
