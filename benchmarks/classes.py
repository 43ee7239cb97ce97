"""The default of `trained` on ten classes, against a jitted plain loop."""

import json
import sys
import time

import jax
import numpy as np
from sklearn.datasets import load_digits

import widthwise as ww
from benchmarks.measure import in_fresh_process, peak_gigabytes, print_table, seconds
from benchmarks.simulators import plain_loop

JOBS = [(200, 2, 128), (1000, 3, 512)]
TEST_ROWS = 100
TIMED_STEPS = 40
# The plain loop may stop once the slowest mode has decayed by e^-3, at the rate 1 / the fastest.
TIME_CONSTANTS = 3


def problem(rows, depth, width):
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(1).permutation(len(x))
    x, y = (x[order] - x.mean(axis=0)) / (x - x.mean(axis=0)).std(), np.eye(10)[y[order]]
    return ww.MLP(depth, width, "relu", bias_variance=0.05), x[:rows], y[:rows], x[-TEST_ROWS:]


def race(rows, depth, width):
    net, x, y, x_test = problem(rows, depth, width)
    found = []

    def ours():
        found.append(ww.trained(net, x, y).predict(x_test))

    cold = seconds(ours)
    warm, peak, error = seconds(ours) if cold < 20 else "-", peak_gigabytes(), found[0].error
    rates = np.linalg.eigvalsh(ww.kernels(net, x).ntk)
    train = plain_loop(net, x, y, x_test, float(1 / rates[-1]), TIMED_STEPS)
    jax.block_until_ready(train(jax.random.key(0)))
    start = time.perf_counter()
    jax.block_until_ready([train(jax.random.key(key)) for key in range(3)])
    step = (time.perf_counter() - start) / 3 / TIMED_STEPS
    # Of n independent networks, the mean is off by 1 / sqrt(n) and the variance by sqrt(2 / n).
    networks = max(1 / error.worst**2, 2 / error.variance**2)
    plain = step * TIME_CONSTANTS * rates[-1] / rates[0] * networks
    job = f"{rows:,} x 10 at {depth} x {width}"
    return [job, found[0].method, *error, cold, warm, peak, plain, plain / cold]


def main():
    print("## Training on ten classes\n")
    print(
        "Digits, ReLU, to convergence, by default, each in a fresh process. The plain loop is "
        f"jitted float32 descent. Its time is extrapolated from {3 * TIMED_STEPS} steps, to "
        f"{TIME_CONSTANTS} time constants of the slowest mode and to as many networks as give the "
        "same error.\n"
    )
    header = ["job", "method", "error, mean", "variance", "cold s", "warm s", "peak GB"]
    rows = [in_fresh_process("benchmarks.classes", *job) for job in JOBS]
    print_table([*header, "plain loop s", "ratio, cold"], rows)


if __name__ == "__main__":
    print(json.dumps(race(*map(int, sys.argv[1:])))) if len(sys.argv) > 1 else main()
