"""What depth does to a Bayesian network, in a few numbers (Hanin and Zlokapa, sections 1 and 6)."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widthwise.bayes.large_depth.evidence import FeatureProcess, evidence_terms
from widthwise.bayes.large_depth.posterior import HigherCumulants, LargeDepth
from widthwise.bayes.problem import as_problem
from widthwise.core.arrays import Floats
from widthwise.core.checks import as_count
from widthwise.core.errors import InvalidInput
from widthwise.networks.mlp import MLP, ShapedMLP, as_mlp
from widthwise.prior.shaped.features import (
    Strengths,
    as_shaped,
    feature_map,
    refusing_overflow,
    strengths,
)
from widthwise.studies.papers.geometry import features_of


class DepthGain(NamedTuple):
    """The slope of the log evidence in depth / width, at infinite width.

    Attributes:
        total: Positive if a deeper or narrower network explains the data better.
        linear: The part that a deep linear network on the same features would have.
        nonlinear: The rest, which is 0 at psi = 0.
    """

    total: float
    linear: float
    nonlinear: float


def effective_depth(net: MLP, rows: int) -> float:
    """L P / N, as rows times the sum of 1 / width: 0 is a kernel method, 1 is far from one."""
    return as_count(rows, "rows") * math.fsum(1 / width for width in as_mlp(net).widths or ())


def nonlinear_constant(net: ShapedMLP) -> float:
    """c (6.2), which multiplies the leading effects of the nonlinearity; psi^2 2/3 at eta = 0."""
    return 2 * _unit_strengths(net).lam2


def linearity_criterion(
    x: Annotated[ArrayLike, "rows features"], net: ShapedMLP | None = None
) -> float:
    """tr(Sigma^2) / tr(Sigma)^2 (1.7), for the second moments Sigma of the features of `x`.

    It is one over the number of directions that the rows really use. Near 0 they are almost
    orthogonal, and a shaped network's posterior is that of a deep linear one on its features.
    Without `net`, the rows are their own features.
    """
    features = features_of(x, net)
    if not features.any():
        raise InvalidInput("x is all zeros, so it has no spectrum.")
    features /= np.abs(features).max()
    gram = features.T @ features if len(features) > features.shape[1] else features @ features.T
    return float(np.vdot(gram, gram) / np.trace(gram) ** 2)


def depth_gain(
    net: ShapedMLP,
    x: Annotated[ArrayLike, "rows features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    *,
    noise: float,
) -> DepthGain:
    """d log Z / d(L / N) by the full first-order formula, whatever the network's own L / N."""
    problem = as_problem(as_shaped(net), x, y, noise)
    return gain_on_features(net, feature_map(net, problem.x), problem.targets, problem.noise)


@refusing_overflow()
def gain_on_features(net: ShapedMLP, features: Floats, targets: Floats, noise: float) -> DepthGain:
    """`depth_gain`, from features and targets of shape (rows, outputs)."""
    terms = evidence_terms(FeatureProcess(features, targets, noise), _unit_strengths(net))
    return DepthGain(sum(terms), terms.linear, sum(terms) - terms.linear)


def predictive_cumulants(
    net: ShapedMLP,
    x: Annotated[ArrayLike, "rows features"],
    y: Annotated[ArrayLike, "rows *outputs"],
    x_test: Annotated[ArrayLike, "test_rows features"],
    *,
    noise: float,
) -> HigherCumulants:
    """The third and fourth cumulants of the predictive, at first order (Proposition 5.2)."""
    return LargeDepth(as_problem(net, x, y, noise)).higher_cumulants(x_test)


def _unit_strengths(net: ShapedMLP) -> Strengths:
    """The strengths at L / N = 1, with the widths in the network's own proportions."""
    lam = strengths(net if as_shaped(net).widths else net.replace(width=1))
    return Strengths(*(value / lam.lam0 for value in lam))
