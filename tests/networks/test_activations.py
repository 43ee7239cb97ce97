"""The activations that users bring: by name, as functions, changing, and inside `jit`."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import widthwise as ww
from tests.gaussian.test_numerical import FUNCTIONS, slow
from tests.oracles import slow_kernels
from widthwise.networks.activations import Custom, as_activation, has_corner, is_smooth, kinks

X = np.array([[0.5, -1.0], [0.6, -1.1], [1.3, 0.8]])
Y = np.array([0.2, 0.3, -1.0])


@dataclasses.dataclass
class Elu:
    """Changeable, and so unhashable."""

    alpha: float

    def __call__(self, z):
        return jnp.where(z > 0, z, self.alpha * jnp.expm1(jnp.minimum(z, 0)))


def test_an_activation_that_changes_is_never_mixed_with_its_past():
    elu = Elu(0.5)
    net = ww.MLP(2, None, elu, weight_variance=1.5, bias_variance=0.1)
    fit, old = ww.posterior(net, X, Y, noise=0.1), as_activation(elu)
    before = fit.predict(X).mean
    assert ww.MLP(1, None, elu).weight_variance == pytest.approx(2 / (1 + 0.5**2))
    elu.alpha = 1.0
    np.testing.assert_allclose(ww.kernels(net, X), slow_kernels(net, X, FUNCTIONS["elu"][:2]), 1e-9)
    assert ww.MLP(1, None, elu).weight_variance == pytest.approx(1)
    np.testing.assert_array_equal(fit.predict(X).mean, before)
    with pytest.raises(ww.InvalidInput, match="has changed"):
        old(X)
    elu.alpha = 0.5
    assert as_activation(elu) == old and as_activation(old) is old


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("SiLU", "swish"),
        ("Identity", "linear"),
        ("LeakyReLU", ww.LeakyReLU(0.01)),
        ("Hardswish", "hard_swish"),
        (jax.nn.relu, "relu"),
        (jax.nn.silu, "swish"),
        (lambda z: jnp.maximum(z, 0), "relu"),
        (lambda z: 1 / (1 + jnp.exp(-z)), "sigmoid"),
        (functools.partial(jax.nn.leaky_relu, negative_slope=0.3), ww.LeakyReLU(0.3)),
        (functools.partial(jax.nn.gelu, approximate=False), "gelu"),
    ],
)
def test_other_spellings_are_recognised(given, meant):
    assert as_activation(given) == as_activation(meant)


@pytest.mark.parametrize("function", [jax.nn.gelu, lambda z: jnp.clip(z, 0, 1e4)])
def test_a_near_miss_is_not_taken_for_a_built_in(function):
    assert isinstance(as_activation(function), Custom)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("elu", [(0, 2)]),
        (jax.nn.relu6, [(0, 1), (6, 1)]),
        (lambda z: jax.nn.relu(z - 0.3) ** 4, [(0.3, 4)]),
        (jax.nn.squareplus, []),
    ],
)
def test_kinks_are_found(activation, expected):
    phi = as_activation(activation)
    assert list(kinks(phi)) == expected
    assert is_smooth(phi) == (not expected)
    assert has_corner(phi) == any(order == 1 for _, order in expected)


def test_complex_values_are_refused():
    with pytest.raises(ww.InvalidInput, match="complex"):
        as_activation(lambda z: jnp.exp(1j * z))


def test_a_critical_point_allows_for_corners():
    weight_variance, bias_variance, fixed = ww.critical_point("hard_swish")

    def layer(variance):
        return bias_variance + weight_variance * slow("hard_swish", 0, *[variance] * 3)

    assert layer(fixed) == pytest.approx(fixed, rel=1e-10)
    assert (layer(fixed + 1e-3) - layer(fixed - 1e-3)) / 2e-3 == pytest.approx(1, abs=1e-7)
    assert ww.critical_point(lambda z: 2 * jax.nn.relu(z))[:2] == (0.5, 0)


@pytest.mark.parametrize("learn", [functools.partial(ww.posterior, noise=0.1), ww.trained])
def test_the_expansions_refuse_a_kink(learn):
    with pytest.raises(ww.OutOfRange, match="kink"):
        learn(ww.MLP(2, 1000, "elu"), X, Y, method="first-order")


@pytest.mark.parametrize(
    ("activation", "functions"),
    [("tanh", None), ("gelu", None), (lambda z: jax.nn.elu(z), FUNCTIONS["elu"][:2])],
)
def test_a_network_is_built_inside_jit(activation, functions):
    found = jax.jit(lambda x: ww.traceable.kernels(ww.MLP(1, activation=activation), x))(X)
    expected = slow_kernels(ww.MLP(1, activation=activation), X, functions)
    np.testing.assert_allclose(found, expected, atol=1e-4)
