"""Sampled neurons of one hidden layer, a chunk at a time, at a small part of the usual cost.

A neuron's preactivations over the rows are root^T xi, for a root of the layer's kernel and a
standard normal xi. Only the leading coordinates of xi are its own. The rest are a fixed unit
mixture of a few vectors that its chunk shares: each neuron is still exactly Gaussian, and the
fourth moments that we average hardly feel the sharing, but it costs O(rows), not O(rows^2).
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.core.arrays import Floats
from widthwise.networks.activations import Activation

CHUNK = 1024
PROBES = 64
LEADING = 16
SHARED = 32
_KOROBOV = 43  # the best multiplier for this many points and coordinates, by search
_LARGEST_STRETCH = 4.0


class Draw(NamedTuple):
    """The random numbers of one chunk.

    Attributes:
        coordinates: For each neuron, its own leading coordinates and then its mixture.
        weights: Importance weights, which add up to 1 on average.
        signs: Rows of random bits, from which the probes are made.
        shared: The vectors that the mixtures combine, as columns.
    """

    coordinates: Array
    weights: Array
    signs: np.ndarray
    shared: np.ndarray


def draw(key: tuple[int, ...], stretch: Floats, rows: int, length: int, count: int = CHUNK) -> Draw:
    """The first `count` neurons of the chunk with this key, for roots with `length` rows.

    `stretch` has the leading coordinates' variances. A greater `length` extends the same neurons.
    """
    rng = np.random.Generator(np.random.SFC64(key))
    shift = rng.integers(2**32, size=LEADING, dtype=np.uint32)
    signs = np.unpackbits(rng.integers(256, size=(PROBES, rows // 8), dtype=np.uint8), axis=1)
    shared = rng.standard_normal((length - LEADING, SHARED), dtype=np.float32)
    coordinates, weights = _coordinates(shift, stretch.astype(np.float32), count)
    return Draw(coordinates, weights, signs, shared)


@functools.partial(jax.jit, static_argnums=2)
def _coordinates(shift: Array, stretch: Array, count: int) -> tuple[Array, Array]:
    """The leading coordinates are a randomly shifted Korobov lattice; so is its first quarter."""
    order = np.arange(CHUNK).reshape(-1, 4).T.ravel()[:count]
    lattice = np.outer(order, [pow(_KOROBOV, power, CHUNK) for power in range(LEADING)]) % CHUNK
    bits = (lattice * (2**32 // CHUNK)).astype(np.uint32) + shift
    normal = 2**0.5 * jax.lax.erf_inv(((bits >> 9).astype(np.float32) + 0.5) / 2**22 - 1)
    weights = jnp.exp((normal**2 @ (1 - stretch) + jnp.log(stretch).sum()) / 2) / count
    mixtures = np.random.default_rng(0).standard_normal((count, SHARED), dtype=np.float32)
    mixtures /= np.linalg.norm(mixtures, axis=1, keepdims=True)
    return jnp.hstack([normal * jnp.sqrt(stretch), mixtures]), weights


def better_stretch(pilot: Draw, influence: Floats) -> Floats:
    """Variances that favour the neurons with the most `influence`.

    With saturating activations, or little noise, rare neurons with long weights carry most of the
    correction. A pilot that rests on a few of them is shrunk towards no stretch.
    """
    shares = np.asarray(pilot.weights) * influence
    if not 0 < shares.sum() < np.inf:
        return np.ones(LEADING)
    shares /= shares.sum()
    excess = shares @ np.asarray(pilot.coordinates)[:, :LEADING] ** 2 - 1
    return np.clip(1 + excess / (1 + 2 * np.sum(shares**2)), 1, _LARGEST_STRETCH)


@functools.partial(jax.jit, static_argnums=0)
def activations(phi: Activation, root: Array, coordinates: Array, shared: Array) -> Array:
    """phi of the preactivations at the columns of `root`, as (neurons, columns)."""
    basis = jnp.vstack([root[:LEADING], shared[: len(root) - LEADING].T @ root[LEADING:]])
    return phi(coordinates @ basis).astype(root.dtype)


@jax.jit
def probes(root: Array, signs: Array) -> Array:
    """Rows with mean zero and the covariance root^T root."""
    return (2 * signs.astype(root.dtype) - 1) @ root
