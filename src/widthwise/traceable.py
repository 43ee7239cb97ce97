"""Infinite-width kernels and evidence as pure functions, for `jax.jit`, `jax.vmap` and `jax.grad`.

They compute in the caller's precision and return JAX arrays. Traced code cannot raise on values,
so where `widthwise.kernels` would refuse an input, they return infinity or NaN.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from widthwise.core.errors import InvalidInput
from widthwise.networks.activations import Activation
from widthwise.networks.mlp import MLP, as_mlp
from widthwise.prior import recursion
from widthwise.prior.recursion import Layers, State

__all__ = ["kernels", "log_evidence"]


def kernels(
    net: MLP,
    x: ArrayLike,
    x2: ArrayLike | None = None,
    *,
    weight_variance: ArrayLike | None = None,
    bias_variance: ArrayLike | None = None,
    output_scale: ArrayLike | None = None,
) -> State:
    """`.nngp` and `.ntk` between the rows of `x` and `x2`. The keywords override the network's.

    A learning-rate scale that the network left open follows its variance.
    """
    return _kernels(net, x, x2, weight_variance, bias_variance, output_scale, with_ntk=True)


def log_evidence(
    net: MLP,
    x: ArrayLike,
    y: ArrayLike,
    *,
    noise: ArrayLike,
    weight_variance: ArrayLike | None = None,
    bias_variance: ArrayLike | None = None,
    output_scale: ArrayLike | None = None,
) -> Array:
    """The infinite-width log evidence. A singular kernel, as of repeated rows, needs noise."""
    nngp, _ = _kernels(net, x, None, weight_variance, bias_variance, output_scale, with_ntk=False)
    targets = jnp.asarray(y, float)
    if targets.ndim not in (1, 2) or len(targets) != len(nngp):
        raise InvalidInput(f"y has the shape {targets.shape}, but x has {len(nngp)} rows.")
    covariance = nngp + jnp.asarray(noise) * jnp.eye(len(nngp))
    mean = jnp.zeros_like(targets.T)
    return jnp.sum(jax.scipy.stats.multivariate_normal.logpdf(targets.T, mean, covariance))


def _kernels(
    net: MLP,
    x: ArrayLike,
    x2: ArrayLike | None,
    weight_variance: ArrayLike | None,
    bias_variance: ArrayLike | None,
    output_scale: ArrayLike | None,
    with_ntk: bool,
) -> State:
    layers = Layers.of(as_mlp(net))
    for kind, variance in ("weight", weight_variance), ("bias", bias_variance):
        if variance is not None:
            layers = layers._replace(**{f"{kind}_variance": variance})
            if net.left_open(f"{kind}_rate"):
                layers = layers._replace(**{f"{kind}_rate": variance})
    x, x2 = jnp.asarray(x, float), None if x2 is None else jnp.asarray(x2, float)
    shapes = x.shape, (x if x2 is None else x2).shape
    if x.ndim != 2 or shapes[0][1:] != shapes[1][1:]:
        raise InvalidInput(f"Inputs must be (rows, features) with equal features, not {shapes}.")
    scale = net.output_scale if output_scale is None else output_scale
    return _whole_block(net.phi, net.depth, with_ntk, layers, x, x2, scale)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _whole_block(
    phi: Activation,
    depth: int,
    with_ntk: bool,
    layers: Layers,
    x: Array,
    x2: Array | None,
    scale: Array,
) -> State:
    layers = layers._replace(depth=depth)  # reverse mode needs loops of known length

    def diagonals(rows: Array) -> State:
        return recursion.diagonals(phi, layers, jnp.mean(rows**2, axis=1), depth + 1)

    a = diagonals(x)
    x2, b = (x, a) if x2 is None else (x2, diagonals(x2))
    equal = (x[:, None] == x2[None]).all(axis=2)
    state = recursion.first_layer(layers, recursion.overlaps(x, x2, equal), with_ntk)
    state = recursion.propagate(phi, layers, state, a, b, 0, depth)
    return recursion.finish(state, equal, a, b, depth, scale**2)
