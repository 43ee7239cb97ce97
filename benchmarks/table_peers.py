"""Other predictors for small tables. It runs in their own environment, without widthwise.

`python -m benchmarks.table_peers SPLIT.npz` prints each one's scores as JSON.
"""

import json
import sys
import time

import numpy as np
from catboost import CatBoostClassifier, CatBoostRegressor
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize, minimize_scalar
from scipy.spatial.distance import cdist
from scipy.special import log_softmax
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor


def matern(a, b):
    """Matern 5/2, and its derivative in the squared distance."""
    r = np.sqrt(5 * cdist(a, b, "sqeuclidean"))
    decay = np.exp(-r)
    return (1 + r + r * r / 3) * decay, -5 / 6 * (1 + r) * decay


def process(x, y, x_test):
    """Test means and variances, and leave-one-out means, with a length scale for each column."""
    centre, spread = np.nanmean(x, axis=0), np.nanstd(x, axis=0)
    x, x_test = (np.nan_to_num((a - centre) / np.where(spread, spread, 1)) for a in (x, x_test))
    level, unit, identity = y.mean(axis=0), np.sqrt(y.var(axis=0).mean()), np.eye(len(x))
    y = (y - level) / unit

    def parts(logs):
        (signal, noise), z = np.exp(logs[:2]), x / np.exp(logs[2:])
        kernel, slope = matern(z, z)
        factor = cho_factor(signal * kernel + noise * identity)
        return signal, noise, z, kernel, slope, factor, cho_solve(factor, identity)

    def loss(logs):
        signal, noise, z, kernel, slope, factor, precision = parts(logs)
        alpha = precision @ y
        pull = (y.shape[1] * precision - alpha @ alpha.T) / 2
        slope = signal * slope * pull
        lengths = 4 * (np.sum(z * (slope @ z), axis=0) - slope.sum(axis=1) @ z**2)
        value = np.sum(y * alpha) / 2 + y.shape[1] * np.log(np.diag(factor[0])).sum()
        return value, np.r_[signal * np.sum(pull * kernel), noise * np.trace(pull), lengths]

    start = np.r_[0, -2, np.full(x.shape[1], np.log(x.shape[1]) / 2)]
    bounds = [(-6, 9), (-12, 2), *[(-3, 9)] * x.shape[1]]
    logs = minimize(loss, start, jac=True, bounds=bounds, options={"maxfun": 100}).x
    signal, noise, z, *_, precision = parts(logs)
    cross, alpha = signal * matern(x_test / np.exp(logs[2:]), z)[0], precision @ y
    variance = np.maximum(signal - np.sum(cross @ precision * cross, axis=1), 0) + noise
    left_out = y - alpha / np.diag(precision)[:, None]
    return level + unit * cross @ alpha, unit**2 * variance, level + unit * left_out


def tempered(scores, held_scores, held_labels):
    """Log probabilities, at the temperature that suits the held-out rows."""

    def loss(sharpness):
        logs = log_softmax(sharpness * held_scores, axis=1)
        return -logs[np.arange(len(logs)), held_labels].sum() + np.log(sharpness) ** 2 / 2

    return log_softmax(minimize_scalar(loss, bounds=(0.01, 50)).x * scores, axis=1)


def by_process(x, y, x_test, classes):
    if not classes:
        mean, variance, _ = process(x, y[:, None], x_test)
        return mean[:, 0], np.sqrt(variance)
    scores, _, left_out = process(x, np.eye(classes)[y], x_test)
    return tempered(scores, left_out, y)


def boosted(regressor, classifier, **options):
    """A quarter is held out for the error bar or the temperature; then all rows are fitted."""

    def predict(x, y, x_test, classes):
        held = np.zeros(len(y), bool)
        held[np.argsort(y, kind="stable")[2::4]] = True
        kind = classifier if classes else regressor
        part, whole = kind(**options).fit(x[~held], y[~held]), kind(**options).fit(x, y)
        if not classes:
            return whole.predict(x_test), np.sqrt(np.mean((part.predict(x[held]) - y[held]) ** 2))
        scores = (np.log(p) for p in (whole.predict_proba(x_test), part.predict_proba(x[held])))
        return tempered(*scores, y[held])

    return predict


QUIET = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
PEERS = {
    "CatBoost": boosted(CatBoostRegressor, CatBoostClassifier, **QUIET),
    "HistGradientBoosting": boosted(HistGradientBoostingRegressor, HistGradientBoostingClassifier),
    "process": by_process,
}


def scores(predict, x, y, x_test, y_test, classes):
    """Error, log density, coverage and processor seconds."""
    start = time.process_time()
    found = predict(x, y, x_test, int(classes))
    elapsed = time.process_time() - start
    if classes:
        density = found[np.arange(len(y_test)), y_test].mean()
        return np.mean(found.argmax(axis=1) != y_test), density, np.nan, elapsed
    errors, std = found[0] - y_test, found[1]
    density = -np.mean((errors / std) ** 2 + np.log(2 * np.pi * std**2)) / 2
    return np.sqrt(np.mean(errors**2)), density, np.mean(np.abs(errors) < 1.96 * std), elapsed


if __name__ == "__main__":
    split = np.load(sys.argv[1])
    print(json.dumps({name: scores(predict, **split) for name, predict in PEERS.items()}))
