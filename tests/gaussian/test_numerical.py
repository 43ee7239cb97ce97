"""Averages of activations without a closed form, against direct integrals in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import widthwise as ww
from tests.oracles import gaussian_average
from widthwise.core.arrays import in_float64
from widthwise.gaussian.averages import averages
from widthwise.gaussian.pair import Pair
from widthwise.gaussian.tables import pair_averages
from widthwise.networks.activations import as_activation

PLAIN = ((0, 0), (1, 1))


def gate(z):
    return np.tanh(np.logaddexp(0, z))


# The value, the slope and the kinks: one at zero, two elsewhere, and none.
FUNCTIONS = {
    "elu": (
        lambda z: np.maximum(z, 0) + np.expm1(np.minimum(z, 0)),
        lambda z: np.exp(np.minimum(z, 0)),
        [0],
    ),
    "hard_swish": (
        lambda z: z * np.clip(z / 6 + 0.5, 0, 1),
        lambda z: np.where(np.abs(z) < 3, z / 3 + 0.5, z > 0),
        [-3, 3],
    ),
    "mish": (lambda z: z * gate(z), lambda z: gate(z) + z * (1 - gate(z) ** 2) * expit(z), [0]),
}


def slow(name, order, var_a, cov, var_b):
    function, kinks = FUNCTIONS[name][order], FUNCTIONS[name][2]
    return gaussian_average(function, function, var_a, cov, var_b, kinks)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_correlation_and_scale_is_accurate(name):
    std_a = np.array([0.01, 1.0, 2.0, 2.0, 3.0, 3.0, 2.5, 300.0])
    std_b = np.array([0.50, 4.0, 2.1, 2.0, 3.1, 1.0, 2.5, 200.0])
    cov = np.array([0.3, -0.9, 0.95, 0.9999, -0.998, -1.0, 1.0, 0.999]) * std_a * std_b
    found = pair_averages(as_activation(name), PLAIN, std_a**2, np.diag(cov), std_b**2)
    for row, (a, c, b) in enumerate(zip(std_a**2, cov, std_b**2, strict=True)):
        for i in (0, 1):
            scale = np.sqrt(slow(name, i, a, a, a) * slow(name, i, b, b, b))
            assert abs(found[i, i][row, row] - slow(name, i, a, c, b)) < 1e-9 * scale


@in_float64
def test_gradients_count_a_corners_delta_function():
    def total(pair):
        return sum(part.sum() for part in averages(as_activation("hard_swish"), PLAIN, pair))

    def slow_total(point):
        return sum(slow("hard_swish", i, *point) for i in (0, 1))

    apart, equal = np.array([4.0, 3.0, 5.0]), np.full(3, 6.0)
    found = np.array(jax.jit(jax.grad(total))(Pair(*np.transpose([apart, equal, np.zeros(3)]))))
    assert np.isfinite(found).all()
    for row, point, step in [*((0, apart, step) for step in np.eye(3)), (1, equal, np.ones(3))]:
        expected = (slow_total(point + 1e-4 * step) - slow_total(point - 1e-4 * step)) / 2e-4
        assert found[:, row] @ step == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("function", "size"),
    [(jnp.sign, 1.0), (lambda z: jnp.sin(2 * z), 1e3)],
    ids=["a jump", "too many waves"],
)
def test_what_cannot_be_resolved_is_refused(function, size):
    net = ww.MLP(1, None, function, weight_variance=1, bias_variance=0)
    with pytest.raises(ww.OutOfRange, match="average to 1e-8"):
        ww.kernels(net, [[size]])
