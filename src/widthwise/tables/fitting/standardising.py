"""Bring a table to the scale that networks expect, and its repeated rows to their due weight."""

from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.tables.fitting.copies import counted_rows


class Scaler(NamedTuple):
    """Each column's centre and scale."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, columns: Floats, *, shared: bool = False) -> "Scaler":
        """The means and standard deviations, ignoring NaN; with `shared`, one scale for all."""
        present = ~np.isnan(columns)
        counts = np.maximum(present.sum(axis=0), 1)
        size = np.max(np.abs(columns), axis=0, where=present, initial=0.0)
        relative = columns / np.where(size > 0, size, 1.0)  # so that no square overflows
        centre = np.sum(relative, axis=0, where=present) / counts
        spread = np.sqrt(np.sum((relative - centre) ** 2, axis=0, where=present) / counts)
        scale = np.where(spread > 1e-14, spread * size, 0.0)  # below that is only rounding
        if shared:
            scale[:] = np.hypot.reduce(scale) / np.sqrt(len(scale))
        return cls(centre * size, scale)

    def apply(self, columns: Floats) -> Floats:
        """Standardised columns. Missing values, and columns that never varied, become 0."""
        usable = ~np.isnan(columns) & (self.scale > 0)
        return np.divide(columns - self.centre, self.scale, np.zeros(columns.shape), where=usable)

    def undo(self, standardised: Floats) -> Floats:
        """The columns in their own units again."""
        return self.centre + self.scale * standardised


class Standardised(NamedTuple):
    """The counted `rows` of a table, standardised, with `y` as (rows, outputs)."""

    x: Floats
    y: Floats
    inputs: Scaler
    targets: Scaler
    rows: np.ndarray


def standardise(x: Floats, y: Floats, *, shared_scale: bool = False) -> Standardised:
    """Prepare a table, whose inputs may hold NaN for missing values."""
    y = y.reshape(len(y), -1)
    rows = counted_rows(x, y)
    inputs, targets = Scaler.of(x[rows]), Scaler.of(y[rows], shared=shared_scale)
    return Standardised(inputs.apply(x[rows]), targets.apply(y[rows]), inputs, targets, rows)
