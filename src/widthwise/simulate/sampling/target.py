"""The distribution that the chains sample, set up from a network and its data."""

import math

import jax
import numpy as np

from widthwise.core.arrays import Floats, bucket, in_float64, pad_to
from widthwise.core.errors import OutOfRange
from widthwise.core.limits import require_memory
from widthwise.core.linalg import spectrum
from widthwise.core.repeats import merge_repeats
from widthwise.networks.mlp import MLP
from widthwise.simulate.layers import Stack, finite_widths, hidden_shapes, scales_of
from widthwise.simulate.sampling.marginal import Observations, Position, features
from widthwise.simulate.work import nominal_seconds

# From this many neurons a row, factorising a layer's Gram matrix is cheaper than its weights.
_WIDE = 4
_FLOAT32_CONDITION = 1e5
_DRAWS_FOR_SPAN = 8
_BLOCK = 8
_QUICK_FORCE = 5e-4

_features = jax.jit(features, static_argnums=0)


class Target:
    """Sizes and padded data. Equal rows are one observation of their mean, with less noise.

    Attributes:
        constant: What the log evidence has beyond `log_likelihood`.
        floats: The memory that a chain needs.
        size: The length of a position.
        block: How many moves, or draws, one compiled call takes.
        fast: Whether float32 is enough for the forces. Acceptance is always decided in float64.
    """

    def __init__(self, net: MLP, x: Floats, y: Floats, noise: float) -> None:
        self.net, self.widths = net, finite_widths(net)
        targets = y.reshape(len(y), -1)
        _require_moderate(targets)
        distinct = merge_repeats(x / math.sqrt(x.shape[1]), targets)
        count, outputs = distinct.y.shape
        require_memory("Sampling real networks", count, self._floats)
        rows = bucket(count, 4)
        self.floats = self._floats(rows)
        bias = np.full(count, math.sqrt(net.bias_variance))
        first = pad_to(np.c_[math.sqrt(net.weight_variance) * distinct.x, bias], rows)
        basis = np.linalg.qr(first.T)[0] if first.shape[1] > rows else np.eye(first.shape[1])
        present, weights = pad_to(np.ones(count), rows), pad_to(np.sqrt(distinct.counts), rows)
        mixed = weights[:, None] * pad_to(distinct.y, rows)
        noises = np.where(present, noise, 1.0)
        self.data = Observations(
            scales_of(net), basis, first @ basis, present, weights, mixed, noises
        )
        self._shapes = [(1, basis.shape[1], self.widths[0]), *self._hidden(rows)]
        self._all_weights = [False] + [
            fan_in < _WIDE * rows for _, fan_in, _ in hidden_shapes(self.widths)
        ]
        self.size = sum(map(math.prod, self._shapes))
        self.constant = -targets.size * math.log(2 * math.pi) / 2
        if noise:
            scatter = max(np.sum(targets**2) - np.sum(mixed**2), 0.0) if count < len(x) else 0.0
            self.constant -= (scatter / noise + (len(x) - count) * outputs * math.log(noise)) / 2
        self.fast = False
        self.block = _BLOCK if self.force_work < _QUICK_FORCE else 1

    def _hidden(self, rows: int) -> list[tuple[int, int, int]]:
        return [
            (layers, fan_in + 1 if fan_in < _WIDE * rows else rows, fan_out)
            for layers, fan_in, fan_out in hidden_shapes(self.widths)
        ]

    def _floats(self, rows: int) -> float:
        weights = sum(map(math.prod, self._hidden(rows)))
        return 2 * (16 * weights + 8 * rows * sum(self.widths))

    @in_float64
    def calibrate(self) -> None:
        """Look at networks from the prior, for the precision and, without noise, the span."""
        rng, data = np.random.default_rng(0), self.data
        noise = data.noise[0]
        draws = [
            data.mix[:, None] * np.asarray(_features(self.net.phi, data, self.position(flat)))
            for flat in (
                rng.standard_normal(self.size) for _ in range(1 if noise else _DRAWS_FOR_SPAN)
            )
        ]
        _require_moderate(np.array(draws))
        if noise:
            signal = max(np.sum(draws[0] ** 2), np.sum(data.y**2) / data.y.shape[1])
            well_scaled = signal / _FLOAT32_CONDITION < noise and 1e-12 < noise < 1e12
            self.fast = well_scaled and all(self._all_weights[1:])
        else:
            self._restrict_to_span(np.concatenate(draws, axis=1), draws[0])

    def _restrict_to_span(self, pooled: Floats, single: Floats) -> None:
        """Observe only the combinations of rows in which networks vary; fit the rest as they do."""
        data, (rows, neurons) = self.data, single.shape
        require_memory("Sampling without noise", rows, lambda rows: 6 * rows**2)
        values, vectors = spectrum(pooled @ pooled.T)
        span = vectors[:, values > 0].T
        if len(span) > (free := neurons - (self.net.bias_variance == 0)):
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
        position, ends = [], np.cumsum([math.prod(shape) for shape in self._shapes])
        parts = np.split(flat, ends[:-1], axis=-1)
        for part, shape, whole in zip(parts, self._shapes, self._all_weights, strict=True):
            part = part.reshape(*flat.shape[:-1], *shape)
            position.append(Stack(part[..., :-1, :], part[..., -1:, :]) if whole else part)
        return position

    def unseen(self, rng: np.random.Generator, rows: int) -> list[Floats | None]:
        """What `conditional` needs for a block of draws, with so many test rows drawn jointly."""
        fan_ins = [len(self.data.basis)] + [n + 1 for _, n, _ in hidden_shapes(self.widths)]
        return [
            None if whole else rng.standard_normal((self.block, layers, min(rows, fan_in), fan_out))
            for (layers, _, fan_out), fan_in, whole in zip(
                self._shapes, fan_ins, self._all_weights, strict=True
            )
        ]

    @property
    def force_work(self) -> float:
        """The work of one leapfrog step, in float64."""
        rows, last = len(self.data.x), self.widths[-1]
        side = min(rows, last)
        flops = 4 * side * rows * last + side**3
        for shape, whole in zip(self._shapes, [True, *self._all_weights[1:]], strict=True):
            flops += (6 if whole else 12) * rows * math.prod(shape)
            flops += 0 if whole else 8 * shape[0] * rows**3
        numbers = 2 * self.size + 5 * rows * sum(self.widths)
        return nominal_seconds(flops, numbers, self.net.depth + 1)

    def work(self, moves: float, kicks: float) -> float:
        """Besides its kicks, a move evaluates the likelihood, the probes and the test rows."""
        return float(self.force_work * (2 * moves + kicks / (2 if self.fast else 1)))


def _require_moderate(values: Floats) -> None:
    if not (np.abs(values) < 1e100).all():
        raise OutOfRange("The likelihood overflows: rescale the data or the network's variances.")
