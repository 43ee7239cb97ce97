"""The large-depth series from the kernel's diffusion as it stands: flow, kick, flow and so on.

With few features K = X X^T stays of low rank, a kick is X -> X (I + e W)^(1/2) for each W of a
basis of symmetric matrices, and the generator is the coefficient of e^2, read off a small circle.
"""

import itertools

import numpy as np
from scipy.special import exprel

from widthwise.core.quadrature import legendre_rule

CIRCLE = 0.03 * np.exp(2j * np.pi * np.arange(6) / 6)


def series_by_kicks(net, x, y, x_test, noise, order, nodes):
    """Orders 1 and up of the log evidence, means and variances, for `y` of (rows, outputs)."""
    rows, features = x.shape
    eye = np.eye(features)
    kicks, shares = [], []
    for i, j in itertools.combinations_with_replacement(range(features), 2):
        w = (np.outer(eye[i], eye[j]) + np.outer(eye[j], eye[i])) / np.sqrt(1 + (i == j))
        for e in CIRCLE:
            kicks.append(eye + e * w / 2 - e**2 * w @ w / 8)
            shares.append(net.depth / net.width / e**2 / len(CIRCLE))

    def flow(state, time):
        bend = 2 * net.psi * time * exprel(2 * net.eta * time)
        return (
            state * np.exp(net.eta * time) / np.sqrt(1 - bend * (state**2).sum(-1, keepdims=True))
        )

    def likelihood(state):
        train, test = state[..., :rows, :], state[..., rows:, :]
        gram, overlap = train.mT @ train + noise * eye, train.mT @ y
        inverse = np.linalg.inv(gram)
        theta = inverse @ overlap
        log_z = (theta * overlap).sum((-2, -1)) / noise - y.shape[1] * np.log(np.linalg.det(gram))
        mean = test @ theta
        square = mean**2 + noise * (test @ inverse * test).sum(-1, keepdims=True)
        return log_z / 2, np.stack([np.ones_like(mean), mean, square], axis=-1)

    start = np.vstack([x, x_test]) / np.sqrt(features)
    limit = likelihood(flow(start, 1.0))[0]

    def average(state, left, count):
        if count == 0:
            log_z, moments = likelihood(flow(state, left))
            return np.exp(log_z - limit)[..., None, None, None] * moments
        total = 0
        for time, weight in zip(*legendre_rule(nodes, 0.0, left), strict=True):
            kicked = flow(state, time)[..., None, :, :] @ np.array(kicks)
            later = average(kicked, left - time, count - 1)
            total = total + weight * np.tensordot(shares, later, (0, -4))
        return total

    z, mean, square = np.moveaxis([average(start, 1.0, k).real for k in range(order + 1)], -1, 0)
    log_z = np.arange(order + 1)[:, None, None] * z
    for series, k in itertools.product((log_z, mean, square), range(1, order + 1)):
        series[k] -= (series[:k] * z[k:0:-1]).sum(axis=0)
    variance = [square[k] - (mean[: k + 1] * mean[k::-1]).sum(axis=0) for k in range(order + 1)]
    return log_z[1:, 0, 0] / np.arange(1, order + 1), mean[1:], np.array(variance[1:])
