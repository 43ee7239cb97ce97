"""Repeated rows, which make every kernel singular."""

from typing import NamedTuple

import numpy as np

from widthwise.core.arrays import Floats
from widthwise.core.linalg import spectrum


class DistinctRows(NamedTuple):
    """Each distinct row of `x` in order of first appearance, its mean target and its count."""

    x: Floats
    y: Floats
    counts: Floats


def row_groups(x: Floats) -> np.ndarray:
    """For each row, the number of its group of equal rows, in order of first appearance."""
    numbers: dict[bytes, int] = {}
    # Adding zero turns -0.0 into 0.0, whose bytes differ.
    return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in x + 0.0])


def merge_repeats(x: Floats, y: Floats) -> DistinctRows:
    """Replace equal rows of `x` by one row with their average target."""
    groups = row_groups(x)
    _, first, counts = np.unique(groups, return_index=True, return_counts=True)
    totals = np.zeros((len(first), *y.shape[1:]))
    np.add.at(totals, groups, y)
    return DistinctRows(x[first], (totals.T / counts).T, counts.astype(np.float64))


def counted_modes(kernel: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The positive eigenvalues of a kernel whose rows occur `counts` times, and their vectors.

    A function f of the distinct rows has the amplitudes f @ vectors.
    """
    root = np.sqrt(counts)[:, None]
    # In the order that LAPACK wants, so that it needs no second copy.
    values, vectors = spectrum(np.multiply(root * kernel, root.T, order="F"), overwrite=True)
    return values[values > 0], root * vectors[:, values > 0]
