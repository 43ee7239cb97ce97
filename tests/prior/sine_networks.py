"""The mean kernel and NTK of real sine networks at two rows, in plain NumPy, with little noise."""

import numpy as np


def mean_kernels(net, x, networks, seed):
    """K_aa, K_ab, K_bb and H_ab of the output, and their standard errors.

    Given the layers before it, a layer of sines has closed averages. What it has beyond them
    averages to exactly zero and holds nearly all the noise, so it is regressed out.
    """
    rng, surprises, triangle = np.random.default_rng(seed), [], (..., [0, 0, 1], [0, 1, 1])
    h = np.tile(x.T, (networks, 1, 1))
    onward = np.zeros((networks, len(x.T), len(x.T)))  # cos z_ja H_jk cos z_kb, between neurons
    for width in [*net.widths, None]:
        gram, weight = h.mT @ h / h.shape[1], net.weight_variance / h.shape[1]
        kernel = net.bias_variance + net.weight_variance * gram
        own = net.bias_rate + net.weight_rate * gram[:, 0, 1]
        ntk = own + weight * np.einsum("njj->n", onward)
        if width is None:
            break
        variances = np.einsum("naa->na", kernel)
        sines = np.exp(-(variances[:, None] + variances[..., None]) / 2) * np.sinh(kernel)
        slopes = 0  # cos a cos b is the mean of cos(a + b) and cos(a - b)
        for signs in np.array([[1, 1], [1, -1]]):
            tied = weight**2 * np.einsum("nj,njk,nk->n", h @ signs, onward, h @ signs)
            slopes += np.exp(-signs @ kernel @ signs / 2) * (ntk - tied) / 2
        weights = weight**0.5 * rng.standard_normal((networks, width, h.shape[1]))
        z = weights @ h + net.bias_variance**0.5 * rng.standard_normal((networks, width, 1))
        between = own[:, None, None] * np.eye(width) + weights @ onward @ weights.mT
        h, onward = np.sin(z), np.cos(z[..., :1]) * between * np.cos(z[..., 1:]).mT
        surprises += [
            (h.mT @ h / width - sines)[triangle],
            np.einsum("njj->n", onward) / width - slopes,
        ]
    values = net.output_scale**2 * np.column_stack([kernel[triangle], ntk])
    noise = np.column_stack(surprises)
    values -= noise @ np.linalg.lstsq(noise - noise.mean(axis=0), values)[0]
    return values.mean(axis=0), values.std(axis=0) / np.sqrt(networks)
