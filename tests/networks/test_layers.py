import dataclasses
import pickle

import jax.numpy as jnp
import numpy as np
import pytest

import widthwise as ww
from tests.cases import each_case, network_of
from widthwise.layers import (
    Aggregate,
    Attention,
    AvgPool,
    Conv,
    Dense,
    Flatten,
    GlobalAvgPool,
    LayerNorm,
    Residual,
)
from widthwise.networks.layers import WEIGHT_NUMBERS, Weighted
from widthwise.networks.mlp import mlp_of
from widthwise.networks.windows import window
from widthwise.networks.wiring import listing


def numbers(net, shape):
    layers = (each.layer for _, each in listing(net.wiring(shape)))
    weighted = (layer for layer in layers if isinstance(layer, Weighted))
    return np.array([[getattr(layer, name) for name in WEIGHT_NUMBERS] for layer in weighted])


@each_case("layers")
def test_networks_of_layers_are_frozen_values(case):
    net = network_of(case)
    assert {net: 1}[pickle.loads(pickle.dumps(net))] == 1 and net == network_of(case)
    assert net != net.replace(output_scale=2.0)
    assert net.wiring(np.shape(case["x"])[1:])[-1].grid == ()
    with pytest.raises(dataclasses.FrozenInstanceError):
        net.layers[-1].width = 3


def test_default_variances_follow_the_activation_since_the_last_weights():
    block = Residual(Dense(8), "tanh", Dense(8, bias_rate=3.0), shortcut=Dense(8))
    net = ww.Network(Dense(8), "relu", block, Dense(8), "erf", Dense())
    expected = [2, 2, 1, 2, 1, np.pi / 4]
    np.testing.assert_allclose(numbers(net, (5,))[:, [0, 2]].T, [expected] * 2)
    assert numbers(net, (5,))[:, 3].tolist() == [0, 0, 3, 0, 0, 0]


@each_case("layers", lambda case: case["name"] == "standard-parameterization")
def test_the_pytorch_parameterization_learns_its_fan_in_from_the_input(case):
    layers = Conv(16), "relu", Conv(8, padding="valid"), "relu", Flatten(), Dense(32), "relu"
    net, shape = ww.Network(*layers, Dense(), parameterization="pytorch"), np.shape(case["x"])[1:]
    np.testing.assert_allclose(numbers(net, shape), numbers(network_of(case), shape))
    standard = numbers(net.replace(parameterization="standard"), shape)
    assert standard.tolist() == [[2, 0, fan_in, 1] for fan_in in (27, 144, 72, 32)]


def test_an_mlp_takes_a_parameterization():
    net = ww.MLP(2, 8, "tanh", parameterization="pytorch", bias_rate=0.5)
    np.testing.assert_allclose(
        numbers(net, (5,)), [[1 / 3, 1 / (3 * n), n, 0.5] for n in (5, 8, 8)]
    )
    assert mlp_of(net, (5,), rates=False) is None is mlp_of(net, (8,))  # training starts uniform
    assert mlp_of(net, (8,), rates=False).bias_variance == 1 / 24
    standard = ww.MLP(2, 8, "relu", parameterization="standard")
    assert mlp_of(standard, (5,), rates=False) == ww.MLP(2, 8, "relu")


@pytest.mark.parametrize(
    "net",
    [
        ww.MLP(1, 8, "relu"),
        ww.MLP(3, (4, 5, 6), jnp.arctan, bias_variance=0.2, weight_rate=3.0, output_scale=2.0),
        ww.MLP(3, None, "gelu", residual=0.5),
    ],
)
def test_a_chain_of_layers_that_agree_is_an_mlp(net):
    assert mlp_of(ww.Network(*net.layers, output_scale=net.output_scale), (3,)) == net


@pytest.mark.parametrize(
    "layers",
    [
        (Dense(4), "relu", Dense(4), "tanh", Dense()),
        (Dense(4), "relu", Dense(4, bias_variance=0.1), "relu", Dense()),
        (Dense(4), "relu", Dense(), "relu", Dense()),
        (Dense(4), LayerNorm(), "relu", Dense()),
        (Dense(4), Residual("relu", Dense(4)), "relu", Dense(4), "relu", Dense()),
        (Dense(4), Residual("relu", Dense(4), "relu", Dense(4)), "relu", Dense()),
        (Dense(4), Residual(Dense(4)), Dense(4), Dense()),
        (Dense(),),
    ],
)
def test_other_chains_are_not(layers):
    assert mlp_of(ww.Network(*layers), (4,)) is None


