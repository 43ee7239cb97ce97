"""The finite-width posterior against real networks: `python -m validation.posterior [--seed N]`.

Real networks' answers are kept between runs, so only a first run with a seed is slow.
"""

import argparse
import itertools
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

import widthwise as ww
from benchmarks.measure import print_table
from tests.cases import errors
from validation.posterior_cases import draw_case, real_networks
from widthwise.bayes.corrected import THRESHOLD, Remainder, Resummed
from widthwise.bayes.problem import as_problem
from widthwise.core.arrays import in_float64
from widthwise.plots.canvas import FINITE, GUIDE, INFINITE, new_figure
from widthwise.routes.route import as_demand

HOPELESS = 1.0  # past this expansion parameter a case says nothing about the threshold
BANDS = (0, 0.05, 0.1, THRESHOLD, 0.5, HOPELESS)
CANDIDATES = (0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
PICTURE = "images/posterior-trust.png"
TYPICAL_ERROR, LARGE_ERROR = 0.03, 0.06


class Outcome(NamedTuple):
    """The expansion parameter, and the errors in (mean, variance) of theory and of the limit."""

    size: float
    theory: np.ndarray
    limit: np.ndarray


@in_float64
def outcome(case):
    """Method "resummed" with no threshold; None for a case that cannot be judged."""
    remainder = Remainder(as_problem(case.net, case.x, case.y, case.noise), seed=0)
    if remainder.expansion.size() > HOPELESS or (real := real_networks(case)) is None:
        return None
    remainder.expansion.refine(as_demand(None, 0))
    fit = Resummed(remainder)
    limit = ww.posterior(case.net, case.x, case.y, noise=case.noise, method="infinite")
    found = (
        np.maximum(errors(each.predict(case.x_test), real._asdict()), 0.002)
        for each in (fit, limit)
    )
    return Outcome(fit.expansion_parameter, *found)


def supported_threshold(sizes, theory):
    """The largest candidate below which nine cases in ten have no large error, and for which even
    the cases past half of it typically have a small one."""
    worst, supported = theory.max(axis=1), 0.0
    for candidate in CANDIDATES:
        allowed = sizes <= candidate
        near = allowed & (sizes > candidate / 2)
        typical = np.median(theory[near], axis=0).max() if near.any() else 0.0
        if np.quantile(worst[allowed], 0.9) > LARGE_ERROR or typical > TYPICAL_ERROR:
            break
        supported = candidate
    return supported


def band_row(low, high, sizes, theory, limit):
    inside = (low < sizes) & (sizes <= high)
    theory, limit = theory[inside], limit[inside]
    figures = (
        np.median(limit, 0),
        np.median(theory, 0),
        theory.max(0),
        np.median(theory / limit, 0),
    )
    return [f"{low:g} to {high:g}", inside.sum(), *(f"{a:.3f}, {b:.3f}" for a, b in figures)]


def draw_picture(path, sizes, theory, limit):
    figure, axes = new_figure(2)
    titles = ("Error of the mean, in standard deviations", "Relative error of the variance")
    for ax, title, ours, theirs in zip(axes, titles, theory.T, limit.T, strict=True):
        ax.vlines(sizes, ours, theirs, color="0.85", linewidth=0.8, zorder=0)
        ax.loglog(sizes, theirs, "x", color=INFINITE, markersize=5, label="infinite width")
        ax.loglog(sizes, ours, "o", color=FINITE, markersize=5, label="resummed")
        ax.axvline(THRESHOLD, color=GUIDE, linestyle="--", label="threshold")
        ax.set(title=title, xlabel="expansion parameter", ylim=(0.0016, 1))
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].legend(frameon=False)
    figure.savefig(path, dpi=85)


def order_of_convergence(activation):
    """The slope of log error in log width for first order's evidence, against weighted prior draws.

    The first-order change is proportional to 1 / width, so one precise value serves every width.
    """
    x = np.random.default_rng(1).normal(size=(3, 3))
    x, y, noise = np.vstack([x, x[:1]]), np.array([1.5, -1.0, 0.5, 1.0]), 0.5
    widths, gaps = np.array([8, 16, 32]), []
    net = ww.MLP(2, 1, activation, weight_variance=1.5, bias_variance=0.1)
    limit, narrow = (
        ww.posterior(net, x, y, noise=noise, method=method, effort=16).log_evidence
        for method in ("infinite", "first-order")
    )
    for width in widths:
        draws = ww.simulate.prior(net.replace(width=int(width)), x, networks=600_000)
        kernels = draws.kernels[:, -1] + noise * np.eye(len(y))
        squares = np.linalg.solve(kernels, y) @ y + np.linalg.slogdet(2 * np.pi * kernels)[1]
        gaps.append(abs(np.log(np.exp(-squares / 2).mean()) - limit - (narrow - limit) / width))
    return gaps, np.polyfit(np.log(widths), np.log(gaps), 1)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=60, help="how many to compare")
    options = parser.parse_args()
    outcomes, drawn = [], 0
    while len(outcomes) < options.cases:
        outcomes += filter(None, [outcome(draw_case(options.seed, drawn))])
        drawn += 1
    columns = [np.array(column) for column in zip(*outcomes, strict=True)]
    print(
        '## The posterior by theory\n\n`"resummed"`, with no threshold, beside exact chains. The '
        "cases span ten activations, depths 1 to 10, widths 16 to 1,024, 12 to 300 rows, noise 0 "
        f"to 1, and 1 or 3 outputs; about half also set the damping. {len(outcomes)} of {drawn} "
        f"were judged. The others had an expansion parameter above {HOPELESS:g}, or chains that "
        "did not mix. Cells are medians, but for the worst, and are never under 0.002.\n"
    )
    header = ["expansion parameter", "cases", "infinite width", "resummed", "worst", "share left"]
    bands = itertools.pairwise(BANDS)
    print_table(header, [band_row(low, high, *columns) for low, high in bands])
    supported = supported_threshold(*columns[:2])
    print(
        f"Up to {supported:g}, nine cases in ten are within {LARGE_ERROR}. The threshold of "
        f'`"resummed"` is {THRESHOLD:g}.\n\n![Error against the expansion parameter]({PICTURE})\n'
    )
    draw_picture(Path(__file__).parent.parent / "docs" / PICTURE, *columns)
    orders = {name: order_of_convergence(name) for name in ("relu", "tanh")}
    print("First order's error in the log evidence, at depth 2 with a repeated row:\n")
    print_table(
        ["activation", "width 8", "width 16", "width 32", "slope"],
        [[name, *gaps, slope] for name, (gaps, slope) in orders.items()],
    )
    return supported >= THRESHOLD and all(slope < -1.5 for _, slope in orders.values())


if __name__ == "__main__":
    sys.exit(not main())
