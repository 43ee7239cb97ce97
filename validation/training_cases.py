"""Varied problems for the training routes, and their truth."""

import math
from typing import NamedTuple

import numpy as np
from sklearn import datasets

import widthwise as ww
from validation.cache import cached
from widthwise.layers import AvgPool, Conv, Dense, Flatten, GlobalAvgPool, LayerNorm, Residual

TEST_ROWS = 100
TRUTH_WORK = 12.0  # nominal core-seconds, unless the fewest networks need more
FEWEST_NETWORKS, MOST_NETWORKS = 24, 1200
END = math.inf


def mlp(activation, depth, width, **options):
    return ww.MLP(depth, width, activation, **({"bias_variance": 0.1} | options))


BLOCK = Residual("relu", Dense(64, weight_variance=0.5))
# Network, data, rows, outputs, and the time in units of the fastest mode's; then any option.
CASES = [
    (mlp("relu", 1, 32), "cancer", 10, 1, END),
    (mlp("relu", 2, 64), "digits", 16, 10, END),
    (mlp("tanh", 3, 32), "cancer", 12, 1, END),
    (mlp("gelu", 2, 48), "digits", 12, 10, END),
    (mlp("erf", 1, 512), "digits", 24, 1, END),
    (mlp("abs", 2, 64), "wine", 14, 1, END, "repeated"),
    (mlp("relu", 8, 32), "cancer", 20, 1, 100),
    (mlp("tanh", 8, 48), "diabetes", 30, 1, 30),
    (mlp("relu", 6, 64), "digits", 60, 10, 100),
    (mlp("swish", 4, 64), "wine", 60, 1, 100),
    (mlp("elu", 2, 96), "diabetes", 100, 1, 200),
    (mlp("sin", 2, 64), "friedman", 80, 1, 100),
    (mlp(ww.LeakyReLU(0.2), 3, 64), "friedman", 120, 1, 300),
    (mlp("relu", 2, 64), "line", 12, 1, 500),
    (mlp("tanh", 2, 64), "line", 20, 1, 500),
    (mlp("erf", 1, 256), "line", 10, 1, 30),
    (mlp("relu", 1, 1024), "line", 30, 1, 200),
    (mlp("relu", 2, 48), "plane", 40, 1, 600),
    (mlp("gelu", 3, 32), "plane", 60, 1, 300, "repeated"),
    (mlp("relu", 2, 128), "digits", 100, 10, 1000),
    (mlp("relu", 1, 256), "digits", 300, 10, 600),
    (mlp("tanh", 2, 64), "digits", 300, 10, 200),
    (mlp("relu", 3, 96), "cancer", 250, 1, 400),
    (mlp("relu", 2, 64), "diabetes", 300, 1, 1000, "repeated"),
    (mlp("erf", 2, 256), "cancer", 120, 1, 100),
    (mlp("relu", 1, 2048), "friedman", 200, 1, 150),
    (mlp("relu", 2, 1024), "wine", 40, 1, 25),
    (mlp("tanh", 1, 2048), "digits", 100, 1, 60),
    (mlp("relu", 1, 128), "digits", 1500, 10, 250),
    (mlp("relu", 2, 64), "friedman", 1500, 1, 200),
    (mlp("gelu", 2, 128), "digits", 800, 1, 60),
    (mlp("relu", 2, 256), "digits", 400, 10, 3),
    (mlp("relu", 4, 64, residual=0.7), "cancer", 80, 1, 200),
    (mlp("tanh", 3, 48, residual=0.5), "digits", 50, 10, 100),
    (ww.Network(Dense(64), BLOCK, BLOCK, LayerNorm(), "relu", Dense()), "wine", 60, 1, 200),
    (
        ww.Network(Conv(16), "relu", AvgPool(), Conv(32), "relu", Flatten(), Dense()),
        "images",
        30,
        10,
        100,
    ),
    (ww.Network(Conv(32, stride=2), "gelu", GlobalAvgPool(), Dense()), "images", 40, 1, 200),
    (ww.MLP(2, 96, "relu", parameterization="pytorch"), "cancer", 80, 1, 200),
    (mlp("relu", 2, 96), "digits", 100, 10, 1000, "ridge"),
    (mlp("tanh", 2, 48), "friedman", 60, 1, 600, "ridge"),
    (mlp("relu", 2, 96), "cancer", 100, 1, 600, "descent"),
    (mlp("erf", 2, 64), "wine", 50, 1, 8, "descent"),
]


