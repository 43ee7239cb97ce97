"""Draw a layer's neurons in batches, train those that matter, and carry them to other rows.

A neuron's effect has a very heavy tail. So many are drawn and screened, at a twentieth of the cost
of training, and a few are kept, each with a probability that follows its size.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from widthwise.core.arrays import Floats, default_device
from widthwise.core.linalg import overlap
from widthwise.core.roots import KernelRoot, fresh_root
from widthwise.gaussian.tables import pair_averages
from widthwise.networks.activations import Activation
from widthwise.networks.derivatives import derivatives_at
from widthwise.prior.response import LayerResponse
from widthwise.training.flow import neuron
from widthwise.training.flow.arrays import (
    Array,
    Fields,
    Layer,
    Links,
    Neurons,
    Outputs,
    TrainedNeurons,
    times,
)
from widthwise.training.flow.time_grid import TimeGrid
from widthwise.training.frozen import Modes

# Even a neuron that looks idle is kept with this share of the average probability.
_LEAST_CHANCE = 0.2
_WIDENING = 3.0


class Setting(NamedTuple):
    """What all layers share. `initial` is the output at initialisation.

    A batch screens `screened` neurons in `groups` groups, and trains `batch` of them.
    """

    phi: Activation
    counts: Floats
    modes: Modes
    grid: TimeGrid
    initial: KernelRoot
    shortening_weights: Floats
    dtype: type
    batch: int
    groups: int
    screened: int


class Batch(NamedTuple):
    """Trained neurons, and the white noise behind their z and p and their groups' f(0) and q."""

    record: TrainedNeurons
    z: Array
    p: Array
    initial: Array
    q: Array
    # What a new row's z and p have that the training rows do not determine.
    fresh_z: Array
    fresh_p: Array


class View(NamedTuple):
    """A layer as seen from some rows.

    Attributes:
        ntk: The output's NTK, from the modes to the rows.
        z, p, q, initial: The loadings of white noise; `initial` is for c f(0), at each time.
        fresh_z, fresh_p: The `fresh_root` of z and of p.
        fresh_q: What the training rows leave of the covariance between q and f(0): a diagonal or,
            for a covariance between rows, a matrix.
    """

    links: Links
    ntk: Floats
    mean_square: Floats
    z: Floats
    p: Floats
    q: Floats
    initial: Floats
    fresh_z: Floats
    fresh_p: Floats
    fresh_q: Floats

    def of_rows(self, rows: slice) -> "View":
        """The view from some of the rows."""
        return jax.tree.map(lambda a: a[..., rows].copy() if a.shape[-1] > 1 else a, self)


