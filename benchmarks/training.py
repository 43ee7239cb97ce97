"""Finite-width training: first order against real networks, and its cost."""

import json
import sys
import time

import numpy as np
from sklearn.datasets import load_digits

import widthwise as ww
from benchmarks.measure import in_fresh_process, peak_gigabytes, print_table

TEST_ROWS = 32


def problem(rows, width):
    """Digits without its near-constant pixels, standardised; the target is the digit's value."""
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    x, y = x[order][:, x.std(axis=0) > 1], y[order]
    x, y = ((a - a.mean(axis=0)) / a.std(axis=0) for a in (x, y))
    net = ww.MLP(2, width, "erf", weight_variance=1.5, bias_variance=0.05)
    return net, x[:rows], y[:rows], x[-TEST_ROWS:]


def timed(function):
    """The result, and the core-seconds that it took."""
    start = time.process_time()
    return function(), time.process_time() - start


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def squared_errors(prediction):
    return np.array([np.mean(prediction.mean_se**2), np.mean(prediction.variance_se**2)])


def theory(net, x, y, x_test, samples):
    return ww.trained(net, x, y, method="first-order", samples=samples).predict(x_test)


def against_real_networks(samples=24_000, networks=24):
    net, x, y, x_test = question = problem(100, 1024)
    control = ww.trained(net, x, y, method="infinite").weights

    def simulate(count):
        return ww.simulate.trained(net, x, y, networks=count, control=control).predict(x_test)

    theory(*question, 1), simulate(4)  # compile both
    ours, our_seconds = timed(lambda: theory(*question, samples))
    real, seconds = timed(lambda: simulate(networks))
    gains = squared_errors(real) * seconds / (squared_errors(ours) * our_seconds)
    return [our_seconds, networks, seconds, *gains]


def default_answer(rows):
    net, x, y, x_test = problem(rows, 2048)
    frozen = ww.trained(net, x, y, method="infinite").predict(x_test)
    start = time.perf_counter()
    try:
        found = ww.trained(net, x, y, budget=0).predict(x_test)
    except ww.OutOfRange as refusal:
        figures = [f"refused: needs width {refusal.width:,}", "-", "-"]
    else:
        shares = rms(found.mean_se) / np.array([rms(found.mean - frozen.mean), rms(found.std)])
        figures = [found.expansion_parameter, *shares]
    return [rows, time.perf_counter() - start, peak_gigabytes(), *figures]


def main():
    print("## Training at finite width\n")
    print(
        "Digits, erf, depth 2, trained to convergence. First order beside `simulate.trained`, at "
        "100 rows and width 1,024, in warm processor seconds. The gain is how much later real "
        "networks would reach the same standard error, extrapolated from this short run.\n"
    )
    header = ["first order, s", "networks", "s", "gain, mean", "gain, variance"]
    print_table(header, [against_real_networks()])
    print(
        "Theory alone (`budget=0`) at width 2,048, from a cold start, with the standard error of "
        "the mean (se).\n"
    )
    header = ["rows", "wall s", "peak GB", "expansion parameter", "se / correction", "se / std"]
    print_table(header, [in_fresh_process("benchmarks.training", rows) for rows in (300, 1000)])


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(default_answer(int(sys.argv[1]))))
    else:
        main()
