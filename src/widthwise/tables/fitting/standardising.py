"""Bring a table to the scale that networks expect."""

from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats


class Scaler(NamedTuple):
    """Each column's centre and scale."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(
        cls, columns: Floats, weights: Floats | None = None, *, shared: bool = False
    ) -> "Scaler":
        """The means and standard deviations, ignoring NaN; with `shared`, one scale for all."""
        present = ~np.isnan(columns)
        shares = present * (1.0 if weights is None else weights[:, None])
        shares /= np.where(present.any(axis=0), shares.sum(axis=0), 1.0)
        size = np.max(np.abs(columns), axis=0, where=present, initial=0.0)
        relative = columns / np.where(size > 0, size, 1.0)  # so that no square overflows
        centre = np.sum(shares * relative, axis=0, where=present)
        spread = np.sqrt(np.sum(shares * (relative - centre) ** 2, axis=0, where=present))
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
    """A table with standardised columns, and `y` as (rows, outputs)."""

    x: Floats
    y: Floats
    targets: Scaler


def standardise(x: Floats, y: Floats, *, shared_scale: bool = False) -> Standardised:
    """Prepare a table, whose inputs may hold NaN for missing values."""
    y = y.reshape(len(y), -1)
    targets = Scaler.of(y, shared=shared_scale)
    return Standardised(Scaler.of(x).apply(x), targets.apply(y), targets)
