"""The finite-width posterior beside the simulator, and its time and memory on one core."""

import json
import os
import sys
import time

import numpy as np

import widthwise as ww
from benchmarks.measure import cold_and_warm, in_fresh_process, peak_gigabytes, print_table
from tests.cases import load, network_of
from widthwise.simulate.sampling.chains import WARM_UP

CASE = next(case for case in load("posteriors") if case["name"] == "mpg-relu-d3-w256-p300")
NET, NOISE = network_of(CASE), CASE["noise"]
X, Y, X_TEST = (np.array(CASE[name]) for name in ("x_train", "y_train", "x_test"))
SHORT_RUN = {"draws": 128, "chains": 2}


def error_of(prediction):
    """The mean's standard error, in posterior standard deviations."""
    return float(np.sqrt(np.mean(prediction.mean_se**2 / prediction.variance)))


def table(rows):
    """The reference rows or, for more, jittered copies whose targets are the fit plus noise."""
    if rows == len(X):
        return X, Y
    rng = np.random.default_rng(0)
    x = X[rng.integers(len(X), size=rows)] + 0.1 * rng.normal(size=(rows, X.shape[1]))
    fitted = ww.posterior(NET, X, Y, noise=NOISE, method="infinite").predict(x).mean
    return x, fitted + np.sqrt(NOISE) * rng.normal(size=rows)


def theory(rows):
    """Cold and warm seconds to fit and predict, the error, and the peak memory."""
    x, y = table(rows)
    found = []

    def answer():
        found.append(ww.posterior(NET, x, y, noise=NOISE, budget=0).predict(X_TEST))

    times = cold_and_warm(answer, repeats=3 if rows == len(X) else 1)
    return [*times, error_of(found[-1]), peak_gigabytes()]


def on_one_core(rows):
    if not hasattr(os, "sched_setaffinity"):
        return in_fresh_process("benchmarks.posterior", rows)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        return in_fresh_process("benchmarks.posterior", rows)
    finally:
        os.sched_setaffinity(0, cores)


def simulator(error):
    """A short run's seconds and error, and the seconds that this `error` would take.

    If the short run's chains have not mixed, its own time is all that is known: a lower bound.
    """
    budget = 1.5 * ww.simulate.posterior_work(NET, X, Y, noise=NOISE, **SHORT_RUN)
    start = time.perf_counter()
    try:
        fit = ww.simulate.posterior(NET, X, Y, noise=NOISE, budget=budget, **SHORT_RUN)
    except ww.OutOfRange:
        return (spent := time.perf_counter() - start), "not mixed", spent
    reached, spent = error_of(fit.predict(X_TEST)), time.perf_counter() - start
    warm_up, draws = SHORT_RUN["chains"] * WARM_UP, SHORT_RUN["draws"]
    return spent, reached, spent * (warm_up + draws * (reached / error) ** 2) / (warm_up + draws)


def main():
    print("## The finite-width posterior\n")
    print(
        "Fit and predict for a ReLU network of depth 3 and width 256 on Auto MPG rows, on one "
        "core. Errors are standard errors of the mean, in posterior standard deviations.\n"
    )
    header = ["rows", "cold (s)", "warm (s)", "error", "peak memory (GB)"]
    print_table(header, [[f"{rows:,}", *on_one_core(rows)] for rows in (300, 1000)])
    print(
        "At 300 rows on all cores, beside `simulate.posterior`. Its time to the same error is "
        "scaled up from a short run, as one over the square of the error, less the warm-up; "
        "if that run has not mixed, its own time is a lower bound.\n"
    )
    _, warm, error, _ = theory(len(X))
    spent, reached, needed = simulator(error)
    ratio = f"{'over ' * isinstance(reached, str)}{needed / warm:.0f}x"
    print_table(
        ["theory (s)", "its error", "short run (s)", "its error", "to the same error (s)", "ratio"],
        [[warm, error, spent, reached, needed, ratio]],
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(theory(int(sys.argv[1]))))
    else:
        main()