class Case(NamedTuple):
    name: str
    net: ww.Network
    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    options: dict
    descent: ww.GradientDescent


def table(name, outputs, rng):
    if name in ("line", "plane"):
        x = rng.uniform(-2, 2, (400, 1 + (name == "plane")))
        return x, np.sin(2 * x[:, 0]) * np.cos(x[:, -1])
    if name == "friedman":
        x, y = datasets.make_friedman1(1700, 5, noise=1.0, random_state=rng.integers(1000))
    else:
        source = {"cancer": "breast_cancer", "images": "digits"}.get(name, name)
        x, y = getattr(datasets, f"load_{source}")(return_X_y=True)
    order = rng.permutation(len(x))
    x, y = x[order] - x.mean(axis=0), y[order]
    x /= x.std() if name in ("digits", "images") else x.std(axis=0)
    y = np.eye(10)[y] if outputs == 10 else (y - y.mean()) / y.std()
    return x.reshape(-1, 8, 8, 1) if name == "images" else x, y


def draw_case(index, seed=0):
    net, data, rows, outputs, span, *extra = CASES[index]
    rng = np.random.default_rng([seed, index])
    x, y = table(data, outputs, rng)
    chosen = rng.integers(rows, size=rows) if "repeated" in extra else np.arange(rows)
    x, y, x_test = x[chosen], y[chosen], x[-TEST_ROWS:]
    if "repeated" in extra:
        y = y + 0.1 * rng.standard_normal(y.shape)
    rates = np.linalg.eigvalsh(ww.kernels(net, x).ntk)
    ridge = 10 * rates[-1] / span if "ridge" in extra else 0.0
    time = min(span / rates[-1], 8 / rates[rates > 1e-9 * rates[-1]][0])
    # The step is small for the stiffest of several real networks, and there are at least 50.
    drawn = ww.simulate.prior(net, x[:32], networks=8, ntk=True).ntk[:, :, 0, :, 0]
    stiffest = np.linalg.eigvalsh(drawn)[:, -1].max() * max(rows / 32, 1)
    steps = math.ceil(time * stiffest / 0.7)
    steps = steps if "descent" in extra else max(steps, 50)
    descent = ww.GradientDescent(float(f"{time / steps:.6g}"), steps)
    algorithm = (
        descent if "descent" in extra else ww.GradientFlow(END if span == END else descent.time)
    )
    described = repr(net).partition(", bias")[0] if isinstance(net, ww.MLP) else repr(net.layers[0])
    name = (
        f"{described.removeprefix('MLP(')}; {data} {rows} x {outputs}; {span:g} {' '.join(extra)}"
    )
    return Case(name.strip(), net, x, y, x_test, {"algorithm": algorithm, "ridge": ridge}, descent)


@cached
def truth(index, seed=0, times=1):
    """Plain descent in small steps, from other starts than any fit's: its moments, and networks."""
    _, net, x, y, x_test, options, descent = draw_case(index, seed)
    options = options | {"algorithm": descent}
    each = ww.simulate.trained_work(net, x, y, networks=100, **options) / 100
    networks = int(np.clip(TRUTH_WORK / each, FEWEST_NETWORKS, MOST_NETWORKS)) * times
    control = ww.trained(net, x, y, method="infinite", **options).weights
    fit = ww.simulate.trained(
        net, x, y, networks=networks, control=control, seed=976 + times, **options
    )
    found = fit.predict(x_test)
    names = "mean", "mean_se", "variance", "variance_se"
    return {name: getattr(found, name) for name in names}, networks
