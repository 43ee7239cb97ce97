"""Slow, direct Gaussian integrals in NumPy, which share nothing with the package."""

import numpy as np
from scipy.special import erf, expit, ndtr

# Each activation with its slope.
ACTIVATIONS = {
    "linear": (lambda z: z, np.ones_like),
    "relu": (lambda z: np.maximum(z, 0), lambda z: 1.0 * (z > 0)),
    "abs": (np.abs, np.sign),
    "erf": (erf, lambda z: 2 / np.sqrt(np.pi) * np.exp(-(z**2))),
    "gelu": (
        lambda z: z * ndtr(z),
        lambda z: ndtr(z) + z * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi),
    ),
    "sin": (np.sin, np.cos),
    "tanh": (np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "sigmoid": (expit, lambda z: expit(z) * expit(-z)),
    "swish": (lambda z: z * expit(z), lambda z: expit(z) * (1 + z * expit(-z))),
    "softplus": (lambda z: np.logaddexp(0, z), expit),
}


def _rule(corner, scale):
    """Normal nodes and weights on panels that shrink to below 1 / scale at a row's `corner`s."""
    steps = 2.0 ** -np.arange(np.log2(max(scale, 1)) + 3)
    near = (corner[..., None] + np.concatenate([-steps, [0], steps])).reshape(len(corner), -1)
    even = np.broadcast_to(np.linspace(-9, 9, 19), (len(corner), 19))
    edges = np.sort(np.clip(np.hstack([near, even]), -9, 9))
    nodes, weights = np.polynomial.legendre.leggauss(10)
    half = np.diff(edges)[..., None] / 2
    z = (edges[:, :-1, None] + half * (nodes + 1)).reshape(len(corner), -1)
    return z, (half * weights).reshape(z.shape) * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def gaussian_average(f, g, var_a, cov, var_b, kinks=(0.0,)):
    """<f(z_a) g(z_b)>, for functions that are smooth between the `kinks`."""
    a, b = np.sqrt(var_a), np.sqrt(var_b)
    c = np.clip(cov / (a * b), -1, 1)
    s = np.sqrt(1 - c**2) if abs(c) < 1 - 1e-14 else 0.0
    corners = np.unique(np.outer(kinks, [1 / a, 1 / (b * c) if c else 1 / a]))
    (u,), (outer,) = _rule(corners[None], max(a, b, 1 / s if s else 1))
    if s == 0:
        return outer @ (f(a * u) * g(b * c * u))
    v, inner = _rule((np.array(kinks) / b - c * u[:, None]) / s, b)
    return outer @ (f(a * u) * (inner * g(b * (c * u[:, None] + s * v))).sum(axis=1))


def slow_kernels(net, x, functions=None):
    """The NNGP and NTK, entry by entry."""
    functions = functions or ACTIVATIONS[net.activation]
    overlap = x @ x.T / x.shape[1]
    nngp = net.bias_variance + net.weight_variance * overlap
    ntk = net.bias_rate + net.weight_rate * overlap
    for layer in range(net.depth):
        value, slope = np.zeros((2, len(x), len(x)))
        for a, b in zip(*np.triu_indices(len(x)), strict=True):
            for table, f in zip((value, slope), functions, strict=True):
                table[a, b] = table[b, a] = gaussian_average(
                    f, f, nngp[a, a], nngp[a, b], nngp[b, b]
                )
        carried = net.residual**2 * (layer < net.depth - 1)
        ntk = (
            net.bias_rate + net.weight_rate * value + (net.weight_variance * slope + carried) * ntk
        )
        nngp = net.bias_variance + net.weight_variance * value + carried * nngp
    return nngp * net.output_scale**2, ntk * net.output_scale**2
