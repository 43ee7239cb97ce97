"""What the network sees of a table: its columns, ramps along them, their gaps and a constant."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from widthwise.core.arrays import Floats

_RAMPS_EACH, _RAMPS_IN_ALL = 16, 2000
_FEWEST_GAPS = 5  # from so many, that a value is missing may itself say something


@dataclass(frozen=True)
class Features:
    """(feature - centre) * gain, for the inputs, the ramps, the gaps' indicators and a 1.

    Attributes:
        ramp_inputs, starts, ends: A ramp rises from 0 to 1 as its input goes from start to end.
        gap_inputs: The inputs whose gaps have an indicator.
    """

    ramp_inputs: np.ndarray
    starts: Floats
    ends: Floats
    gap_inputs: np.ndarray
    centres: Floats
    gains: Floats

    @classmethod
    def of(cls, z: Floats, whole: Floats, columns: np.ndarray) -> Self:
        """For standardised rows `z`, which are `whole` once imputed.

        `columns` numbers each input's column: the indicators of a category share one.
        """
        gaps, steps = np.isnan(z), np.diff(np.sort(z, axis=0), axis=0)
        many = np.flatnonzero(np.sum(steps > 0, axis=0) > 1)
        each = min(_RAMPS_EACH, _RAMPS_IN_ALL // max(len(many), 1))
        shares = np.linspace(0, 1, each + 1)
        edges = [
            np.unique(np.quantile(z[~gaps[:, i], i], shares, method="inverted_cdf"))
            for i in (many if each > 1 else ())
        ]
        ramp_inputs = np.repeat(many[: len(edges)], [len(own) - 1 for own in edges])
        starts, ends = (np.hstack([[], *(e[p] for e in edges)]) for p in np.s_[:-1, 1:])
        firsts = np.unique(columns, return_index=True)[1]
        gap_inputs = firsts[gaps[:, firsts].sum(axis=0) >= _FEWEST_GAPS]

        bare = cls(ramp_inputs, starts, ends, gap_inputs, np.zeros(1), np.ones(1))
        raw = bare.apply(whole, gaps)
        variances = raw.var(axis=0)[z.shape[1] :][: len(starts)]
        # Two values, or two levels of a category, lie 2 apart.
        span = np.nanmax(z, axis=0) - np.nanmin(z, axis=0)
        apart = np.where(np.bincount(columns)[columns] > 1, 2**0.5, 2.0)
        plain = np.divide(apart, span, np.zeros(len(span)), where=span > 0)
        plain[many] = 1.0
        ramps = np.bincount(ramp_inputs, variances)[ramp_inputs] ** -0.5
        gains = np.hstack([plain, ramps, np.full(len(gap_inputs), 2.0), 1.0])
        return replace(bare, centres=np.append(raw[:, :-1].mean(axis=0), 0.0), gains=gains)

    def apply(self, whole: Floats, gaps: np.ndarray) -> Floats:
        """The features of imputed rows, which had these `gaps`."""
        ramps = np.clip(
            (whole[:, self.ramp_inputs] - self.starts) / (self.ends - self.starts), 0, 1
        )
        raw = np.hstack([whole, ramps, gaps[:, self.gap_inputs], np.ones((len(whole), 1))])
        return (raw - self.centres) * self.gains

    def groups(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's group but the constant's, and which groups are a column itself."""
        count = columns.max() + 1
        ramps, gaps = count + columns[self.ramp_inputs], 2 * count + columns[self.gap_inputs]
        numbers, groups = np.unique(np.hstack([columns, ramps, gaps]), return_inverse=True)
        return groups, numbers < count
