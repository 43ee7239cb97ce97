"""Posterior problems in which networks learn features, and what exact chains answer to them.

They span the range of sizes at its cheap edges, so that most exact chains take seconds.
"""

from typing import NamedTuple

import numpy as np
from sklearn import datasets

import widthwise as ww
from validation.cache import cached
from widthwise.layers import Conv, Dense, Flatten, GlobalAvgPool, LayerNorm

TEST_ROWS = 48


class Case(NamedTuple):
    """`data` is "teacher", "friedman", "diabetes", "digits" or "images". Targets have size 1."""

    net: ww.Network
    data: str
    rows: int
    noise: float
    features: int = 6
    outputs: int = 1
    repeats: bool = False

    def arrays(self, seed):
        """x, y and the test rows."""
        rng = np.random.default_rng([seed, self.rows, self.features])
        x, y = self._table(rng, self.rows + TEST_ROWS)
        if self.repeats:
            chosen = np.r_[rng.integers(self.rows // 2, size=self.rows), self.rows : len(x)]
            x, y = x[chosen], y[chosen]
        y = (y - y.mean(axis=0)) / y.std()
        if self.data in ("teacher", "friedman"):
            y = np.sqrt(1 - self.noise) * y + np.sqrt(self.noise) * rng.normal(size=y.shape)
        return x[: self.rows], y[: self.rows], x[self.rows :]

    def _table(self, rng, rows):
        if self.data == "teacher":
            x = rng.normal(size=(rows, self.features))
            hidden = x @ rng.normal(size=(self.features, 4)) / np.sqrt(self.features)
            return x, np.tanh(hidden + rng.normal(size=4) / 2) @ rng.normal(size=(4, self.outputs))
        if self.data == "friedman":
            x, y = datasets.make_friedman1(rows, self.features, random_state=rng.integers(1000))
            return (x - 0.5) * np.sqrt(12), y[:, None]
        load = datasets.load_diabetes if self.data == "diabetes" else datasets.load_digits
        x, y = load(return_X_y=True)
        order = rng.permutation(len(x))[:rows]
        x, y = ((x - x.mean(axis=0)) / x.std(axis=0).mean())[order], y[order]
        if self.data == "images":
            x = x.reshape(-1, 4, 2, 4, 2, 1).mean(axis=(2, 4))
        return x, y[:, None] if self.data == "diabetes" else np.eye(10)[y]


def mlp(activation, depth, width, **options):
    return ww.MLP(depth, width, activation, bias_variance=0.1, **options)


FLAT = ww.Network(Conv(32, 3), "gelu", Flatten(), Dense())
POOLED = ww.Network(Conv(32, 3), "relu", Conv(32, 2), "relu", GlobalAvgPool(), Dense())
NORMED = ww.Network(Dense(48), LayerNorm(), "gelu", Dense(32), "tanh", Dense())
CASES = {
    "erf-line": Case(mlp("erf", 2, 32), "teacher", 40, 0.01, 1),
    "relu-line": Case(mlp("relu", 2, 64), "teacher", 20, 0.02, 1),
    "tanh-line-quiet": Case(mlp("tanh", 1, 48), "teacher", 60, 0.001, 1),
    "sin-plane": Case(mlp("sin", 2, 32), "teacher", 100, 0.02, 2),
    "gelu-quiet": Case(mlp("gelu", 2, 48), "teacher", 40, 0.001, 3),
    "relu-quiet": Case(mlp("relu", 1, 128), "teacher", 24, 0.001, 4),
    "erf-quiet": Case(mlp("erf", 1, 64), "teacher", 120, 0.003, 4),
    "relu-ten-rows": Case(mlp("relu", 3, 32), "friedman", 10, 0.01),
    "relu-deep": Case(mlp("relu", 6, 32), "friedman", 24, 0.1),
    "tanh-deep": Case(mlp("tanh", 8, 32), "friedman", 48, 0.05),
    "gelu-deep": Case(mlp("gelu", 5, 32), "diabetes", 60, 0.4),
    "erf-widest": Case(mlp("erf", 2, 2048), "friedman", 16, 0.01),
    "relu-widest": Case(mlp("relu", 1, 2048), "teacher", 32, 0.01),
    "tanh-wide-ten": Case(mlp("tanh", 1, 512), "digits", 40, 0.02),
    "erf-1500": Case(mlp("erf", 1, 32), "teacher", 1500, 0.3),
    "gelu-1000": Case(mlp("gelu", 1, 48), "friedman", 1000, 0.2),
    "tanh-600": Case(mlp("tanh", 2, 32), "teacher", 600, 0.2, 4),
    "relu-400": Case(mlp("relu", 1, 64), "diabetes", 380, 0.5),
    "swish-friedman": Case(mlp("swish", 2, 48), "friedman", 150, 0.05, 10),
    "softplus": Case(mlp("softplus", 2, 32), "friedman", 100, 0.1),
    "sigmoid": Case(mlp("sigmoid", 1, 64), "teacher", 200, 0.05),
    "abs": Case(mlp("abs", 2, 32), "teacher", 50, 0.1, 3),
    "leaky-unequal": Case(mlp(ww.LeakyReLU(0.2), 2, (64, 32)), "friedman", 60, 0.1),
    "erf-digits": Case(mlp("erf", 2, 64), "digits", 80, 0.2),
    "relu-digits": Case(mlp("relu", 1, 96), "digits", 60, 0.3),
    "gelu-ten": Case(mlp("gelu", 2, 32), "teacher", 60, 0.05, 5, 10),
    "many-features": Case(mlp("tanh", 2, 32), "teacher", 32, 0.01, 64),
    "repeats": Case(mlp("gelu", 2, 32), "friedman", 120, 0.02, repeats=True),
    "residual-tanh": Case(mlp("tanh", 4, 32, residual=0.7), "friedman", 80, 0.05),
    "residual-relu": Case(mlp("relu", 3, 64, residual=0.5), "teacher", 30, 0.1),
    "pytorch": Case(ww.MLP(2, 64, "tanh", parameterization="pytorch"), "friedman", 80, 0.1),
    "layer-norm": Case(NORMED, "friedman", 80, 0.05),
    "conv-flat": Case(FLAT, "images", 40, 0.2),
    "conv-pooled": Case(POOLED, "images", 16, 0.5),
    "modes-digits": Case(mlp("erf", 1, 32), "digits", 200, 0.05),
    "modes-relu": Case(mlp("relu", 1, 32), "friedman", 240, 0.01),
}


@cached
def exact_chains(case, seed):
    """The simulator's prediction, or None if its chains do not mix within the work allowed."""
    x, y, x_test = case.arrays(seed)
    try:
        fit = ww.simulate.posterior(case.net, x, y, noise=case.noise, draws=768, budget=40)
    except ww.OutOfRange:
        return None
    return fit.predict(x_test)
