"""Hanin and Zlokapa, sections 2 to 4: the feature map, the graph process, the prior's moments."""

import math

import numpy as np

from widthwise import simulate
from widthwise.core.arrays import Floats
from widthwise.networks.mlp import ShapedMLP
from widthwise.prior.kernels import nngp
from widthwise.prior.shaped.features import feature_map, strengths
from widthwise.prior.shaped.graph import graph_process
from widthwise.prior.shaped.loops import LoopStatistics, self_loop_statistics
from widthwise.prior.shaped.moments import prior_moment
from widthwise.studies.findings import Claim, Curve, Findings, Panel, growth, reproduction
from widthwise.studies.papers.geometry import curvature, lift

_PAPER = "Hanin and Zlokapa, "
_SIGMAS = 4.0
_DEPTHS = (16, 64, 256, 1024, 4096)


@reproduction("feature-map", "Sphere, plane or hyperboloid", _PAPER + "section 2.2.1, Figure 1")
def surfaces(seed: int) -> Findings:
    curves, off_surface = [], 0.0
    for group, (name, psi, reach) in enumerate(
        [("sphere", -0.5, 30.0), ("plane", 0.0, 1.6), ("hyperboloid", 0.5, 0.85)]
    ):
        net = ShapedMLP(64, psi=psi)
        inputs = np.tan(np.linspace(-1, 1, 201) * math.atan(reach))[:, None]
        height, feature = lift(net, inputs).T
        off_surface = max(off_surface, np.abs(height**2 + curvature(net) * feature**2 - 1).max())
        height_of_one, feature_of_one = lift(net, [[0.75]]).T
        curves += [
            Curve(rf"{name}, $\psi = {psi:g}$", feature, height, group=group),
            Curve("", feature_of_one, height_of_one, "points", group=group),
        ]
    curves.append(Curve("ray through (x = 0.75, 1)", [0, 1.35], [0, 1.8], "dashed", group=7))

    x = np.random.default_rng(seed).normal(size=(8, 20))
    limit = feature_map(ShapedMLP(64, psi=-1.0, eta=0.3), x)

    def distances(eta: float) -> Floats:
        kernels = np.array([nngp(ShapedMLP(depth, psi=-1.0, eta=eta), x) for depth in _DEPTHS])
        return np.linalg.norm(kernels - limit @ limit.T, axis=(1, 2)) / np.sum(limit**2)

    right, printed = distances(0.3), distances(0.15)
    return Findings(
        [
            Claim(
                "The features lie on a sphere, a plane or a hyperboloid, by the sign of psi.",
                f"They meet the surface's equation to {off_surface:.0e}.",
                off_surface < 1e-12,
            ),
            Claim(
                "(4.6) Their kernel is the network's NNGP kernel, up to O(1/L).",
                f"The difference goes as L^{growth(_DEPTHS, right):.2f}.",
                abs(growth(_DEPTHS, right) + 1) < 0.05,
            ),
            Claim(
                "(2.10) The weight variance that gives this kernel is 1 + eta/L.",
                f"At L = {_DEPTHS[-1]:,} that is off by {printed[-1]:.0e}, "
                f"and 1 + 2 eta/L by {right[-1]:.0e}.",
                growth(_DEPTHS, printed) < -0.5,
            ),
        ],
        [
            Panel("Where an input lands", r"feature $\hat x$", "height", curves, equal_axes=True),
            Panel(
                "The kernel of a finite depth",
                "depth L",
                "relative distance from the limit",
                [
                    Curve(r"weight variance $1 + 2\eta/L$", _DEPTHS, right),
                    Curve(r"$1 + \eta/L$, as printed", _DEPTHS, printed, "dashed"),
                ],
                log_x=True,
                log_y=True,
            ),
        ],
    )


@reproduction("graph-process", "Prior moments from random graphs", _PAPER + "section 2.2.3")
def graphs(seed: int) -> Findings:
    x, pairs, networks = np.array([[0.6, 0.5, -0.3], [0.5, 0.1, -0.6]]), [(0, 1), (0, 1)], 8000
    widths = np.array([480, 240, 160, 120])
    nets = [ShapedMLP(24, width, psi=0.25, eta=-0.1) for width in widths]
    real = np.array([_real_kernels(net, x, networks, seed)[:, 0, 1] ** 2 for net in nets])
    mean, error = real.mean(axis=1), real.std(axis=1) / math.sqrt(networks)
    graph, graph_error = np.array([graph_process(net, x, pairs, seed=seed)[:2] for net in nets]).T
    first = np.array([prior_moment(net, x, pairs) for net in nets])
    limit = np.full(len(nets), prior_moment(nets[0].replace(width=None), x, pairs))
    misses = np.abs(graph - mean) / np.hypot(error, graph_error)
    first_miss, limit_miss = (np.max(np.abs(each - mean) / error) for each in (first, limit))
    ratios = 24 / widths
    return Findings(
        [
            Claim(
                "Proposition 2.2: a mean over random graphs gives the prior's moments.",
                f"For L/N up to {ratios[-1]:g}, E K_12^2 is within {misses.max():.1f} standard "
                f"errors of real networks. First order is within {first_miss:.1f}, and infinite "
                f"width {limit_miss:.0f}.",
                misses.max() < _SIGMAS < limit_miss,
            )
        ],
        [
            Panel(
                r"A moment of the random kernel ($L = 24$, $\psi = 0.25$)",
                "L / N",
                r"mean of $K_{12}^2$",
                [
                    Curve("real networks", ratios, mean, "points", error),
                    Curve("graph process", ratios, graph, "line", graph_error),
                    Curve("first order", ratios, first, "dashed"),
                    Curve("infinite width", ratios, limit, "dashed", group=7),
                ],
            )
        ],
    )


