"""The picture of a reproduction."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from widthwise.plots.canvas import new_figure, ready
from widthwise.studies.findings import Curve, Findings, Panel

_LABELS_INSIDE = 6
_LINE_STYLES = {"line": "-", "dashed": "--", "points": "none"}


def plot_findings(findings: Findings) -> Figure:
    """All the panels of a reproduction, up to three in a row."""
    figure, axes = new_figure(len(findings.panels))
    for panel, ax in zip(findings.panels, axes, strict=True):
        plot_panel(panel, ax=ax)
    return figure


def plot_panel(panel: Panel, *, ax: Axes | None = None) -> Axes:
    """One panel, on `ax` or on a new figure."""
    ax = ready(ax)
    if field := panel.field:
        colours, norm = ("RdBu", CenteredNorm()) if field.signed else (None, None)
        mesh = ax.pcolormesh(field.x, field.y, field.values, cmap=colours, norm=norm)
        ax.figure.colorbar(mesh, ax=ax, label=field.label)
        doubtful = np.ma.masked_where(np.logical_not(field.hatched), field.values)
        ax.pcolor(field.x, field.y, doubtful, hatch="//", facecolor="none", linewidth=0)
        ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())  # boundaries may run past the field
    for number, curve in enumerate(panel.curves):
        _draw(ax, curve, number)
    ax.set(title=panel.title, xlabel=panel.x_label, ylabel=panel.y_label)
    if panel.log_x:
        ax.set_xscale("log")
        _add_ticks(ax.xaxis)
    if panel.log_y:
        ax.set_yscale("log")
        _add_ticks(ax.yaxis)
    if panel.equal_axes:
        ax.set_aspect("equal")
    if labels := sum(bool(curve.label) for curve in panel.curves):
        crowded = panel.field or panel.equal_axes or labels > _LABELS_INSIDE
        columns = max(2, math.ceil(labels / 2))
        below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.17)}
        ax.legend(fontsize="small", **(below | {"ncols": columns} if crowded else {}))
    return ax


def _add_ticks(axis: Axis) -> None:
    """Ticks at 1, 2 and 5 where the powers of ten are too few to read a value from."""
    if np.ptp(np.log10(axis.get_view_interval())) < 2:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def _draw(ax: Axes, curve: Curve, number: int) -> None:
    ax.errorbar(
        curve.x,
        curve.y,
        curve.error,
        color=f"C{number if curve.group is None else curve.group}",
        linestyle=_LINE_STYLES[curve.style],
        marker="o" if curve.style == "points" else "none",
        markersize=4,
        label=curve.label,
    )
