import numpy as np
import pytest

import widthwise as ww
from widthwise.training.flow import curves

NET = ww.MLP(2, 96, "erf", weight_variance=1.5, bias_variance=0.1)
X = np.random.default_rng(0).normal(size=(14, 4))[[0, *range(14)]]
Y = np.column_stack([np.sin(2 * X[:, 0]), np.linspace(-1, 1, 15)])
TRAIN, TEST = (X[:7], Y[:7]), (X[7:], Y[7:])
TIMES = [0.0, 0.03, 0.3, 3.0, np.inf]


@pytest.fixture(scope="module")
def curve(seed):
    return ww.training_curve(NET, *TRAIN, TIMES, *TEST, seed=seed)


def losses(time, **options):
    fit = ww.trained(NET, *TRAIN, algorithm=ww.GradientFlow(time), **options)
    return ww.expected_loss(fit, *TRAIN), ww.expected_loss(fit, *TEST)


def test_the_expected_loss_is_that_of_single_networks(seed):
    fit = ww.simulate.trained(
        NET, *TRAIN, algorithm=ww.GradientDescent(0.05, 5), networks=200, seed=seed
    )
    outputs = fit.outputs(TEST[0]).trained
    each = np.sum((outputs - TEST[1]) ** 2, axis=(1, 2)) / 2
    loss = ww.expected_loss(fit, *TEST)
    assert loss.bias == pytest.approx(np.sum((outputs.mean(axis=0) - TEST[1]) ** 2) / 2)
    assert abs(loss.total - each.mean()) < 3 * each.std() / np.sqrt(100) < loss.variance / 2


@pytest.mark.parametrize("index", range(len(TIMES)))
def test_one_pass_agrees_with_a_fit_at_each_time(curve, index, seed):
    frozen = ww.training_curve(NET, *TRAIN, TIMES, *TEST, method="infinite")
    infinite = losses(TIMES[index], method="infinite")
    for each in (curve, frozen):
        for ours, theirs in zip((each.infinite_train, each.infinite_test), infinite, strict=True):
            assert ours.bias[index] == pytest.approx(theirs.bias, abs=1e-7)
            assert ours.variance[index] == pytest.approx(theirs.variance, abs=1e-7)
    finite = losses(TIMES[index], method="first-order", samples=24_000, seed=seed + 1)
    for ours, theirs, before in zip((curve.train, curve.test), finite, infinite, strict=True):
        error = abs(theirs.total - before.total) / 2 + 1e-5
        assert abs(ours.total[index] - theirs.total) < error


def test_the_correction_stands_out_of_its_noise(curve):
    correction = curve.train.total - curve.infinite_train.total
    assert np.all(np.abs(correction[1:-1]) > 3 * curve.train.total_se[1:-1])


def test_a_drowned_correction_is_refused(monkeypatch):
    monkeypatch.setattr(curves._TableSums, "noise", lambda self: (0.5, 0.02))
    monkeypatch.setattr(curves, "_MOST_WORK", 0)
    with pytest.raises(ww.OutOfRange, match="sampling noise"):
        ww.training_curve(NET, *TRAIN, TIMES)


def test_a_narrow_network_is_refused():
    with pytest.raises(ww.OutOfRange, match="expansion parameter"):
        ww.training_curve(NET.replace(width=4), *TRAIN, TIMES)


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


def test_the_picture_shows_mean_squared_errors(curve):
    lines = {line.get_label(): line for line in ww.plots.plot_training_curve(curve).lines}
    assert len(lines) == 4
    expected = 2 * curve.test.total[1:-1] / TEST[1].size
    np.testing.assert_allclose(lines["test, finite width"].get_ydata(), expected)
