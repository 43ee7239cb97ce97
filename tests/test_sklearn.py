import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import load_diabetes
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    parametrize_with_checks,
)

import widthwise as ww
from widthwise.sklearn import (
    BayesianClassifier,
    BayesianRegressor,
    TrainedClassifier,
    TrainedRegressor,
)

REGRESSORS, CLASSIFIERS = (
    (BayesianRegressor, TrainedRegressor),
    (BayesianClassifier, TrainedClassifier),
)


@parametrize_with_checks([kind() for kind in REGRESSORS + CLASSIFIERS])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_pipelines_searches_frames_and_pickles():
    x, y = (part[:120] for part in load_diabetes(return_X_y=True, as_frame=True))
    pipeline = make_pipeline(StandardScaler(), BayesianRegressor(method="infinite"))
    assert cross_val_score(pipeline, x, y, cv=3).mean() > 0.25
    best = GridSearchCV(BayesianRegressor(), {"depth": [1, 2]}, cv=2).fit(x, y).best_estimator_
    assert np.array_equal(pickle.loads(pickle.dumps(best)).predict(x), best.predict(x))
    with pytest.raises(ValueError, match="feature names"):
        best.predict(pd.DataFrame(x.to_numpy(), columns=x.columns[::-1]))


def noisy_curves(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows, 2))
    curves = np.column_stack([np.sin(x[:, 0]), 500 * x[:, 1] ** 2])
    return x, curves + rng.normal(0, [0.3, 30], (rows, 2))


@pytest.mark.parametrize("kind", REGRESSORS)
def test_each_output_gets_intervals_of_its_own_size(kind):
    x, y = noisy_curves(2000, 1)
    mean, std = kind().fit(*noisy_curves(200, 0)).predict(x, return_std=True)
    coverage = np.mean(np.abs(mean - y) < 1.96 * std, axis=0)
    assert ((coverage > 0.9) & (coverage < 0.99)).all()


def test_what_is_given_is_kept_and_noise_is_in_the_targets_units():
    x, y = noisy_curves(100, 0)
    model = BayesianRegressor(3, 4096, "tanh", noise=900, bias_variance=0.5, method="infinite")
    model.fit(x, y[:, 1])
    assert model.noise_ == pytest.approx(900) and model.network_.bias_variance == 0.5
    assert 30 < np.median(model.predict(x, return_std=True)[1]) < 36


def test_copies_of_rows_change_nothing():
    x, y = noisy_curves(80, 0)
    again = np.r_[0:80, 0:60, 0:20]
    once, often = (BayesianRegressor().fit(x[rows], y[rows, 0]) for rows in (np.r_[0:80], again))
    assert often.noise_ == once.noise_ > 0.04
    assert np.array_equal(once.predict(x), often.predict(x))


@pytest.mark.parametrize("kind", REGRESSORS)
def test_many_equal_rows_pin_their_target_down(kind):
    x = np.repeat([[0.0], [1.0]], 200, axis=0)
    y = np.r_[np.zeros(200), np.random.default_rng(0).normal(50, 20, 200)]
    assert abs(kind().fit(x, y).predict([[0.0]])[0]) < 5


@pytest.mark.parametrize("kind", [BayesianRegressor, TrainedClassifier])
@pytest.mark.parametrize(
    "y",
    [
        [0, 1, None, 1],
        np.array([0, 1, None, 1]),
        np.array([0, 1, "nan", 1], object),
        np.ma.masked_equal([0, 1, 9, 1], 9),
        [0, 1, np.ma.masked, 1],
    ],
)
def test_a_target_with_a_gap_is_refused(kind, y):
    with pytest.raises(ValueError, match=r"None|masked|NaN|Unknown label"):
        kind().fit(np.arange(4.0)[:, None], y)


def test_masked_features_are_refused():
    x, y = noisy_curves(10, 0)
    model = BayesianRegressor(method="infinite")
    for call in lambda rows: model.fit(rows, y), model.fit(x, y).predict:
        with pytest.raises(ww.InvalidInput, match="X has masked"):
            call(np.ma.masked_greater(x, 0))


@pytest.mark.parametrize("y", [[7.0] * 10, [0.0] * 10, [[7.0, 1.0]] * 10, 7 + 1e-9 * np.arange(10)])
def test_a_constant_target_keeps_the_noise_that_is_given(y):
    x, _ = noisy_curves(10, 0)
    model = BayesianRegressor(noise=4, method="infinite").fit(x, y)
    mean, std = model.predict(x, return_std=True)
    np.testing.assert_allclose(mean, y, atol=1e-6)
    assert np.all((std > 2 - 1e-9) & (std < 2.5)) and model.noise_ == pytest.approx(4)


def test_showing_an_estimator_does_not_compute_its_evidence(monkeypatch):
    model, reads = BayesianRegressor(method="infinite"), []
    with pytest.raises(NotFittedError):
        model.log_evidence_  # noqa: B018
    model.fit(*noisy_curves(10, 0))
    counted = property(lambda fit: reads.append(fit) or -1.0)
    monkeypatch.setattr(type(model._model.fit), "log_evidence", counted, raising=False)
    assert "BayesianRegressor" in model._repr_html_() and "fit" in dir(model) and not reads
    assert model.log_evidence_ == -1.0


def test_coarse_repeated_measurements_keep_their_noise():
    x = np.repeat(np.linspace(0, 3, 30), 4)
    y = np.round(2 * x + np.random.default_rng(0).normal(0, 0.3, len(x)))
    assert 0.09 < BayesianRegressor().fit(x[:, None], y).noise_ < 0.35


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("others", [0, 30])
def test_counts_matter(kind, others):
    rng = np.random.default_rng(0)
    x = np.vstack([np.zeros((102, 2)), rng.normal(size=(others, 2))])
    labels = np.r_[["a"] * 100, ["b"] * 2, rng.choice(["a", "b"], others)]
    assert kind().fit(x, labels).predict_proba([[0, 0]])[0, 0] > 0.85


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_probabilities_are_close_to_the_true_ones(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 2))
    truth = expit(2 * x[:, 0] - 1)
    model = kind().fit(x[:400], (rng.random(900) < truth)[:400])
    assert np.abs(model.predict_proba(x[400:])[:, 1] - truth[400:]).mean() < 0.06


def test_the_width_is_infinite_unless_one_is_given():
    x, y = noisy_curves(30, 0)
    limit, real = (BayesianRegressor(width=width).fit(x, y[:, 0]) for width in (None, 4096))
    assert (limit.network_.width, limit.method_) == (None, "infinite")
    assert (real.network_.width, real.method_) == (4096, "resummed")
    for bad, cause in ({"method": "guided"}, "give it a width"), ({"tolerance": 0}, "tolerance"):
        with pytest.raises(ww.InvalidInput, match=cause):
            BayesianRegressor(**bad).fit(x, y)


def test_a_table_too_large_for_memory_is_refused():
    with pytest.raises(ww.OutOfRange, match="rows fit"):
        BayesianRegressor().fit(*noisy_curves(200_000, 0))