@reproduction("prior-variance", "How far the kernel fluctuates", _PAPER + "section 3.2")
def kernel_variance(seed: int) -> Findings:
    net, networks = ShapedMLP(80, 400, psi=-1.0, eta=0.3), 1000
    lengths = np.linspace(0.2, 1.0, 5)
    x = lengths[:, None]
    real = np.diagonal(_real_kernels(net, x, networks, seed), axis1=1, axis2=2)
    squares = (real / real.mean(axis=0) - 1) ** 2
    mean, error = squares.mean(axis=0), squares.std(axis=0) / math.sqrt(networks)
    # Var K_aa / K_aa^2 = 2 lam0 + 8 lam1 K_aa + 8 lam2 K_aa^2; the paper has half the middle term.
    kernel, (lam0, lam1, lam2) = feature_map(net, x)[:, 0] ** 2, strengths(net)
    right = 2 * lam0 + 8 * lam1 * kernel + 8 * lam2 * kernel**2
    printed = right - 4 * lam1 * kernel
    right_miss, printed_miss = (np.max(np.abs(v - mean) / error) for v in (right, printed))
    return Findings(
        [
            Claim(
                "(3.8), Corollary 4.2: the term that is odd in psi has the coefficient lam_1 / 2.",
                f"With it the kernel's variance is up to {printed_miss:.0f} standard errors from "
                "real networks.",
                printed_miss < _SIGMAS,
            ),
            Claim(
                "With lam_1 instead, first order gives the kernel's variance.",
                f"It is within {np.max(np.abs(right / mean - 1)):.0%} of real networks, "
                f"or {right_miss:.1f} standard errors.",
                right_miss < _SIGMAS,
            ),
        ],
        [
            Panel(
                r"The kernel's variance ($\psi = -1$, $\eta = 0.3$)",
                r"$|x| / \sqrt{N_0}$",
                r"Var $K_{11}$ / $K_{11}^2$",
                [
                    Curve("real networks", lengths, mean, "points", error),
                    Curve("first order", lengths, right),
                    Curve("as printed", lengths, printed, "dashed"),
                ],
            )
        ],
    )


@reproduction("self-loops", "Statistics of the self-loop process", _PAPER + "section 4")
def self_loops(seed: int) -> Findings:
    x = np.array([[0.6]])
    names = ("(4.1) weight", "(4.2) loops", "(4.3) mean loops", "(4.5) mean squared loops")
    errors = np.zeros((len(names), len(_DEPTHS)))
    for column, depth in enumerate(_DEPTHS):
        for net in (ShapedMLP(depth, psi=-0.3, eta=0.4), ShapedMLP(depth, psi=0.3, eta=-0.4)):
            both = zip(_exact_loops(net, x.item() ** 2), self_loop_statistics(net, x), strict=True)
            misses = [np.abs(exact - limit).max() / np.abs(limit).max() for exact, limit in both]
            errors[:, column] = np.maximum(errors[:, column], misses)
    return Findings(
        [
            Claim(
                f"Proposition 4.1, {name}: the closed form is the limit of the process.",
                f"The exact recursion approaches it as L^{growth(_DEPTHS, error):.2f}.",
                abs(growth(_DEPTHS, error) + 1) < 0.1,
            )
            for name, error in zip(names, errors, strict=True)
        ],
        [
            Panel(
                "Closed forms against the exact recursion",
                "depth L",
                "relative error",
                [Curve(name, _DEPTHS, error) for name, error in zip(names, errors, strict=True)],
                log_x=True,
                log_y=True,
            )
        ],
    )


def _real_kernels(net: ShapedMLP, x: Floats, networks: int, seed: int) -> Floats:
    return simulate.prior(net, x, networks=networks, seed=seed).kernels[:, -1]


def _exact_loops(net: ShapedMLP, square: float, most_loops: int = 60) -> LoopStatistics:
    """Definition 2.1 at one vertex, summed over all its paths by a forward and a backward pass."""
    loops, depth = np.arange(most_loops), net.depth
    chance = np.minimum(abs(net.psi) * (1 + 2 * loops) / depth, 1.0)
    step = np.diag(1 - chance) + np.diag(chance[:-1] * np.sign(net.psi) * square, 1)
    step *= np.exp(2 * (net.eta + abs(net.psi)) * loops / depth)[:, None]
    before, after = [np.eye(most_loops)[0]], [np.ones(most_loops)]
    for _ in range(depth):
        before.append(before[-1] @ step)
        after.append(step @ after[-1])
    weights = np.array(before[::-1]) * after  # of each number of loops at layers 0 to L
    mean, squared = weights @ loops / square, weights @ loops**2
    return LoopStatistics(weights[0].sum(), mean, mean[1:].mean(), squared[1:].mean())
