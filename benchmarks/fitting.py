"""The default regressor's time, as the rows grow."""

import time

import numpy as np

from benchmarks.measure import print_table
from widthwise.sklearn import BayesianRegressor

ROWS, COLUMNS, TEST_ROWS = (100, 500, 2000, 10_000), 10, 1000


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, COLUMNS))
    return x, np.exp(np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] / 3 + rng.normal(0, 0.1, rows))


def timed(function, *arguments):
    """Wall and processor seconds."""
    clocks = time.perf_counter, time.process_time
    starts = [clock() for clock in clocks]
    function(*arguments)
    return np.array([clock() for clock in clocks]) - starts


def rows():
    BayesianRegressor().fit(*table(20))  # compiles
    for size in ROWS:
        model = BayesianRegressor()
        fitting = timed(model.fit, *table(size))
        predicting = timed(model.predict, table(TEST_ROWS, seed=1)[0])
        yield f"{size:,}", *map(float, [*fitting, *(1000 * predicting / TEST_ROWS)])


if __name__ == "__main__":
    print(f"## Fitting a table\n\n`BayesianRegressor()`, warm, on {COLUMNS} generated columns.\n")
    print_table(
        ["rows", "fit s", "processor s", "ms for a test row's mean", "processor ms"], rows()
    )
