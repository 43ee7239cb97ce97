"""Tell copies of a row, which add nothing, from equal rows that were each observed."""

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.repeats import row_groups

# With one feature, every row is expected as often as it occurs: up to four are then copies,
# the most that the Wine Quality table has of one row.
_MOST_COPIES = 4
_USUAL = 0.75  # a value in more of the rows, like the 0 of an indicator, tells no rows apart


def observations(x: Floats, y: Floats) -> np.ndarray:
    """For each row, the number of its observation. Copies share one."""
    groups = row_groups(np.column_stack([x, y]))
    if groups.max() + 1 == len(groups):
        return groups
    own_numbers = len(x) + np.arange(len(x))
    return np.unique(np.where(_is_common(x), own_numbers, groups), return_inverse=True)[1]


def counted_rows(x: Floats, y: Floats) -> np.ndarray:
    """The rows to learn from: all but the copies."""
    return np.flatnonzero(_stands_out(x, y) | _is_common(x))


def informative_rows(x: Floats, y: Floats) -> np.ndarray:
    """The rows to choose a noise by.

    Equal rows pass for exact repeat measurements, and would drive the noise of all the others to
    0. So they count once, unless the table is one of counts, where most inputs are common.
    """
    distinct = np.unique(row_groups(x), return_index=True)[1]
    if _is_common(x)[distinct].mean() >= 0.5:
        return counted_rows(x, y)
    return np.flatnonzero(_stands_out(x, y))


def _stands_out(x: Floats, y: Floats) -> np.ndarray:
    """The first of equal inputs, and all of them if their targets differ."""
    groups = row_groups(x)
    first = np.unique(groups, return_index=True)[1][groups]
    disagreeing = np.isin(groups, groups[(y != y[first]).reshape(len(y), -1).any(axis=1)])
    return disagreeing | (first == np.arange(len(x)))


def _is_common(x: Floats) -> np.ndarray:
    """Which inputs would recur by chance, were the columns independent, as those of a survey do."""
    expected = np.full(len(x), float(len(x)))
    for column in x.T:
        _, numbers, counts = np.unique(column, return_inverse=True, return_counts=True)
        shares = counts[numbers] / len(x)
        expected *= np.where(shares < _USUAL, shares, 1.0)
        if expected.max() <= _MOST_COPIES:
            break
    return expected > _MOST_COPIES + 1e-9
