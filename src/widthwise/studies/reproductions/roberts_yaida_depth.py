"""Roberts and Yaida: information between neurons, the aspect ratio, and model complexity."""

import math

import numpy as np
from scipy.special import gammaln, logsumexp

from widthwise import simulate
from widthwise.core.arrays import Floats
from widthwise.networks.criticality import critical_point
from widthwise.networks.mlp import MLP
from widthwise.studies.findings import Claim, Curve, Findings, Panel, growth, reproduction
from widthwise.studies.papers.complexity import coupling_ratios, model_complexity
from widthwise.studies.papers.information import (
    entropy,
    mutual_information,
    optimal_aspect_ratio,
    vertex_ratios,
)

_NETWORKS = 6000
_OUTPUTS = 10
_PRINTED_RATIOS = {"tanh": 0.12, "relu": 0.016}


@reproduction(
    "mutual-information",
    "Entropy and the optimal aspect ratio",
    "Roberts and Yaida, Third-Order Result",
)
def information(seed: int) -> Findings:
    half, claims, curves = _OUTPUTS // 2, [], []
    for group, (activation, width) in enumerate((("tanh", 96), ("relu", 768))):
        best, printed = optimal_aspect_ratio(activation, _OUTPUTS), _PRINTED_RATIOS[activation]
        claims.append(
            Claim(
                f"For {activation} and ten outputs, r* = {printed}.",
                f"It is {best:.4f}.",
                abs(best / printed - 1) < 0.02,
            )
        )
        variances = _output_variances(MLP(24, width, activation), seed)
        vertex = variances.var(axis=1) / variances.mean(axis=1) ** 2
        deficits = np.array([[_entropy_deficit(g, m) for m in (half, _OUTPUTS)] for g in variances])
        shared = deficits[:, 1] - 2 * deficits[:, 0]
        ratio = np.arange(1, len(vertex) + 1) / width / best
        series = mutual_information(half, half, vertex[:16])  # it soon turns negative
        curves += [
            Curve(f"{activation}, real networks", ratio, shared, "points", group=group),
            Curve(f"{activation}, third order", ratio[:16], series, group=group),
        ]
    # The last activation's networks decide the rest.
    second_order = (_OUTPUTS**2 + 2 * _OUTPUTS) * vertex[0] ** 2 / 16
    third = second_order - (entropy(_OUTPUTS, 0.0) - entropy(_OUTPUTS, vertex[0]))
    share = (second_order - deficits[0, 1]) / third
    peak = ratio[shared.argmax()]
    claims += [
        Claim(
            "The entropy's third-order term is (m^3 + 10 m^2 + 16 m) v^3 / 48.",
            f"At v = {vertex[0]:.4f}, real ReLU networks have {share:.2f} of it.",
            abs(share - 1) < 0.15,
        ),
        Claim(
            "The mutual information is largest at r*.",
            f"Up to {ratio[-1]:.1f} r*, that of real ReLU networks is largest at {peak:.1f} r*, "
            f"{shared.max() / np.interp(1, ratio, shared):.1f} times its value at r*. "
            f"The third-order series is largest at {ratio[series.argmax()]:.1f} r*.",
            abs(peak - 1) < 0.5,
        ),
    ]
    title = "Between two groups of five outputs"
    return Findings(
        claims, [Panel(title, "depth / width, over $r^*$", "mutual information (nats)", curves)]
    )


