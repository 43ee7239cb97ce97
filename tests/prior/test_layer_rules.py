import numpy as np
import pytest

import widthwise as ww
from tests.cases import each_case, network_of
from tests.prior.whole_covariance import plain_kernels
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


@each_case("layers")
def test_kernels_match_the_reference(case):
    found = ww.kernels(network_of(case), case["x"])
    np.testing.assert_allclose(found.nngp, case["nngp"], rtol=1e-10)
    np.testing.assert_allclose(found.ntk, case["ntk"], rtol=1e-7)


def random_network(rng, shape):
    """Any layers that can follow one another, by trial."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def numbers():
        names = "weight_variance", "bias_variance", "weight_rate", "bias_rate"
        return dict(zip(names, rng.uniform(0.1, 2, 4), strict=True))

    def window():
        size, stride = rng.integers(1, 5, len(shape) - 1), rng.integers(1, 3, len(shape) - 1)
        return size, pick(stride, 1, 2), pick("same", "same", "valid", "circular", 1)

    def phi():
        return pick("relu", "erf", ww.LeakyReLU(0.3))

    def some_layers():
        size, stride, _ = window()
        strided = Conv(None, size, stride, **numbers())
        return pick(
            [phi(), Conv(None, *window(), **numbers())],
            [phi(), Conv(None, *window(), **numbers())],
            [AvgPool(*window())],
            [phi(), AvgPool(), Dense(**numbers())],
            [LayerNorm(pick("channels", "all"), epsilon=0.01)],
            [Residual(phi(), Conv(**numbers()), shortcut=0.7) for _ in range(2)],
            [Residual(phi(), strided, shortcut=Conv(None, 1, stride, **numbers()))],
            [Residual(phi(), strided, shortcut=AvgPool(2, stride, "same"))],
            [Residual(Attention(score_scale=1.5, **numbers()))],
            [Aggregate(rng.standard_normal((shape[0], shape[0])))],
        )

    layers, head = [], [phi(), pick(Flatten(), GlobalAvgPool()), Dense(**numbers())]
    for _ in range(4):
        while True:
            more = some_layers() if layers else [Conv(None, *window(), **numbers())]
            try:
                ww.Network(*layers, *more, *head).wiring(shape)
            except ww.InvalidInput:
                continue
            layers += more
            break
    return ww.Network(*layers, *head, output_scale=1.5)


@pytest.mark.parametrize("draw", [0, 1, 5])
def test_random_architectures_match_the_whole_covariance(draw):
    rng = np.random.default_rng(draw)
    shape = (*rng.integers(5, 9, 2), 2) if draw % 2 else (rng.integers(8, 20), 10)
    net, x = random_network(rng, shape), rng.standard_normal((3, *shape))
    np.testing.assert_allclose(ww.kernels(net, x), plain_kernels(net, x), rtol=1e-9)


def test_a_series_activation_at_each_position_is_that_of_an_mlp():
    x = np.random.default_rng(0).standard_normal((3, 2, 4)) * [[1.0], [30.0]]
    found = ww.kernels(ww.Network(Dense(), "tanh", Flatten(), Dense()), x)
    apart = [ww.kernels(ww.MLP(1, None, "tanh"), x[:, position]) for position in range(2)]
    np.testing.assert_allclose(found, np.mean(apart, axis=0), rtol=1e-10)


@pytest.mark.parametrize("parameterization", ["standard", "pytorch"])
def test_an_mlp_whose_layers_differ_by_their_fan_in(parameterization):
    net = ww.MLP(3, [7, 20, 5], "relu", parameterization=parameterization)
    x = np.random.default_rng(0).standard_normal((4, 3))
    np.testing.assert_allclose(ww.kernels(net, x), plain_kernels(net, x), rtol=1e-12)
