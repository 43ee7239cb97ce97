"""Roberts and Yaida: the end of training, and interpolation between two inputs."""

import numpy as np

from widthwise import simulate
from widthwise.core.arrays import Floats
from widthwise.gaussian.neurons import mean_and_error
from widthwise.networks.algorithms import (
    Algorithm,
    DirectOptimization,
    GradientDescent,
    GradientFlow,
)
from widthwise.networks.mlp import MLP
from widthwise.prior.kernels import kernels
from widthwise.studies.findings import Claim, Curve, Findings, Panel, growth, reproduction
from widthwise.studies.papers.two_inputs import interpolation
from widthwise.training.single.network import SingleNetwork, formula_and_frozen

_WIDTHS = (128, 1024, 8192)
_SINGLE_NETWORKS = 31
_ENSEMBLE = 1000
_TARGETS = np.array([1.0, 0.4])


@reproduction(
    "end-of-training", "One network, without training", "Roberts and Yaida, The End of Training"
)
def end_of_training(seed: int) -> Findings:
    x, y = np.random.default_rng(seed).standard_normal((6, 4)), np.array([1.2, -0.5, 0.7])
    net = MLP(1, activation="erf", weight_variance=1.5, bias_variance=0.1)
    rate = 1 / np.linalg.eigvalsh(kernels(net, x[:3]).ntk)[-1]
    algorithms: dict[str, Algorithm] = {
        "gradient flow": GradientFlow(),
        "gradient descent": GradientDescent(0.8 * rate),
        "direct optimisation": DirectOptimization(),
    }
    claims, curves = [], []
    for group, (name, algorithm) in enumerate(algorithms.items()):
        errors = np.empty((len(_WIDTHS), _SINGLE_NETWORKS, 2))
        for index, draw in np.ndindex(errors.shape[:2]):
            sized, own_seed = net.replace(width=_WIDTHS[index]), seed * _SINGLE_NETWORKS + draw
            real = simulate.network(sized, 4, seed=own_seed).train(x[:3], y, algorithm)(x[3:])
            single = SingleNetwork.draw(sized, 4, seed=own_seed)
            predicted = formula_and_frozen(single, x[:3], y, algorithm, x[3:])
            errors[index, draw] = np.linalg.norm(real.T - predicted, axis=1)
        full, frozen = np.exp(np.log(errors).mean(axis=1)).T
        slope, error = mean_and_error(np.array([growth(_WIDTHS, e) for e in errors[..., 0].T]))
        claims.append(
            Claim(
                f"The NTK, dNTK and ddNTKs give the end of {name} up to O(1/n^2).",
                f"The error goes as n^({slope:.2f} +- {error:.2f}); with the NTK alone, as "
                f"n^{growth(_WIDTHS, frozen):.2f}.",
                bool(abs(slope + 2) < 3 * error < 0.5),
            )
        )
        curves += [
            Curve(name, _WIDTHS, full, group=group),
            Curve("", _WIDTHS, frozen, "dashed", group=group),
        ]
    title = "All terms, and the NTK alone (dashed)"
    return Findings(
        claims, [Panel(title, "width", "error (geometric mean)", curves, log_x=True, log_y=True)]
    )


@reproduction("interpolation", "Between and beyond two inputs", "Roberts and Yaida, *-polation")
def polation(seed: int) -> Findings:
    net = MLP(3, activation="erf", weight_variance=1.5, bias_variance=0.1)
    s = np.linspace(-0.5, 1.5, 41)
    near = interpolation(net, _pair(0.025), _TARGETS, s)
    departure = near.infinite - near.straight
    printed = 4 * near.bend
    coefficient = -departure[20] / near.bend[20]
    left = [
        np.abs(departure - part).max() / np.abs(departure).max()
        for part in (near.bend, near.bend + near.twist)
    ]
    narrow, far, coarse = net.replace(depth=2, width=64), _pair(1.5), s[::4]
    theory = interpolation(narrow, far, _TARGETS, s)
    cubic, error = _measured_cubic(narrow, far, coarse, seed)
    miss = np.linalg.norm(cubic - theory.cubic[::4]) / np.linalg.norm(theory.cubic[::4])
    claims = [
        Claim(
            "The mean bends by -4 s (1 - s) (dd / Theta_00) (y_+ + y_-).",
            f"The coefficient is {coefficient:.4f}.",
            abs(coefficient + 4) < 0.04,
        ),
        Claim(
            "That bend is the only term of second order in the inputs' distance.",
            f"It leaves {left[0]:.0%} of the departure; with a term in y_+ - y_-, {left[1]:.2%}.",
            left[0] < 0.02,
        ),
        Claim(
            "At finite width the mean gains a term that is cubic in the targets.",
            f"That of real networks is {np.abs(cubic / error.max()).max():.0f} standard errors "
            f"from zero, and {miss:.0%} from first order.",
            float(miss) < 0.3,
        ),
    ]
    curved = [
        Curve("exact", s[::2], departure[::2], "points"),
        Curve("bend + twist", s, near.bend + near.twist, group=0),
        Curve("bend", s, near.bend, "dashed"),
        Curve("as printed", s, printed, "dashed"),
    ]
    finite = [
        Curve("real networks", coarse, cubic, "points", error, 0),
        Curve("first order", s, theory.cubic, group=0),
    ]
    return Findings(
        claims,
        [
            Panel(
                "Infinite width, nearby inputs",
                "position $s$",
                "mean less the straight line",
                curved,
            ),
            Panel("Width 64", "position $s$", "the mean's part cubic in $y$", finite),
        ],
    )


def _pair(distance: float) -> Floats:
    """Two inputs of equal norm."""
    return np.array([[1.0, distance / 2], [1.0, -distance / 2]])


def _measured_cubic(net: MLP, x: Floats, s: Floats, seed: int) -> tuple[Floats, Floats]:
    """(mean(2 y) - 2 mean(y)) / 6 over the same networks, and its standard error."""
    rows = np.column_stack([s, 1 - s]) @ x
    once, twice = (
        simulate.trained(net, x, scale * _TARGETS, networks=_ENSEMBLE, seed=seed)
        .outputs(rows)
        .trained
        for scale in (1, 2)
    )
    mirrored_pairs = ((twice - 2 * once) / 6).reshape(-1, 2, len(s)).mean(axis=1)
    return mean_and_error(mirrored_pairs)
