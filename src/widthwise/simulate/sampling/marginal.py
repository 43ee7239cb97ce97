"""A real network with its readout integrated out: the likelihood of the hidden weights.

Given the last hidden layer's features F, the outputs are Gaussian with covariance F F^T. A
position holds the hidden weights, all standard normal under the prior. A layer that is far wider
than the number of rows keeps only the weights that those rows can see, as z = cholesky(F F^T) U;
the others keep their prior, and are drawn when a test row needs them.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from widthwise.networks.activations import Activation
from widthwise.simulate.layers import (
    Scales,
    Stack,
    layer_input,
    narrowed,
    through,
    with_bias,
    with_residual,
)

# The first layer's U, then for each stack its weights and biases, or its U.
Position = list[Any]

_JITTER = 1e-13


class Observations(NamedTuple):
    """The training data, padded.

    Attributes:
        basis: Orthonormal columns that span the first layer's features.
        x: Those features in that basis, for each distinct row.
        present: 1 for each of those rows, and 0 for padding.
        mix: Takes those rows to independent observations: a weight for each, or a matrix.
        y: The targets, mixed.
        noise: The variance of each observation; 1 on padding.
    """

    scales: Scales
    basis: Any
    x: Any
    present: Any
    mix: Any
    y: Any
    noise: Any


def features(phi: Activation, data: Observations, position: Position) -> Array:
    """F at the training rows."""
    z = data.x @ position[0][0]
    for stack in position[1:]:
        z, _ = through(lambda z, layer: (_layer(phi, data, z, layer), None), z, stack)
    return _readout_features(phi, data.scales, z)


def log_likelihood(phi: Activation, data: Observations, position: Position) -> Array:
    """log Normal(y; 0, F F^T + noise), less the terms in 2 pi."""
    observed = _mixed(data, features(phi, data, position))
    factor, readout, scaled_residual = _fit(data, observed)
    misfit = jnp.sum(readout**2) + jnp.sum(data.noise[:, None] * scaled_residual**2)
    log_det = 2 * jnp.sum(jnp.log(jnp.diag(factor)))
    if _is_narrow(data, observed):
        log_det += (data.present.sum() - len(factor)) * jnp.log(data.noise[0])
    return -(misfit + data.y.shape[1] * log_det) / 2


def force(phi: Activation, data: Observations, position: Position) -> Position:
    """The gradient of `log_likelihood`. In F it is (alpha alpha^T - outputs C^-1) F."""
    observed, pull_back = jax.vjp(lambda at: _mixed(data, features(phi, data, at)), position)
    factor, readout, alpha = _fit(data, observed)
    if _is_narrow(data, observed):
        solved = cho_solve((factor, True), observed.T).T
    else:
        solved = cho_solve((factor, True), observed)
    return pull_back(alpha @ readout.T - data.y.shape[1] * solved)[0]


def conditional(
    phi: Activation, joint: bool, data: Observations, position: Position, unseen: list, x: Array
) -> tuple[Array, Array]:
    """The outputs' mean at test rows given the hidden weights, and their variance or covariance.

    `unseen` holds standard normal numbers for the weights that `position` leaves out. Unless
    `joint`, each test row uses them as if it were the only one.
    """
    position = jax.tree.map(lambda leaf: leaf.astype(x.dtype), position)

    def extended(test: Array, basis: Array, seen: Array, fresh: Array) -> Array:
        inside = test @ basis
        if joint:
            return inside @ seen + narrowed(test - inside @ basis.T) @ fresh
        outside = jnp.sum(test**2, axis=1) - jnp.sum(inside**2, axis=1)
        return inside @ seen + jnp.sqrt(jnp.maximum(outside, 0))[:, None] * fresh

    def step(carry: tuple[Array, Array], layer: tuple) -> tuple[tuple[Array, Array], None]:
        (z, z_test), (weights, fresh) = carry, layer
        if isinstance(weights, Stack):
            return (_layer(phi, data, z, weights), _layer(phi, data, z_test, weights)), None
        rows, factor, root = _factorised(phi, data, z)
        basis = solve_triangular(factor, rows, lower=True).T
        test = with_bias(data.scales, layer_input(phi, z_test))
        new = root @ weights, extended(test, basis, weights, fresh)
        return jax.tree.map(
            lambda a, b: with_residual(a, b, data.scales.residual), new, carry
        ), None

    first = position[0][0]
    carry = data.x @ first, extended(with_bias(data.scales, x), data.basis, first, unseen[0][0])
    for layers in zip(position[1:], unseen[1:], strict=True):
        carry, _ = through(step, carry, layers)
    train, test = (_readout_features(phi, data.scales, z) for z in carry)
    observed = _mixed(data, train)
    factor, readout, _ = _fit(data, observed)
    if _is_narrow(data, observed):
        spread = jnp.sqrt(data.noise[0]) * solve_triangular(factor, test.T, lower=True)
        return test @ readout, spread.T @ spread if joint else jnp.sum(spread**2, axis=0)
    known = solve_triangular(factor, observed @ test.T, lower=True)
    if joint:
        return test @ readout, test @ test.T - known.T @ known
    return test @ readout, jnp.maximum(jnp.sum(test**2, axis=1) - jnp.sum(known**2, axis=0), 0)


def _layer(phi: Activation, data: Observations, z: Array, weights: Stack | Array) -> Array:
    scales = data.scales
    if isinstance(weights, Stack):
        h = jnp.sqrt(scales.weight_variance) * layer_input(phi, z)
        new = h @ weights.weight + jnp.sqrt(scales.bias_variance) * weights.bias
    else:
        new = _factorised(phi, data, z)[2] @ weights
    return with_residual(new, z, scales.residual)


def _factorised(phi: Activation, data: Observations, z: Array) -> tuple[Array, Array, Array]:
    """A layer's features, an invertible factor of their Gram matrix, and its true root."""
    rows = data.present[:, None] * with_bias(data.scales, layer_input(phi, z))
    gram = rows @ rows.T
    empty = jnp.diag(gram) == 0
    # The jitter is as small as rounding lets a singular Gram matrix have a factor.
    factor = _cholesky(gram + jnp.diag(_JITTER * math.sqrt(len(z)) * jnp.diag(gram) + empty))
    return rows, factor, jnp.where(empty[:, None], 0, factor)


def _readout_features(phi: Activation, scales: Scales, z: Array) -> Array:
    return scales.output_scale * with_bias(scales, layer_input(phi, z))


def _mixed(data: Observations, rows: Array) -> Array:
    return data.mix[:, None] * rows if data.mix.ndim == 1 else data.mix @ rows


def _is_narrow(data: Observations, observed: Array) -> bool:
    """Whether to factorise F^T F + noise rather than C = F F^T + noise. It needs some noise."""
    return data.mix.ndim == 1 and observed.shape[1] < len(observed)


def _fit(data: Observations, observed: Array) -> tuple[Array, Array, Array]:
    """The smaller Cholesky factor, the readout's posterior mean F^T alpha, and alpha = C^-1 y."""
    if _is_narrow(data, observed):
        noise = data.noise[0]
        identity = jnp.eye(observed.shape[1], dtype=observed.dtype)
        factor = _cholesky(observed.T @ observed + noise * identity)
        readout = cho_solve((factor, True), observed.T @ data.y)
        return factor, readout, (data.y - observed @ readout) / noise
    factor = _cholesky(observed @ observed.T + jnp.diag(data.noise))
    alpha = cho_solve((factor, True), data.y)
    return factor, observed.T @ alpha, alpha


def _cholesky(matrix: Array) -> Array:
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
