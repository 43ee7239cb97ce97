"""An activation and its derivatives on NumPy arrays of any shape, without compiling for each."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widthwise.core.arrays import blocks, pad_to

Elementwise = Callable[[Array], Array]

_SMALL_CHUNK, _LARGE_CHUNK = 1 << 12, 1 << 15


def derivative(phi: Elementwise, order: int = 1) -> Elementwise:
    """The `order`-th derivative of an elementwise function, without a kink's delta functions."""
    if order == 0:
        return phi
    lower = derivative(phi, order - 1)
    return lambda z: jax.jvp(lower, (z,), (jnp.ones_like(z),))[1]


def derivatives_at(phi: Elementwise, z: np.ndarray, count: int = 4) -> np.ndarray:
    """phi and its first `count` - 1 derivatives along a new first axis, in the precision of `z`."""
    chunk = _SMALL_CHUNK if z.size < _LARGE_CHUNK else _LARGE_CHUNK
    flat = pad_to(z.ravel(), -(-z.size // chunk) * chunk)
    with jax.ensure_compile_time_eval():  # a network may be built inside the caller's jit
        values = [stacked(phi, flat[part], count) for part in blocks(len(flat), chunk)]
    return np.concatenate(values, axis=1)[:, : z.size].reshape(count, *z.shape)


@functools.partial(jax.jit, static_argnums=(0, 2))
def stacked(phi: Elementwise, z: Array, count: int) -> Array:
    """`derivatives_at` for JAX arrays."""
    return jnp.stack([derivative(phi, order)(z) for order in range(count)]).astype(z.dtype)
