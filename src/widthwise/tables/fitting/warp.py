"""A monotone map from a target's own units to those in which its errors are alike."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.tables.fitting.standardising import Scaler


@dataclass(frozen=True)
class Warp:
    """Standardise, take asinh((y - knee) / width), and standardise again.

    Outside `low` and `high` it goes on as a straight line, so by default it only standardises.
    """

    scaler: Scaler
    knee: float = 0.0
    width: float = 1.0
    low: float = 0.0
    high: float = 0.0
    centre: float = 0.0
    spread: float = 1.0

    @property
    def is_straight(self) -> bool:
        return self.low == self.high

    def bent(self, y: Floats, knee: float, width: float) -> Self:
        """The warp with this bend, between the least and the greatest of `y`."""
        z = self.scaler.apply(y)
        curved = np.arcsinh((z - knee) / width)
        low, high, centre, spread = map(float, (z.min(), z.max(), curved.mean(), curved.std()))
        return replace(
            self, knee=knee, width=width, low=low, high=high, centre=centre, spread=spread
        )

    def apply(self, y: Floats) -> Floats:
        z = self.scaler.apply(y)
        inside = np.clip(z, self.low, self.high)
        return self._curve(inside) + (z - inside) * self._slope(inside)

    def undo(self, warped: Floats) -> Floats:
        inside = np.clip(warped, self._curve(self.low), self._curve(self.high))
        z = self.knee + self.width * np.sinh(self.centre + self.spread * inside)
        return self.scaler.undo(z + (warped - inside) / self._slope(z))

    def log_slope(self, y: Floats) -> Floats:
        """The log of the derivative of `apply` in the standardised target."""
        return np.log(self._slope(np.clip(self.scaler.apply(y), self.low, self.high)))

    def _curve(self, z: Floats | float) -> Floats:
        return (np.arcsinh((z - self.knee) / self.width) - self.centre) / self.spread

    def _slope(self, z: Floats) -> Floats:
        return 1 / (self.spread * np.hypot(z - self.knee, self.width))
