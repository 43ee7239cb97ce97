"""Every interface, cold and warm, beside its floor: the Gram product and one factorisation."""

import functools
import json
import subprocess
import sys

import numpy as np
import scipy.linalg

from benchmarks.measure import cold_and_warm, in_fresh_process, peak_gigabytes, print_table, seconds

# Rows, depth, outputs and test rows.
SMALL, USUAL, LARGE = (30, 2, 1, 100), (300, 2, 1, 100), (3000, 2, 1, 100)
DEEP, OUTPUTS, MANY_TESTS = (300, 50, 1, 100), (300, 2, 10, 100), (300, 2, 1, 100_000)
SIZES = [SMALL, USUAL, LARGE, DEEP, OUTPUTS]
FEW = (12, 2, 1, 4)
CASES = {
    "kernels": [SMALL, USUAL, LARGE, DEEP],
    "traceable.log_evidence, gradient": [SMALL, USUAL, LARGE, DEEP],
    "posterior, infinite": [*SIZES, MANY_TESTS, (20_000, 2, 1, 100)],
    "posterior": [*SIZES, (300, 2, 1, 10_000)],
    "trained, infinite": [*SIZES, MANY_TESTS],
    "trained": [*SIZES, (300, 2, 1, 10_000)],
    "BayesianRegressor": [SMALL, USUAL, LARGE, OUTPUTS],
    "BayesianClassifier": [SMALL, USUAL, OUTPUTS],
    "TrainedRegressor": [SMALL, USUAL],
    "TrainedClassifier": [SMALL, USUAL],
    "couplings": [FEW, (12, 50, 1, 4)],
    "simulate.posterior": [FEW],
    "simulate.trained": [FEW],
    "advise": [SMALL, USUAL],
}
_LONG, _CUT_OFF = 12, 75  # seconds, past which a job is not run again, and is stopped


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
    job, refusals = jobs(x[:rows], y[:rows], x[rows:], depth)[name], []

    def attempt():
        try:
            job()
        except OutOfRange as refusal:
            refusals.append(str(refusal))

    cold = seconds(attempt)
    warm = min(seconds(attempt) for _ in range(3 if cold < 2 else 1)) if cold < _LONG else None
    return cold, warm, peak_gigabytes(), bool(refusals)


@functools.cache
def floor(rows):
    """Both steps use SciPy's BLAS: NumPy has its own, whose idle threads would slow the other."""
    x, _ = table(rows, outputs=1)

    def factorise():
        gram = scipy.linalg.blas.dsyrk(1.0, x)
        gram[np.diag_indices(rows)] += 1
        scipy.linalg.cholesky(gram, overwrite_a=True, check_finite=False)

    return cold_and_warm(factorise, repeats=5)[1] if rows <= 3000 else seconds(factorise)


def measured(name, size):
    try:
        return in_fresh_process(__spec__.name, name, *size, timeout=_CUT_OFF)
    except subprocess.TimeoutExpired:
        return None


def figures(size, found):
    if found is None:
        return [f"over {_CUT_OFF}", "", "", ""]
    cold, warm, memory, refused = found
    return [cold, warm or "", memory, "refused" if refused else (warm or cold) / floor(size[0])]


def report():
    print(
        "## Every function and estimator\n\nA fit and a prediction, on a generated table with 20 "
        "features, each in a fresh process with nothing compiled. The functions get erf at 512 "
        "neurons for each layer of depth (the simulators 64), noise 0.1, and at finite width "
        f"a training time of 1. A job of over {_LONG} s runs once. The floor is the Gram product "
        "and one Cholesky factorisation of the training rows. A refusal is an `OutOfRange` for a "
        "network that is too narrow for theory and too large to simulate.\n"
    )
    # All jobs go before any floor, since a process inherits its parent's peak memory.
    results = {(name, size): measured(name, size) for name in CASES for size in CASES[name]}
    rows = (
        [f"`{name}`", *(f"{n:,}" for n in size), *figures(size, found)]
        for (name, size), found in results.items()
    )
    header = ["", "rows", "depth", "outputs", "test rows", "cold s", "warm s", "peak GB", "floors"]
    print_table(header, rows)


if __name__ == "__main__" and len(sys.argv) > 1:
    print(json.dumps(measure(sys.argv[1], *map(int, sys.argv[2:]))))
elif __name__ == "__main__":
    report()
