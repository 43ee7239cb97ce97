"""Each hidden layer's sampled share of the first-order sums, kept chunk by chunk.

A chunk is drawn again from its key whenever it is needed, so a fit keeps a few numbers a neuron.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from widthwise.bayes.first_order import neurons, roots
from widthwise.bayes.first_order.neurons import CHUNK, LEADING, Draw
from widthwise.core.arrays import Floats, pad_to
from widthwise.core.roots import fresh_root
from widthwise.core.work import nominal_seconds
from widthwise.networks.activations import Activation
from widthwise.prior.response import LayerResponse

TILE = 128
_PILOTS = 2
_SETTLED_STRETCH = 2.5  # a larger one means heavy tails, which one pilot has not seen well
_CALL_COST = 4e7  # drawing a chunk and starting its programs, as floating-point operations


class Setting(NamedTuple):
    """What all layers share: the Gaussian process that we expand about, and the arrays' form.

    Attributes:
        alpha, precision: M y, as (rows, outputs), and M.
        probe_root: Padded, with M = probe_root^T probe_root. Its type is the working precision.
        smooth: Whether the results must be smooth in the problem; they then serve no test rows.
    """

    phi: Activation
    alpha: Floats
    precision: Floats
    probe_root: np.ndarray
    smooth: bool

    @property
    def size(self) -> int:
        """The number of training rows, with padding."""
        return len(self.probe_root)

    def padded(self, array: Any, *shape: int) -> np.ndarray:
        return pad_to(np.asarray(array, self.probe_root.dtype), *shape)


class Rows(NamedTuple):
    """Rows to predict at: r on the training rows, and a layer's response across and among them.

    Without responses, r lies within the training rows. If `own` has matrices, the rows are joint.
    """

    r: Floats
    cross: LayerResponse | None = None
    own: LayerResponse | None = None

    @property
    def joint(self) -> bool:
        return self.own is not None and self.own.nngp.ndim == 2


class Tile(NamedTuple):
    """Up to `TILE` test rows, or all joint ones, padded so that every tile runs the same program.

    `present` is r at the test rows themselves: 1, or 0 where it lies within the training rows.
    """

    root: Any
    r: Any
    cross: Any
    own: Any
    present: Any


class Learned(NamedTuple):
    """What a chunk gives on the training rows.

    Attributes:
        mean_change, evidence: Sig alpha as (outputs, rows), and the change in log evidence.
        record: What prediction needs to know of each neuron.
        influence: Roughly the size of each neuron's share of Sig alpha, before importance weights.
        control: The best weight for the layer's control variate, if it has one.
    """

    mean_change: Array
    evidence: Array
    record: Any
    influence: Array
    control: Any = None


class Chunk(NamedTuple):
    """Neurons: any `Learned.record`, their activations on the training rows, and the probes."""

    draw: Draw
    record: Any
    p: Any = None
    probes: Any = None


class LayerSampler(ABC):
    """One layer's chunks so far.

    Attributes:
        mean_changes: Each chunk's Sig alpha on the training rows, as (rows, outputs).
        evidences: Each chunk's change in log evidence.
        mean_cost, variance_cost: The work of a chunk, for the mean and for the variance.
    """

    mean_cost: float
    variance_cost: float
    _training: Any
    _variance_neurons: int  # how many of a chunk's neurons serve the variance
    _mean_needs_training_rows: bool

    def __init__(self, setting: Setting, layer: LayerResponse, key: tuple[int, int]) -> None:
        self._setting, self._width, self._key = setting, layer.width, key
        if setting.smooth:
            root = roots.smooth_root(layer.nngp)
        else:
            root, self._loadings = roots.aligned_root(setting.phi, layer, setting.alpha)
        self._padded_root = setting.padded(root, setting.size + 1, setting.size)
        self._stretch = np.ones(LEADING)
        self._records: list[Any] = []
        self.mean_changes: list[Floats] = []
        self.evidences: list[float] = []
        self._prepare(layer)
        for chunk in self._chunks(range(-_PILOTS, 0)):
            self._adapt(chunk, self._learn(self._training, chunk))
            if self._stretch.max() < _SETTLED_STRETCH and not setting.smooth:
                break

    def extend(self, count: int) -> None:
        """Sample until there are `count` chunks."""
        training, rows = jax.device_put(self._training), len(self._setting.alpha)
        chunks = self._chunks(range(len(self.mean_changes), count))
        learned = [self._learn(training, chunk)[:3] for chunk in chunks]
        for mean_change, evidence, record in jax.device_get(learned):
            self.mean_changes.append(mean_change.T[:rows].astype(float) / self._width)
            self.evidences.append(float(evidence) / self._width)
            self._records.append(record)

    def means_at(self, test: Rows) -> Floats:
        """Each chunk's r.Sig alpha, as (chunks, rows, outputs)."""
        tiles, training = self._tiles(test), jax.device_put(self._training)
        at_test = [
            np.hstack([self._mean_at(training, chunk, tile) for tile in tiles])
            for chunk in self._chunks(
                range(len(self.mean_changes)), trained=self._mean_needs_training_rows
            )
        ]
        own = np.array(at_test, float).mT[:, : test.r.shape[1]] / self._width
        return own + np.tensordot(test.r, np.array(self.mean_changes), (0, 1)).swapaxes(0, 1)

    def variances_at(self, test: Rows, indices: range) -> Iterator[Floats]:
        """These chunks' r.(Sig + U) r: variances as (rows, outputs), or the joint covariance."""
        tiles, training = self._tiles(test), jax.device_put(self._training)
        rows = test.r.shape[1]
        for chunk in self._chunks(indices, self._variance_neurons, len(tiles[0].root)):
            parts = self._variances_at(training, chunk, tiles)
            variance = np.concatenate(parts, dtype=float)[:rows]
            yield (variance[:, :, :rows] if variance.ndim > 2 else variance) / self._width

    def _chunks(
        self, indices: range, count: int = CHUNK, length: int = 0, *, trained: bool = True
    ) -> Iterator[Chunk]:
        """The first `count` neurons of each; if `trained`, with their part on the training rows."""
        setting = self._setting
        root, probe_root = jax.device_put((self._padded_root, setting.probe_root))
        for index in indices:
            key = (*self._key, index + _PILOTS)
            draw = neurons.draw(key, self._stretch, setting.size, length or len(root), count)
            record = self._records[index] if 0 <= index < len(self._records) else None
            chunk = Chunk(draw, jax.tree.map(lambda part: part[:count], record))
            if trained:
                p = neurons.activations(setting.phi, root, draw.coordinates, draw.shared)
                # Waiting bounds the memory that queued chunks hold.
                p.block_until_ready()
                chunk = chunk._replace(p=p, probes=neurons.probes(probe_root, draw.signs))
            yield chunk

    def _activations(self, chunk: Chunk, tile: Tile) -> Array:
        return neurons.activations(
            self._setting.phi, tile.root, chunk.draw.coordinates, chunk.draw.shared
        )

    def _tiles(self, test: Rows) -> list[Tile]:
        padded, size, rows = self._setting.padded, self._setting.size, test.r.shape[1]
        side = -(-rows // TILE) * TILE
        if test.cross is None or test.own is None:
            root = np.zeros((1, 1))
        else:
            known = self._loadings(test.cross.nngp)
            root = np.vstack([pad_to(known, size), fresh_root(known, test.own.nngp)])
        whole = Tile(
            padded(root, size + (side if test.joint else 1), side),
            padded(test.r, size, side),
            *self._sides(test, side),
            padded(np.full(rows, test.own is not None), side),
        )
        if test.joint:
            return [jax.device_put(whole)]
        return [
            jax.device_put(jax.tree.map(lambda part, at=at: part[..., at : at + TILE], whole))
            for at in range(0, side, TILE)
        ]

    def _cost(self, count: int, square: float, linear: float) -> float:
        """The work of `count` neurons of `square` rows^2 + `linear` rows multiplications each."""
        size, precision = self._setting.size, self._setting.probe_root.itemsize / 4
        flops = 2 * precision * count * size * (square * size + linear) + _CALL_COST
        return nominal_seconds(flops, 0, 0) / 2

    def _adapt(self, pilot: Chunk, learned: Learned) -> None:
        self._stretch = neurons.better_stretch(pilot.draw, np.asarray(learned.influence, float))

    @abstractmethod
    def _prepare(self, layer: LayerResponse) -> None:
        """Set `_training` and the costs."""

    @abstractmethod
    def _learn(self, training: Any, chunk: Chunk) -> Learned: ...

    @abstractmethod
    def _sides(self, test: Rows, side: int) -> tuple[Any, Any]:
        """A tile's `cross` and `own` for `side` test rows, which lie along the last axis."""

    @abstractmethod
    def _mean_at(self, training: Any, chunk: Chunk, tile: Tile) -> Array: ...

    @abstractmethod
    def _variances_at(self, training: Any, chunk: Chunk, tiles: list[Tile]) -> list[Array]: ...
