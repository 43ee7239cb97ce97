"""Merge equal rows, and tell copies, which say nothing of the noise, from repeated observations."""

from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats, blocks
from widthwise.core.errors import InvalidInput
from widthwise.core.limits import require_host_memory
from widthwise.core.repeats import row_groups
from widthwise.tables.fitting.standardising import Scaler

# With one feature, every row is expected as often as it occurs: up to four are then copies,
# the most that the Wine Quality table has of one row.
_MOST_COPIES = 4
_USUAL = 0.75  # a value in more of the rows, like the 0 of an indicator, tells no rows apart
# A near copy is so much nearer than the eighth neighbour that few other rows would be, and
# within the rounding of a standardised column to one decimal, with some room.
_NEIGHBOUR, _BY_CHANCE, _NEAREST_SHARE, _ROUNDING = 8, 0.02, 0.2, 0.06
# Some rows are that near by chance. So unless many are, a copy must be closer still.
_MANY, _CLOSER = 0.15, 20
_ROWS_FOR_DIMENSION = 128


class Observations(NamedTuple):
    """A table's distinct rows, in an order that does not depend on the table's.

    Attributes:
        y: (rows, outputs).
        weights: Each row's precision; 1 for a typical single observation.
        counts: How many times it was observed, as opposed to copied.
        replicates: How many of those may speak of the noise.
    """

    x: Floats
    y: Floats
    weights: Floats
    counts: Floats
    replicates: Floats

    @property
    def votes(self) -> Floats:
        """Each row's say in how large errors are: no more than its replicates have."""
        return np.minimum(self.weights, self.replicates)

    def take(self, rows: np.ndarray | slice) -> "Observations":
        return Observations(*(each[rows] for each in self))


