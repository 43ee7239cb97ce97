"""The terms of first order that lead when there are many rows (Hanin and Zlokapa, section 6).

They explain what `method="large-depth"` computes in full at the same cost. The notation is that of
`bayes.large_depth.evidence`; as in the paper, there is one output.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.bayes.large_depth.evidence import FeatureProcess
from widthwise.bayes.problem import as_problem
from widthwise.core.arrays import Floats, blocks
from widthwise.core.checks import as_inputs
from widthwise.core.errors import InvalidInput, OutOfRange
from widthwise.networks.mlp import ShapedMLP
from widthwise.prior.shaped.features import as_shaped, feature_map, refusing_overflow, strengths

_BLOCK_ROWS = 1024


class LeadingPrediction(NamedTuple):
    """The predictive mean and variance to leading order in L P / N, each shaped (rows,)."""

    mean: Annotated[Floats, "test_rows"]
    variance: Annotated[Floats, "test_rows"]


@refusing_overflow()
def self_averaged_evidence(
    net: ShapedMLP,
    x: Annotated[ArrayLike, "rows features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    *,
    noise: float,
) -> float:
    """The log evidence of Propositions 6.1 (no noise) and 6.7, with every constant.

        log Normal(y; 0, K + noise I) + lam0 (sum h)^2 / 4 + lam2 sum K^2 * (h h^T - M * f f^T)

    The paper prints half of the cross term of h h^T in (6.3), and a term in K^3 * M that cancels.
    """
    process, (lam0, _, lam2) = _process(net, x, y, noise), strengths(net)
    tension, fitted = process.tension, process.fitted
    pairs = np.outer(tension, tension) - process.precision * (fitted @ fitted.T)
    leading = lam0 * tension.sum() ** 2 / 4 + lam2 * np.vdot(process.kernel_squared, pairs)
    return float(process.log_evidence + leading)


@refusing_overflow()
def self_averaged_prediction(
    net: ShapedMLP,
    x: Annotated[ArrayLike, "rows features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    x_test: Annotated[ArrayLike, "test_rows features"],
) -> LeadingPrediction:
    """Proposition 6.2, without noise. With a = M k, and e(x) = 2 lam2 sum_b K(x, b)^2 h_b:

        mean     = sum_b a_b y_b (1 + e(x) - e(x_b))
        variance = |x_perp|^2 (1 + lam0 sum h + 2 e(x))

    h_b = alpha_b y_b - 1, so for well aligned targets e(x) is -c (L P / N) x.Sigma x. That term of
    the variance is as large as the others, though (6.5) leaves it out.
    """
    process, (lam0, _, lam2) = _process(net, x, y, 0.0), strengths(net)
    tests = feature_map(net, as_inputs(x_test, "x_test", process.features.shape[1]), "x_test")
    pull, targets = 2 * lam2 * process.tension, process.fitted[:, 0]
    weighted_targets = targets * (process.kernel_squared @ pull)
    mean, variance = np.empty((2, len(tests)))
    for block in blocks(len(tests), _BLOCK_ROWS):
        kernel = tests[block] @ process.features.T
        solved, stretch = kernel @ process.precision, kernel**2 @ pull
        mean[block] = solved @ targets * (1 + stretch) - solved @ weighted_targets
        outside = np.sum((tests[block] - solved @ process.features) ** 2, axis=1)
        variance[block] = outside * (1 + lam0 * process.tension.sum() + 2 * stretch)
    if (variance < 0).any():
        raise OutOfRange("L P / N is so large that a variance is negative: use a wider network.")
    return LeadingPrediction(mean, variance)


def data_dependent_features(
    net: ShapedMLP,
    x: Annotated[ArrayLike, "rows features"],
    x2: Annotated[ArrayLike, "rows2 features"] | None = None,
) -> Annotated[Floats, "rows2 features"]:
    """(1 - c (L P / N) x_hat.Sigma x_hat) x_hat (1.8), for the rows of `x2`, or else of `x`.

    Sigma is the second moment of the features of the training rows `x`. Noise-free regression with
    the Gram matrix of these features gives the network's mean, to leading order in L P / N.
    """
    training = feature_map(net, x)
    features = training
    if x2 is not None:
        features = feature_map(net, as_inputs(x2, "x2", training.shape[1]), "x2")
    root = np.asarray(np.linalg.qr(training, mode="r"))  # root^T root is P Sigma
    overlap = np.sum((features @ root.T) ** 2, axis=1, keepdims=True)
    return (1 - 2 * strengths(net).lam2 * overlap) * features


def _process(net: ShapedMLP, x: ArrayLike, y: ArrayLike, noise: float) -> FeatureProcess:
    problem = as_problem(as_shaped(net), x, y, noise)
    if problem.targets.shape[1] > 1:
        raise InvalidInput('The self-averaged formulas take one output: use method="large-depth".')
    process = FeatureProcess(feature_map(net, problem.x), problem.targets, problem.noise)
    process.require_first_order(strengths(net))
    return process
