"""Interpolation and extrapolation: what a network trained on two inputs predicts on their line."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats
from widthwise.core.checks import as_count, as_inputs, as_targets
from widthwise.core.errors import InvalidInput
from widthwise.networks.algorithms import Algorithm, as_algorithm
from widthwise.networks.mlp import MLP, as_mlp
from widthwise.prior.kernels import kernels
from widthwise.training.frozen import FrozenFit
from widthwise.training.problem import TrainingProblem
from widthwise.training.tensors.ensemble import TensorEnsemble

_POINTS = 4096


class Interpolation(NamedTuple):
    """The ensemble's mean at s x_+ + (1 - s) x_-, for each position s.

    `mean` is `infinite + linear + cubic`. For two nearby inputs of equal norm, `infinite` is
    `straight + bend + twist`, up to the fourth power of their distance.

    Attributes:
        straight: s y_+ + (1 - s) y_-.
        bend: -s (1 - s) `curvature` (y_+ + y_-).
        twist: A multiple of s (1 - s) (2 s - 1) (y_+ - y_-), of the same order as `bend`.
        curvature: (H_++ + H_-- + 2 H_+-) / (4 H_00) - 1, with H the NTK and 0 the midpoint.
        linear, cubic: The parts of the 1/width correction of those degrees in the targets.
    """

    mean: Annotated[Floats, "positions"]
    infinite: Annotated[Floats, "positions"]
    straight: Annotated[Floats, "positions"]
    bend: Annotated[Floats, "positions"]
    twist: Annotated[Floats, "positions"]
    curvature: float
    linear: Annotated[Floats, "positions"]
    cubic: Annotated[Floats, "positions"]


def interpolation(
    net: MLP,
    x: Annotated[ArrayLike, "2 features"],
    y: Annotated[ArrayLike, "2"],
    positions: Annotated[ArrayLike, "positions"],
    *,
    algorithm: Algorithm | None = None,
    seed: int = 0,
) -> Interpolation:
    """Train on the two rows x_+ and x_- of `x`, and predict at `positions` s along their line.

    Raises:
        OutOfRange: The network has a width, and no 1/width expansion, as with ReLU.
    """
    net, x, algorithm = as_mlp(net), as_inputs(x), as_algorithm(algorithm)
    y, s = as_targets(y, len(x)), as_targets(positions, np.size(positions), "positions").ravel()
    if len(x) != 2 or np.array_equal(*x):
        raise InvalidInput("x must hold exactly two rows, and they must differ.")

    def line(at: ArrayLike, ends: Floats) -> Floats:
        return np.column_stack([at, np.subtract(1, at)]) @ ends

    rows = line(s, x)
    infinite = FrozenFit(TrainingProblem(net, x, y, algorithm)).predict(rows).mean
    linear = cubic = np.zeros_like(infinite)
    if net.widths:
        seed = as_count(seed, "seed", at_least=0)
        fits = (TensorEnsemble(net, x, scale * y, algorithm, seed, _POINTS) for scale in (1, 2))
        once, twice = (fit.mean(rows) for fit in fits)
        cubic = (twice - 2 * once) / 6
        linear = once - infinite - cubic

    ntk = kernels(net, line([1.0, 0.0, 0.5], x)).ntk
    if ntk[2, 2] == 0:
        raise InvalidInput("The NTK is zero midway between the two rows: give the network biases.")
    curvature = float(ntk[:2, :2].mean() / ntk[2, 2] - 1)
    # One point off the centre, with opposite targets, fixes the twist's coefficient.
    opposite = FrozenFit(TrainingProblem(net, x, np.array([0.5, -0.5]), algorithm))
    coefficient = (opposite.predict(line([0.75], x)).mean.item() - 1 / 4) * 32 / 3
    bend = np.multiply.outer(-s * (1 - s) * curvature, y[0] + y[1])
    twist = np.multiply.outer(coefficient * s * (1 - s) * (2 * s - 1), y[0] - y[1])
    mean = infinite + linear + cubic
    return Interpolation(mean, infinite, line(s, y), bend, twist, curvature, linear, cubic)
