"""The 1/width change of an erf network's posterior by brute force, for five rows in all.

Each layer's kernel is a mean over neurons, so any smooth h of it has the mean
h + Hessian : Cov / (2 width). The Hessian is by autodiff and the covariance by quadrature.
"""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import erf

from widthwise.core.arrays import in_float64


def _next_kernel(kernel, net):
    scale = jnp.sqrt(1 + 2 * jnp.diag(kernel))
    angle = jnp.arcsin(2 * kernel / jnp.outer(scale, scale))
    return net.bias_variance + net.weight_variance * 2 / jnp.pi * angle


def _weighted_moments(kernel, y, noise):
    """The likelihood, times 1, the mean, and the second moment of the test outputs."""
    rows, outputs = y.shape
    train = kernel[:rows, :rows] + noise * jnp.eye(rows)
    precision = jnp.linalg.inv(train)
    likelihood = jnp.exp(-jnp.sum(y * (precision @ y)) / 2) / jnp.linalg.det(train) ** (outputs / 2)
    gain = kernel[rows:, :rows] @ precision
    mean, covariance = (gain @ y).ravel(), kernel[rows:, rows:] - gain @ kernel[:rows, rows:]
    second = jnp.kron(covariance, jnp.eye(outputs)) + jnp.outer(mean, mean)
    return likelihood * jnp.concatenate([jnp.ones(1), mean, second.ravel()])


def _neuron_covariance(kernel, net):
    nodes, weights = np.polynomial.hermite_e.hermegauss(10)
    grid = np.array(list(itertools.product(range(len(nodes)), repeat=len(kernel))))
    p = np.sqrt(net.weight_variance) * erf(nodes[grid] @ np.linalg.cholesky(kernel).T)
    products = (p[:, :, None] * p[:, None]).reshape(len(p), -1)
    return np.cov(products.T, aweights=weights[grid].prod(axis=1), ddof=0)


@functools.partial(jax.jit, static_argnums=2)
def _with_hessian(flat, later_layers, net, y, noise):
    def moments(flat):
        kernel = flat.reshape(math.isqrt(len(flat)), -1)
        kernel = (kernel + kernel.T) / 2
        for layer in range(net.depth - 1):
            kernel = jnp.where(layer < later_layers, _next_kernel(kernel, net), kernel)
        return _weighted_moments(net.output_scale**2 * kernel, y, noise)

    return moments(flat), jax.jacfwd(jax.jacfwd(moments))(flat)


@in_float64
def first_order_change(net, x, y, x_test, noise):
    """The changes in log evidence, mean (rows, outputs) and covariance (rows, outputs) twice."""
    every = np.vstack([x, x_test])
    kernel = net.bias_variance + net.weight_variance * every @ every.T / every.shape[1]

    change = 0
    for layer, width in enumerate(net.widths):
        covariance = _neuron_covariance(kernel, net)
        kernel = np.asarray(_next_kernel(kernel, net))
        value, hessian = map(
            np.asarray, _with_hessian(kernel.ravel(), net.depth - 1 - layer, net, y, noise)
        )
        change += np.einsum("hij,ij->h", hessian, covariance) / (2 * width)
    value, change = value / value[0], change / value[0]
    shape, size = (len(x_test), y.shape[1]), len(x_test) * y.shape[1]
    moved = (change - change[0] * value)[1:]
    mean, shift = value[1 : size + 1], moved[:size]
    spread = moved[size:].reshape(size, size) - np.outer(mean, shift) - np.outer(shift, mean)
    return change[0], shift.reshape(shape), spread.reshape(shape * 2)
