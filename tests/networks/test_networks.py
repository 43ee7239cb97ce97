import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import widthwise as ww
from tests.oracles import ACTIVATIONS, gaussian_average


@pytest.mark.parametrize(
    ("activation", "weight_variance"),
    [
        ("relu", 2),
        ("abs", 1),
        (ww.LeakyReLU(0.5), 1.6),
        ("erf", np.pi / 4),
        ("tanh", 1),
        (lambda z: jnp.arctan(2 * z), 0.25),
    ],
)
def test_critical_points_without_biases(activation, weight_variance):
    net = ww.MLP(2, 8, activation)
    assert (net.weight_variance, net.bias_variance) == pytest.approx((weight_variance, 0))


@pytest.mark.parametrize("activation", ["gelu", "swish"])
def test_a_critical_point_away_from_the_origin_keeps_lengths_and_angles(activation):
    weight_variance, bias_variance, fixed = ww.critical_point(activation)
    value, slope = ACTIVATIONS[activation]

    def layer(variance):
        return bias_variance + weight_variance * gaussian_average(value, value, *[variance] * 3)

    assert layer(fixed) == pytest.approx(fixed, rel=1e-10)
    assert (layer(fixed + 1e-3) - layer(fixed - 1e-3)) / 2e-3 == pytest.approx(1, abs=1e-8)
    assert weight_variance * gaussian_average(slope, slope, *[fixed] * 3) == pytest.approx(1)


@pytest.mark.parametrize("activation", ["sigmoid", "softplus"])
def test_without_a_critical_point_unit_variance_is_kept(activation):
    net, value = ww.MLP(2, 8, activation), ACTIVATIONS[activation][0]
    assert ww.critical_point(activation) is None and net.bias_variance == 0
    assert net.weight_variance * gaussian_average(value, value, 1, 1, 1) == pytest.approx(1)


def test_replace_works_defaults_out_anew_and_keeps_what_was_given():
    widths = [3, 4]
    original = ww.MLP(2, widths, "tanh", bias_variance=0.3)
    widths[0] = 1
    net = original.replace(activation="relu")
    assert (net.weight_variance, net.weight_rate, net.bias_rate, net.widths) == (2, 2, 0.3, (3, 4))


@pytest.mark.parametrize("net", [ww.MLP(2, 8, "gelu"), ww.ShapedMLP(4, 8, psi=-1, eta=0.3)])
def test_networks_are_frozen_values(net):
    assert {net: 1}[pickle.loads(pickle.dumps(net))] == 1
    assert net != net.replace(width=9)
    with pytest.raises(dataclasses.FrozenInstanceError):
        net.depth = 3


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: ww.MLP(0), "depth must be a whole number"),
        (lambda: ww.MLP(2.5), "depth must be a whole number"),
        (lambda: ww.MLP(10**9), "depth must be at most"),
        (lambda: ww.MLP(2, 0), "width must be a whole number"),
        (lambda: ww.MLP(2, [4]), "width lists 1 layers, but depth is 2"),
        (lambda: ww.MLP(2, [4, 5], residual=0.5), "equal widths"),
        (lambda: ww.MLP(2, weight_variance=-1), "weight_variance must be at least 0"),
        (lambda: ww.MLP(2, bias_variance=np.nan), "bias_variance must be finite"),
        (lambda: ww.MLP(2, output_scale="1"), "output_scale must be a number"),
        (lambda: ww.MLP(2, activation="rleu"), "Unknown activation 'rleu'; choose from"),
        (lambda: ww.MLP(2, activation=np.tanh), "use jax.numpy"),
        (lambda: ww.MLP(2, activation=jax.nn.softmax), "each neuron alone"),
        (lambda: ww.MLP(2, activation=jnp.log), "finite number"),
        (lambda: ww.ShapedMLP(2, eta=-1), "eta must be above -1"),
        (lambda: ww.GradientFlow(-1), "time must be at least 0"),
        (lambda: ww.GradientDescent(0, 5), "rate must be above 0"),
    ],
)
def test_impossible_descriptions_are_named(build, cause):
    with pytest.raises(ww.InvalidInput, match=cause):
        build()
