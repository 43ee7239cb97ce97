"""Averages over up to four inputs, by scrambled Sobol points for one neuron's preactivations.

Every array has a leading axis of independent scrambles, whose spread gives a standard error.
"""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from widthwise.core.arrays import Floats

SCRAMBLES = 8
_WIDENING = 1.5

Factor = tuple[int, str]
"""(i, "a") is the activation's i-th derivative at the inputs that the letter a runs over."""
_Group = tuple[str, tuple[int, ...]]


def white_points(dimensions: int, points: int, seed: int) -> Floats:
    """Standard normal points as (scrambles, dimensions, points); `points` is a power of two."""
    from scipy.special import ndtri  # these two are slow to import
    from scipy.stats.qmc import Sobol

    streams = np.random.default_rng(seed).spawn(SCRAMBLES)
    uniform = np.array([Sobol(dimensions, rng=stream).random(points).T for stream in streams])
    return ndtri(uniform + 2.0**-31)


def widened(white: Floats, root: Floats) -> tuple[Floats, Floats]:
    """Points for the columns of `root`, spread wider along the main ones, and their weights.

    The weights vanish in the tails, where powers of an unbounded activation would be noisiest.
    """
    lengths = np.sum(root**2, axis=0)
    excess = _WIDENING * lengths[:, None] / lengths.sum()
    white = white[:, : len(lengths)]
    weights = np.exp(-np.sum(excess * white**2, axis=1) / 2)
    return np.sqrt(1 + excess) * white, weights / weights.sum(axis=1, keepdims=True)


def mean_and_error(scrambles: Floats) -> tuple[Floats, Floats]:
    """The mean over the first axis, and its standard error."""
    return scrambles.mean(axis=0), scrambles.std(axis=0, ddof=1) / math.sqrt(len(scrambles))


def along(array: Floats, letters: str, axes: str) -> Floats:
    """Rearrange the last axes of `array`, named by `letters`, to broadcast against `axes`."""
    ordered = np.einsum(f"...{letters}->...{''.join(a for a in axes if a in letters)}", array)
    return ordered[..., *(slice(None) if axis in letters else None for axis in axes)]


class Neurons:
    """Weighted draws of a neuron, with a memory of the averages taken so far.

    Args:
        weights: (scrambles, points).
        values: For each named set of inputs, `derivatives_at` them: (4, scrambles, rows, points).
        sets: The set that each letter runs over.
    """

    def __init__(
        self, weights: Floats, values: Mapping[str, Floats], sets: Mapping[str, str]
    ) -> None:
        self._weights, self._values, self.sets = weights, values, sets
        self._known: dict[tuple[_Group, ...], Floats] = {}

    def average(self, factors: Sequence[Factor], axes: str) -> Floats:
        """The mean of a product, as (scrambles, *axes); a letter that is absent has length 1."""
        group = {
            letter: (self.sets[letter], tuple(sorted(i for i, at in factors if at == letter)))
            for _, letter in factors
        }
        # One order for all permutations, with equal groups side by side at the end.
        counts = list(group.values()).count
        letters = sorted(group, key=lambda letter: (counts(group[letter]), group[letter]))
        key = tuple(group[letter] for letter in letters)
        if key not in self._known:
            self._known[key] = np.array([self._table(key, r) for r in range(len(self._weights))])
        return along(self._known[key], "".join(letters), axes)

    def _table(self, groups: Sequence[_Group], scramble: int) -> Floats:
        half = len(groups) // 2
        left, left_index = self._products(groups[:half], scramble)
        right, right_index = self._products(groups[half:], scramble)
        if len(left) < len(right):
            left = left * self._weights[scramble]
        else:
            right = right * self._weights[scramble]
        return (left @ right.T)[:, right_index][left_index]

    def _products(self, groups: Sequence[_Group], scramble: int) -> tuple[Floats, np.ndarray]:
        """The distinct products of up to two groups, and each tuple of inputs' index in them."""
        parts = [
            functools.reduce(np.multiply, (self._values[name][i, scramble] for i in orders))
            for name, orders in groups
        ]
        if len(parts) < 2:
            part = parts[0] if parts else np.ones_like(self._weights[:1])
            return part, np.arange(len(part)).reshape([-1] * len(parts))
        first, second = parts
        if groups[0] != groups[1]:
            products = (first[:, None] * second).reshape(-1, first.shape[1])
            return products, np.arange(len(products)).reshape(len(first), len(second))
        rows, columns = np.triu_indices(len(first))
        index = np.empty((len(first), len(first)), int)
        index[rows, columns] = index[columns, rows] = np.arange(len(rows))
        return first[rows] * first[columns], index
