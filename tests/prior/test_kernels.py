import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import widthwise as ww
from tests.cases import each_case, network_of
from tests.oracles import ACTIVATIONS, slow_kernels
from widthwise.prior.kernels import kernel_diagonals, layer_kernels, nngp


def assert_kernels_close(found, expected, tolerance):
    """Each entry, relative to the geometric mean of its two diagonal entries."""
    for kernel, truth in zip(found, expected, strict=True):
        scale = np.sqrt(np.diag(truth))
        assert np.abs((kernel - truth) / scale / scale[:, None]).max() < tolerance


@each_case("infinite_width")
def test_kernels_match_the_reference(case):
    found = ww.kernels(network_of(case), case["x_train"] + case["x_test"])
    assert_kernels_close(found, (np.array(case["nngp"]), np.array(case["ntk"])), 1e-10)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("scale", [1e-9, 0.7, 4.0, 3e3])
def test_every_named_activation_is_accurate_at_every_scale(activation, scale):
    if activation == "sin":
        scale = min(scale, 6.0)  # the oracle's panels cannot follow a faster wave
    x = scale * np.array([[1.0, 0.2], [0.9, 0.19], [-0.3, 0.5]])
    net = ww.MLP(1, None, activation, weight_variance=1.3, bias_variance=0.0)
    assert_kernels_close(ww.kernels(net, x), slow_kernels(net, x), 1e-9)


@pytest.mark.parametrize("activation", ["relu", "gelu", "softplus"])
def test_rates_residual_and_output_scale(activation):
    net = ww.MLP(
        3,
        8,
        activation,
        bias_variance=0,
        weight_rate=0.3,
        bias_rate=0.7,
        residual=0.6,
        output_scale=3,
    )
    x = np.array([[1.0, -0.4], [0.2, 0.9]])
    assert_kernels_close(ww.kernels(net, x), slow_kernels(net, x), 1e-9)


def test_a_shaped_network_has_the_kernels_of_its_real_depth():
    net, x = ww.ShapedMLP(3, psi=-0.8, eta=0.3), np.array([[1.0, -0.4], [0.2, 0.9]])
    cubic = (lambda z: z - 0.8 * z**3 / 9, lambda z: 1 - 0.8 * z**2 / 3)
    assert_kernels_close(ww.kernels(net, x), slow_kernels(net, x, cubic), 1e-10)


def test_tanh_at_a_large_input():
    net = ww.MLP(1, None, "tanh", weight_variance=1, bias_variance=0)
    assert ww.kernels(net, [[10.0]]).ntk.item() == pytest.approx(6.2312156, abs=5e-8)


@pytest.mark.parametrize("activation", ["tanh", "relu", "erf", "gelu", "swish", "sin"])
def test_a_zero_row_without_biases_has_kernel_zero(activation):
    found = ww.kernels(ww.MLP(3, None, activation, bias_variance=0), [[0.0, 0.0], [1.0, 2.0]])
    for kernel in found:
        assert np.array_equal(kernel[0], [0, 0]) and kernel[1, 1] > 0


def test_a_huge_weight_variance():
    found = ww.kernels(ww.MLP(20, None, "relu", weight_variance=20), [[1.0], [-1.0]])
    assert np.diag(found.nngp) == pytest.approx(2e21, rel=1e-12)
    assert np.diag(found.ntk) == pytest.approx(21 * 2e21, rel=1e-12)


@pytest.mark.parametrize(("activation", "weight_variance"), [("relu", 2.0), ("erf", 9.0)])
def test_equal_rows_stay_equal_through_many_layers(activation, weight_variance):
    x = np.random.default_rng(0).standard_normal((20, 700))
    net = ww.MLP(60, None, activation, weight_variance=weight_variance)
    across = ww.kernels(net, x, x[::-1])
    for kernel, diagonal in zip(across, kernel_diagonals(net, x), strict=True):
        np.testing.assert_allclose(np.diag(kernel[:, ::-1]), diagonal, rtol=1e-14)


