import numpy as np
import pytest

import widthwise as ww
from widthwise.gaussian.neurons import mean_and_error
from widthwise.layers import Conv, Dense, Flatten

NET = ww.MLP(2, 96, "erf", weight_variance=1.5, bias_variance=0.1)
X = np.random.default_rng(0).normal(size=(14, 4))[[0, *range(14)]]
Y = np.column_stack([np.sin(2 * X[:, 0]), np.linspace(-1, 1, 15)])
TRAIN, TEST = (X[:7], Y[:7]), (X[7:], Y[7:])
TIMES = [0.0, 0.3, 0.03, 3.0, np.inf]


@pytest.fixture(scope="module")
def curve(seed):
    return ww.training_curve(NET, *TRAIN, TIMES, *TEST, method="first-order", seed=seed)


def test_the_expected_loss_is_that_of_single_networks(seed):
    algorithm = ww.GradientDescent(0.05, 5)
    fit = ww.simulate.trained(NET, *TRAIN, algorithm=algorithm, networks=200, seed=seed)
    outputs = fit.outputs(TEST[0]).trained
    each = np.sum((outputs - TEST[1]) ** 2, axis=(1, 2)) / 2
    loss = ww.expected_loss(fit, *TEST)
    assert loss.bias == pytest.approx(np.sum((outputs.mean(axis=0) - TEST[1]) ** 2) / 2)
    assert abs(loss.total - each.mean()) < 4.5 * each.std() / np.sqrt(100) < 0.75 * loss.variance


@pytest.mark.parametrize("index", range(len(TIMES)))
def test_the_limit_is_that_of_a_fit_at_each_time(curve, index):
    fit = ww.trained(NET, *TRAIN, algorithm=ww.GradientFlow(TIMES[index]), method="infinite")
    for ours, table in ((curve.infinite_train, TRAIN), (curve.infinite_test, TEST)):
        theirs = ww.expected_loss(fit, *table)
        assert ours.bias[index] == pytest.approx(theirs.bias, abs=1e-7)
        assert ours.variance[index] == pytest.approx(theirs.variance, abs=1e-7)
    gap = ww.generalization_error(fit, *TRAIN, *TEST)
    assert curve.infinite_generalization_error.total[index] == pytest.approx(gap.total, abs=1e-7)


def test_the_generalization_error_compares_equal_numbers_of_rows(curve):
    fit = ww.trained(NET, *TRAIN, algorithm=ww.GradientFlow(0.3), method="infinite")
    repeated = (np.tile(each, (3, 1)) for each in TRAIN)
    assert ww.generalization_error(fit, *TRAIN, *repeated) == pytest.approx((0, 0, 0), abs=1e-12)
    np.testing.assert_allclose(
        curve.generalization_error.total, curve.test.total - 8 / 7 * curve.train.total
    )
    assert ww.training_curve(NET, *TRAIN, TIMES, method="infinite").generalization_error is None
    with pytest.raises(ww.InvalidInput, match="y_test has 1 outputs, but y has 2"):
        ww.generalization_error(fit, *TRAIN, TEST[0], TEST[1][:, 0])


def test_the_generalization_error_is_that_of_real_networks(seed):
    """With one hidden layer, a network's start under the frozen NTK has the limit's mean loss."""
    net, flow = NET.replace(depth=1, width=64), ww.GradientFlow(0.5)
    theory, limit = (
        ww.trained(net, *TRAIN, algorithm=flow, seed=seed, **keywords)
        for keywords in ({"method": "first-order", "samples": 200_000}, {"method": "infinite"})
    )
    final, start = ww.simulate.trained(
        net, *TRAIN, algorithm=flow, networks=8000, seed=seed
    ).outputs(X)
    frozen = start + limit.weights(X) @ (TRAIN[1] - start[:, :7])
    signs = np.repeat([-8 / 7, 1], [7, 8])
    each = np.sum((final - Y) ** 2 - (frozen - Y) ** 2, axis=2) @ signs / 2
    measured, error = mean_and_error(each.reshape(-1, 2).mean(axis=1))  # networks come in pairs
    finite, infinite = (ww.generalization_error(fit, *TRAIN, *TEST) for fit in (theory, limit))
    assert abs(finite.total - infinite.total - measured) < 4 * error < abs(measured) / 2


def test_theory_follows_real_networks_that_are_stopped_on_the_way(curve, seed):
    real = ww.training_curve(
        NET, *TRAIN, TIMES, *TEST, method="simulated", tolerance=0.02, seed=seed
    )
    # The ensemble's mean is known far better than its variance, so its loss shows the correction.
    for name in ("train", "test"):
        left, before = (
            np.linalg.norm(getattr(curve, each).bias - getattr(real, name).bias)
            for each in (name, f"infinite_{name}")
        )
        assert left < before / 2


def test_any_network_has_a_curve(seed):
    net = ww.Network(Conv(32, 2), "relu", Flatten(), Dense())
    (x, y), (x_test, y_test) = ((x[..., None], y) for x, y in (TRAIN, TEST))
    found = ww.training_curve(net, x, y, [0.05, 0.5], x_test, y_test, seed=seed)
    real = ww.simulate.trained(net, x, y, algorithm=ww.GradientDescent(0.005, 10), seed=seed + 1)
    assert found.method in ("guided", "simulated") and found.error.worst <= 0.1
    assert found.test.total[0] == pytest.approx(
        ww.expected_loss(real, x_test, y_test).total, rel=0.05
    )
    assert found.train.total[1] < 0.7 * found.train.total[0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([],), "empty"),
        (([-1.0],), "time"),
        ((TIMES, TEST[0]), "both"),
        ((TIMES, TEST[0], TEST[1][:, 0]), "outputs"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(ww.InvalidInput, match=cause):
        ww.training_curve(NET, *TRAIN, *arguments)


def test_the_picture_shows_the_curves_own_losses(curve):
    lines = {line.get_label(): line for line in ww.plots.plot_training_curve(curve).lines}
    assert len(lines) == 5
    gap = curve.generalization_error.total[[2, 1, 3]]
    np.testing.assert_array_equal(
        lines["generalisation error"].get_ydata(), np.where(gap > 0, gap, np.nan)
    )
    np.testing.assert_array_equal(
        lines["test, finite width"].get_ydata(), curve.test.total[[2, 1, 3]]
    )


def test_a_slice_shows_the_band_draws_and_data():
    fit = ww.trained(NET, *TRAIN, method="infinite")
    ax = ww.plots.plot_slice(fit, *TRAIN, feature=2, output=1, through=X[3], draws=4)
    lines = {line.get_label(): line for line in ax.lines}
    rows = np.tile(X[3], (len(lines["mean"].get_xdata()), 1))
    rows[:, 2] = lines["mean"].get_xdata()
    np.testing.assert_allclose(lines["mean"].get_ydata(), fit.predict(rows).mean[:, 1])
    np.testing.assert_array_equal(lines["data"].get_xydata(), np.c_[X[:7, 2], Y[:7, 1]])
    assert len(ax.lines) == 6 and len(ax.collections) == 1
    with pytest.raises(ww.InvalidInput, match="feature must be under 4"):
        ww.plots.plot_slice(fit, *TRAIN, feature=4)
