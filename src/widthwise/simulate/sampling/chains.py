"""What a worker does with one chain: warm it up, record it, and average over it."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, bucket, in_float64, pad_to
from widthwise.models.trees import over_batch
from widthwise.simulate.sampling.diagnostics import BATCHES
from widthwise.simulate.sampling.hamiltonian import MOST_STEPS, Chain, Walk, walk
from widthwise.simulate.sampling.marginal import Observations, Position, conditional
from widthwise.simulate.sampling.target import Target
from widthwise.simulate.tiles import in_tiles

WARM_UP = 96
_COOLING = 32


class StoredDraws(NamedTuple):
    """A chain's first blocks of draws, and the state from which the others can be made again."""

    kept: list[Position]
    resume: Chain


class Averages(NamedTuple):
    """One chain at the test rows. The first three are for each of `BATCHES` batches of draws.

    Attributes:
        mean: The average conditional mean.
        scatter: The variance of the conditional means within the batch.
        variance: The average conditional variance.
        joint: If asked for, the covariance of the flattened outputs, and the mean it is about.
    """

    mean: Floats
    scatter: Floats
    variance: Floats
    joint: tuple[Floats, Floats] | None


@dataclass(frozen=True)
class Sampler:
    """Chains that make `thinning` moves a draw. `probes` are the rows at which mixing is judged."""

    target: Target
    probes: Floats
    thinning: int

    def warm_up(self, part: slice, chain: Chain) -> Chain:
        """Tune the step. A new chain meets the likelihood gradually, so that it does not stick."""
        index = np.arange(WARM_UP)[part]
        heat = np.maximum(1 - (chain.moves + index - part.start) / _COOLING, 0)
        gains = np.where(heat, 1.5, 12 / (index + 12) ** 1.05)
        most_steps = np.where(heat, MOST_STEPS // 16, MOST_STEPS)
        return walk(self.target, chain, 1e-3**heat, gains=gains, most_steps=most_steps).chain

    @in_float64
    def record(self, draws: int, keep: int, chain: Chain) -> tuple[Chain, StoredDraws, Floats]:
        """The chain after `draws` draws, the first `keep` of them, and series to judge it by."""
        record, series = StoredDraws([], chain), []
        for drawn, likelihoods, positions in self._blocks(chain, draws):
            if (len(record.kept) + 1) * self.target.block <= keep:
                record = StoredDraws([*record.kept, positions], drawn)
            rng = np.random.default_rng([*drawn.stream, drawn.moves, 1])
            mean, variance = self._at(self.probes, positions, rng)
            series.append(np.c_[likelihoods, mean[..., 0], variance])
        return drawn, record, np.concatenate(series)

    @in_float64
    def average(self, x_test: Floats, joint: bool, draws: int, record: StoredDraws) -> Averages:
        block, size = self.target.block, draws // BATCHES
        later = self._blocks(record.resume, draws - block * len(record.kept))
        sums = np.zeros((3, BATCHES, len(x_test), self.target.data.y.shape[1]))
        joint_sums: list[Floats] = []
        for index, positions in enumerate(
            itertools.chain(record.kept, (drawn.positions for drawn in later))
        ):
            rng = np.random.default_rng([*record.resume.stream, index, 2])
            means, variances = self._at(x_test, positions, rng)
            if index == 0:
                origin = means[0]  # so that large means do not cancel
            for draw, shift, variance in zip(
                itertools.count(index * block), means - origin, variances
            ):
                sums[:, draw // size] += np.broadcast_arrays(shift, shift**2, variance[:, None])
            if joint:
                parts = self._jointly(x_test, positions, rng, origin)
                joint_sums = list(map(np.add, joint_sums, parts)) if joint_sums else parts
        shift, square, variance = sums / size
        together = None
        if joint:
            offset, second_moment = (total / draws for total in joint_sums)
            together = second_moment - np.outer(offset, offset), origin.ravel() + offset
        return Averages(origin + shift, np.maximum(square - shift**2, 0), variance, together)

    def _blocks(self, chain: Chain, draws: int) -> Iterator[Walk]:
        """The next `draws` draws, a block at a time."""
        block, chosen = self.target.block, slice(self.thinning - 1, None, self.thinning)
        for _ in range(draws // block):
            chain, *trace = walk(self.target, chain, np.ones(block * self.thinning), keep=True)
            yield Walk(chain, *jax.tree.map(lambda leaf: leaf[chosen].copy(), trace))

    def _at(self, x: Floats, positions: Position, rng: np.random.Generator) -> list[Floats]:
        """Each draw's conditional means and variances."""
        unseen = self.target.unseen(rng, 1)
        return in_tiles(functools.partial(self._given, False, positions, unseen), x, axis=1)

    def _jointly(
        self, x: Floats, positions: Position, rng: np.random.Generator, origin: Floats
    ) -> list[Floats]:
        """The flattened outputs' first and second moments about `origin`, summed over draws."""
        rows, padded = len(x), pad_to(x, bucket(len(x)))
        unseen = self.target.unseen(rng, len(padded))
        means, covariances = jax.device_get(self._given(True, positions, unseen, padded))
        shifts = (means[:, :rows] - origin).reshape(len(means), -1)
        within = np.kron(covariances.sum(axis=0)[:rows, :rows], np.eye(origin.shape[1]))
        return [shifts.sum(axis=0), within + shifts.T @ shifts]

    def _given(self, joint: bool, positions: Position, unseen: list, x: Floats) -> tuple:
        return _conditionals(joint, self.target.data, (positions, unseen), x)


@functools.partial(jax.jit, static_argnums=0)
def _conditionals(joint: bool, data: Observations, draws: tuple, x: Array) -> tuple[Array, Array]:
    return over_batch(lambda draw: conditional(joint, data, draw[0], draw[1], x), draws)
