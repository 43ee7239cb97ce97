"""The simulators against the references, and the shaped formulas against the simulators.

The 300-row ReLU posterior takes a quarter of an hour, so it runs only with `--all`.
"""

import sys

import numpy as np
from scipy.special import logsumexp

import widthwise as ww
from benchmarks.measure import print_table
from tests.cases import load, network_of
from tests.simulate.plain import data_of, scores
from widthwise import simulate

LARGEST_SCORE = 4


def references():
    rows = []
    for case in load("posteriors") + load("deep_linear") + load("trained_ensembles"):
        net, (x, y, x_test), truth = network_of(case), data_of(case), case.get("measured", case)
        if len(x) > 100 and "--all" not in sys.argv:
            continue
        if "noise" in case:
            fit = simulate.posterior(net, x, y, noise=case["noise"])
        else:
            fit = simulate.trained(net, x, y, networks=2000 if len(x) < 100 else 200)
        worst = [float(np.abs(score).max()) for score in scores(fit.predict(x_test), truth)]
        if "log_evidence" in truth:
            error = np.hypot(fit.log_evidence_se, truth.get("log_evidence_se", 0))
            worst.append(float(abs(fit.log_evidence - truth["log_evidence"]) / error))
        name = case.get("name", f"linear-d{net.depth}-w{net.width}-noise{case.get('noise')}")
        rows.append([name, *worst, ""][:4])
    print("## Simulators against the references\n\nThe largest difference, in standard errors.\n")
    print_table(["case", "mean", "variance", "log evidence"], rows)
    return all(score < LARGEST_SCORE for row in rows for score in row[1:] if score != "")


X, Y, NOISE = np.array([[1.0, 0.2], [-0.3, 0.9]]), np.array([0.3, 0.2]), 0.1


def real_evidence(net, networks):
    """Of two rows, as the average likelihood of real networks; and its standard error."""
    kernels = simulate.prior(net, X, networks=networks).kernels[:, -1] + NOISE * np.eye(2)
    logs = -(np.linalg.solve(kernels, Y) @ Y + np.linalg.slogdet(2 * np.pi * kernels)[1]) / 2
    weights = np.exp(logs - logs.max())
    return logsumexp(logs) - np.log(networks), weights.std() / weights.mean() / networks**0.5


def evidence(net, method):
    return ww.posterior(net, X, Y, noise=NOISE, method=method).log_evidence


def shaped(title, sizes, expected_slope, error_of):
    """Print the errors at each (depth, width, networks), and test their slope in the width."""
    rows = []
    for depth, width, networks in sizes:
        net = ww.ShapedMLP(depth, width, psi=-0.5, eta=0.3)
        real, error = real_evidence(net, networks)
        rows.append([depth, width, *map(float, (*error_of(net, real), error))])
    _, widths, _, errors, _ = np.transpose(rows)
    slope = np.polyfit(np.log(widths), np.log(np.abs(errors)), 1)[0]
    print(
        f"## {title}\n\nError of the log evidence: slope {slope:.2f}, expected {expected_slope}.\n"
    )
    print_table(["depth", "width", "infinite width", "first order", "standard error"], rows)
    return abs(slope - expected_slope) < 0.4


def error_of_the_correction(net, real):
    """Both sides less their own infinite width, which removes the kernel's 1 / depth error."""
    change = real - evidence(net, "infinite")
    correction = evidence(net, "large-depth") - evidence(net.replace(width=None), "large-depth")
    return -change, correction - change


def whole_error(net, real):
    return [evidence(each, "large-depth") - real for each in (net.replace(width=None), net)]


if __name__ == "__main__":
    by_width = [(32, 64, 10_000), (32, 128, 15_000), (32, 256, 30_000)]
    by_depth = [(8, 512, 6000), (16, 1024, 8000), (32, 2048, 10_000)]
    checks = [
        shaped("Shaped networks, by width", by_width, -2, error_of_the_correction),
        shaped("Shaped networks, by depth at fixed depth / width", by_depth, -1, whole_error),
        references(),
    ]
    sys.exit(not all(checks))
