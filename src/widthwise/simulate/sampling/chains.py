"""What a worker does with one chain: warm it up, record it, and average over it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from widthwise.core.arrays import Floats, in_float64
from widthwise.simulate.sampling.averages import Averages, Draws, average, given_each
from widthwise.simulate.sampling.diagnostics import BATCHES
from widthwise.simulate.sampling.hamiltonian import MOST_STEPS, Chain, Walk, walk
from widthwise.simulate.sampling.marginal import Position
from widthwise.simulate.sampling.target import Target

WARM_UP = 96
_COOLING = 32


class StoredDraws(NamedTuple):
    """A chain's first blocks of draws, and the state from which the others can be made again."""

    kept: list[Position]
    resume: Chain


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
            mean, variance = given_each(self.target, self.probes, positions, rng)
            series.append(np.c_[likelihoods, mean[..., 0], variance])
        return drawn, record, np.concatenate(series)

    def average(self, x_test: Floats, joint: bool, count: int, record: StoredDraws) -> Averages:
        later = self._blocks(record.resume, count - self.target.block * len(record.kept))
        blocks = itertools.chain(record.kept, (drawn.positions for drawn in later))
        draws = Draws(blocks, count, record.resume.stream)
        return average(self.target, x_test, joint, BATCHES, draws)

    def _blocks(self, chain: Chain, draws: int) -> Iterator[Walk]:
        """The next `draws` draws, a block at a time."""
        block, chosen = self.target.block, slice(self.thinning - 1, None, self.thinning)
        for _ in range(draws // block):
            chain, *trace = walk(self.target, chain, np.ones(block * self.thinning), keep=True)
            yield Walk(chain, *jax.tree.map(lambda leaf: leaf[chosen].copy(), trace))
