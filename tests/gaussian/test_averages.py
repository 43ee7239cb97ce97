import jax
import numpy as np
import pytest
from scipy.special import expit, ndtr

from tests.oracles import ACTIVATIONS, gaussian_average
from widthwise.core.arrays import in_float64
from widthwise.gaussian.blurred import logistic_mixture
from widthwise.gaussian.pair import arcsin
from widthwise.gaussian.tables import pair_averages
from widthwise.networks.activations import Cubic, LeakyReLU, as_activation
from widthwise.networks.derivatives import derivative

ORDERS = [(2, 0), (1, 3), (2, 2), (4, 0), (3, 3), (2, 4)]


@in_float64
def test_arcsin_keeps_its_relative_accuracy():
    angle = np.concatenate([np.linspace(-np.pi / 2, np.pi / 2, 1000), [1e-20]])
    np.testing.assert_allclose(jax.jit(arcsin)(np.sin(angle), np.cos(angle)), angle, rtol=6e-15)


def test_the_mixture_is_the_logistic_function():
    weights, variances = logistic_mixture()
    z = np.linspace(-50, 50, 2001)
    assert (weights > 0).all()
    assert np.abs(ndtr(z[:, None] / np.sqrt(variances)) @ weights - expit(z)).max() < 2e-10


@pytest.mark.parametrize(
    "activation", ["erf", "gelu", "sin", "tanh", "swish", Cubic(-0.2)], ids=str
)
@in_float64
def test_higher_averages_match_quadrature(activation):
    phi = as_activation(activation)
    nodes, weights = np.polynomial.hermite_e.hermegauss(200)
    weights /= weights.sum()
    var_a, cov, var_b = 0.8, -0.5, 1.1
    z_a = np.sqrt(var_a) * nodes[:, None] + 0 * nodes
    z_b = cov / var_a * z_a + np.sqrt(var_b - cov**2 / var_a) * nodes
    slopes = jax.jit(lambda z: [derivative(phi, order)(z) for order in range(5)])
    at_a, at_b = np.array(slopes(z_a)), np.array(slopes(z_b))
    found = pair_averages(phi, ORDERS, np.array([var_a]), np.array([[cov]]), np.array([var_b]))
    for i, j in ORDERS:
        expected = weights @ (at_a[i] * at_b[j]) @ weights
        assert found[i, j].item() == pytest.approx(expected, rel=1e-6, abs=1e-9)


def test_a_corners_higher_averages_are_derivatives_of_the_plain_one():
    slope = ACTIVATIONS["relu"][1]
    point, step = np.array([0.8, 0.3, 1.1]), 1e-4

    def change(direction):
        ends = [
            gaussian_average(slope, slope, *(point + s * np.array(direction)))
            for s in (step, -step)
        ]
        return (ends[0] - ends[1]) / (2 * step)

    found = pair_averages(LeakyReLU(0.0), [(2, 2), (3, 1)], *point[:, None])
    assert found[2, 2].item() == pytest.approx(change([0, 1, 0]), rel=1e-6)
    assert found[3, 1].item() == pytest.approx(2 * change([1, 0, 0]), rel=1e-6)
