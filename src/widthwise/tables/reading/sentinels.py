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


def refuse_sentinels(cells: Cells, values: np.ndarray) -> None:
    """Stop at a usual code that stands apart from the column's other values."""
    if np.fmin.reduce(values) not in _CODES and np.fmax.reduce(values) not in _CODES:
        return
    coded = np.isin(values, _CODES)
    others = values[~coded & ~np.isnan(values)]
    if len(others) < _FEWEST_OTHERS or (low := others.min()) == (high := others.max()):
        return
    for code, count in zip(*np.unique(values[coded], return_counts=True), strict=True):
        far = max(low - code, code - high) > _FAR * (high - low)
        lone_negative = code < -9 and low >= 0
        if (far or lone_negative) and (count > 1 or abs(code) in _NINES):
            row = int(np.argmax(values == code))
            marker, column = cells.texts[row], cells.name
            raise cells.error(
                row,
                f"which looks like a code for a missing value, as the others run from {low:g} to "
                f"{high:g}: say so with --missing {marker!r}, or keep it with "
                f"--missing {column + '='!r}",
            )
