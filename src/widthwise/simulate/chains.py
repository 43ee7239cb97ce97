"""What a worker does with one chain: warm it up, record it, and average over it."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from widthwise.core.arrays import Floats, bucket, in_float64, pad_to
from widthwise.simulate.diagnostics import BATCHES
from widthwise.simulate.hamiltonian import MOST_STEPS, Chain, move, tuned
from widthwise.simulate.marginal import Position, conditional
from widthwise.simulate.target import Target
from widthwise.simulate.tiles import in_tiles

WARM_UP = 96
_COOLING = 32

# Half precision moves a weight far less than one leapfrog step does.
_compact = jax.jit(lambda position: jax.tree.map(lambda leaf: leaf.astype("float16"), position))


class Record(NamedTuple):
    """The first draws of a chain, and the state from which the others can be made again."""

    kept: list[Position]
    resume: Chain


class Averages(NamedTuple):
    """One chain at the test rows. The first three are for each of `BATCHES` batches of draws.

    Attributes:
        mean: The average conditional mean.
        scatter: The variance of the conditional means within the batch.
        variance: The average conditional variance.
        joint: If asked for, the average conditional covariance, and every conditional mean.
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

    @in_float64
    def warm_up(self, moves: range, chain: Chain) -> Chain:
        """Switch the likelihood on gradually, so that no chain sticks, and tune the step."""
        for index in moves:
            cooling = chain.moves < _COOLING
            power = 1e-3 ** (1 - chain.moves / _COOLING) if cooling else 1.0
            chain = move(self.target, chain, power, MOST_STEPS // 16 if cooling else MOST_STEPS)
            chain = tuned(chain, 1.5 if cooling else 4 / (index % WARM_UP / 3 + 4) ** 1.2)
        return _portable(chain)

    @in_float64
    def record(self, draws: int, keep: int, chain: Chain) -> tuple[Chain, Record, Floats]:
        """The chain after `draws` draws, the first `keep` of them, and series to judge it by."""
        kept: list[Position] = []
        resume, series = chain, []
        for state in itertools.islice(self._draws(chain), draws):
            if len(kept) < keep:
                kept.append(_compact(state.position))
                resume = state
            rng = np.random.default_rng([*state.stream, state.moves, 1])
            mean, variance = self._at(self.probes, _compact(state.position), rng)
            series.append(np.r_[state.log_likelihood, mean[:, 0], variance])
        return _portable(state), Record(jax.device_get(kept), _portable(resume)), np.array(series)

    @in_float64
    def average(self, x_test: Floats, joint: bool, draws: int, record: Record) -> Averages:
        later = (_compact(state.position) for state in self._draws(record.resume))
        positions = itertools.chain(record.kept, later)
        rows, size = len(x_test), draws // BATCHES
        padded = pad_to(x_test, bucket(rows))
        batches, joint_means, covariance = [], [], np.zeros((rows, rows) if joint else 0)
        for batch in range(BATCHES):
            sums: Floats | float = 0.0
            for index, position in enumerate(itertools.islice(positions, size)):
                rng = np.random.default_rng([*record.resume.stream, batch, index, 2])
                mean, variance = self._at(x_test, position, rng)
                if index == 0:
                    origin = mean  # so that large means do not cancel
                shift = mean - origin
                sums += np.stack(np.broadcast_arrays(shift, shift**2, variance[:, None]))
                if joint:
                    unseen = self.target.unseen(rng, len(padded))
                    mean, within = jax.device_get(self._given(True, position, unseen, padded))
                    joint_means.append(mean[:rows].ravel())
                    covariance += within[:rows, :rows] / draws
            shift, square, variance = np.asarray(sums) / size
            batches.append((origin + shift, np.maximum(square - shift**2, 0), variance))
        mean, scatter, variance = np.stack(batches, axis=1)
        return Averages(
            mean, scatter, variance, (covariance, np.array(joint_means)) if joint else None
        )

    def _draws(self, chain: Chain) -> Iterator[Chain]:
        while True:
            for _ in range(self.thinning):
                chain = move(self.target, chain)
            yield chain

    def _given(self, joint: bool, position: Position, unseen: list, x: Floats) -> tuple:
        target = self.target
        x = x / math.sqrt(x.shape[1])
        return conditional(target.net.phi, joint, target.data, position, unseen, x)

    def _at(self, x: Floats, position: Position, rng: np.random.Generator) -> tuple[Floats, Floats]:
        given = functools.partial(self._given, False, position, self.target.unseen(rng, 1))
        return in_tiles(given, x, axis=0)


def _portable(chain: Chain) -> Chain:
    return chain._replace(position=jax.device_get(chain.position))
