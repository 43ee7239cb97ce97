"""How far from Gaussian a trained network's prediction is, at first order in 1/width."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.core.arrays import Floats, in_float64
from widthwise.core.checks import as_rows
from widthwise.core.errors import OutOfRange
from widthwise.gaussian.neurons import mean_and_error
from widthwise.networks.algorithms import Algorithm
from widthwise.networks.mlp import MLP, as_mlp
from widthwise.training.problem import as_problem
from widthwise.training.tensors.ensemble import TensorEnsemble

MAX_ROWS = 16  # the averages of one layer hold rows^4 numbers each


class TrainedCumulants(NamedTuple):
    """Cumulants of each output over networks, in the form of a prediction's mean.

    Over variance^1.5 and variance^2 they are the skewness and the excess kurtosis.

    Attributes:
        third, fourth: Both fall as 1/width. The third is linear in that output's targets, and the
            fourth does not depend on the targets.
        third_se, fourth_se: Their standard errors.
        expansion_parameter: As for a fit. The next order's share grows with it.
    """

    third: Annotated[Floats, "test_rows *outputs"]
    fourth: Annotated[Floats, "test_rows *outputs"]
    third_se: Annotated[Floats, "test_rows *outputs"]
    fourth_se: Annotated[Floats, "test_rows *outputs"]
    expansion_parameter: float


@in_float64
def trained_cumulants(
    net: MLP,
    x: Annotated[ArrayLike, "rows features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    x_test: Annotated[ArrayLike, "test_rows features"],
    *,
    algorithm: Algorithm | None = None,
    seed: int = 0,
) -> TrainedCumulants:
    """The third and fourth cumulants of the ensemble at the end of training, to order 1/width.

    Higher ones vanish at this order (Roberts and Yaida, "Prediction is Nearly-Gaussian").

    Args:
        algorithm: By default gradient flow. It must run to convergence.

    Raises:
        OutOfRange: There are over 16 distinct training rows, the network has a corner such as
            ReLU's or residual connections, or the algorithm stops early or diverges.
    """
    net = as_mlp(net)
    problem = as_problem(net, x, y, algorithm, 0.0, seed)
    x_test = as_rows(x_test, "x_test", problem.x.shape[1:])
    if (rows := len(problem.rows.x)) > MAX_ROWS:
        raise OutOfRange(
            f"The cumulants take at most {MAX_ROWS} distinct training rows, not {rows:,}: "
            "for more, measure them on the `outputs` of simulate.trained."
        )
    with np.errstate(all="ignore"):
        fit = TensorEnsemble(net, problem.x, problem.y, problem.algorithm, problem.seed)
        found = np.array(mean_and_error(fit.higher_cumulants(x_test)))
    if not np.isfinite(found).all():
        raise OutOfRange("The cumulants overflow: rescale the inputs or the targets.")
    third, fourth, third_se, fourth_se = found.reshape(4, len(x_test), *problem.y.shape[1:])
    return TrainedCumulants(third, fourth, third_se, fourth_se, fit.expansion_parameter)