class LayerDraws:
    """The neurons of one hidden layer. Batch number n is the same whenever it is drawn."""

    def __init__(
        self, setting: Setting, layer: LayerResponse, is_last: bool, seed: tuple[int, int]
    ) -> None:
        self.setting, self.width, self._seed = setting, layer.width, seed
        modes = setting.modes
        self._z, self._p = KernelRoot.cholesky(layer.nngp), KernelRoot.cholesky(layer.chi)
        # After the last layer, xi is one number and eta is zero.
        self._is_last = is_last
        # The first layer's NTK has the rank of the inputs.
        self._ntk = (
            KernelRoot.cholesky(layer.ntk) if 3 * len(self._z.matrix) < len(layer.ntk) else None
        )
        self._q = setting.initial.loadings(layer.alpha2)
        # q is also correlated with what is new in f(0) at a test row. That needs a part of q that
        # the training rows do not fix: any field will do, so take one of q's size, like the NTK.
        size = np.sum(setting.counts * self._q**2) / (modes.rates.sum() or 1.0)
        self._free_scales = np.sqrt(size * modes.rates)
        free_q = self._free_scales[:, None] * modes.vectors.T / setting.counts
        gather = Fields(
            self._ntk.matrix.T if self._ntk else None,
            np.ones((len(layer.xi), 1)) if self._is_last else None,
        )
        self._layer, self._roots = _cast(
            (
                Layer(self._links(layer), gather, modes.vectors, setting.grid),
                (self._z.matrix, self._p.matrix, np.vstack([self._q, free_q])),
            ),
            setting.dtype,
        )
        # The effect is quartic in p, so the part of p that all rows share is drawn wider.
        shared = self._p.matrix.mean(axis=1)
        self._shared_p = (shared / (np.linalg.norm(shared) or 1.0)).astype(setting.dtype)
        share = shared @ shared / (np.diag(layer.chi).mean() or 1.0)
        self._widening = float(_WIDENING * share / len(modes.targets))
        self._initial_modes = setting.initial.matrix @ modes.vectors
        self._mean_square: Array = _mean_square(setting.phi, layer.variance).astype(setting.dtype)
        self._variance = layer.variance

    def draw(self, number: int) -> tuple[Batch, Floats]:
        """A batch, and its diagnostics: jitter, move, and each time's path shortening."""
        phi, counts, modes, grid, _, _, dtype, size, groups, drawn = self.setting
        random = np.random.default_rng((*self._seed, number))

        def normal(*shape: int) -> Array:
            return random.standard_normal(shape, np.float32).astype(dtype, copy=False)

        z_root, p_root, q_root = self._roots
        outputs, rank = len(modes.targets), len(self._q)
        initial, twin = normal(2, outputs, groups, len(q_root))
        residual = modes.targets[:, None] - initial[..., :rank] @ self._initial_modes
        residual = residual.astype(dtype)
        group = np.arange(drawn) * groups // drawn
        white_z, white_p = normal(drawn, len(z_root)), normal(outputs, drawn, len(p_root))
        likelihood = self._widen(white_p)
        z, p = white_z @ z_root, times(white_p, p_root)

        s, s1 = derivatives_at(phi, z, 2)
        screened = Neurons(s, s1, None, None, None, p, None)
        travel, added = _run(neuron.screen, self._layer, screened, residual, group)
        jitter = likelihood * (np.sum(added**2, axis=0) @ grid.gains[-1])
        moved = (
            likelihood @ travel**2 / drawn / np.where(self._variance > 0, self._variance, np.inf)
        )
        sizes = np.nan_to_num(jitter / jitter.mean(), posinf=0.0) + _LEAST_CHANCE * likelihood
        kept, chances = _choose(sizes, size, random)

        group = group[kept]
        weights = (
            (group == np.arange(groups)[:, None]) * likelihood[kept] / chances * groups / drawn
        )
        s, s1, s2, s3 = derivatives_at(phi, z[kept], 4)
        q, twin_q = (times(initial + sign * twin, q_root)[:, group] for sign in (-1, 1))
        neurons = Neurons(s, s1, s2, s3, s**2 - self._mean_square, p[:, kept], q)
        record = _run(
            neuron.train, self._layer, neurons, twin_q, residual, group, weights.astype(dtype)
        )
        whites = (white_z[kept], white_p[:, kept], initial.copy(), initial - twin)
        batch = Batch(record, *whites, normal(size, 1), normal(outputs, size, 1))
        change = record.sums.first.dq * sum(record.feedback[-1], np.zeros(1))
        change = change.mean(axis=2).sum(axis=1)
        shortening = -np.sum(change * self.setting.shortening_weights, axis=1)
        return batch, np.array([jitter.mean(), np.average(moved, weights=counts), *shortening])

    def view(self, cross: LayerResponse, own: LayerResponse, ntk: Floats, initial: Floats) -> View:
        """The view from rows with the responses `cross` to the training rows and `own` among them.

        `initial` has the loadings of their f(0).
        """
        modes, grid = self.setting.modes, self.setting.grid
        z, p = self._z.loadings(cross.nngp), self._p.loadings(cross.chi)
        free_q = (self._free_scales / modes.rates)[:, None] * ntk
        q = np.vstack([self.setting.initial.loadings(cross.alpha2), free_q])
        unexplained = modes.vectors.T @ (cross.alpha - self._q.T @ initial)
        free = unexplained / np.where(self._free_scales > 0, self._free_scales, np.inf)[:, None]
        left = initial - self._initial_modes @ (grid.read_gains[..., None] * ntk)
        return View(
            self._links(cross),
            ntk,
            _mean_square(self.setting.phi, cross.variance2),
            z,
            p,
            q,
            np.stack([np.vstack([each, free]) for each in left]),
            fresh_root(z, own.nngp),
            fresh_root(p, own.chi),
            own.alpha - overlap(q, np.vstack([initial, free]), own.alpha.ndim == 2),
        )

    def read(self, view: View, batch: Batch, number: int) -> tuple[Outputs, Floats]:
        """What batch `number` does to the view's rows, and each group's c f(0) there.

        This is in float64, so that rounding does not tie a row to those that it is read with.
        """
        record, *whites = _cast(batch, np.float64)
        z, p, initial, q, fresh_z, fresh_p = whites
        if view.fresh_q.ndim == 1:
            fresh_z, fresh_p = fresh_z * view.fresh_z, fresh_p * view.fresh_p
        else:
            random = np.random.default_rng((*self._seed, number, 1))
            fresh_z, fresh_p = (
                random.standard_normal((*white.shape[:-1], len(root))) @ root[::-1]
                for white, root in ((fresh_z, view.fresh_z), (fresh_p, view.fresh_p))
            )
        s, s1, s2, s3 = derivatives_at(self.setting.phi, z @ view.z + fresh_z, 4)
        p, q = times(p, view.p) + fresh_p, times(q, view.q)[:, record.group]
        neurons = Neurons(s, s1, s2, s3, s**2 - view.mean_square, p, q)
        left = np.stack([times(initial, loadings) for loadings in view.initial])
        return neuron.outputs(view.links, view.ntk, neurons, record), left

    def _widen(self, white_p: Array) -> Floats:
        """Widen in place, and return each neuron's weight that undoes it."""
        along = white_p @ self._shared_p
        white_p += along[..., None] * ((math.sqrt(1 + self._widening) - 1) * self._shared_p)
        return np.exp(np.sum(math.log1p(self._widening) - self._widening * along**2, axis=0) / 2)

    def _links(self, layer: LayerResponse) -> Links:
        to_modes = self.setting.modes.vectors.T
        ntk = self._ntk.loadings(layer.ntk) if self._ntk else layer.ntk
        if self._is_last:
            return Links(Fields(ntk, layer.xi[:1, :1]), None, to_modes @ layer.mean_psi)
        spread = Fields(ntk, layer.xi, to_modes @ layer.eta2)
        return Links(spread, layer.eta, to_modes @ layer.mean_psi)


