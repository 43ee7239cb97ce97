import pickle

import jax
import numpy as np
import pandas as pd
import pytest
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
    pipeline = make_pipeline(StandardScaler(), BayesianRegressor())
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


def test_what_is_given_is_kept_and_noise_is_in_the_targets_units():
    x, y = noisy_curves(100, 0)
    model = BayesianRegressor(2, 4096, "erf", noise=900, bias_variance=0.5, method="infinite")
    model.fit(x, y[:, 1])
    assert model.noise_ == pytest.approx(900) and model.network_.bias_variance == 0.5
    assert 30 < np.median(model.predict(x, return_std=True)[1]) < 36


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
    model = BayesianRegressor()
    for call in lambda rows: model.fit(rows, y), model.fit(x, y).predict:
        with pytest.raises(ww.InvalidInput, match="X has masked"):
            call(np.ma.masked_greater(x, 0))


@pytest.mark.parametrize("y", [[7.0] * 10, [0.0] * 10, [[7.0, 1.0]] * 10, 7 + 1e-9 * np.arange(10)])
def test_a_constant_target_keeps_the_noise_that_is_given(y):
    x, _ = noisy_curves(10, 0)
    model = BayesianRegressor(noise=4).fit(x, y)
    mean, std = model.predict(x, return_std=True)
    np.testing.assert_allclose(mean, y, atol=1e-6)
    assert np.all((std > 2 - 1e-9) & (std < 2.5)) and model.noise_ == pytest.approx(4)


def test_showing_an_estimator_does_not_compute_its_evidence(monkeypatch):
    model, reads = BayesianRegressor(), []
    with pytest.raises(NotFittedError):
        model.log_evidence_  # noqa: B018
    model.fit(*noisy_curves(10, 0))  # two outputs
    counted = property(lambda fit: reads.append(fit) or -1.0)
    monkeypatch.setattr(type(model._saved.model.least_certain), "log_evidence", counted, False)
    assert "BayesianRegressor" in model._repr_html_() and "fit" in dir(model) and not reads
    assert model.log_evidence_ == -2.0


def shop(rows, seed):
    rng = np.random.default_rng(seed)
    size, days = rng.normal(size=rows), rng.integers(300, size=rows)
    kind, fresh = rng.choice(["oak", "elm", "NA"], rows, p=[0.4, 0.3, 0.3]), rng.random(rows) < 0.5
    frame = {
        "name": [f"item {seed} {row}" for row in range(rows)],
        "size": pd.Series(size, dtype="Float64").mask(np.arange(rows) == 3),
        "kind": pd.Series(kind, dtype="category"),
        "cost": [f"${value:,.2f}" for value in rng.uniform(0, 5000, rows)],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
        "fresh": fresh,
        "shelf": pd.Series(rng.choice(["top", "low"], rows), dtype=object).mask(days < 30, None),
    }
    return pd.DataFrame(frame), 3 * size + 2 * (kind == "NA") + days / 100 + fresh


def test_a_frame_may_hold_text_dates_categories_and_gaps():
    (x, y), (x_test, y_test) = shop(120, 0), shop(60, 1)
    model = BayesianRegressor().fit(x, y)
    assert np.median(np.abs(model.predict(x_test) - y_test)) < 0.1
    shares = dict(zip(model.feature_names_in_, model.feature_importances_, strict=True))
    assert sum(shares.values()) == pytest.approx(1) and shares["name"] == 0
    assert shares["size"] > 0.6 and min(shares["day"], shares["fresh"]) > 20 * shares["cost"]
    remarks = " ".join(model.remarks_)
    assert "'name': it looks like an identifier" in remarks and "--" not in remarks
    assert "1 missing value of 'size'" in remarks

    as_objects = BayesianRegressor().fit(x.drop(columns="kind").to_numpy(), y)
    assert as_objects.feature_importances_.argmax() == 1
    unseen = model.predict(x_test.assign(kind="ash"), return_std=True)[1]
    assert 0.7 < np.median(unseen) < 1.3
    with pytest.raises(ww.InvalidInput, match=r"row 0, column 'cost' holds 'cheap'.*category type"):
        model.predict(x_test.assign(cost="cheap"))
    with pytest.raises(ww.InvalidInput, match="infinity in column 'size'"):
        model.predict(x_test.assign(size=np.inf))


