"""Time and memory of the large-depth posterior, beside one inverse of its kernel."""

import time
import tracemalloc

import numpy as np

import widthwise as ww
from benchmarks.measure import print_table, seconds

NET = ww.ShapedMLP(48, 10**6, psi=-0.5)


def inputs(rows, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, 20))


def timed_fit(rows, order):
    x, start = inputs(rows), time.perf_counter()
    post = ww.posterior(NET, x, np.sin(x[:, 0]), noise=0.3, method="large-depth", order=order)
    return post, time.perf_counter() - start


def milliseconds_a_row(post, test_rows):
    return 1e3 * seconds(lambda: post.predict(inputs(test_rows, seed=1))) / test_rows


def first_order(rows):
    kernel = inputs(rows) @ inputs(rows).T / 20 + np.eye(rows)
    tracemalloc.start()
    post, fitting = timed_fit(rows, 1)
    matrices = tracemalloc.get_traced_memory()[1] / kernel.nbytes
    tracemalloc.stop()
    inverting = seconds(lambda: np.linalg.inv(kernel))
    return f"{rows:,}", fitting, fitting / inverting, matrices, milliseconds_a_row(post, 500)


def higher_order(order, rows, test_rows):
    post, fitting = timed_fit(rows, order)
    return str(order), str(rows), fitting, milliseconds_a_row(post, test_rows)


if __name__ == "__main__":
    timed_fit(10, 1)  # the imports
    print("## The large-depth posterior\n")
    print(
        "Evidence, mean and variance of a shaped network at first order, for 20 features and one "
        "output. Nothing is sampled or compiled, and the depth does not matter.\n"
    )
    print_table(
        ["rows", "fit (s)", "in matrix inverses", "peak memory, in kernels", "a test row (ms)"],
        map(first_order, (500, 1000, 2000, 4000)),
    )
    print("At higher orders. The first fit of order 2 in a process also draws up its diagrams.\n")
    sizes = [(2, 50, 100), (2, 200, 100), (3, 3, 10), (3, 5, 1), (5, 2, 10)]
    print_table(
        ["order", "rows", "fit (s)", "a test row (ms)"], (higher_order(*each) for each in sizes)
    )
