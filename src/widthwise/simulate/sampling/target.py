"""The distribution that the chains sample, set up from a network and its data."""

import math
from collections.abc import Iterator

import numpy as np

from widthwise.core.arrays import Floats, bucket, in_float64, pad_to
from widthwise.core.compilation import bounded_jit
from widthwise.core.errors import InvalidInput, OutOfRange
from widthwise.core.limits import require_memory
from widthwise.core.linalg import spectrum
from widthwise.core.repeats import merge_repeats
from widthwise.core.work import nominal_seconds
from widthwise.models.layered import LayeredModel, in_own_span
from widthwise.networks.network import Network
from widthwise.simulate.sampling.marginal import Observations, Position, as_position, features

# From this many neurons a row, factorising a layer's Gram matrix is cheaper than its weights.
_WIDE = 4
_FLOAT32_CONDITION = 1e5
_DRAWS_FOR_SPAN = 8
_BLOCK = 8
_QUICK_FORCE = 5e-4

_features = bounded_jit(features)


class Target:
    """Sizes and padded data. Equal rows are one observation of their mean, with less noise.

    Attributes:
        constant: What the log evidence has beyond `log_likelihood`.
        signal: The summed square of one output over the rows: a network's, or the targets'.
        floats: The memory that a chain needs.
        size: The length of a position.
        shapes, all_weights: What is sampled of each stack, and whether that is all of it.
        block: How many moves, or draws, one compiled call takes.
        condition: A bound on the condition number of the likelihood's covariance; infinite where
            float32 would not do for other reasons.
    """

    def __init__(self, net: Network, x: Floats, y: Floats, noise: float) -> None:
        targets = y.reshape(len(y), -1)
        self.model = model = LayeredModel.of(net, x.shape[1:], targets.shape[1])
        if len(model.stacks) == 1:
            raise InvalidInput("This network has no hidden weights to sample: use ww.posterior.")
        _require_moderate(targets)
        distinct = merge_repeats(x, targets)
        count, outputs = distinct.y.shape
        require_memory("Sampling real networks", count, self._floats)
        rows = bucket(count, 4)
        self.floats = self._floats(rows)
        inputs, basis = in_own_span(model, pad_to(distinct.x, rows))
        present, weights = pad_to(np.ones(count), rows), pad_to(np.sqrt(distinct.counts), rows)
        mixed = weights[:, None] * pad_to(distinct.y, rows)
        noises = np.where(present, noise, 1.0)
        self.data = Observations(model, basis, inputs, present, weights, mixed, noises)
        self.shapes, self.all_weights = zip(*self._sampled(rows), strict=True)
        self.size = sum(map(math.prod, self.shapes))
        self.constant = -targets.size * math.log(2 * math.pi) / 2
        if noise:
            scatter = max(np.sum(targets**2) - np.sum(mixed**2), 0.0) if count < len(x) else 0.0
            self.constant -= (scatter / noise + (len(x) - count) * outputs * math.log(noise)) / 2
        self.condition = math.inf
        self.block = _BLOCK if self.force_work < _QUICK_FORCE else 1

    def _sampled(self, rows: int) -> Iterator[tuple[tuple[int, int, int], bool]]:
        """The shape of what is sampled of each hidden stack, and whether that is all of it."""
        for index, (layers, (fan_in, fan_out, positions, *_)) in enumerate(self.model.stacks[:-1]):
            if index == 0 and self.model.starts_dense:
                fan_in = min(fan_in, rows)
            whole = positions > 1 or fan_in < _WIDE * rows
            yield (layers, fan_in + 1 if whole else rows, fan_out), whole

    def _floats(self, rows: int) -> float:
        weights = sum(math.prod(shape) for shape, _ in self._sampled(rows))
        return 2 * (16 * weights + 8 * rows * self.model.values)

    @in_float64
    def calibrate(self) -> None:
        """Look at networks from the prior, for the precision and, without noise, the span."""
        rng, data = np.random.default_rng(0), self.data
        noise = data.noise[0]
        draws = [
            data.mix[:, None] * np.asarray(_features(data, self.position(flat)))
            for flat in (
                rng.standard_normal(self.size) for _ in range(1 if noise else _DRAWS_FOR_SPAN)
            )
        ]
        _require_moderate(np.array(draws))
        self.signal = signal = float(
            max(np.sum(draws[0] ** 2), np.sum(data.y**2) / data.y.shape[1]) or 1.0
        )
        if noise:
            if 1e-12 < noise < 1e12 and all(self.all_weights):
                self.condition = float(signal / noise)
        else:
            self._restrict_to_span(np.concatenate(draws, axis=1), draws[0])

    @property
    def fast(self) -> bool:
        """Whether float32 is enough for exact chains' forces. Acceptance is decided in float64."""
        return self.condition < _FLOAT32_CONDITION

    def _restrict_to_span(self, pooled: Floats, single: Floats) -> None:
        """Observe only the combinations of rows in which networks vary; fit the rest as they do."""
        data, (rows, neurons) = self.data, single.shape
        require_memory("Sampling without noise", rows, lambda rows: 6 * rows**2)
        values, vectors = spectrum(pooled @ pooled.T)
        span = vectors[:, values > 0].T
        if len(span) > (free := neurons - (self.model.readout.bias_variance == 0)):
            raise OutOfRange(
                f"Without noise, a readout of {free:,} weights cannot fit {len(span):,} "
                "independent rows: give some noise, or make the last layer at least that wide."
            )
        self.constant = -len(span) * data.y.shape[1] * math.log(2 * math.pi) / 2
        self.data = data._replace(
            mix=pad_to(span * data.mix, rows),
            y=pad_to(span @ data.y, rows),
            noise=1 - pad_to(np.ones(len(span)), rows),
        )

    def position(self, flat: np.ndarray) -> Position:
        """`size` numbers on the last axis, as the layers' weights."""
        return as_position(self.matrices(flat), self.all_weights)

    def matrices(self, flat: np.ndarray) -> list[np.ndarray]:
        """The same numbers, in `shapes`."""
        parts = np.split(flat, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1], axis=-1)
        pairs = zip(parts, self.shapes, strict=True)
        return [part.reshape(*flat.shape[:-1], *shape) for part, shape in pairs]

    def unseen(self, rng: np.random.Generator, rows: int) -> list[Floats | None]:
        """What `conditional` needs for a block of draws, with so many test rows drawn jointly."""
        unseen: list[Floats | None] = []
        for (layers, each), whole in zip(self.model.stacks, self.all_weights, strict=False):
            in_span = not unseen and self.data.basis is not None
            shape = self.block, layers, min(rows, each.fan_in + (not in_span)), each.fan_out
            unseen.append(rng.standard_normal(shape) if in_span or not whole else None)
        return unseen

    @property
    def force_work(self) -> float:
        """The work of one leapfrog step, in float64."""
        rows, last, stacks = len(self.data.x), self.model.readout.fan_in, self.model.stacks
        side = min(rows, last)
        flops = 4 * side * rows * last + side**3
        for shape, whole, (_, each) in zip(self.shapes, self.all_weights, stacks, strict=False):
            flops += (6 if whole else 12) * rows * each.positions * math.prod(shape)
            flops += 0 if whole else 8 * shape[0] * rows**3
        numbers = 2 * self.size + 5 * rows * self.model.values
        return nominal_seconds(flops, numbers, sum(layers for layers, _ in stacks))

    def work(self, moves: float, kicks: float) -> float:
        """Besides its kicks, a move evaluates the likelihood, the probes and the test rows."""
        return float(self.force_work * (2 * moves + kicks / (2 if self.fast else 1)))


def _require_moderate(values: Floats) -> None:
    if not (np.abs(values) < 1e100).all():
        raise OutOfRange("The likelihood overflows: rescale the data or the network's variances.")