@pytest.mark.parametrize("kind", REGRESSORS)
def test_rows_of_little_weight_hardly_count(kind):
    (x, y), (x_test, y_test) = noisy_curves(120, 0), noisy_curves(200, 1)
    spoiled = y[:, 0] + 3 * (np.arange(120) < 40)
    weights = np.where(np.arange(120) < 40, 1e-7, 0.01)
    mean, std = kind().fit(x, spoiled, weights).predict(x_test, return_std=True)
    assert np.sqrt(np.mean((mean - y_test[:, 0]) ** 2)) < 0.37 and np.median(std) < 0.42
    for bad, cause in (-weights, "negative"), (weights[1:], "119 rows"), (weights * np.nan, "NaN"):
        with pytest.raises(ww.InvalidInput, match=cause):
            kind().fit(x, spoiled, bad)
    with pytest.raises(ww.InvalidInput, match="must be whole"):
        kind(width=64).fit(x, spoiled, weights)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_whole_weights_write_a_table_of_counts_short(kind):
    model = kind().fit([["no"], ["yes"], ["yes"]], ["well", "ill", "well"], [200, 140, 60])
    without, smoking = np.exp(model.log_density([["no"], ["yes"]], ["ill", "ill"]))
    assert without < 0.03 and smoking == pytest.approx(0.7, abs=0.03)


def test_a_table_of_a_new_shape_compiles_nothing(caplog):
    def use(rows, columns):
        x = np.random.default_rng(0).normal(size=(rows, columns))
        BayesianRegressor().fit(x, x[:, 0] + x[:, 1] ** 2).predict(x, return_std=True)

    use(90, 5)
    with jax.log_compiles():
        use(140, 9)
    assert "Compiling" not in caplog.text


def test_the_mean_of_a_large_table_needs_no_variance(monkeypatch):
    x, y = noisy_curves(100, 0)
    model = BayesianRegressor().fit(x, y[:, 1])
    exact, std = model.predict(x, return_std=True)
    monkeypatch.setattr("widthwise.tables.fitting.model._MOST_ROWS_FOR_OWN_VARIANCE", 50)
    monkeypatch.delattr(model._saved.model.least_certain, "_solver")
    assert np.all(np.abs(model.predict(x) - exact) < 0.05 * std)


def test_the_width_is_infinite_unless_one_is_given():
    x, y = noisy_curves(30, 0)
    limit, real = (BayesianRegressor(width=width).fit(x, y[:, 0]) for width in (None, 4096))
    assert (limit.network_.width, limit.method_) == (None, "infinite")
    assert (real.network_.width, real.method_) == (4096, "resummed")
    assert limit.error_.worst == 0 < real.error_.worst < 0.1 and len(real.considered_) > 1
    np.testing.assert_allclose(real.predict(x, True), limit.predict(x, True), atol=0.02)
    for bad, cause in ({"method": "guided"}, "give it a width"), ({"tolerance": 0}, "tolerance"):
        with pytest.raises(ww.InvalidInput, match=cause):
            BayesianRegressor(**bad).fit(x, y)


def test_a_table_too_large_for_memory_is_refused():
    with pytest.raises(ww.OutOfRange, match="rows fit"):
        BayesianRegressor().fit(*noisy_curves(200_000, 0))


def test_the_limit_of_a_real_network_does_not_claim_to_be_exact():
    x = np.random.default_rng(0).normal(size=(20, 2))
    exact, limit = (
        BayesianRegressor(width=w, method="infinite").fit(x, x[:, 0]) for w in (None, 4)
    )
    assert exact.error_ == (0, 0) and np.isnan(limit.error_).all()