def test_parallel_rows_have_no_angle():
    x = np.linspace(0.1, 3, 40)[:, None]
    np.testing.assert_allclose(ww.kernels(ww.MLP(8, None, "relu"), x).ntk, 18 * x * x.T, rtol=1e-12)


def test_tiles_and_layers_assemble_to_the_same_kernel():
    x = np.random.default_rng(1).standard_normal((700, 3))
    net, some = ww.MLP(2, None, "relu", bias_variance=0.1, output_scale=2), [0, 335, 336, 699]
    whole = ww.kernels(net, x)
    assert np.array_equal(whole.ntk, whole.ntk.T)
    np.testing.assert_allclose(whole.ntk[np.ix_(some, some)], ww.kernels(net, x[some]).ntk, 1e-12)
    np.testing.assert_allclose(whole.nngp[:, some], nngp(net, x, x[some]), 1e-12)
    layers = layer_kernels(net, x, x[some])
    np.testing.assert_allclose(4 * layers[2].ntk, whole.ntk[:, some], 1e-12)
    shallow = ww.kernels(net.replace(depth=1, output_scale=1), x)
    np.testing.assert_allclose(layers[1].variance, np.diag(shallow.nngp), 1e-12)


@given(
    activation=st.sampled_from(list(ACTIVATIONS)),
    depth=st.integers(1, 12),
    variances=st.tuples(st.floats(0.1, 4), st.sampled_from([0.0, 0.1, 2.0])),
    log_scale=st.floats(-6, 2),
    seed=st.integers(0, 999),
)
def test_kernels_are_semidefinite_and_blind_to_order_and_rotation(
    activation, depth, variances, log_scale, seed
):
    rng = np.random.default_rng(seed)
    x, order = 10**log_scale * rng.standard_normal((12, 2)), rng.permutation(12)
    net = ww.MLP(depth, None, activation, weight_variance=variances[0], bias_variance=variances[1])
    found = ww.kernels(net, x)
    moved = ww.kernels(net, x[order] @ np.linalg.qr(rng.standard_normal((2, 2)))[0])
    assert_kernels_close(moved, [kernel[np.ix_(order, order)] for kernel in found], 1e-7)
    assert np.linalg.eigvalsh(found.nngp)[0] > -1e-12 * np.trace(found.nngp)
    assert np.linalg.eigvalsh(found.ntk)[0] > -1e-8 * np.trace(found.ntk)


@pytest.mark.parametrize(
    ("x", "x2", "cause"),
    [
        ([[1.0, np.nan]], None, r"x\[0, 1\] is NaN"),
        ([[1.0]], [[np.inf]], r"x2\[0, 0\] is infinite"),
        ([[1.0]], [[1.0, 2.0]], "x2 has 2 features, but x has 1"),
        (np.zeros((0, 2)), None, "no rows"),
        ([1.0, 2.0], None, r"shape \(rows, features\)"),
        ([["a"]], None, "real numbers"),
        ([[1j]], None, "complex"),
        ([[1.0], [1.0, 2.0]], None, "real numbers"),
    ],
)
def test_bad_inputs_are_named(x, x2, cause):
    with pytest.raises(ww.InvalidInput, match=cause):
        ww.kernels(ww.MLP(1), x, x2)


@pytest.mark.parametrize(
    ("net", "size", "cause"),
    [
        (ww.ShapedMLP(48, psi=1.0), 1.0, "Row 1 of x blows up"),
        (ww.ShapedMLP(8, psi=-1.0), 30.0, "Row 1 of x blows up"),
        (ww.MLP(400, None, "relu", weight_variance=20), 1.0, "Row 1 of x overflows"),
        (ww.MLP(1), 1e200, "Row 1 of x overflows"),
    ],
)
def test_an_input_that_explodes_is_named(net, size, cause):
    with pytest.raises(ww.OutOfRange, match=cause):
        ww.kernels(net, [[0.0], [size]])


def test_a_kernel_too_large_for_memory_is_refused_with_the_size_that_fits():
    with pytest.raises(ww.OutOfRange, match=r"at most [\d,]+ rows fit"):
        ww.kernels(ww.MLP(1), np.zeros((3_000_000, 1)))