@pytest.mark.parametrize(
    ("settings", "sources"),
    [
        ((4, 3, 2, "same"), [[0, 1, 2], [2, 3, -1]]),
        ((4, 3, 2, 1), [[-1, 0, 1], [1, 2, 3]]),
        ((4, 3, 2, "valid"), [[0, 1, 2]]),
        ((3, 3, 1, "circular"), [[2, 0, 1], [0, 1, 2], [1, 2, 0]]),
    ],
)
def test_windows(settings, sources):
    assert window(*settings).sources().tolist() == sources


def test_a_network_prints_as_a_table():
    block = Residual("relu", Conv(8, stride=2), shortcut=Conv(8, 1, 2))
    lines = str(ww.Network(Conv(8), block, "relu", GlobalAvgPool(), Dense())).splitlines()
    assert lines[1].split() == ["place", "layer", *WEIGHT_NUMBERS]
    assert lines[5].split() == ["[1].layers[1]", "Conv(channels=8,", "stride=2)", *"2020"]
    assert len(lines) == 10 and len(str(ww.MLP(500, 8)).splitlines()) < 20


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        (("relu", Dense()), r"layers\[0\], 'relu': its input is not Gaussian"),
        ((Dense(4), "relu", "tanh", Dense()), r"layers\[2\], 'tanh'.*not Gaussian"),
        ((Conv(4), Flatten(), LayerNorm(), Dense()), r"layers\[2\], LayerNorm\(\).*not Gaussian"),
        ((Dense(4), "relu", Residual(Dense(4)), "relu", Dense()), r"layers\[3\].*not Gaussian"),
        ((Dense(4), Residual(Dense(4), "relu"), Dense()), r"layers\[1\].*must end in weights"),
        ((Dense(4), Residual(Residual(Dense(4))), Dense()), r"layers\[1\], .*end in weights"),
        ((Dense(4), Residual("relu", "relu", Dense(4)), Dense()), r"layers\[1\].layers\[1\]"),
        ((Dense(4), Residual(Dense(5)), Dense()), "end in 5 channels, but its shortcut in 4"),
        ((Dense(4), "rleu", Dense()), r"layers\[1\], 'rleu': Unknown activation"),
        ((Conv(4), "relu", Dense()), r"layers\[2\], the readout, still meets the positions"),
        ((Flatten(), Conv(4), Flatten(), Dense()), r"layers\[1\].*no positions"),
        ((Dense(4), "relu"), "must be the readout"),
        ((Flatten, Dense()), r"write Flatten\(\)"),
        (([Dense(4), Dense()],), r"unpack it with \*"),
    ],
)
def test_a_network_that_cannot_be_right_is_refused_when_built(layers, cause):
    with pytest.raises(ww.InvalidInput, match=cause):
        ww.Network(*layers)


@pytest.mark.parametrize(
    ("layer", "shape", "cause"),
    [
        (Conv(4), (5,), "no positions"),
        (Conv(4, size=(3, 3)), (5, 2), "size is for 2 axes"),
        (Conv(4, padding=2), (5, 2), "padding of at most 1"),
        (AvgPool(8), (5, 5, 2), "does not fit in 5 positions"),
        (Aggregate(np.eye(3)), (5, 2), "3 nodes"),
        (Residual(Conv(2, stride=2)), (6, 2), r"positions \(3,\), but its shortcut in \(6,\)"),
        (Residual(Conv(4)), (6, 2), "4 channels, but its shortcut in 2"),
    ],
)
def test_a_wrong_shape_is_refused_by_its_place(layer, shape, cause):
    with pytest.raises(ww.InvalidInput, match=rf"layers\[0\].*{cause}"):
        ww.Network(layer, Flatten(), Dense()).wiring(shape)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Dense(0), "width must be a whole number"),
        (lambda: Conv(4, padding="full"), "Unknown padding"),
        (lambda: Dense(4, bias_rate=-1), "bias_rate must be at least 0"),
        (lambda: Attention(10, heads=4), "does not split into 4 heads"),
        (lambda: Aggregate(np.ones((2, 3))), r"\(nodes, nodes\)"),
        (lambda: ww.MLP(2, parameterization="standard"), "needs a finite width"),
        (lambda: ww.Network(Dense(), Dense(), parameterization="pytorch"), r"\[1\].*finite width"),
    ],
)
def test_impossible_layers_are_named(build, cause):
    with pytest.raises(ww.InvalidInput, match=cause):
        build()
