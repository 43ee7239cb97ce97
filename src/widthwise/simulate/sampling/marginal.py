"""A real network with its readout integrated out: the likelihood of the hidden weights.

Given the last hidden layer's features F, the outputs are Gaussian with covariance F F^T. A
position holds the hidden weights, all standard normal under the prior. A layer that is far wider
than the number of rows keeps only the weights that those rows can see, as z = cholesky(F F^T) U;
the others keep their prior, and are drawn when a test row needs them.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from widthwise.models.layered import LayeredModel, Stack, gram_root, with_bias, with_weights
from widthwise.models.passes import Affine

# For each hidden stack, its weights and biases, or its U.
Position = list[Any]

_JITTER = 1e-13


class Observations(NamedTuple):
    """The training data, padded.

    Attributes:
        basis: With more features than rows, orthonormal columns that span the rows; else None.
        x: The distinct rows, in that basis.
        present: 1 for each of those rows, and 0 for padding.
        mix: Takes those rows to independent observations: a weight for each, or a matrix.
        y: The targets, mixed.
        noise: The variance of each observation; 1 on padding.
    """

    model: LayeredModel
    basis: Any
    x: Any
    present: Any
    mix: Any
    y: Any
    noise: Any


def as_position(matrices: Sequence[Any], all_weights: Sequence[bool]) -> Position:
    """From a matrix for each layer: its weights above its biases, or else its U."""
    pairs = zip(matrices, all_weights, strict=True)
    return [Stack(each[..., :-1, :], each[..., -1:, :]) if whole else each for each, whole in pairs]


def features(data: Observations, position: Position) -> Array:
    """F at the training rows."""
    return _features(data, position, data.x)


def log_likelihood(data: Observations, position: Position) -> Array:
    """log Normal(y; 0, F F^T + noise), less the terms in 2 pi."""
    observed = _mixed(data, features(data, position))
    factor, readout, scaled_residual = _fit(data, observed)
    misfit = jnp.sum(readout**2) + jnp.sum(data.noise[:, None] * scaled_residual**2)
    log_det = 2 * jnp.sum(jnp.log(jnp.diag(factor)))
    if _is_narrow(data, observed):
        log_det += (data.present.sum() - len(factor)) * jnp.log(data.noise[0])
    return -(misfit + data.y.shape[1] * log_det) / 2


def force(data: Observations, position: Position) -> Position:
    """The gradient of `log_likelihood`. In F it is (alpha alpha^T - outputs C^-1) F."""
    observed, pull_back = jax.vjp(lambda at: _mixed(data, features(data, at)), position)
    factor, readout, alpha = _fit(data, observed)
    if _is_narrow(data, observed):
        solved = cho_solve((factor, True), observed.T).T
    else:
        solved = cho_solve((factor, True), observed)
    return pull_back(alpha @ readout.T - data.y.shape[1] * solved)[0]


def conditional(
    joint: bool, data: Observations, position: Position, unseen: list, x: Array
) -> tuple[Array, Array]:
    """The outputs' mean at test rows given the hidden weights, and their variance or covariance.

    `unseen` holds standard normal numbers for the weights that `position` leaves out. Unless
    `joint`, each test row uses them as if it were the only one.
    """
    position = jax.tree.map(lambda leaf: leaf.astype(x.dtype), position)
    rows, stacks = data.x, [*map(_Extended.of, position, unseen)]
    if data.basis is not None:
        # What test rows have outside the span is further features, which meet unseen weights.
        x = _split(x, data.basis, joint)
        rows = jnp.pad(rows, ((0, 0), (0, x.shape[1] - rows.shape[1])))
        stacks[0] = Stack(jnp.concatenate([position[0].weight, unseen[0]], 1), position[0].bias)
    both = _features(data, stacks, jnp.concatenate([rows, x]), joint)
    train, test = jnp.split(both, [len(rows)])
    observed = _mixed(data, train)
    factor, readout, _ = _fit(data, observed)
    if _is_narrow(data, observed):
        spread = jnp.sqrt(data.noise[0]) * solve_triangular(factor, test.T, lower=True)
        return test @ readout, spread.T @ spread if joint else jnp.sum(spread**2, axis=0)
    known = solve_triangular(factor, observed @ test.T, lower=True)
    if joint:
        return test @ readout, test @ test.T - known.T @ known
    return test @ readout, jnp.maximum(jnp.sum(test**2, axis=1) - jnp.sum(known**2, axis=0), 0)


class _Extended(NamedTuple):
    """A layer's U, and standard normal numbers for what only the test rows see of its weights."""

    seen: Array
    unseen: Array

    @classmethod
    def of(cls, stack: Any, unseen: Any) -> Any:
        return stack if isinstance(stack, Stack) else cls(stack, unseen)


def _features(data: Observations, stacks: list, x: Array, joint: bool = False) -> Array:
    """F at rows `x`, of which the first are the training rows."""

    def rule(affine: Affine, layer: Any, h: Array) -> tuple[Array, None]:
        if isinstance(layer, Stack):
            scaled = Stack(layer.weight, affine.bias_variance**0.5 * layer.bias)
            return with_weights(affine, scaled, affine.weight_variance**0.5 * h)[0], None
        train, test = jnp.split(with_bias(affine, h), [len(data.x)])
        train = data.present[:, None] * train
        factor, root = _factorised(train)
        if not isinstance(layer, _Extended):
            return (root @ layer).reshape(*h.shape[:-1], -1), None
        test = _split(test, solve_triangular(factor, train, lower=True).T, joint)
        z = jnp.concatenate([root @ layer.seen, test @ jnp.concatenate(layer)])
        return z.reshape(*h.shape[:-1], -1), None

    model = data.model
    return model.output_scale * with_bias(model.readout, model.hidden(stacks, x, rule)[0])


def _split(test: Array, basis: Array, joint: bool) -> Array:
    """Test rows' coordinates in `basis`, and then those of what is left: alone, its length."""
    inside = test @ basis
    if joint:
        return jnp.concatenate([inside, gram_root(test - inside @ basis.T)], axis=1)
    outside = jnp.sum(test**2, axis=1) - jnp.sum(inside**2, axis=1)
    return jnp.concatenate([inside, jnp.sqrt(jnp.maximum(outside, 0))[:, None]], axis=1)


def _factorised(rows: Array) -> tuple[Array, Array]:
    """An invertible factor of the rows' Gram matrix, and its true root."""
    gram = rows @ rows.T
    empty = jnp.diag(gram) == 0
    # The jitter is as small as rounding lets a singular Gram matrix have a factor.
    factor = _cholesky(gram + jnp.diag(_JITTER * math.sqrt(len(rows)) * jnp.diag(gram) + empty))
    return factor, jnp.where(empty[:, None], 0, factor)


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
