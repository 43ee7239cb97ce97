import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm
from sklearn.datasets import load_iris

import widthwise as ww
from tests.cases import each_case, network_of
from widthwise.core.repeats import merge_repeats
from widthwise.prior.kernels import kernels
from widthwise.training.frozen import Modes, flow_gain
from widthwise.training.trained import trained

NET = ww.MLP(2, activation="erf", weight_variance=1.5, bias_variance=0.1)


def linear_model(x, y, x_test, gain):
    """Mean and covariance from a matrix g(H), with every repeated row kept."""
    rows = len(x)
    prior = kernels(NET, np.vstack([x, x_test]))
    weights = prior.ntk[rows:, :rows] @ gain(prior.ntk[:rows, :rows])
    covector = np.hstack([-weights, np.eye(len(x_test))])
    return weights @ y, covector @ prior.nngp @ covector.T


def table_with_repeats(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(5, 3))[[0, 1, 2, 3, 4, 0, 0, 3]]
    return x, random.normal(size=(8, 2)), random.normal(size=(3, 3))


@each_case("infinite_width")
def test_agrees_with_neural_tangents(case):
    prediction = trained(network_of(case), case["x_train"], case["y_train"]).predict(case["x_test"])
    assert prediction.method == "infinite"
    np.testing.assert_allclose(prediction.mean, case["trained"]["mean"], atol=1e-6)
    np.testing.assert_allclose(prediction.variance, case["trained"]["variance"], atol=1e-6)


@given(st.integers(0, 99), st.floats(0, 30), st.sampled_from([0.0, 0.3]))
def test_flow_solves_the_linear_equation(seed, time, ridge):
    x, y, x_test = table_with_repeats(seed)

    def gain(ntk):
        generator = np.block([[-ntk - ridge * np.eye(8), np.eye(8)], [np.zeros((8, 16))]])
        return expm(time * generator)[:8, 8:]

    mean, covariance = linear_model(x, y, x_test, gain)
    fit = trained(NET, x, y, algorithm=ww.GradientFlow(time), ridge=ridge)
    prediction = pickle.loads(pickle.dumps(fit)).predict(x_test, covariance=True)
    np.testing.assert_allclose(prediction.mean, mean, atol=1e-9)
    np.testing.assert_allclose(prediction.covariance[:, 1, :, 1], covariance, atol=1e-9)
    assert not prediction.covariance[:, 0, :, 1].any()


def test_one_set_of_modes_serves_many_times_and_ridges():
    x, y, x_test = table_with_repeats(0)
    rows, times, ridges = merge_repeats(x, y), np.array([0.5, np.inf]), np.array([0.0, 0.3])
    modes = Modes(rows, *kernels(NET, rows.x))
    gains = flow_gain(modes.rates + ridges[:, None, None], times[:, None])
    frozen = modes.moments(gains, modes.amplitudes(*kernels(NET, rows.x, x_test)))
    covariances = frozen.variance(kernels(NET, x_test).nngp)
    for i, j in np.ndindex(2, 2):
        fit = trained(NET, x, y, algorithm=ww.GradientFlow(times[j]), ridge=ridges[i])
        alone = fit.predict(x_test, covariance=True)
        np.testing.assert_allclose(frozen.mean[i, j].T, alone.mean, atol=1e-9)
        np.testing.assert_allclose(covariances[i, j], alone.covariance[:, 0, :, 0], atol=1e-9)


@given(st.integers(0, 99), st.floats(1e-9, 0.99), st.integers(0, 40))
def test_descent_matches_its_steps(seed, share, steps):
    x, y, x_test = table_with_repeats(seed)
    rate = 2 * share / np.linalg.eigvalsh(kernels(NET, x).ntk)[-1]

    def gain(ntk):
        total = np.zeros_like(ntk)
        for _ in range(steps):
            total += rate * (np.eye(8) - ntk @ total)
        return total

    mean, covariance = linear_model(x, y, x_test, gain)
    prediction = trained(NET, x, y, algorithm=ww.GradientDescent(rate, steps)).predict(x_test)
    np.testing.assert_allclose(prediction.mean, mean, rtol=1e-8, atol=1e-15)
    np.testing.assert_allclose(prediction.variance[:, 0], np.diag(covariance), atol=1e-9)


@pytest.mark.parametrize("algorithm", [None, ww.GradientDescent(1e-3), ww.DirectOptimization()])
@pytest.mark.parametrize("ridge", [0.0, 0.2])
def test_every_algorithm_converges_to_kernel_regression(algorithm, ridge):
    x, y, x_test = table_with_repeats(0)
    mean, _ = linear_model(x, y, x_test, lambda ntk: np.linalg.pinv(ntk + ridge * np.eye(8), 1e-12))
    fit = trained(NET, x, y, algorithm=algorithm, ridge=ridge)
    np.testing.assert_allclose(fit.predict(x_test).mean, mean, atol=1e-9)


@pytest.mark.parametrize(("rows", "steps"), [(10, 5), (10, None), (250, None)])
def test_a_divergent_rate_names_the_largest_stable_one(rows, steps):
    x = np.random.default_rng(0).normal(size=(rows, 3))
    limit = 2 / np.linalg.eigvalsh(kernels(NET, x).ntk)[-1]
    with pytest.raises(ww.OutOfRange, match=f"{limit:.6g}"):
        trained(NET, x, x[:, 0], algorithm=ww.GradientDescent(1.01 * limit, steps))


def test_a_duplicate_row_changes_nothing_at_convergence():
    x, y = load_iris(return_X_y=True)
    _, distinct = np.unique(x, axis=0, return_index=True)
    whole, once = (trained(NET, x[r], y[r]).predict(x + 0.05) for r in (slice(None), distinct))
    assert len(distinct) < len(x)
    np.testing.assert_allclose(whole.mean, once.mean, atol=1e-6)
    np.testing.assert_allclose(whole.variance, once.variance, atol=1e-6)


def test_conflicting_targets_act_as_their_average():
    assert trained(NET, [[1.0], [1.0]], [0, 1]).predict([[1.0]]).mean == pytest.approx(0.5)


@pytest.mark.parametrize("time", [np.inf, 1e30])
def test_interpolates_a_dense_grid(time):
    x = np.linspace(-30, 30, 200, dtype=np.float32)[:, None]
    y = np.sin(x[:, 0] / 5)
    prediction = trained(NET, x, y, algorithm=ww.GradientFlow(time)).predict(x)
    np.testing.assert_allclose(prediction.mean, y, atol=1e-3)


@pytest.mark.parametrize(
    "net",
    [
        ww.MLP(6, activation="erf", weight_variance=0.5, bias_variance=0.1),
        ww.MLP(2, activation="tanh"),
        ww.MLP(20, activation="relu", weight_variance=20.0),
        ww.MLP(1, activation="linear"),
    ],
)
def test_degenerate_kernels_give_finite_moments(net):
    x = np.linspace(0, 1, 30)[:, None]
    prediction = trained(net, x, np.sin(3 * x[:, 0])).predict(np.linspace(-1, 2, 50)[:, None])
    assert np.isfinite(prediction.mean).all()
    assert (prediction.variance >= 0).all()
