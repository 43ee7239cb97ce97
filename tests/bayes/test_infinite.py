import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris

import widthwise as ww
from tests.cases import each_case, network_of
from widthwise.layers import Conv, Dense, Flatten

NET = ww.MLP(2, activation="erf", weight_variance=1.5, bias_variance=0.1)


@each_case("infinite_width")
def test_matches_neural_tangents(case):
    fit = ww.posterior(network_of(case), case["x_train"], case["y_train"], noise=case["noise"])
    found = fit.predict(case["x_test"])
    assert fit.method == found.method == "infinite"
    np.testing.assert_allclose(found.mean, case["posterior"]["mean"], atol=1e-6)
    np.testing.assert_allclose(found.variance, case["posterior"]["variance"], atol=1e-6)


@given(st.integers(0, 99), st.integers(1, 3), st.sampled_from([0.0, 1e-3, 2.0]))
def test_is_gaussian_conditioning(seed, outputs, noise):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(9, 4)), rng.normal(size=(6, outputs))
    kernel = ww.kernels(NET, x).nngp
    train = kernel[:6, :6] + noise * np.eye(6)
    gain = np.linalg.solve(train, kernel[:6, 6:]).T
    fit = ww.posterior(NET, x[:6], y, noise=noise)
    found = fit.predict(x[6:], covariance=True)
    assert fit.log_evidence == pytest.approx(np.sum(multivariate_normal(cov=train).logpdf(y.T)))
    np.testing.assert_allclose(found.mean, gain @ y, atol=1e-9)
    expected = np.kron(kernel[6:, 6:] - gain @ kernel[:6, 6:], np.eye(outputs))
    np.testing.assert_allclose(found.covariance.reshape(expected.shape), expected, atol=1e-10)


@pytest.mark.parametrize("activation", ["relu", "erf"])
def test_a_duplicate_row_changes_nothing_without_noise(activation):
    x, y = load_iris(return_X_y=True)
    assert (x[101] == x[142]).all()
    net, kept = NET.replace(activation=activation), np.arange(150) != 142
    whole, distinct = ww.posterior(net, x, y, noise=0), ww.posterior(net, x[kept], y[kept], noise=0)
    assert whole.log_evidence == distinct.log_evidence
    np.testing.assert_array_equal(whole.predict(x + 0.1).mean, distinct.predict(x + 0.1).mean)
    np.testing.assert_allclose(whole.predict(x).mean, y, atol=1e-3)


def test_conflicting_targets_act_as_their_average():
    twice = ww.posterior(NET, [[1.0, 2.0], [1.0, 2.0]], [0, 1], noise=0)
    assert twice.predict([[1.0, 2.0]]).mean == pytest.approx([0.5])
    assert twice.log_evidence == ww.posterior(NET, [[1.0, 2.0]], [0.5], noise=0).log_evidence


def test_interpolates_dense_float32_points():
    x = np.linspace(-30, 30, 200, dtype=np.float32)[:, None]
    y = np.sin(x[:, 0] / 10)
    found = ww.posterior(NET, x, y, noise=0).predict(x)
    np.testing.assert_allclose(found.mean, y, atol=1e-3)


@pytest.mark.parametrize("noise", [0, 1e-12, 1e-3])
def test_a_collapsed_kernel_gives_no_negative_variance(noise):
    x = np.linspace(-1, 1, 30)[:, None]
    net = NET.replace(depth=6, weight_variance=0.5)
    found = ww.posterior(net, x, np.sin(3 * x), noise=noise).predict(np.vstack([x, x + 0.01]))
    assert 0 <= found.variance.min() <= found.variance.max() <= noise + 1e-9


def test_a_zero_row_without_biases_predicts_zero():
    x = [[0.0, 0.0], [1.0, 0.5]]
    found = ww.posterior(ww.MLP(2, activation="tanh"), x, [3, 1], noise=0).predict(x)
    assert found.mean == pytest.approx([0, 1])


def test_an_exploding_kernel_still_interpolates():
    x = np.random.default_rng(0).normal(size=(12, 4))
    net = ww.MLP(20, activation="relu", weight_variance=20)
    found = ww.posterior(net, x, x[:, 0], noise=0.01).predict(x)
    np.testing.assert_allclose(found.mean, x[:, 0], atol=1e-8)


@pytest.mark.parametrize("bias_variance", [0, 0.3])
def test_a_linear_network_fits_all_rows_by_least_squares(bias_variance):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(8, 2))[rng.integers(8, size=20)], rng.normal(size=20)
    features = np.column_stack([x, np.ones(20)]) if bias_variance else x
    net = ww.MLP(2, activation="linear", bias_variance=bias_variance)
    expected = features @ np.linalg.lstsq(features, y)[0]
    np.testing.assert_allclose(ww.posterior(net, x, y, noise=0).predict(x).mean, expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"noise": -1}, "noise"),
        ({"y": [1.0]}, "rows"),
        ({"x": [[np.nan], [1.0]]}, "NaN"),
        ({"method": "exact"}, "method"),
        ({"method": "large-depth"}, "Shaped"),
        ({"net": "erf"}, "MLP"),
        ({"seed": 0.5}, "seed"),
        ({"effort": 0}, "effort"),
    ],
)
def test_bad_input_is_named(change, cause):
    with pytest.raises(ww.InvalidInput, match=cause):
        ww.posterior(**{"net": NET, "x": [[0.0], [1.0]], "y": [0, 1], "noise": 0.1} | change)


@pytest.mark.parametrize("width", [None, 256])
def test_a_job_too_large_is_refused_with_the_size_that_fits(width):
    x = np.random.default_rng(0).normal(size=(400_000, 1))
    with pytest.raises(ww.OutOfRange, match="rows fit"):
        ww.posterior(NET.replace(width=width), x, x, noise=0.1)


def test_conditions_any_network_on_images():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(9, 4, 4, 2)), rng.normal(size=6)
    net = ww.Network(Conv(None, 3), "relu", Flatten(), Dense())
    kernel = ww.kernels(net, x).nngp
    train = kernel[:6, :6] + 0.1 * np.eye(6)
    found = ww.posterior(net, x[:6], y, noise=0.1).predict(x[6:])
    np.testing.assert_allclose(found.mean, kernel[6:, :6] @ np.linalg.solve(train, y))
    evidence = ww.log_evidence(net, x[:6], y, noise=0.1).value
    assert evidence == pytest.approx(multivariate_normal(cov=train).logpdf(y))


def test_a_network_with_only_some_widths_has_only_its_limit():
    question = ww.Network(Dense(8), "erf", Dense(), "erf", Dense()), [[0.0], [1.0]], [0, 1]
    assert ww.posterior(*question, noise=0.1, method="infinite").method == "infinite"
    with pytest.raises(ww.InvalidInput, match="Some hidden layers"):
        ww.posterior(*question, noise=0.1)


def test_a_chain_of_dense_layers_is_an_mlp():
    chain = ww.Network(Dense(5), Dense(5), Dense())
    data = [[0.5], [1.0]], [0, 1]
    found, expected = (ww.posterior(n, *data, noise=0.1) for n in (chain, ww.MLP(2, 5, "linear")))
    assert (found.method, found.log_evidence) == ("resummed", expected.log_evidence)
