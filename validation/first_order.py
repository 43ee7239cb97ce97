"""Training at first order against real networks, early and late: is its error what it says?"""

import sys
from typing import NamedTuple

import numpy as np
from sklearn import datasets

import widthwise as ww
from benchmarks.measure import print_cases, print_errors
from tests.cases import true_error
from validation.cache import cached

# Network, rows and outputs. Few shapes, since the simulator compiles for each.
SMALL = [
    ({"depth": 2, "width": 48, "activation": "erf"}, 12, 1),
    ({"depth": 1, "width": 48, "activation": "tanh"}, 30, 1),
    ({"depth": 2, "width": (96, 48), "activation": "gelu"}, 8, 1),
    ({"depth": 3, "width": 48, "activation": "tanh"}, 8, 2),
    ({"depth": 1, "width": 96, "activation": "swish"}, 12, 2),
    ({"depth": 2, "width": (48, 80), "activation": "sin"}, 30, 1),
]
LARGE = [
    ({"depth": 2, "width": 64, "activation": "erf"}, 100, 1),
    ({"depth": 2, "width": 64, "activation": "erf"}, 200, 1),
]
CASES = 5 * SMALL + 2 * LARGE
# Width and time on a smooth target with few features and no noise, where slow modes speed up.
SMOOTH = [(256, 1.0), (256, 3.0), (256, 6.0), (256, 12.0), (512, 5.0)]
DATA = ("diabetes", "wine", "breast_cancer", "digits")
TEST_ROWS = 24
RESOLUTION = 0.02  # what the real networks' own noise leaves of an error of 0


class Case(NamedTuple):
    net: ww.MLP
    x: np.ndarray
    y: np.ndarray
    algorithm: ww.GradientFlow
    x_test: np.ndarray
    data: str
    span: float


