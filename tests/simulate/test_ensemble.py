import pickle

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree

import widthwise as ww
from tests.cases import each_case, network_of, true_error
from tests.simulate import plain
from widthwise import simulate
from widthwise.simulate.trainers import ensemble
from widthwise.simulate.trainers.pair_moments import PairMoments

NET = ww.MLP(1, 64, "tanh", weight_variance=1.5, bias_variance=0.1)
X, Y, X_TEST = plain.table(8, features=10)


@each_case("trained_ensembles", lambda case: case["width"] == 64)
def test_reference_ensembles(case, seed):
    x, y, x_test = plain.data_of(case)
    prediction = simulate.trained(network_of(case), x, y, networks=600, seed=seed).predict(x_test)
    plain.assert_agrees(prediction, case["measured"])
    # Without the mirrored pairs and the control, these would be 0.04 and 0.08.
    assert np.mean(prediction.mean_se / prediction.std) < 0.025
    assert np.mean(prediction.variance_se / prediction.variance) < 0.045


def test_standard_errors_are_the_spread_between_seeds(seed):
    runs = [
        simulate.trained(NET, X, Y, networks=64, seed=seed + s).predict(X_TEST) for s in range(60)
    ]
    for name in ("mean", "variance"):
        spread = np.var([getattr(run, name) for run in runs], axis=0, ddof=1)
        claimed = np.mean([getattr(run, f"{name}_se") ** 2 for run in runs], axis=0)
        assert 0.6 < np.mean(spread / claimed) < 1.7


def test_predictions_are_the_moments_of_the_networks():
    fit = simulate.trained(NET, X, Y, networks=50, control=lambda rows: np.zeros((len(rows), 8)))
    outputs, prediction = fit.outputs(X_TEST), fit.predict(X_TEST, covariance=True)
    assert outputs.trained.shape == (50, 3) and prediction.method == "simulated"
    np.testing.assert_allclose(prediction.mean, outputs.trained.mean(axis=0))
    correlation = prediction.covariance / np.outer(prediction.std, prediction.std)
    np.testing.assert_allclose(correlation, np.corrcoef(outputs.trained.T))
    untrained = simulate.trained(NET, X, Y, networks=50, algorithm=ww.GradientFlow(0))
    np.testing.assert_allclose(untrained.outputs(X_TEST).trained, outputs.initial, atol=1e-5)
    np.testing.assert_allclose(fit.outputs(X).trained, np.tile(Y, (50, 1)), atol=1e-4)


def test_networks_that_are_not_kept_give_the_same_numbers(monkeypatch):
    kept = simulate.trained(NET, X, Y, networks=200)
    monkeypatch.setattr(ensemble, "_KEPT_SHARE", 0)
    few, many = (simulate.trained(NET, X, Y, networks=count) for count in (200, 6000))
    assert len(pickle.dumps(many)) < 1.01 * len(pickle.dumps(few)) < len(pickle.dumps(kept))
    restored = pickle.loads(pickle.dumps(few)).predict(X_TEST)
    assert np.array_equal(restored.variance, kept.predict(X_TEST).variance)
    few.predict(X_TEST).variance[:] = 0
    monkeypatch.setattr(ensemble, "run_tasks", None)  # the same question trains nothing again
    assert np.array_equal(few.predict(X_TEST).variance, restored.variance)


def test_a_row_does_not_depend_on_the_others():
    fit = simulate.trained(NET, X, Y, networks=40)
    crowd = np.r_[np.random.default_rng(1).normal(size=(70, 10)), X_TEST]
    alone, together = fit.predict(X_TEST[-1:]), fit.predict(crowd)
    np.testing.assert_allclose(together.mean[-1], alone.mean, rtol=1e-10)
    np.testing.assert_allclose(together.variance[-1], alone.variance, rtol=1e-10)


def test_a_scale_that_float32_cannot_hold_changes_nothing():
    usual = simulate.trained(NET, X, Y, networks=8).predict(X_TEST)
    tiny = simulate.trained(NET.replace(output_scale=1e-25), X, 1e-25 * Y, networks=8)
    np.testing.assert_allclose(1e25 * tiny.predict(X_TEST).mean, usual.mean, atol=1e-3)


