import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import widthwise as ww
from widthwise.prior.shaped.features import feature_map, strengths
from widthwise.prior.shaped.moments import prior_characteristic, prior_moment

X = np.array([[0.9, 0.5, -0.3], [0.5, 0.1, -1.1]])


@pytest.mark.parametrize("eta", [-2.0, 0.3, 5.0])
def test_strengths_are_the_papers_constants(eta):
    net = ww.ShapedMLP(10, 500, psi=-0.7, eta=eta)
    g1 = (1 + 1 / math.tanh(eta) - 1 / eta) / 2
    g2 = (1 / math.tanh(eta) / eta - math.sinh(eta) ** -2) / 4
    b = -0.7 * math.expm1(2 * eta) / (2 * eta) * math.exp(-2 * eta)
    assert_allclose(strengths(net), 0.02 * np.array([1, b * g1, b**2 * (g1 - g2)]))
    assert_allclose(ww.studies.nonlinear_constant(net), 2 * b**2 * (g1 - g2))


@pytest.mark.parametrize("eta", [0.0, 1e-12])
def test_strengths_do_not_cancel_near_zero_eta(eta):
    assert_allclose(strengths(ww.ShapedMLP(3, 3, psi=2.0, eta=eta)), [1, 1, 4 / 3])


def test_a_narrow_layer_counts_by_what_follows_it(seed):
    """Early noise is damped by the later layers. Real networks know which way round that is."""
    for widths in ([40] * 8 + [1000] * 8, [1000] * 8 + [40] * 8):
        net = ww.ShapedMLP(16, widths, psi=-1.0)
        limit = net.replace(width=None)
        real = ww.simulate.prior(net, X[:1], networks=3500, seed=seed).kernels[:, -1, 0, 0]
        squares = (real / real.mean() - 1) ** 2

        def relative_variance(net, limit=limit):
            mean, square = prior_moment(limit, X, [(0, 0)]), prior_moment(net, X, [(0, 0)] * 2)
            return (square - mean * (2 * prior_moment(net, X, [(0, 0)]) - mean)) / mean**2

        right, flipped = relative_variance(net), relative_variance(net.replace(width=widths[::-1]))
        assert abs(squares.mean() - right) < abs(squares.mean() - flipped) / 2


def test_characteristic_function_is_the_series_of_the_moments():
    """With one row, E exp(-t^2 K / 2) is the sum of (-t^2 / 2)^q E K^q / q!."""
    net, t = ww.ShapedMLP(20, 100, psi=-1.0, eta=0.3), 1.5
    terms = [
        (-(t**2) / 2) ** q * prior_moment(net, X, [(1, 1)] * q) / math.factorial(q)
        for q in range(1, 16)
    ]
    assert_allclose(prior_characteristic(net, X, [0.0, t]), 1 + sum(terms), rtol=1e-10)


def controls(net, kernels):
    """What each layer's kernel has beyond its mean given the layer before, times functions of the
    past. All average to exactly zero, and together they hold nearly all of a sample's noise."""
    first = np.tile(net.weight_variance * X @ X.T / X.shape[1], (len(kernels), 1, 1, 1))
    before, cubic = np.concatenate([first, kernels[:, :-1]], axis=1), net.psi / (3 * net.depth)
    slopes = 1 + 3 * cubic * np.einsum("nlaa->nla", before)
    mean = before * slopes[..., None] * slopes[..., None, :] + 6 * cubic**2 * before**3
    surprises = (kernels - net.weight_variance * mean)[..., *np.triu_indices(2)]
    past = np.insert(before[..., *np.triu_indices(2)], 0, 1.0, axis=-1)
    depths = np.vander(np.linspace(0, 1, net.depth), 3)
    return np.einsum("nli,nlj,lk->nijk", surprises, past, depths).reshape(len(kernels), -1)


def test_characteristic_function_matches_real_networks(seed):
    net, t = ww.ShapedMLP(40, 1600, psi=-1.0, eta=0.3), np.array([2.0, 1.5])
    kernels = ww.simulate.prior(net, X, networks=1500, seed=seed).kernels
    real = np.exp(-t @ kernels[:, -1] @ t / 2)
    noise = controls(net, kernels)
    real -= noise @ np.linalg.lstsq(noise - noise.mean(axis=0), real)[0]
    # Taking each side from its own infinite width removes the O(1/depth) error of the kernel.
    measured = real.mean() - np.exp(-t @ ww.kernels(net, X).nngp @ t / 2)
    predicted = prior_characteristic(net, X, t) - prior_characteristic(
        net.replace(width=None), X, t
    )
    assert measured == pytest.approx(predicted, rel=0.08)  # 1/depth and depth/width are 0.025


def test_huge_inputs_reach_the_rim_of_the_sphere_or_are_refused():
    assert_allclose(feature_map(ww.ShapedMLP(4, psi=-0.5), [[3e200, 4e200]]), [[0.6, 0.8]])
    with pytest.raises(ww.OutOfRange, match="overflows"):
        feature_map(ww.ShapedMLP(4), [[3e200, 4e200]])
    with pytest.raises(ww.OutOfRange, match="range of float64"):
        strengths(ww.ShapedMLP(4, 10, psi=1.0, output_scale=1e-200))
    with pytest.raises(ww.OutOfRange, match=r"row of x blows up.*more than 2"):
        feature_map(ww.ShapedMLP(4, psi=0.5), [[0.1], [2.0]])


@pytest.mark.parametrize("pairs", [[], [0, 1], [(0, 2)], [(-1, 0)], [(0.5, 1)], [(0, 1), (0,)]])
def test_bad_pairs_are_named(pairs):
    with pytest.raises(ww.InvalidInput, match="pairs must"):
        prior_moment(ww.ShapedMLP(4), X, pairs)
