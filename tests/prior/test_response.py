import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import widthwise as ww
from tests.oracles import ACTIVATIONS, gaussian_average
from tests.prior.sine_networks import mean_kernels
from validation.couplings import INPUTS, SCALES
from widthwise.gaussian.powers import own_quartics, pair_quartics
from widthwise.gaussian.tables import pair_averages
from widthwise.networks.activations import as_activation
from widthwise.prior.response import diagonal_response, response

LEAKY = (lambda z: np.where(z > 0, z, 0.3 * z), lambda z: np.where(z > 0, 1, 0.3))


@pytest.mark.parametrize(
    ("activation", "functions"), [(ww.LeakyReLU(0.3), LEAKY), ("erf", ACTIVATIONS["erf"])]
)
@pytest.mark.parametrize("cov", [-1.1, 0.4, 1.26])
def test_quartic_averages_match_direct_integrals(activation, functions, cov):
    s, ds = functions
    factors = [
        lambda z: s(z) ** 3,
        lambda z: s(z) ** 2,
        s,
        lambda z: s(z) ** 2 * ds(z),
        lambda z: s(z) * ds(z),
        ds,
    ]
    pairs = list(zip(factors, [factors[i] for i in (2, 1, 0, 5, 4, 3)], strict=True))
    phi, a, b = as_activation(activation), np.array([0.8]), np.array([2.0])
    expected = [gaussian_average(f, g, 0.8, cov, 2.0) for f, g in pairs]
    assert_allclose(np.ravel(pair_quartics(phi, a, np.array([[cov]]), b)), expected, rtol=1e-6)
    expected = [gaussian_average(f, g, 2.0, 2.0, 2.0) for f, g in pairs]
    assert_allclose(np.ravel(own_quartics(phi, b)), expected, rtol=1e-6)


def test_coefficients_are_the_slopes_of_the_output_kernels():
    net = ww.MLP(3, 10, "erf", **SCALES)
    first = response(net, INPUTS[:1], INPUTS[1:2]).layers[0]

    def output_kernels(aa, ab, bb, ntk):
        """With the first layer's <s_a^2>, <s_a s_b> and <s_b^2> moved by these amounts."""
        k = np.array([first.variance[0], first.nngp.item(), first.variance2[0]])
        h, change = first.ntk.item(), np.array([aa, ab, bb])
        for _ in range(net.depth):
            mean = pair_averages(net.phi, [(0, 0), (1, 1)], k[[0, 0, 2]], k, k[[0, 2, 2]])
            values = mean[0, 0] + change
            h = (
                net.bias_rate
                + net.weight_rate * values[1]
                + net.weight_variance * (mean[1, 1][1] * h + ntk)
            )
            k, change, ntk = net.bias_variance + net.weight_variance * values, 0, 0
        return net.output_scale**2 * np.array([k[1], h])

    slopes = [(output_kernels(*step) - output_kernels(*-step)) / 2e-5 for step in 1e-5 * np.eye(4)]
    expected = [
        [first.alpha, first.eta],
        [first.chi, first.xi],
        [first.alpha2, first.eta2],
        [0 * first.chi, first.chi],
    ]
    assert_allclose(slopes, np.squeeze(expected), rtol=1e-6, atol=1e-9)


def test_shifts_match_real_networks(seed):
    net, pairs = ww.MLP(3, (32, 40, 8), "sin", **SCALES), np.triu_indices(2)
    real, error = mean_kernels(net, INPUTS[:2], 8000, seed)
    found = response(net, INPUTS[:2])
    limit = np.r_[found.nngp[pairs], found.ntk[0, 1]]
    shift = np.r_[found.nngp_shift[pairs], found.ntk_shift[0, 1]]
    allowed = 4 * error + np.abs(shift) / 32  # the next order
    assert (np.abs(real - limit - shift) < allowed).all() and (allowed < 0.15 * np.abs(shift)).all()


@given(seed=st.integers(0, 1000), activation=st.sampled_from(["erf", "relu"]))
def test_an_entry_depends_on_its_two_rows_alone(seed, activation):
    net = ww.MLP(3, (8, 16, 12), activation, **SCALES)
    x = np.random.default_rng(seed).standard_normal((5, 3))
    whole, block, diagonal = (
        response(net, x),
        response(net, x[:2], x[1:]),
        diagonal_response(net, x),
    )
    for name in ("nngp", "ntk", "nngp_shift", "ntk_shift"):
        assert_allclose(getattr(block, name), getattr(whole, name)[:2, 1:], atol=1e-7)
        assert_allclose(getattr(diagonal, name), np.diag(getattr(whole, name)), atol=1e-7)
    for layer, part, own in zip(whole.layers, block.layers, diagonal.layers, strict=True):
        assert_allclose(part.eta2, layer.eta.T[:2, 1:], atol=1e-7)
        assert_allclose(own.mean_psi, np.diag(layer.mean_psi), atol=1e-7)


def test_many_rows_and_the_kernel_alone_give_the_same_entries():
    net, x = ww.MLP(2, 16, "relu", **SCALES), np.random.default_rng(0).standard_normal((300, 3))
    many, few = response(net, x, x[:3], ntk=False), response(net, x[-5:], x[:3])
    assert_allclose(many.nngp_shift[-5:], few.nngp_shift, atol=1e-12)
    assert_allclose(many.layers[0].alpha[-5:], few.layers[0].alpha, atol=1e-12)
    assert many.ntk_shift.size == 0


@pytest.mark.parametrize("angle", [1e-2, 1.1e-3, 2e-4, 1e-7, 0.0])
def test_relu_shifts_vanish_as_two_rows_become_parallel(angle):
    x = np.array([[1.0, 0.0], [2 * np.cos(angle), 2 * np.sin(angle)], [0.0, 0.0]])
    found = response(ww.MLP(4, 1, "relu"), x)
    assert np.abs([found.nngp_shift, found.ntk_shift]).max() < 30 * angle + 1e-6


def test_residual_connections_are_refused():
    with pytest.raises(ww.OutOfRange, match="residual"):
        response(ww.MLP(2, 16, residual=0.5), INPUTS)


def test_the_mirrored_triangle_equals_the_whole_block():
    x = np.random.default_rng(0).standard_normal((150, 3))
    net = ww.MLP(2, 10, "relu", bias_variance=0.2)
    mirrored, whole = (jax.tree.leaves(response(net, x, x2)) for x2 in (None, x))
    for found, expected in zip(mirrored, whole, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)