def test_targets_outside_the_span_get_the_least_squares_fit():
    net, x = NET.replace(bias_variance=0.0), np.r_[X[:4], -X[:4]]
    prediction = simulate.trained(net, x, Y, networks=8).predict(X[:4])
    np.testing.assert_allclose(prediction.mean, (Y[:4] - Y[4:]) / 2, atol=1e-4)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y, {"algorithm": ww.GradientDescent(2.0, 50)}, r"diverged.*rates below 0\.\d+"),
        (1e200 * Y, {}, "diverged"),
        (Y, {"networks": 10**6, "budget": 5.0}, "budget"),
    ],
)
def test_failures_are_raised_by_the_fitting_call(y, options, message):
    with pytest.raises(ww.OutOfRange, match=message):
        simulate.trained(NET, X, y, **options)


def test_a_network_that_never_settles_is_an_error():
    x = np.outer(np.linspace(0.5, 0.6, 8), np.ones(10))  # too close together for float64 to fit
    with pytest.raises(ww.OutOfRange, match="did not converge"):
        simulate.trained(NET, x, Y, networks=4)


def test_work_grows_with_the_job():
    small = simulate.trained_work(NET, X, Y)
    assert simulate.trained_work(NET, X, Y, networks=3000) == pytest.approx(3 * small)
    assert simulate.trained_work(NET.replace(depth=3, width=256), X, Y) > 10 * small


def test_the_flow_with_corners_on_a_line_is_that_of_small_steps(seed):
    """The same networks both ways, at rows that include some beside the training rows."""
    net, x = ww.MLP(2, 24, "relu", bias_variance=0.1), np.linspace(-2, 2, 12)[:, None]
    y, x_test = np.sin(2 * x[:, 0]), np.linspace(-2.2, 2.2, 16)[:, None]
    flow, descent = (
        simulate.trained(net, x, y, algorithm=algorithm, networks=128, seed=seed)
        for algorithm in (ww.GradientFlow(10.0), ww.GradientDescent(0.005, 2000))
    )
    real = descent.predict(x_test)
    exact = {"mean": real.mean, "variance": real.variance, "mean_se": 0, "variance_se": 0}
    assert np.all(np.less(true_error(flow.predict(x_test), exact), (0.15, 0.3)))
    assert flow.step_error.worst > 0 == descent.step_error.worst


def test_a_ridge_pulls_towards_the_initial_weights():
    real, ridge = simulate.network(NET, 10), 0.7
    trained = real.train(X, Y, ridge=ridge)
    with jax.enable_x64(True):
        loss = lambda at: np.float64(0.5) * ((real.apply(at, X)[:, 0] - Y) ** 2).sum()  # noqa: E731
        slope = ravel_pytree(jax.grad(loss)(trained.parameters))[0]
        shift = ravel_pytree(trained.parameters)[0] - ravel_pytree(real.parameters)[0]
        np.testing.assert_allclose(slope, -ridge * shift, atol=1e-5)


def test_draws_are_real_networks():
    fit = simulate.trained(NET, X, Y, networks=50)
    draws, outputs = fit.sample(X_TEST, 7), fit.outputs(X_TEST).trained
    assert len({tuple(each) for each in draws} & {tuple(each) for each in outputs}) == 7


@given(st.integers(0, 99), st.integers(1, 19), st.floats(-1e6, 1e6))
def test_running_moments_ignore_batching_and_offsets(seed, split, offset):
    rng = np.random.default_rng(seed)
    outputs, control = rng.normal(size=(20, 2, 3, 2)), rng.normal(size=(20, 3, 2))
    whole, parts = PairMoments(False), PairMoments(False)
    whole.add(outputs, control)
    parts.add(outputs[:split] + offset, control[:split])
    parts.add(outputs[split:] + offset, control[split:])
    np.testing.assert_allclose(parts.moments().variance, whole.moments().variance, rtol=1e-7)
    expected = outputs.mean(axis=1).std(axis=0, ddof=1) / 20**0.5
    np.testing.assert_allclose(parts.moments().mean_se, expected, rtol=1e-7)


@pytest.mark.parametrize("rate", [0.05, 1e-7])
def test_descent_in_float32_follows_float64(rate):
    algorithm = ww.GradientDescent(rate, 40)
    outputs = simulate.trained(NET, X, Y, algorithm=algorithm, networks=4).outputs(X_TEST)
    one = simulate.network(NET, 10)  # the ensemble's first network
    change = (one.train(X, Y, algorithm)(X_TEST) - one(X_TEST))[:, 0]
    # An ensemble starts from float32 weights, which is worth 1e-7 in the outputs.
    np.testing.assert_allclose((outputs.trained - outputs.initial)[0], change, 1e-4, 1e-7)