def draw_case(index):
    """No result of theory selects a case. Its time is `span` over the largest eigenvalue."""
    random = np.random.default_rng([2, index])
    if index >= len(CASES):
        (width, time), x = SMOOTH[index - len(CASES)], random.normal(size=(100 + TEST_ROWS, 4))
        net, x, x_test = ww.MLP(2, width, bias_variance=0.1), x[:100], x[100:]
        span = round(time * np.linalg.eigvalsh(ww.kernels(net, x).ntk)[-1])
        return Case(net, x, np.sin(2 * x[:, :1]), ww.GradientFlow(time), x_test, "sine", span)
    shape, rows, outputs = CASES[index]
    name = str(random.choice(DATA if rows < 100 else ["diabetes", "breast_cancer"]))
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    x = x[:, x.std(axis=0) > 0]
    table = np.column_stack([x, y])[random.permutation(len(x))]
    table = np.clip((table - table.mean(axis=0)) / table.std(axis=0), -4, 4)
    # The same number of features everywhere, so that compiled code is shared.
    x = table[:, :-1][:, np.argsort(-table[:, :-1].std(axis=0))[:10]]
    y = np.column_stack([table[:, -1], x[:, 0] * x[:, 1]])[:rows, :outputs]
    net = ww.MLP(
        **shape,
        weight_variance=random.uniform(1, 2),
        bias_variance=random.choice([0.05, 0.3]),
        output_scale=random.choice([0.7, 1, 2]),
    )
    spans = (2, 10, 50, 300, np.inf) if rows < 100 else (10, 100)
    span = spans[index // len(SMALL) if rows < 100 else index % 4 // 2]
    time = span / np.linalg.eigvalsh(ww.kernels(net, x[:rows]).ntk)[-1]
    return Case(net, x[:rows], y, ww.GradientFlow(time), x[-TEST_ROWS:], name, span)


def real_moments(case, control):
    net, x, y, algorithm, *_ = case
    each = ww.simulate.trained_work(net, x, y, algorithm=algorithm, networks=1000) / 1000
    networks = int(np.clip((20 if len(x) >= 100 else 6) / each, 200, 4000))
    found = simulated(case, networks, control(case.x_test), control)
    return {name: getattr(found, name) for name in ("mean", "mean_se", "variance", "variance_se")}


@cached(ignore=["control"])
def simulated(case, networks, control_on_test_rows, control):
    """The control is theory, which the cache does not follow, so its values are in the key."""
    net, x, y, algorithm, x_test, *_ = case
    fit = ww.simulate.trained(net, x, y, algorithm=algorithm, networks=networks, control=control)
    return fit.predict(x_test)


def share_left(theory, infinite, real):
    """The error of theory over that of infinite width, with the simulator's noise taken out.

    None where that noise is more than half of the infinite-width error, so that nothing shows.
    """
    noise = np.mean(real[1] ** 2)
    left, before = (np.mean((each[0] - real[0]) ** 2) - noise for each in (theory, infinite))
    return float(np.sqrt(max(left, 0) / before)) if before > 4 * noise else None


def measure(index):
    case = draw_case(index)
    net, x, y, algorithm, *_ = case
    fit, frozen = (
        ww.trained(net, x, y, algorithm=algorithm, method=method, samples=4000 * (net.depth + 2))
        for method in ("first-order", "infinite")
    )
    described = [case.data, net.activation, net.depth, net.width, *y.shape, f"{case.span:g}"]
    try:
        real = real_moments(case, frozen.weights)
        theory, infinite = (true_error(each.predict(case.x_test), real) for each in (fit, frozen))
    except ww.OutOfRange:  # real networks that do not converge, or a negative variance
        return None
    return [*described, fit.expansion_parameter, *infinite, *theory, *fit.error]


def covariance_left(index=10, networks=6000):
    """The same share for the covariance between test rows, at one finite time.

    The simulator's own covariance is too noisy for this. So the frozen network's is taken from it,
    and put back exactly: with one hidden layer, the initial output has the infinite-width kernel.
    """
    net, x, y, algorithm, x_test, *_ = draw_case(index)
    assert net.depth == 1
    fit, frozen = (
        ww.trained(net, x, y, algorithm=algorithm, method=method, samples=40_000)
        for method in ("first-order", "infinite")
    )
    real = ww.simulate.trained(net, x, y, algorithm=algorithm, networks=networks)
    final, initial = real.outputs(np.vstack([x_test, x]))
    linear = initial[:, :TEST_ROWS] - frozen.weights(x_test) @ initial[:, TEST_ROWS:]
    parts = [a.reshape(20, networks // 20, -1) for a in (final[:, :TEST_ROWS], linear)]
    changes = [np.cov(a.T, bias=True) - np.cov(b.T, bias=True) for a, b in zip(*parts, strict=True)]
    measured = np.array([np.mean(changes, axis=0), np.std(changes, axis=0, ddof=1) / np.sqrt(20)])
    theory = np.subtract(
        *(each.predict(x_test, covariance=True).covariance for each in (fit, frozen))
    )
    theory = theory.reshape(measured.shape[1:])
    row, output = np.divmod(np.arange(len(theory)), y.shape[1])
    between = (row != row[:, None]) & (output == output[:, None])
    return share_left([theory[between]], [0.0], measured[:, between])


def main():
    rows = []
    for index in range(len(CASES) + len(SMOOTH)):
        print(f"Case {index + 1}: {(row := measure(index))}", file=sys.stderr, flush=True)
        rows += [row] * bool(row)
    header = ["data", "activation", "depth", "width", "rows", "outputs", "time x top eigenvalue"]
    header += ["expansion parameter", "infinite width, mean", "variance"]
    header += ["true, mean", "variance", "stated, mean", "variance"]
    true, stated = np.array([row[-4:] for row in rows]).reshape(-1, 2, 2).swapaxes(0, 1)
    honest = np.all(true <= np.hypot(2 * stated, RESOLUTION), axis=1)
    share = covariance_left()
    print(
        '## Training at first order\n\n`method="first-order"` beside real networks, early and late '
        "in training, whatever its expansion parameter. These cases also set its stated error. "
        f"{honest.sum()} of {len(rows)} are within twice that, give or take {RESOLUTION}. In one "
        f"case's covariance between test rows, it leaves {share:.2f} of infinite width's error.\n"
    )
    print_errors(infinite_width=[row[8:10] for row in rows], first_order=true, stated=stated)
    print_cases(header, sorted(rows, key=lambda row: row[7]))
    return 0 if honest.mean() >= 0.95 and share <= 1 / 3 else "First order understates its error."


if __name__ == "__main__":
    sys.exit(main())