def batch_bytes(batch: Batch) -> int:
    return sum(array.nbytes for array in jax.tree.leaves(batch))


_compiled = functools.cache(jax.jit)


def _run(function: Callable[..., Any], *arguments: Any) -> Any:
    """Compiled on an accelerator. On a CPU NumPy is as fast, with no wait for each new size."""
    if default_device().platform == "cpu":
        return function(*arguments)
    return jax.device_get(_compiled(function)(*arguments))


def _choose(sizes: Floats, count: int, random: np.random.Generator) -> tuple[np.ndarray, Floats]:
    """`count` different indices by systematic sampling, and the chances that they had."""
    # Scale the chances to add up to `count`, once those that would pass 1 are held at 1.
    descending = np.sort(sizes)[::-1]
    remaining = np.cumsum(descending[::-1])[::-1][:count]
    scales = (count - np.arange(count)) / remaining
    chances = np.minimum(sizes * scales[np.argmax(scales * descending[:count] <= 1)], 1)
    kept = np.searchsorted(np.cumsum(chances)[:-1], random.random() + np.arange(count))
    return kept, chances[kept]


def _mean_square(phi: Activation, variance: Floats) -> Floats:
    return pair_averages(phi, [(0, 0), (1, 1)], variance, variance, variance)[0, 0]


def _cast(tree: Any, dtype: type) -> Any:
    """Copies, so that no view keeps a large array alive."""
    return jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, tree)