def observe(
    x: Floats,
    y: Floats,
    weights: Floats | None = None,
    *,
    classes: bool = False,
    whole: bool = False,
    seed: int = 0,
) -> Observations:
    """The shuffled distinct rows. A row that occurs twice is one of twice the weight.

    With `whole`, the weights are whole numbers, for real networks to see each row so often.
    """
    y, given = y.reshape(len(y), -1), np.ones(len(x)) if weights is None else weights
    x, y, given = x[given > 0], y[given > 0], given[given > 0]
    groups, first = _copy_groups(x, y)
    x, y, totals, times = x[first], y[first], np.bincount(groups, given), np.bincount(groups)
    # Whole weights on targets that recur are a table of counts, written short.
    if not (given % 1).any() and (classes or 3 * row_groups(y).max() < 2 * len(y) - 2):
        times = totals
    counts, replicates = (
        np.where(_were_observed(x, times, c), times, 1.0) for c in (True, classes)
    )
    if whole and (given % 1).any():
        raise InvalidInput("At a finite width a weight repeats its row, so it must be whole.")
    unit = np.median(totals / counts)
    if whole:
        unit = np.gcd.reduce(np.append(totals, totals // counts).astype(int))
    order = np.random.default_rng(seed).permutation(len(x))
    return Observations(x, y, totals / unit, counts, replicates).take(order)


def observation_numbers(x: Floats, y: Floats) -> np.ndarray:
    """For each row, the number of its observation, by first appearance. Copies share one."""
    groups, first = _copy_groups(x, y.reshape(len(y), -1))
    common = _is_common(x[first], np.bincount(groups))[groups]
    return row_groups(np.where(common, len(x) + np.arange(len(x)), groups)[:, None])


def informative_rows(x: Floats, y: Floats) -> np.ndarray:
    """The rows that say something of the noise: all but the copies."""
    groups, first = _copy_groups(x, y.reshape(len(y), -1))
    observed = _were_observed(x[first], np.bincount(groups), all_common=False)[groups]
    return np.union1d(first, np.flatnonzero(observed))


def _copy_groups(x: Floats, y: Floats) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group of equal or rounded copies, and a row for each group, in sorted order."""
    table = np.column_stack([x, y])
    keys = np.ascontiguousarray(np.nan_to_num(table + 0.0, nan=np.inf))
    as_bytes = keys.view(f"V{keys[0].nbytes}")[:, 0]
    _, first, groups = np.unique(as_bytes, return_index=True, return_inverse=True)
    # The search takes as long as a kernel would, so a table that cannot be fitted stops here.
    require_host_memory("Fitting", len(first), lambda rows: 1.2 * rows**2, "distinct rows")
    leaders, merged = np.unique(_near_leaders(table[first]), return_inverse=True)
    return merged[groups], first[leaders]


def _near_leaders(table: Floats) -> np.ndarray:
    """For each of these distinct rows, the first that is a rounded or jittered copy, or itself.

    Rows on a curve, as without noise, are near far more often than rows that fill their columns.
    So the dimension that they do fill judges a pair, unless its digits show a rounding.
    """
    alone = np.arange(len(table))
    gaps, z = np.isnan(table), Scaler.of(table).apply(table)
    continuous = np.sum(np.count_nonzero(np.diff(np.sort(z, axis=0), axis=0), axis=0) > 1)
    if len(z) <= 2 or not continuous:
        return alone
    z, rank = np.hstack([z, gaps[:, gaps.any(axis=0)]]), min(_NEIGHBOUR, len(z) - 1)
    squares, close, loose = np.sum(z**2, axis=1), alone.copy(), alone.copy()

    def squared_distances(rows: slice) -> Floats:
        return squares[rows, None] + (squares - 2 * z[rows] @ z.T)

    sample = squared_distances(slice(None, None, len(z) // _ROWS_FOR_DIMENSION + 1))
    dimensions = np.array([continuous, min(_dimension(sample, rank), continuous)])
    shares = np.minimum((_BY_CHANCE / _NEIGHBOUR) ** (1 / dimensions), _NEAREST_SHARE)
    for block in blocks(len(z), 2**18 // len(z) + 1):
        distances = squared_distances(block)
        near = distances < _ROUNDING**2 * continuous
        for row in np.flatnonzero(np.count_nonzero(near, axis=1) > 1):
            own, reaches = block.start + row, shares**2 * np.partition(distances[row], rank)[rank]
            others = np.flatnonzero(near[row, :own] & (distances[row, :own] <= reaches[0]))
            reach = np.where(_are_roundings(table[own], table[others]), *reaches)
            for leaders, limit in (close, reach / _CLOSER**2), (loose, reach):
                leaders[own] = leaders[others[distances[row, others] <= limit].min(initial=own)]
    return loose if np.mean(loose != alone) > _MANY else close


def _dimension(squared_distances: Floats, rank: int) -> float:
    """In d dimensions, twice as many neighbours reach 2^(1/d) times as far."""
    ranks = [rank // 2, rank]
    inner, outer = np.maximum(np.partition(squared_distances, ranks)[:, ranks], 1e-12).T
    return max(2 / (np.log2(outer / inner).mean() + 1e-12), 1.0)


def _are_roundings(row: Floats, others: Floats) -> np.ndarray:
    """Which others differ from `row` only in decimal places where one of the two has run out."""
    with np.errstate(all="ignore"):
        apart = np.abs(others - row)
        unit = 10 ** np.ceil(np.log10(apart) + 1e-6)
        whole = [np.abs(each - np.rint(each)) < 1e-6 for each in (row / unit, others / unit)]
    return np.all(~(apart > 0) | whole[0] | whole[1], axis=1)


def _were_observed(x: Floats, times: np.ndarray, all_common: bool) -> np.ndarray:
    """Which distinct rows were observed each time that they occur.

    Those whose inputs also occur with another target were. So were those that chance would repeat.
    But a few such would set the noise of all the others, so they count only with `all_common`, or
    in a table of counts, where they are the most.
    """
    inputs, common = row_groups(x), _is_common(x, times)
    of_counts = all_common or common[np.unique(inputs, return_index=True)[1]].mean() >= 0.5
    return (np.bincount(inputs)[inputs] > 1) | (common & of_counts)


def _is_common(x: Floats, times: np.ndarray) -> np.ndarray:
    """Which inputs would recur by chance, were the columns independent, as those of a survey do."""
    expected = np.full(len(x), float(times.sum()))
    for column in x.T:
        numbers = np.unique(column, return_inverse=True)[1]
        shares = np.bincount(numbers, times)[numbers] / times.sum()
        expected *= np.where(shares < _USUAL, shares, 1.0)
        if expected.max() <= _MOST_COPIES:
            break
    return expected > _MOST_COPIES + 1e-9