@reproduction(
    "residual-connections",
    "Residual connections and depth",
    "Roberts and Yaida, Optimal Aspect Ratio",
)
def residual_connections(seed: int) -> Findings:
    claims, panels, ratios = [], [], []
    residuals = np.linspace(0, 0.98, 15)
    for activation, width in (("tanh", 128), ("relu", 768)):
        curves, misses = [], []
        for group, residual in enumerate((0.0, 0.8, 0.95)):
            point = critical_point(activation, residual)
            assert point is not None
            net = MLP(
                24, width, activation, weight_variance=point.weight_variance, residual=residual
            )
            variances, theory = _output_variances(net, seed, _NETWORKS // 3), vertex_ratios(net)
            real, depths = variances.var(axis=1) / variances.mean(axis=1) ** 2, np.arange(1, 25)
            misses.append(abs(real[-1] / theory[-1] - 1))
            curves += [
                Curve(f"residual {residual:g}", depths, theory, group=group),
                Curve("", depths[1::2], real[1::2], "points", group=group),
            ]
        best = np.array([optimal_aspect_ratio(activation, _OUTPUTS, r) for r in residuals])
        power = growth(1 - residuals[-2:] ** 2, best[-2:])
        ratios.append(Curve(activation, residuals, best))
        panels.append(
            Panel(f"{activation}, width {width}; dots are real", "depth", "vertex ratio", curves)
        )
        claims.append(
            Claim(
                f"Residual connections push r* to any depth ({activation}).",
                f"By the recursion, r* is never under {best.min() / best[0]:.2f} times a plain "
                f"network's. At residual {residuals[-1]:g} it is {best[-1] / best[0]:.1f} times "
                f"that, and goes as (1 - residual^2)^{power:.2f}. "
                f"At depth 24, real networks' vertex is within {max(misses):.0%} of the recursion.",
                power < -0.8 and max(misses) < 0.2,
            )
        )
    panels.append(Panel("Ten outputs", "residual", "$r^*$", ratios, log_y=True))
    return Findings(claims, panels)


@reproduction(
    "coupling-growth",
    "Corrections go as depth / width",
    "Roberts and Yaida, Generalization at Finite Width",
)
def coupling_growth(seed: int) -> Findings:
    depths, claims, panels = (4, 8, 16, 32, 64), [], []
    for activation, groups in (("erf", ["VDFAB", "PQRSTU"]), ("relu", ["VDFAB"])):
        # Biases start at zero, but learn: without that, some of erf's leading terms cancel.
        found = [coupling_ratios(MLP(depth, 1, activation, bias_rate=1.0)) for depth in depths]
        sizes = {name: np.abs([ratios[name] for ratios in found]) for name in found[0]}
        powers = {name: growth(depths[-2:], size[-2:]) for name, size in sizes.items()}
        claims.append(
            Claim(
                f"At criticality, the couplings' ratios are O(depth / width) ({activation}).",
                f"From depth {depths[-2]} to {depths[-1]} they go as these powers of it: "
                f"{', '.join(f'{name} {power:.2f}' for name, power in powers.items())}.",
                abs(max(powers.values()) - 1) < 0.2,
            )
        )
        for names in groups:
            curves = [Curve(name, depths, sizes[name]) for name in names]
            panels.append(
                Panel(activation, "depth", "width times |ratio|", curves, log_x=True, log_y=True)
            )
    return Findings(claims, panels)


@reproduction(
    "model-complexity", "Couplings against parameters", "Roberts and Yaida, Model Complexity"
)
def complexity(seed: int) -> Findings:
    net, rows = MLP(4, 1024), np.unique(np.geomspace(2, 10_000, 40).astype(int))
    parameters, infinite, finite = np.array([model_complexity(net, 784, n) for n in rows], float).T
    powers = [growth(rows[-2:], counts[-2:]) for counts in (infinite, finite)]
    claims = [
        Claim(
            "Infinite width needs O(N^2) numbers.",
            f"Their count goes as N^{powers[0]:.2f}.",
            abs(powers[0] - 2) < 0.05,
        ),
        Claim(
            "First order needs O(N^4) numbers.",
            f"Their count goes as N^{powers[1]:.2f}. Past about {rows[finite < parameters][-1]} "
            f"rows it exceeds the {parameters[0]:,.0f} parameters of 4 layers of 1,024.",
            abs(powers[1] - 4) < 0.05,
        ),
    ]
    curves = [
        Curve("first order", rows, finite),
        Curve("infinite width", rows, infinite),
        Curve("parameters", rows, parameters, "dashed"),
    ]
    title = "What specifies a trained network"
    return Findings(claims, [Panel(title, "rows $N$", "numbers", curves, log_x=True, log_y=True)])


def _output_variances(net: MLP, seed: int, networks: int = _NETWORKS) -> Floats:
    """Real networks' output variance G for one input, at each depth: (depth, networks)."""
    return simulate.prior(net, [[1.0]], networks=networks, seed=seed).kernels[:, :, 0, 0].T


def _entropy_deficit(variances: Floats, neurons: int) -> float:
    """A Gaussian's entropy less that of outputs that are Normal(0, G) for a random G.

    That is the divergence between the two laws of their squared length, which is one integral.
    """
    scales, half = variances / variances.mean(), neurons / 2
    step = 0.25
    log_length = np.arange(-50 / neurons, 7, step)
    standard = log_length[:, None] - np.log(np.append(2 * scales, 2.0))
    log_gamma = half * standard - np.exp(standard) - gammaln(half)
    mixture = logsumexp(log_gamma[:, :-1], axis=1) - math.log(len(scales))
    return float(step * np.exp(mixture) @ (mixture - log_gamma[:, -1]))
