"""Notice numbers such as -999, which instruments and surveys write for a missing value."""

import numpy as np

from widthwise.tables.reading.cells import Cells

_NINES = [*(10.0**digits - less for digits in range(2, 10) for less in (1, 2)), 99.9, 99.99, 999.9]
_CODES = np.array(
    [
        *(sign * code for sign in (1, -1) for code in (*_NINES, 9999.9, 777, 888, 7777, 8888)),
        *(-float(digit * power) for digit in (1, 2, 5, 9) for power in (100, 1000, 10_000)),
        *(-1, -9, -77, -88, -127, -128, -32767, -32768, 32767, 65535),
    ]
)
_FAR = 2  # times the range of the other values, beyond their nearer end
_FEWEST_OTHERS = 8


def are_codes(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Which values are usual codes that stand apart from others between `low` and `high`."""
    far = np.maximum(low - values, values - high) > _FAR * (high - low)
    return np.isin(values, _CODES) & (far | ((values < -9) & (low >= 0)))


def check_for_codes(cells: Cells, values: np.ndarray) -> list[str]:
    """Stop at a code that recurs. One that does not may be an outlier, and gets a remark."""
    if np.fmin.reduce(values) not in _CODES and np.fmax.reduce(values) not in _CODES:
        return []
    others = values[~np.isin(values, _CODES) & ~np.isnan(values)]
    if len(others) < _FEWEST_OTHERS or (low := others.min()) == (high := others.max()):
        return []
    remarks = []
    for code in np.unique(values[are_codes(values, low, high)]):
        row, *repeats = np.flatnonzero(values == code).tolist()
        doubt = cells.error(
            row,
            f"which looks like a code for a missing value, as the others run from {low:g} to "
            f"{high:g}: say so with --missing {cells.texts[row]!r}, or keep it with "
            f"--missing {cells.name + '='!r}",
        )
        if repeats:
            raise doubt
        remarks.append(str(doubt))
    return remarks
