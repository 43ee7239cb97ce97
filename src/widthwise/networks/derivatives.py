"""An activation and its derivatives on NumPy arrays of any shape, without compiling for each."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from widthwise.core.arrays import blocks, pad_to
from widthwise.networks.activations import Activation, derivative

_SMALL_CHUNK, _LARGE_CHUNK = 1 << 12, 1 << 15


def derivatives_at(phi: Activation, z: np.ndarray, count: int = 4) -> np.ndarray:
    """phi and its first `count` - 1 derivatives along a new first axis, in the precision of `z`."""
    chunk = _SMALL_CHUNK if z.size < _LARGE_CHUNK else _LARGE_CHUNK
    flat = pad_to(z.ravel(), -(-z.size // chunk) * chunk)
    values = [_compiled(phi, flat[part], count) for part in blocks(len(flat), chunk)]
    return np.concatenate(values, axis=1)[:, : z.size].reshape(count, *z.shape)


@functools.partial(jax.jit, static_argnums=(0, 2))
def _compiled(phi: Activation, z: jax.Array, count: int) -> jax.Array:
    return jnp.stack([derivative(phi, order)(z) for order in range(count)]).astype(z.dtype)
