"""Time and memory of the large-depth posterior, beside one inverse of its kernel."""

import tracemalloc

import numpy as np

import widthwise as ww
from benchmarks.measure import print_table, seconds

TEST_ROWS = 1000


def figures(rows):
    rng = np.random.default_rng(0)
    x, x_test = rng.normal(size=(rows, 20)), rng.normal(size=(TEST_ROWS, 20))
    net, kernel = ww.ShapedMLP(48, 10**6, psi=-0.5), x @ x.T / 20 + np.eye(rows)

    def fit():
        return ww.posterior(net, x, np.sin(x[:, 0]), noise=0.3, method="large-depth")

    tracemalloc.start()
    post = fit()
    matrices = tracemalloc.get_traced_memory()[1] / kernel.nbytes
    tracemalloc.stop()
    fitting, inverting = seconds(fit), seconds(lambda: np.linalg.inv(kernel))
    predicting = seconds(lambda: post.predict(x_test))
    return f"{rows:,}", fitting, fitting / inverting, matrices, 1e3 * predicting / TEST_ROWS


if __name__ == "__main__":
    print("## The large-depth posterior\n")
    print(
        "Evidence, mean and variance of a shaped network at first order, for 20 features and one "
        "output. Nothing is sampled or compiled, and the depth does not matter.\n"
    )
    print_table(
        ["rows", "fit (s)", "in matrix inverses", "peak memory, in kernels", "a test row (ms)"],
        map(figures, (500, 1000, 2000, 4000)),
    )
