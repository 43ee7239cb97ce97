"""200 modules trained by `torch.optim.SGD`, beside the one call that predicts them."""

import sys
import time

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import widthwise as ww
from benchmarks.measure import print_table
from validation.modules import mlp, sgd

MODULES, ROWS, TESTS = 200, 40, 100


def convnet():
    hidden = nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, 2, 1), nn.ReLU()
    return nn.Sequential(*hidden, nn.Flatten(), nn.Linear(256, 1))


CASES = {  # the module, the shape of a row, the rate and the steps
    "MLP": (lambda: mlp(64, 128, 2, 1), (64,), 0.0015, 300),
    "ConvNet": (convnet, (1, 8, 8), 0.001, 200),
    # Uniform weights are furthest from normal ones where the first layer sums few of them.
    "tanh MLP on two features": (lambda: mlp(2, 128, 1, 1, nn.Tanh), (2,), 0.0005, 100),
}


def trained_modules(build, x, y, rate, steps):
    """Their outputs at the test rows, and the processor seconds of one."""
    sgd(build(), x[:ROWS], y, rate, 1)  # the first optimiser imports much
    start = time.process_time()
    modules = (sgd(build(), x[:ROWS], y, rate, steps) for _ in range(MODULES))
    real = np.array([module(x[ROWS:]).detach().numpy()[:, 0] for module in modules], float)
    return real, (time.process_time() - start) / MODULES


def compare(build, shape, rate, steps):
    digits = load_digits()
    x, y = digits.data[: ROWS + TESTS] / 8 - 0.6, digits.target[:ROWS] % 2 * 2.0 - 1
    if shape == (2,):
        x = np.random.default_rng(0).normal(size=(len(x), 2))
        y = np.sin(2 * x[:ROWS, 0])
    x = torch.tensor(x, dtype=torch.float32).reshape(-1, *shape)
    times = []
    for _ in range(2):
        start, net = time.process_time(), ww.torch.network(build())
        fit = ww.trained(net, x[:ROWS], y, algorithm=ww.GradientDescent(rate, steps))
        found = fit.predict(x[ROWS:])
        times.append(time.process_time() - start)
    real, each = trained_modules(build, x, y, rate, steps)
    variance = real.var(0, ddof=1)
    # The variances of one module's share in the two estimates.
    spread = np.array([1, np.mean((real - real.mean(0)) ** 4 / variance**2) - 1])
    gaps = (found.mean - real.mean(0)) ** 2 / variance, (found.variance / variance - 1) ** 2
    apart, stated = np.sqrt(np.mean(gaps, axis=1)), np.array(fit.error)
    noise, needed = np.sqrt(spread / MODULES), float(np.max(spread / stated**2))
    figures = (f"{a:.3f}, {b:.3f}" for a, b in (stated, apart, noise))
    row = [fit.method, *figures, *times, each * needed, f"{each * needed / times[1]:.0f}x"]
    return row, bool((apart < 2 * np.hypot(stated, noise)).all())


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)  # on such small modules, more threads only spin
    results = {name: compare(*CASES[name]) for name in sys.argv[1:] or CASES}
    print(
        f"## PyTorch modules under SGD\n\nOne call beside {MODULES} modules that `torch.optim.SGD` "
        f"trains on {ROWS} rows. Here the distance still holds their own noise. Times are the "
        "processor's, and PyTorch has one thread.\n"
    )
    errors = "stated", "apart", "the modules' own noise"
    times = "cold s", "warm s", "SGD to the stated error, s", "ratio"
    print_table(["module", "method", *errors, *times], [[k, *v[0]] for k, v in results.items()])
    sys.exit(not all(agrees for _, agrees in results.values()))
