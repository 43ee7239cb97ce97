"""Sampled neurons of one hidden layer, a chunk at a time, at a small part of the usual cost.

A neuron's preactivations over the rows are root^T xi, for a root of the layer's kernel and a
standard normal xi. Only the leading coordinates of xi are its own. The rest are a fixed unit
mixture of a few vectors that its chunk shares: each neuron is still exactly Gaussian, and the
fourth moments that we average hardly feel the sharing, but it costs O(rows), not O(rows^2).
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats, pad_to
from widthwise.core.linalg import spectrum
from widthwise.networks.activations import Activation

CHUNK = 1024
PROBES = 64
LEADING = 32
SHARED = 64
_STRETCHED = 16
_LARGEST_STRETCH = 3.0


class Draw(NamedTuple):
    """The random numbers of one chunk.

    Attributes:
        leading: Each neuron's own coordinates.
        shared: The vectors that the other coordinates are mixed from, as columns.
        weights: Importance weights, which add up to 1 on average.
        white: Standard normal rows, from which the probes are made.
    """

    leading: np.ndarray
    shared: np.ndarray
    weights: np.ndarray
    white: np.ndarray


def draw(key: tuple[int, ...], stretch: Floats, rows: int, coordinates: int) -> Draw:
    """The chunk with this key; its leading coordinates have the variances `stretch`.

    More `coordinates` extend the same neurons to further rows.
    """
    normal: Any = functools.partial(
        np.random.Generator(np.random.SFC64(key)).standard_normal, dtype=np.float32
    )
    leading, white = normal((CHUNK, LEADING)), normal((PROBES, rows))
    log_weights = leading**2 @ (1 - stretch) / 2 + np.log(stretch).sum() / 2
    return Draw(
        leading * np.sqrt(stretch, dtype=np.float32),
        normal((coordinates - LEADING, SHARED)),
        np.exp(log_weights, dtype=np.float32) / CHUNK,
        white,
    )


def better_stretch(pilot: Draw, influence: Floats) -> Floats:
    """Variances that favour the neurons with the most `influence`.

    With saturating activations, or little noise, rare neurons with long weights carry most of the
    correction. A pilot that rests on a few of them is shrunk towards no stretch.
    """
    shares = pilot.weights * influence
    stretch = np.ones(LEADING)
    if 0 < shares.sum() < np.inf:
        shares /= shares.sum()
        excess = shares @ pilot.leading[:, :_STRETCHED] ** 2 - 1
        stretch[:_STRETCHED] += np.maximum(excess, 0) / (1 + 2 * np.sum(shares**2))
    return np.minimum(stretch, _LARGEST_STRETCH)


def activations(phi: Activation, root: Array, chunk: Draw) -> Array:
    """phi of the chunk's preactivations at the columns of `root`, as (neurons, columns)."""
    return _activations(phi, root, chunk.leading, chunk.shared, _mixtures())


@functools.partial(jax.jit, static_argnums=0)
def _activations(phi: Activation, root: Array, leading: Array, shared: Array, mix: Array) -> Array:
    basis = jnp.vstack([root[:LEADING], shared[: len(root) - LEADING].T @ root[LEADING:]])
    return phi(jnp.hstack([leading, mix]) @ basis).astype(root.dtype)


@functools.cache
def _mixtures() -> np.ndarray:
    mix = np.random.default_rng(0).standard_normal((CHUNK, SHARED))
    return (mix / np.linalg.norm(mix, axis=1, keepdims=True)).astype(np.float32)


def principal_root(kernel: Floats) -> Floats:
    """A root with kernel = root^T root, whose orthogonal rows come in order of length."""
    values, vectors = spectrum(kernel)
    return (vectors * np.sqrt(values)).T[values > 0][::-1]


def smooth_root(kernel: Floats) -> Floats:
    """A root that, unlike eigenvectors, changes smoothly with the kernel."""
    jitter = 1e-12 * np.trace(kernel) or 1e-300
    return np.linalg.cholesky(kernel + jitter * np.eye(len(kernel))).T


def extended_root(root: Floats, cross: Floats, own: Floats, coordinates: int) -> Floats:
    """A `principal_root`'s columns for test rows, given their kernel with the training rows.

    What the training rows leave open takes further coordinates: one for all test rows if `own` is
    only their variances, so that no row depends on another, or else one for each.
    """
    known = root @ cross / np.sum(root**2, axis=1, keepdims=True)
    if own.ndim == 1:
        rest = np.sqrt(np.maximum(own - np.sum(known**2, axis=0), 0.0))[None]
    else:
        rest = pad_to(principal_root(own - known.T @ known), len(own))
    return np.vstack([pad_to(known, coordinates), rest])
