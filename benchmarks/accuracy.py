"""The estimators on real tables, beside scikit-learn's Gaussian process and an ensemble of MLPs.

The variable TABLES may name a folder that holds the four CSV files of `FILES`.
"""

import os
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.model_selection import ShuffleSplit
from sklearn.neural_network import MLPClassifier, MLPRegressor

import widthwise.sklearn as ours
from benchmarks.measure import print_table
from widthwise.tables.fitting.scores import log_density, regression_scores
from widthwise.tables.fitting.standardising import Scaler
from widthwise.tables.reading.columns import Instructions
from widthwise.tables.reading.table import read_training_table

SPLITS = 3
FILES = {
    "mpg": Instructions(["mpg"]),
    "meats": Instructions(["fat"], ignore=["water", "protein"]),
    "winequality-red": Instructions(["quality"]),
    "penguins": Instructions(["species"]),
}


def tables():
    """Each table's name, inputs and targets, and whether those are classes."""
    if folder := os.environ.get("TABLES"):
        for name, reading in FILES.items():
            table = read_training_table(Path(folder, f"{name}.csv"), reading)
            yield name, table.x, table.y, table.schema.classes is not None
    yield "diabetes", *datasets.load_diabetes(return_X_y=True), False
    yield "breast cancer", *datasets.load_breast_cancer(return_X_y=True), True
    yield "wine cultivars", *datasets.load_wine(return_X_y=True), True


class RegressorEnsemble:
    """Five MLPs. Their spread alone is no interval, so it gets the error on a held-out fifth."""

    def fit(self, x, y):
        self.centre, self.scale = y.mean(), y.std()
        y, held = (y - self.centre) / self.scale, np.arange(len(y)) % 5 == 0
        self.nets = [
            MLPRegressor(max_iter=500, random_state=seed).fit(x[~held], y[~held])
            for seed in range(5)
        ]
        self.noise = np.mean((self.outputs(x[held]).mean(axis=0) - y[held]) ** 2)
        return self

    def outputs(self, x):
        return np.array([net.predict(x) for net in self.nets])

    def predict(self, x, return_std):
        outputs = self.outputs(x)
        std = np.sqrt(outputs.var(axis=0) + self.noise)
        return self.centre + self.scale * outputs.mean(axis=0), self.scale * std


class ClassifierEnsemble:
    """The mean probabilities of five MLPs."""

    def fit(self, x, y):
        self.nets = [MLPClassifier(max_iter=500, random_state=seed).fit(x, y) for seed in range(5)]
        self.classes_ = self.nets[0].classes_
        return self

    def predict_proba(self, x):
        return np.mean([net.predict_proba(x) for net in self.nets], axis=0)


def models(classes, features):
    rbf = ConstantKernel() * RBF(np.sqrt(features))
    if classes:
        return {
            "`BayesianClassifier`": ours.BayesianClassifier(),
            "`TrainedClassifier`": ours.TrainedClassifier(),
            "Gaussian process": GaussianProcessClassifier(rbf),
            "five MLPs": ClassifierEnsemble(),
        }
    return {
        "`BayesianRegressor`": ours.BayesianRegressor(),
        "`TrainedRegressor`": ours.TrainedRegressor(),
        "Gaussian process": GaussianProcessRegressor(rbf + WhiteKernel(0.1), normalize_y=True),
        "five MLPs": RegressorEnsemble(),
    }


def scores(model, x, y, classes, train, test):
    """Error, log density, coverage and fit time on one split."""
    x = Scaler.of(x[train]).apply(x)
    start = time.perf_counter()
    model.fit(x[train], y[train])
    elapsed = time.perf_counter() - start
    if classes:
        probabilities, right = model.predict_proba(x[test]), y[test, None] == model.classes_
        wrong = probabilities.argmax(axis=1) != right.argmax(axis=1)
        return wrong.mean(), np.log(probabilities[right]).mean(), np.nan, elapsed
    mean, std = model.predict(x[test], return_std=True)
    rmse, coverage = regression_scores(y[test], mean, std).values()
    return rmse, log_density(y[test], mean, std), coverage, elapsed


def rows():
    for name, x, y, classes in tables():
        splits = list(ShuffleSplit(SPLITS, test_size=0.2, random_state=0).split(x))
        results = {
            label: np.mean([scores(model, x, y, classes, *split) for split in splits], axis=0)
            for label, model in models(classes, x.shape[1]).items()
        }
        best = max(density for _, density, _, _ in results.values())
        for label, (error, density, coverage, elapsed) in results.items():
            shown = f"**{density:.3f}**" if density == best else f"{density:.3f}"
            yield name, label, error, shown, "" if classes else f"{coverage:.0%}", elapsed


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    print(
        f"## Accuracy on real tables\n\nDefault settings, means over {SPLITS} random splits that "
        "hold out a fifth. The error is the RMSE or the share of wrong labels; a higher density "
        "is better. The Gaussian process has a fitted RBF kernel, plus white noise for regression. "
        "The MLPs are scikit-learn's, and their intervals include their error on a fifth of the "
        "training rows. `make bench ONLY=accuracy TABLES=FOLDER` adds Auto MPG and Wine Quality "
        "(UCI repository), Tecator's meats and the Palmer penguins to scikit-learn's own tables.\n"
    )
    print_table(["table", "model", "error", "log density", "95% coverage", "fit s"], rows())
