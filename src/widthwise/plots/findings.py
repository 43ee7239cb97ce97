"""The picture of a reproduction."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from widthwise.plots.canvas import new_figure, ready
from widthwise.studies.findings import Curve, Findings, Panel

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
        ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())  # boundaries may run past the field
    for number, curve in enumerate(panel.curves):
        _draw(ax, curve, number)
    ax.set(title=panel.title, xlabel=panel.x_label, ylabel=panel.y_label)
    if panel.log_x:
        ax.set_xscale("log")
        if np.ptp(np.log10(ax.get_xlim())) > 0.7:
            ax.xaxis.set_minor_formatter(NullFormatter())
    if panel.log_y:
        ax.set_yscale("log")
    if panel.equal_axes:
        ax.set_aspect("equal")
    if any(curve.label for curve in panel.curves):
        # A field or a shape leaves no free corner.
        below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.17), "ncols": 2}
        ax.legend(
            fontsize="small", frameon=False, **(below if panel.field or panel.equal_axes else {})
        )
    return ax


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
