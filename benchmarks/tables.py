"""Fifteen real tables and their splits. The variable TABLES names the folder of the CSV files."""

import os
from pathlib import Path

import numpy as np
from sklearn import datasets

from widthwise.tables.reading.columns import Instructions
from widthwise.tables.reading.table import read_training_table

MOST_TRAINING_ROWS = 500
FILES = {
    "yacht": Instructions(["resistance"]),
    "energy": Instructions(["heating_load"]),
    "kin8nm": Instructions(["distance"]),
    "winequality-red": Instructions(["quality"]),
    "mpg": Instructions(["mpg"]),
    "meats": Instructions(["fat"], ignore=["water", "protein"]),
    "hitters": Instructions(["Salary"]),
    "sacramento": Instructions(["price"]),
    "airquality": Instructions(["Ozone"]),
    "credit": Instructions(["Status"]),
    "churn": Instructions(["churn"]),
    "glass": Instructions(["type"]),
    "penguins": Instructions(["species"]),
}


def tables():
    """Each table's name, inputs, targets and number of classes, and each input's column."""
    for name, reading in FILES.items() if (folder := os.environ.get("TABLES")) else ():
        table = read_training_table(Path(folder, f"{name}.csv"), reading)
        classes = len(table.schema.classes or ())
        y = np.unique(table.y, return_inverse=True)[1] if classes else table.y
        yield name, table.x, y, classes, table.schema.columns
    yield "diabetes", *datasets.load_diabetes(return_X_y=True), 0, np.arange(10)
    yield "breast cancer", *datasets.load_breast_cancer(return_X_y=True), 2, np.arange(30)


def split(x, y, seed):
    """Three quarters of the rows train, up to a limit, and the rest test."""
    order = np.random.default_rng(seed).permutation(len(x))
    train, test = np.split(order, [min(3 * len(x) // 4, MOST_TRAINING_ROWS)])
    return {"x": x[train], "y": y[train], "x_test": x[test], "y_test": y[test]}
