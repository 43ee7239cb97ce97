"""Every interface, cold and warm, on small and ten times larger inputs."""

import json
import subprocess
import sys

import numpy as np

from benchmarks.measure import in_fresh_process, peak_gigabytes, print_table, seconds

# Rows, depth, outputs and test rows.
SMALL, USUAL, LARGE = (30, 2, 1, 100), (300, 2, 1, 100), (3000, 2, 1, 100)
DEEP, OUTPUTS, MANY_TESTS = (300, 20, 1, 100), (300, 2, 10, 100), (300, 2, 1, 10_000)
FEW = (12, 2, 1, 4)
CASES = {
    "kernels": [USUAL, LARGE],
    "traceable.log_evidence, gradient": [USUAL, LARGE],
    "posterior, infinite": [USUAL, LARGE, MANY_TESTS],
    "posterior": [SMALL, USUAL, DEEP, OUTPUTS, MANY_TESTS],
    "trained, infinite": [USUAL, LARGE, MANY_TESTS],
    "trained": [SMALL, USUAL, DEEP, OUTPUTS, MANY_TESTS],
    "BayesianRegressor": [USUAL, LARGE],
    "BayesianClassifier": [USUAL, LARGE],
    "TrainedRegressor": [SMALL, USUAL],
    "TrainedClassifier": [SMALL, USUAL],
    "couplings": [FEW],
    "simulate.posterior": [FEW],
    "simulate.trained": [FEW],
    "advise": [SMALL, USUAL],
}
_LONG, _CUT_OFF = 12, 90  # seconds, past which a job is not run again, and is stopped


def table(rows, outputs, features=20):
    """A noisy, mildly non-linear table."""
    rng = np.random.default_rng(9)
    directions = rng.standard_normal((2, features, outputs)) / np.sqrt(features)
    x = rng.standard_normal((rows, features))
    y = np.sin(x @ directions[0]) + np.abs(x @ directions[1]) - 0.8
    return x, y + 0.3 * rng.standard_normal(y.shape)


def jobs(x, y, x_test, depth):
    import jax

    import widthwise as ww

    net = ww.MLP(depth, 512 * depth, "erf", weight_variance=1.0, bias_variance=0.1)
    narrow, early = net.replace(width=64), ww.GradientFlow(time=1.0)
    labels = y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0] > 0

    def fitting(function, network=net, **options):
        return lambda: function(network, x, y, **options).predict(x_test)

    def estimating(name):
        targets = labels if name.endswith("Classifier") else y
        return lambda: getattr(ww.sklearn, name)().fit(x, targets).predict(x_test)

    slope = jax.jit(jax.grad(lambda x: ww.traceable.log_evidence(net, x, y, noise=0.1)))
    return {
        "kernels": lambda: ww.kernels(net, x),
        "traceable.log_evidence, gradient": lambda: slope(x).block_until_ready(),
        "posterior, infinite": fitting(ww.posterior, noise=0.1, method="infinite"),
        "posterior": fitting(ww.posterior, noise=0.1),
        "trained, infinite": fitting(ww.trained, method="infinite"),
        "trained": fitting(ww.trained, algorithm=early),
        **{name: estimating(name) for name in CASES if name[0].isupper()},
        "couplings": lambda: ww.couplings(net, x).V,
        "simulate.posterior": lambda: fitting(ww.simulate.posterior, narrow, noise=0.1)(),
        "simulate.trained": lambda: fitting(ww.simulate.trained, narrow, algorithm=early)(),
        "advise": lambda: ww.advise(net, x, y),
    }


def measure(name, rows, depth, outputs, tests):
    from widthwise import OutOfRange

    x, y = table(rows + tests, outputs)
    job, methods = jobs(x[:rows], y[:rows], x[rows:], depth)[name], [""]

    def attempt():
        try:
            methods.append(getattr(job(), "method", ""))
        except OutOfRange:
            methods.append("refused")

    cold = seconds(attempt)
    warm = min(seconds(attempt) for _ in range(3 if cold < 2 else 1)) if cold < _LONG else None
    return cold, warm, peak_gigabytes(), methods[-1]


def measured(name, size):
    try:
        return in_fresh_process(__spec__.name, name, *size, timeout=_CUT_OFF)
    except subprocess.TimeoutExpired:
        return None


def figures(found):
    if found is None:
        return [f"over {_CUT_OFF}", "", "", ""]
    cold, warm, memory, method = found
    return [cold, warm or "", memory, method]


def report():
    print(
        "## Every function and estimator\n\nA fit and a prediction, on a generated table with 20 "
        "features, each in a fresh process with nothing compiled. The functions get erf at 512 "
        "neurons for each layer of depth (the simulators 64), noise 0.1, and at finite width "
        f"a training time of 1. A job of over {_LONG} s runs once.\n"
    )
    rows = (
        [f"`{name}`", *(f"{n:,}" for n in size), *figures(measured(name, size))]
        for name in CASES
        for size in CASES[name]
    )
    header = ["", "rows", "depth", "outputs", "test rows", "cold s", "warm s", "peak GB", "method"]
    print_table(header, rows)


if __name__ == "__main__" and len(sys.argv) > 1:
    print(json.dumps(measure(sys.argv[1], *map(int, sys.argv[2:]))))
elif __name__ == "__main__":
    report()
