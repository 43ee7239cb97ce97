import jax
import numpy as np
import pytest

import widthwise as ww
from widthwise import simulate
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
from widthwise.models.function import FunctionModel
from widthwise.models.tangent import tangent_kernel


def images(width):
    """Every kind of window, a shortcut with weights, and a layer with its own rates."""
    block = Residual("relu", Conv(width, stride=2, padding=1), shortcut=Conv(width, 1, 2))
    return ww.Network(
        Conv(width, (3, 2), padding="circular", bias_variance=0.2, weight_rate=0.7),
        block,
        AvgPool(2, 1, "same"),
        LayerNorm("all"),
        "erf",
        Flatten(),
        Dense(bias_variance=0.1),
        output_scale=1.5,
    )


def sequences(width):
    graph = np.random.default_rng(0).uniform(size=(4, 4)) / 2
    attention = Residual(LayerNorm(), Attention(width, 2, score_scale=0.5), shortcut=0.8)
    layers = Aggregate(graph), Dense(width), attention, "gelu", GlobalAvgPool(), Dense()
    return ww.Network(*layers)


def pytorch(width):
    layers = Conv(width, padding=1), "relu", AvgPool(), Flatten(), Dense(width), "tanh", Dense()
    return ww.Network(*layers, parameterization="pytorch")


CASES = pytest.mark.parametrize(
    ("build", "shape"), [(images, (4, 3, 2)), (sequences, (4, 3)), (pytorch, (4, 2))]
)


@CASES
def test_the_layerwise_ntk_is_the_gram_matrix_of_the_gradients(build, shape):
    real, x = (
        simulate.network(build(4), shape, 2),
        np.random.default_rng(0).normal(size=(3, *shape)),
    )
    plain, parameters = FunctionModel.of(real.apply, real.parameters)

    def ntk(model, parameters):
        return tangent_kernel(model.tangent(parameters, x), model.tangent(parameters, x[1:]))

    with jax.enable_x64(True):
        expected = jax.jit(ntk)(plain, parameters)
        np.testing.assert_allclose(jax.jit(ntk)(real.model, real.weights), expected, atol=1e-11)


@pytest.mark.parametrize(("build", "shape"), [(images, (4, 3, 2)), (pytorch, (4, 2))])
def test_real_networks_of_128_channels_have_the_kernels(build, shape, seed):
    """Their own 1/width shift is under a standard error at so many networks."""
    net, x = build(128), np.random.default_rng(0).normal(size=(3, *shape))
    draws, expected = simulate.prior(net, x, networks=64, ntk=True, seed=seed), ww.kernels(net, x)
    found = net.output_scale**2 * draws.kernels[:, -1], draws.ntk[:, :, 0, :, 0]
    for each, kernel in zip(found, expected, strict=True):
        error = each.std(axis=0, ddof=1) / 8
        assert np.all(np.abs(each.mean(axis=0) - kernel) < 5 * error)
        assert error.max() < 0.04 * kernel.max()


def test_real_attention_approaches_its_kernels(seed):
    """Its scores are averages over a head's channels, so the shift is far above 1/width."""
    x = np.random.default_rng(0).normal(size=(3, 4, 3))
    draws = simulate.prior(sequences(128), x, networks=48, ntk=True, seed=seed)
    found = draws.kernels[:, -1], draws.ntk[:, :, 0, :, 0]
    for each, kernel in zip(found, ww.kernels(sequences(128), x), strict=True):
        error = each.std(axis=0, ddof=1) / 48**0.5
        assert np.all(np.abs(each.mean(axis=0) - kernel) < 5 * error)
        assert error.max() < 0.04 * kernel.max()


def test_a_deep_stack_of_equal_blocks_is_one_stack():
    block = Residual("relu", Conv(4), "relu", Conv(4))
    real = simulate.network(ww.Network(Conv(4), *[block] * 9, GlobalAvgPool(), Dense(3)), (5, 2))
    assert [stack.weight.shape for stack in real.parameters] == [
        (1, 6, 4),
        (9, 12, 4),
        (9, 12, 4),
        (1, 4, 3),
    ]
    assert real(np.ones((2, 5, 2))).shape == (2, 3)


def test_what_cannot_be_built_is_named():
    with pytest.raises(ww.InvalidInput, match="finite width"):
        simulate.network(ww.Network(Dense(4), "relu", Dense(), "relu", Dense()), 3)
    with pytest.raises(ww.InvalidInput, match="readout has 2 outputs"):
        simulate.trained(ww.Network(Dense(4), "relu", Dense(2)), np.eye(3), np.ones(3))
