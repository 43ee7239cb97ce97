"""The baseline for the training benchmark: the one-neuron formula with every average sampled.

One output, training to convergence, float64 and 12 time nodes. The neuron's correlation with the
initial output f0 comes from `dual` = K^-1 f0, by Stein's lemma. Names follow `training.neuron`.
"""

import numpy as np
from numpy.polynomial import legendre

from widthwise.core.arrays import in_float64
from widthwise.core.linalg import spectrum
from widthwise.networks.derivatives import derivatives_at
from widthwise.prior.response import response

NODES, BATCH = 12, 64


class PlainSampler:
    def __init__(self, net, x, y, x_test):
        self.phi, self.y, self.rows = net.phi, y, len(x)
        self.prior = prior = response(net, np.vstack([x, x_test]))
        self.rates, self.vectors = np.linalg.eigh(prior.ntk[: len(x), : len(x)])
        self.inverse = self.vectors / self.rates @ self.vectors.T
        weights = prior.ntk[len(x) :, : len(x)] @ self.inverse
        self.covectors = np.hstack([-weights, np.eye(len(x_test))]).T
        self.f0_root = root(prior.nngp)
        self.dual_root = np.linalg.pinv(self.f0_root).T
        self.roots = [(root(layer.nngp), root(layer.chi)) for layer in prior.layers]

        nodes, quadrature = legendre.leggauss(NODES)
        half = np.log1p(5 * self.rates[-1] / self.rates[0]) / 2
        times = 2 * np.expm1(half * (nodes + 1)) / self.rates[-1]
        speeds = half * (times + 2 / self.rates[-1])
        lagrange = np.linalg.inv(legendre.legvander(nodes, NODES - 1))
        running = legendre.legvander(nodes, NODES) @ legendre.legint(lagrange, lbnd=-1)
        self.running, self.whole = running * speeds, quadrature * speeds
        self.decays = np.exp(-times[:, None, None] * self.rates)

    @in_float64
    def sample(self, samples, seed=0):
        """Each sample's corrections, as (mean or variance, samples, test rows)."""
        random = np.random.default_rng(seed)
        layers = list(zip(self.prior.layers, self.roots, strict=True))
        batches = [
            sum(self._batch(layer, *roots, random) / layer.width for layer, roots in layers)
            for _ in range(samples // BATCH)
        ]
        return np.concatenate(batches, axis=1)

    def _batch(self, layer, z_root, p_root, random):
        rows = self.rows
        s, s1, s2, s3 = derivatives_at(self.phi, random.normal(size=(BATCH, len(z_root))) @ z_root)
        white, other = random.normal(size=(2, BATCH, len(self.f0_root)))
        f0, dual, other_dual = white @ self.f0_root, white @ self.dual_root, other @ self.dual_root
        # All is quartic in p, so its white noise can have one of two fixed lengths.
        rank = len(p_root)
        p = random.normal(size=(BATCH, rank))
        moving = random.random((BATCH, 1)) < rank / (rank + 2)
        p = moving * np.sqrt(rank + 2) * p / np.linalg.norm(p, axis=1, keepdims=True) @ p_root

        def on(matrix, v):
            """From training rows: to all rows or, for a function of time, to themselves."""
            block = matrix[:rows] if v.ndim == 2 else matrix[:rows, :rows]
            return (v.reshape(-1, rows) @ block).reshape(*v.shape[:-1], -1)

        def own_ntk(v):
            added = s1 * p * on(layer.ntk, (s1 * p)[:, :rows] * v) - on(layer.mean_psi, v)
            added += s * on(layer.xi, s[:, :rows] * v) + s**2 * on(layer.eta2, v)
            return added + on(layer.eta, s[:, :rows] ** 2 * v)

        def self_contraction(dual):
            slope = s1 * ((s * dual) @ layer.chi + 2 * s * (dual @ layer.alpha2))
            return slope * on(layer.ntk, slope[:, :rows] * end)

        def motion(at, u, integral, known):
            """The neuron's motion at the nodes or, given those as `known`, at the end."""
            m = (dual @ layer.alpha2)[:, at] + on(layer.eta2, u)
            b0 = ((s * dual) @ layer.chi)[:, at] + on(layer.xi, t(s) * u) + 2 * s[:, at] * m
            z1 = on(layer.ntk, t(s1 * p) * u)
            _, b0_path, z1_path, *_ = known or (m, b0, z1)
            b1 = on(layer.xi, integral(t(s1) * z1_path * r))
            return (
                m,
                b0,
                z1,
                b1,
                on(layer.ntk, integral((t(s2 * p) * z1_path + t(s1) * b0_path) * r)),
            )

        def t(array):
            return array[:, :rows]

        def running(rate):
            return np.tensordot(self.running, rate, 1)

        def whole(rate):
            return np.tensordot(self.whole, rate, 1)

        end = (self.y - t(f0)) @ self.inverse
        r = on(self.vectors.T, self.decays * ((self.y - t(f0)) @ self.vectors))
        m, b0, z1, b1, z2 = path = motion(slice(rows), running(r), running, None)
        d1, d2 = t(s1) * z1, t(s1) * z2 + t(s2) * z1**2 / 2
        push = (t(s2) * z2 + t(s3) * z1**2 / 2) * t(p) + t(s2) * z1 * b0 + t(s1) * (b1 + 2 * d1 * m)
        w = p * s1 * on(layer.ntk, whole(push * r)) + s * on(layer.xi, whole(d2 * r))
        w += on(layer.eta, whole((d1**2 + 2 * t(s) * d2) * r))
        m, b0, z1, b1, z2 = motion(slice(None), end, whole, path)
        d1, d2 = s1 * z1, s1 * z2 + s2 * z1**2 / 2
        w += p * (s2 * z1 * z2 + s3 * z1**3 / 6) + d2 * b0 + d1 * b1 + d1**2 * m

        jitter = own_ntk(end)
        w -= own_ntk(t(jitter) @ self.inverse)
        kernel = s * ((s * dual) @ layer.chi) + s**2 * (dual @ layer.alpha2)
        kernel += (s**2 * dual) @ layer.alpha - dual @ layer.mean_phi
        parts = (w - self_contraction(dual), w - self_contraction(other_dual), jitter, kernel, f0)
        mean, w, jitter, kernel, f0 = np.array(parts) @ self.covectors
        return np.array([mean, jitter**2 + 2 * kernel * jitter + 2 * f0 * w])


def root(covariance):
    variances, vectors = spectrum(covariance)
    return (vectors * np.sqrt(variances)).T[variances > 1e-12 * variances[-1]]
