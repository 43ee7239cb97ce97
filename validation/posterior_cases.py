"""Random posterior problems, and what real networks answer to them."""

from typing import NamedTuple

import numpy as np
from sklearn import datasets

import widthwise as ww
from validation.cache import cached
from widthwise.bayes.problem import as_problem
from widthwise.bayes.scale_mixture import modes_of

ACTIVATIONS = ("erf", "relu", "tanh", "gelu", "sin", "swish", "abs", "softplus", "sigmoid", "leaky")
DEPTHS = (1, 1, 2, 2, 2, 3, 3, 4, 5, 7, 10)
WIDTHS = (16, 24, 32, 48, 64, 64, 96, 128, 256, 1024)
ROWS = (300, 120, 60, 60, 30, 30, 12)
TEST_ROWS = 24
WORK = 14  # nominal core-seconds of simulation a case


class Case(NamedTuple):
    net: ww.MLP
    x: np.ndarray
    y: np.ndarray
    noise: float
    x_test: np.ndarray
    data: str

    def work(self):
        return ww.simulate.posterior_work(self.net, self.x, self.y, noise=self.noise)


def draw_case(seed, index):
    """Problems are drawn until the simulator can afford one; no result of theory selects them.

    The first few are held to the corners of the range, which would seldom be affordable by chance.
    """
    rng = np.random.default_rng([seed, index])
    corner = [{"rows": 300}, {"width": 1024}, {"depth": 10}, {"noise": 0.001}, {"noise": 0.0}]
    fixed = corner[index % len(corner)] if index < 2 * len(corner) else {}
    while (case := _any_case(rng, ACTIVATIONS[index % len(ACTIVATIONS)], fixed)).work() > WORK:
        pass
    return case


def _any_case(rng, activation, fixed):
    depth, width, rows = (
        int(fixed.get(name, rng.choice(choices)))
        for name, choices in (("depth", DEPTHS), ("width", WIDTHS), ("rows", ROWS))
    )
    noise, outputs = fixed.get("noise", 10 ** rng.uniform(-3, 0)), rng.choice([1, 1, 3])
    if not noise:
        width, rows = max(width, 64), 12
    unequal = depth > 1 and width < 256 and rng.random() < 0.25
    net = ww.MLP(
        depth,
        [width * int(rng.choice([1, 2, 3])) for _ in range(depth)] if unequal else width,
        ww.LeakyReLU(0.2) if activation == "leaky" else activation,
        bias_variance=float(rng.choice([0.05, 0.2, 0.5])),
    )
    # Hundreds of noisy rows, taken as exact, would defeat the simulator.
    data = rng.choice(["friedman", "teacher", "diabetes"][: 3 if rows < 30 + 500 * noise else 2])
    x, y = _table(rng, data, rows + TEST_ROWS, outputs, noise)
    x, y, x_test = x[:rows], y[:rows], x[rows:]
    # The prior's scale is a guess, within a factor of about 1.5 of the best.
    log_scales = np.linspace(-4, 8, 49)
    best = log_scales[
        np.argmax(modes_of(as_problem(net, x, y, noise)).log_likelihood(log_scales, noise))
    ]
    net = net.replace(output_scale=round(float(np.exp(best / 2 + 0.3 * rng.normal())), 2))
    return Case(net, x, y, float(noise), x_test, str(data))


def _table(rng, data, rows, outputs, noise):
    """Standardised inputs and targets, in random order."""
    if data == "diabetes":
        x, y = datasets.load_diabetes(return_X_y=True)
        x, y = x[:, : 11 - outputs], np.column_stack([y, x[:, 11 - outputs :]])
    elif data == "friedman":
        x = rng.random((rows, 6))
        waves = [
            np.sin(np.pi * x[:, c] * x[:, c + 1]) + 2 * (x[:, c + 2] - 0.5) ** 2 for c in range(3)
        ]
        y = np.column_stack(waves)[:, :outputs] + x[:, 5:] / 2
    else:
        x = rng.normal(size=(rows, 6))
        y = np.tanh(x @ rng.normal(size=(6, 8)) / 2) @ rng.normal(size=(8, outputs))
    x, y = (((part - part.mean(axis=0)) / part.std(axis=0)) for part in (x, y))
    if data != "diabetes":
        y = y + np.sqrt(noise) * rng.normal(size=y.shape)
    order = rng.permutation(len(x))[:rows]
    return x[order], y[order]


def real_networks(case):
    """The simulator's prediction, or None if its chains do not mix."""
    found = sampled(case, int(np.clip(5000 / case.work(), 800, 4000)), 2 * WORK)
    return found and Truth(found.mean, found.variance, found.mean_se, found.variance_se)


@cached
def sampled(case, draws, budget):
    try:
        fit = ww.simulate.posterior(
            case.net, case.x, case.y, noise=case.noise, draws=draws, budget=budget
        )
        return fit.predict(case.x_test)
    except ww.OutOfRange:
        return None


class Truth(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    mean_se: np.ndarray
    variance_se: np.ndarray
