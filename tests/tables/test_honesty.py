"""Intervals and probabilities on made-up tables, whose truth is known."""

import numpy as np
import pytest
from scipy.integrate import trapezoid
from scipy.special import expit

from widthwise.sklearn import (
    BayesianClassifier,
    BayesianRegressor,
    TrainedClassifier,
    TrainedRegressor,
)

REGRESSORS = BayesianRegressor, TrainedRegressor
CLASSIFIERS = BayesianClassifier, TrainedClassifier


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


def line(rng, rows, noise=0.5):
    x = rng.normal(size=(rows, 3))
    return x, x[:, 0] + noise * rng.normal(size=rows)


def covered(model, x, y):
    low, high = np.moveaxis(model.predict_quantiles(x), -1, 0)
    return (low < y) & (y < high)


@pytest.mark.parametrize("rows", [3, 5, 10])
def test_a_handful_of_rows_leaves_the_noise_uncertain(rng, rows):
    models = [BayesianRegressor().fit(*line(rng, rows)) for _ in range(20)]
    assert np.mean([covered(model, *line(rng, 50)) for model in models]) > 0.87
    # The targets' own 95% range is 4.4 long.
    assert np.median([np.diff(model.predict_quantiles(line(rng, 5)[0])) for model in models]) < 15


@pytest.mark.parametrize("kind", REGRESSORS)
def test_copies_and_rounded_copies_do_not_shrink_the_intervals(rng, kind):
    (x, y), (x_test, y_test) = line(rng, 100), line(rng, 500)
    plain, rounded = kind().fit(x, y), kind().fit(np.r_[x, x.round(3)], np.r_[y, y.round(3)])
    np.testing.assert_allclose(
        rounded.predict(x_test, True), plain.predict(x_test, True), atol=0.08
    )
    again = np.r_[0:100, 0:40, 0:10]
    often = kind().fit(x[again], y[again])
    assert often.noise_ == pytest.approx(plain.noise_, rel=0.3)
    assert np.sqrt(np.mean((often.predict(x_test) - y_test) ** 2)) < 0.68


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("spread", [0, 0.3])
def test_many_equal_rows_pin_their_target_down(rng, kind, spread):
    x = np.r_[np.zeros(200), rng.normal(2, spread, 200)][:, None]
    assert abs(kind().fit(x, np.r_[np.zeros(200), rng.normal(50, 20, 200)]).predict([[0.0]])[0]) < 2


def test_coarse_repeated_measurements_keep_their_noise(rng):
    x = np.repeat(np.linspace(0, 3, 30), 4)
    y = np.round(2 * x + rng.normal(0, 0.3, len(x)))
    assert 0.09 < BayesianRegressor().fit(x[:, None], y).noise_ < 0.35


@pytest.mark.parametrize("kind", REGRESSORS)
def test_intervals_follow_a_noise_that_varies(rng, kind):
    x = rng.normal(size=(3000, 3))
    noise = 0.1 + 0.5 * np.abs(x[:, 1])
    y = np.sin(x[:, 0]) + noise * rng.normal(size=3000)
    model, order = kind().fit(x[:300], y[:300]), 300 + np.argsort(noise[300:])
    quiet, *_, loud = np.split(order, 5)
    assert covered(model, x[loud], y[loud]).mean() > 0.87
    assert np.median(model.predict(x[quiet], True)[1] / model.predict(x[loud], True)[1]) < 0.45


def test_without_signal_the_intervals_are_as_wide_as_the_target(rng):
    y = rng.normal(size=60)
    _, std = BayesianRegressor().fit(np.zeros((60, 1)), y).predict([[0.0]], return_std=True)
    assert std[0] == pytest.approx(y.std(), rel=0.3)


def test_a_skewed_target_gets_one_skewed_distribution(rng):
    x, logs = line(rng, 1200)
    model = BayesianRegressor().fit(x[:200], np.exp(logs[:200]))
    assert 0.89 < covered(model, x[200:], np.exp(logs[200:])).mean() < 0.99
    row, grid = np.zeros((1, 3)), np.sinh(np.linspace(-5, 6, 3000))
    low, middle, high = model.predict_quantiles(row, [0.025, 0.5, 0.975])[0]
    assert high - middle > 1.5 * (middle - low) and low > 0

    density = np.exp(model.log_density(np.repeat(row, len(grid), axis=0), grid))
    (mean,), (std,) = model.predict(row, return_std=True)
    moments = [
        trapezoid(density * each, grid) for each in (1, grid, (grid - mean) ** 2, grid < high)
    ]
    np.testing.assert_allclose(moments, [1, mean, std**2, 0.975], rtol=0.03)


@pytest.mark.parametrize("share", [0, 0.2])
def test_a_gap_widens_its_own_row_alone(rng, share):
    x, y = line(rng, 200, noise=0.1)
    x[rng.random(200) < share, 0] = np.nan
    rows = [[0, 0, 0], [np.nan, 0, 0], [0, np.nan, 0]]
    whole, lacking, idle = BayesianRegressor().fit(x, y).predict(rows, return_std=True)[1]
    assert max(whole, idle) < 0.2 and 0.7 < lacking < 1.6


def test_a_gap_is_filled_from_a_column_that_tells(rng):
    x, y = line(rng, 150, noise=0.1)
    x[:, 1] = 5 * x[:, 0] + 0.1 * x[:, 1]
    mean, std = BayesianRegressor().fit(x, y).predict([[np.nan, 5, 0]], return_std=True)
    assert abs(mean[0] - 1) < 0.15 and std[0] < 0.2


@pytest.mark.parametrize("kind", REGRESSORS)
def test_each_output_is_fitted_as_if_alone(rng, kind):
    x, y = line(rng, 60)
    targets = np.column_stack([y, 500 * x[:, 1] ** 2 + rng.normal(size=60)])
    both, alone = kind().fit(x, targets), kind().fit(x, targets[:, 1])
    assert both.predict_quantiles(x, [0.1, 0.5, 0.9]).shape == (60, 2, 3)
    assert both.noise_[1] < 0.01 * targets[:, 1].var() and len(both.networks_) == 2
    assert np.abs(both.predict(x)[:, 1] - alone.predict(x)).mean() < 0.02 * targets[:, 1].std()


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_many_classes_along_one_feature(rng, kind):
    labels = np.repeat(np.arange(10), 8)
    x, x_test = rng.normal(size=(2, 80, 3)) + 10 * labels[:, None] * [1, 0, 0]
    assert kind().fit(x, labels).score(x_test, labels) > 0.95


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize(("others", "against"), [(0, 2), (30, 2), (30, 0)])
def test_counts_matter(rng, kind, others, against):
    x = np.vstack([np.zeros((100 + against, 2)), rng.normal(size=(others, 2))])
    labels = np.r_[["a"] * 100, ["b"] * against, ["a", "b"] * (others // 2)]
    assert kind().fit(x, labels).predict_proba([[0, 0]])[0, 0] > 0.85


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_probabilities_are_close_to_the_true_ones(rng, kind):
    x = rng.normal(size=(900, 2))
    truth = expit(2 * x[:, 0] - 1)
    model = kind().fit(x[:400], (rng.random(900) < truth)[:400])
    assert np.abs(model.predict_proba(x[400:])[:, 1] - truth[400:]).mean() < 0.08
